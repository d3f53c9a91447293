//! A run's own warnings, carried to the comparisons whose numbers they qualify.

use super::comparison::Comparisons;
use super::summary::Summary;
use super::warning::Warning;

pub fn carry_warnings(compared: &mut Comparisons, baseline: &Summary, candidate: Option<&Summary>) {
    // Comparisons find these themselves, as they do all that concerns two cells.
    let is_wanted = |warning: &&Warning| warning.about.len() < 2 && warning.kind != "logprobs_unsupported";
    let of = |summary: &Summary| Vec::from_iter(summary.warnings.iter().filter(is_wanted).cloned());
    let (first, second) = (of(baseline), candidate.map(of));
    let own = [&first, second.as_ref().unwrap_or(&first)];

    let mut carried = Vec::new();
    for (place, comparison) in compared.comparisons.iter().enumerate() {
        let on =
            |side: usize| own[side].iter().filter(move |warning| warning.about == [comparison.context.cells[side]]);
        for (side, warning) in [0, 1].into_iter().flat_map(|side| on(side).map(move |warning| (side, warning))) {
            let whose = match on(1 - side).any(|other| other.brief == warning.brief) {
                true if side == 1 => continue,
                true => "both sides",
                false => &comparison.labels[side],
            };
            let brief = format!("on {whose}, {}", warning.brief);
            let message = format!("{}: {brief}", comparison.subject());
            carried.push(Warning { message, brief, about: vec![place], ..warning.clone() });
        }
    }
    let roles = if candidate.is_some() { &[1][..] } else { &[0, 1] };
    let is_compared = |cell: &usize| {
        compared.comparisons.iter().any(|comparison| roles.iter().any(|role| comparison.context.cells[*role] == *cell))
    };
    let about_others = own[1].iter().filter(|warning| !warning.about.iter().any(is_compared));
    carried.extend(about_others.map(|warning| Warning::general(warning.kind, warning.message.clone())));
    let about_baseline = first.iter().filter(|warning| candidate.is_some() && warning.about.is_empty());
    carried.extend(
        about_baseline.map(|warning| Warning::general(warning.kind, format!("in the baseline, {}", warning.message))),
    );
    compared.warnings.extend(carried);
}
