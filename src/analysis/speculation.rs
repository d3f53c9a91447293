//! Where speculative decoding stops paying.

use std::collections::BTreeSet;

use super::Comparison;
use crate::model::{Record, Run};

/// For each backend that speculates against one that does not: the lightest load at which it is no faster.
pub fn limits(comparisons: &[Comparison], baseline: &Run, candidate: &Run) -> Vec<String> {
    let speculates = |run: &Run, name: &str| {
        let drafted = |record: &Record| {
            record.cell.backend == name
                && record.response.usage.drafts.as_ref().is_some_and(|drafts| drafts.proposed > 0)
        };
        run.manifest.backend(name).is_some_and(|info| info.settings.contains_key("speculation"))
            || run.records().iter().any(drafted)
    };
    let names: BTreeSet<(&String, &String)> =
        comparisons.iter().map(|comparison| (&comparison.baseline, &comparison.candidate)).collect();
    let mut lines = Vec::new();
    for (plain, drafting) in
        names.into_iter().filter(|(plain, drafting)| !speculates(baseline, plain) && speculates(candidate, drafting))
    {
        let own = Vec::from_iter(
            comparisons.iter().filter(|comparison| comparison.baseline == *plain && comparison.candidate == *drafting),
        );
        for loads in own.chunk_by(|a, b| a.context.cell.same_work(&b.context.cell)) {
            let mut gains = Vec::from_iter(
                loads.iter().filter_map(|comparison| Some((comparison.load, comparison.speed.as_ref()?.speed_up()?))),
            );
            gains.sort_by(|a, b| a.0.weight().total_cmp(&b.0.weight()));
            let stop = gains.iter().position(|(_, (gain, _))| *gain <= 1.0);
            let Some((load, (gain, certain))) = stop.map_or(gains.last(), |stop| gains.get(stop)) else { continue };
            let finding = match stop {
                Some(0) => "does not pay even at",
                Some(_) => "stops paying at",
                None => "still pays at the heaviest load tried,",
            };
            let doubt = if *certain { "" } else { ", not shown to be beyond noise" };
            lines.push(format!(
                "{}: speculation on {drafting} {finding} {load} ({gain:.2} times the speed of {plain}{doubt})",
                loads[0].context.cell.work_label()
            ));
        }
    }
    lines
}
