//! What a search found.

use super::document::{Content, Document, Table};
use crate::analysis::{Boundary, Search, Trial};

pub fn search(search: &Search) -> String {
    let mut document = Document::default();
    for boundary in &search.backends {
        let mut trials = Vec::from_iter(&boundary.trials);
        trials.sort_by(|a, b| a.value.total_cmp(&b.value));
        let rows = trials.iter().map(|trial| {
            [trial.value.to_string().as_str(), &outcome(trial), &trial.finding, &trial.run].map(Into::into).into()
        });
        document.add(
            &boundary.backend,
            false,
            Content::Table(Table {
                rows: rows.collect(),
                ..Table::new(&[search.over, "result", "finding", "run"], &[])
            }),
        );
    }
    document.headline =
        Vec::from_iter(search.backends.iter().map(|boundary| conclusion(search.over, boundary))).join(" ");
    super::terminal::render(&document)
}

fn outcome(trial: &Trial) -> String {
    format!("{}{}", if trial.holds { "holds" } else { "breaks" }, if trial.doubtful { "?" } else { "" })
}

fn conclusion(over: &str, boundary: &Boundary) -> String {
    let found = match (boundary.holds_at, boundary.breaks_at) {
        (Some(holds), Some(breaks)) => format!("holds at a {over} of {holds} and breaks at {breaks}"),
        (Some(holds), None) => format!("holds at a {over} of {holds}, the highest tried"),
        (None, Some(breaks)) => format!("already breaks at a {over} of {breaks}, the lowest tried"),
        (None, None) => "was not measured".into(),
    };
    let stopped =
        boundary.stopped.as_ref().map_or_else(String::new, |why| format!("; its search stopped early: {why}"));
    let is_edge = |trial: &&Trial| [boundary.holds_at, boundary.breaks_at].contains(&Some(trial.value));
    let doubtful = boundary.trials.iter().filter(is_edge).any(|trial| trial.doubtful);
    let doubt = if doubtful { " (trials marked ? go by the estimate; more --samples would make sure)" } else { "" };
    format!("{} {found}{doubt}{stopped}.", boundary.backend)
}
