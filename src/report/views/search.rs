//! What a search found.

use crate::analysis::{Analysis, Boundary, Concern, Measure, SearchResult, Trial, falls_behind};
use crate::report::document::{Content, Document, Table};
use crate::report::formats::terminal;
use crate::report::wording::Report;

pub fn search(search: &SearchResult) -> String {
    let mut document = Document::default();
    for boundary in &search.backends {
        let mut trials: Vec<&Trial> = boundary.trials.iter().collect();
        trials.sort_by(|a, b| a.value.total_cmp(&b.value));
        let mut table = Table::new(&[search.over, "result", "finding", "run"], &[]);
        for trial in trials {
            let row = [
                trial.value.to_string(),
                outcome(trial),
                trial.finding.clone(),
                trial.run.clone(),
            ];
            table.rows.push(row.map(Into::into).into());
        }
        document.add(&boundary.backend, Content::Table(table));
        document.headline.push(conclusion(search.over, boundary));
    }
    terminal::render(&document)
}

fn outcome(trial: &Trial) -> String {
    format!(
        "{}{}",
        if trial.holds { "holds" } else { "breaks" },
        if trial.doubtful { "?" } else { "" }
    )
}

fn conclusion(over: &str, boundary: &Boundary) -> String {
    let found = match (boundary.holds_at, boundary.breaks_at) {
        (Some(holds), Some(breaks)) => {
            format!("holds at a {over} of {holds} and breaks at {breaks}")
        }
        (Some(holds), None) => format!("holds at a {over} of {holds}, the highest tried"),
        (None, Some(breaks)) => format!("already breaks at a {over} of {breaks}, the lowest tried"),
        (None, None) => "was not measured".into(),
    };
    let stopped = boundary.stopped.as_ref().map_or_else(String::new, |why| {
        format!("; its search stopped early: {why}")
    });
    let is_edge =
        |trial: &&Trial| [boundary.holds_at, boundary.breaks_at].contains(&Some(trial.value));
    let doubtful = boundary
        .trials
        .iter()
        .filter(is_edge)
        .any(|trial| trial.doubtful);
    let doubt = if doubtful {
        " (trials marked ? go by the estimate; more --samples would make sure)"
    } else {
        ""
    };
    format!("{} {found}{doubt}{stopped}.", boundary.backend)
}

pub fn load_trial(trial: &Analysis) -> String {
    let result = &trial.results[0];
    let share = result.goodput.map_or(0.0, |goodput| goodput.share);
    let mut finding = format!(
        "{:.1}% of {} requests within the limits",
        share * 100.0,
        result.requests.total
    );
    if let Some(rate) = result.output_tokens_per_s {
        finding += &format!(", {rate:.0} tokens/s");
    }
    if result.requests.failed > 0 {
        finding += &format!(", {} failed", result.requests.failed);
    }
    if trial
        .warnings
        .iter()
        .any(|own| matches!(own.concern, Concern::ClientLagged { .. }))
    {
        finding += "; the client may have been the limit";
    }
    if falls_behind(trial) == Some(true) {
        finding += "; latency kept growing, so the rate is not sustained";
    }
    finding
}

/// The checks that are as bad as the trial's verdict.
pub fn length_trial(trial: &Report) -> String {
    let compared = &trial.findings.compared;
    let worst = compared
        .checks
        .iter()
        .filter(|check| Some(check.verdict) == compared.verdict);
    Vec::from_iter(worst.map(|check| trial.message(check))).join("; ")
}

pub fn why_incomplete(trial: &Report) -> String {
    let mut caveats = trial.of_results.iter();
    let lost = caveats.find(|own| own.measures.contains(&Measure::Requests));
    lost.map_or("requests are missing", |own| {
        own.message.trim_end_matches('.')
    })
    .into()
}
