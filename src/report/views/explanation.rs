//! What `explain` found. As Markdown it is a bug report.

use anyhow::{Result, bail};

use crate::model::{Explanation, Specimen};
use crate::report::document::{Content, Document, Reproduction, Table};
use crate::report::formats::{Format, html, markdown, terminal};
use crate::report::wording::kl;
use crate::store::pretty_json;
use crate::wording::counted;

pub fn explanation(found: &Explanation, format: Format) -> Result<String> {
    match format {
        Format::Json => pretty_json(found),
        Format::Table => Ok(terminal::render(&document(found, format))),
        Format::Markdown => Ok(markdown::render(&document(found, format))),
        Format::Html => html::render_alone(&document(found, format), env!("CARGO_PKG_VERSION"), ""),
        _ => bail!(
            "an explanation has no scores or speeds; use --format table, json, markdown or html"
        ),
    }
}

fn document(found: &Explanation, format: Format) -> Document {
    let mut document = Document {
        headline: vec![found.finding.clone()],
        ..Document::default()
    };
    let Some(subject) = &found.subject else {
        return document;
    };
    document.context.push(format!(
        "Cause: {}. It was sought in {subject}.",
        found.cause
    ));
    document.add("Servers", Content::List(found.servers.clone()));
    if let Some(specimen) = &found.specimen {
        document.add(
            "Expected and actual",
            Content::List(expected_and_actual(specimen)),
        );
    }
    let mut table = Table::new(&["experiment", "shows it", "observed"], &[]);
    let mut lines = Vec::new();
    for experiment in &found.experiments {
        let shows = match experiment.shows_fault {
            Some(true) => "yes",
            Some(false) => "no",
            None => "not known",
        };
        table.rows.push(vec![
            (&experiment.name).into(),
            shows.into(),
            (&experiment.message).into(),
        ]);
        lines.push(format!("{}: {}", experiment.name, experiment.message));
    }
    document.add(
        "Experiments",
        if format == Format::Table {
            Content::List(lines)
        } else {
            Content::Table(table)
        },
    );
    if let Some(commands) = found.reproduce.clone() {
        let finding = "These ask each side for what is shown above.".into();
        document.add(
            "To reproduce",
            Content::Reproductions(vec![Reproduction { finding, commands }]),
        );
    }
    document.legend = format!(
        "The experiments are what was observed, and the first sentence is what that suggests. A \
         distance in nats is the root mean square of the differences between the two sides' \
         listed logprobs. paribench {} prefilled {} for this, and {} for the gate.",
        env!("CARGO_PKG_VERSION"),
        counted(found.uncached_tokens, "token"),
        found.gate_uncached_tokens
    );
    document
}

fn expected_and_actual(specimen: &Specimen) -> Vec<String> {
    let mut lines = vec![format!("The prompt is {}.", specimen.description)];
    lines.extend(
        specimen
            .prompt
            .iter()
            .map(|text| format!("It ends with {text:?}.")),
    );
    let place = specimen.position + 1;
    if let Some([ours, theirs]) = &specimen.distributions {
        lines.push(format!(
            "For token {place} of the reply, the baseline has {}.",
            kl::candidates(ours, ours.len())
        ));
        lines.push(format!(
            "The candidate has {}.",
            kl::candidates(theirs, theirs.len())
        ));
    }
    if let Some([ours, theirs]) = &specimen.replies {
        lines.push(format!("The baseline replies {ours}."));
        lines.push(format!("The candidate replies {theirs}."));
    }
    lines
}
