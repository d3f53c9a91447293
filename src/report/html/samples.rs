//! The sample browser. Its samples travel as JSON, and `page.js` shows them as text.

use anyhow::Result;
use serde_json::{Value, json};

use crate::analysis::{self, Class, SampleView};
use crate::model::Run;
use crate::report::Report;
use crate::report::sample::{body_of, facts, without_middle};

const MOST_BYTES: usize = 3 << 20;
const MOST_SAMPLES: usize = 3000;
/// A speed workload's answers are filler, of which a few are enough.
const MOST_UNSCORED: usize = 100;
/// Reading a long prompt back is slow, and only its ends are shown.
const MOST_PROMPT_BYTES_READ: u64 = 32 << 20;
const TEXT_BYTES: usize = 1500;
const FILTERS: [&str; 4] = ["failed", "diverged", "flipped", "wrong"];

/// Whether each of `FILTERS` holds.
fn kinds(view: &SampleView) -> [bool; 4] {
    let answers = || view.answers.iter();
    [
        answers().any(|answer| !answer.record.response.is_ok()),
        answers().any(|answer| answer.parted.is_some_and(|parted| parted.class == Class::Diverged)),
        view.flipped,
        answers().any(|answer| answer.score.is_some_and(|score| score < 1.0)),
    ]
}

pub fn browser(report: &Report) -> Result<String> {
    let runs = report.runs();
    let mut views = analysis::sample_views(&runs, &report.compared, |_, _| true);
    views.sort_by_cached_key(|view| kinds(view).map(|holds| !holds));
    let (mut rows, mut bytes, mut bytes_read) = (Vec::new(), 0, 0);
    let mut unscored = 0;
    let is_wanted = |view: &&SampleView| {
        let is_filler = view.answers.iter().all(|answer| answer.score.is_none() && answer.record.response.is_ok());
        unscored += usize::from(is_filler);
        !is_filler || unscored <= MOST_UNSCORED
    };
    for view in views.iter().filter(is_wanted).take(MOST_SAMPLES) {
        bytes_read += view.entry().size;
        let row =
            for_a_script_element(&serde_json::to_string(&row(view, &runs, bytes_read <= MOST_PROMPT_BYTES_READ))?);
        bytes += row.len();
        if bytes > MOST_BYTES {
            break;
        }
        rows.push(row);
    }
    let filter = |name: &str, count: usize| {
        let checked = if name == "all" { " checked" } else { "" };
        format!("<label><input type=\"radio\" name=\"filter\" value=\"{name}\"{checked}> {name} ({count})</label>\n")
    };
    let filters: String = FILTERS
        .iter()
        .enumerate()
        .map(|(kind, name)| filter(name, views.iter().filter(|view| kinds(view)[kind]).count()))
        .collect();
    let held = if rows.len() < views.len() {
        format!(
            "<p class=\"small\">This page holds {} of them, troubled ones first; <code>paribench show</code> has them all.</p>\n",
            rows.len()
        )
    } else {
        String::new()
    };
    Ok(format!(
        "<h2>Samples</h2>\n<form id=\"filters\">\n{}{filters}<input type=\"search\" id=\"search\" placeholder=\"Find text\" aria-label=\"Find text\">\n</form>\n{held}\
         <div id=\"samples\"></div>\n<button id=\"more\" hidden>Show more</button>\n<script type=\"application/json\" id=\"sample-data\">[{}]</script>\n",
        filter("all", views.len()),
        rows.join(",\n")
    ))
}

/// With `<` escaped, no text can end the element.
fn for_a_script_element(json: &str) -> String {
    json.chars().fold(String::new(), |mut text, c| {
        if c == '<' || c.is_control() {
            text += &format!("\\u{:04x}", u32::from(c))
        } else {
            text.push(c)
        }
        text
    })
}

fn row(view: &SampleView, runs: &[&Run], with_body: bool) -> Value {
    let body = with_body.then(|| body_of(view, runs)).flatten().unwrap_or_default();
    let first_parting = view.answers.iter().filter_map(|answer| answer.parts_at()).min();
    let answers = view.answers.iter().enumerate().map(|(place, answer)| {
        let text = answer.record.response.full_text();
        let at = answer.parts_at().or(first_parting.filter(|_| place == 0));
        let (shared, own) = at.and_then(|at| text.split_at_checked(at)).unwrap_or((&text, ""));
        json!({"label": answer.label, "facts": facts(answer), "shared": without_middle(shared, TEXT_BYTES), "own": without_middle(own, TEXT_BYTES)})
    });
    json!({
        "title": format!("{}, sample {}", view.conditions, view.entry().id),
        "kinds": Vec::from_iter(FILTERS.iter().zip(kinds(view)).filter(|(_, holds)| *holds).map(|(name, _)| name)),
        "prompt": body.prompt.map(|prompt| without_middle(&prompt.display(), TEXT_BYTES)),
        "reference": body.reference.map(|reference| without_middle(&reference.labels().join("\n"), TEXT_BYTES)),
        "answers": Vec::from_iter(answers),
    })
}
