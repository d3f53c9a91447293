//! One page that asks for nothing outside itself.

mod charts;
mod heat_maps;
mod plot;
mod samples;

use anyhow::Result;

use super::Report;
use super::document::{Block, Content, Diff, Entry, Table, Tone};
use crate::analysis::CellResult;

/// Beyond these the page would be slow to open.
const MOST_BLOCKS: usize = 400;
const MOST_ROWS: usize = 500;
const MOST_DIFFS: usize = 20;

pub fn escape(text: &str) -> String {
    super::visible(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

/// A cell's results, with the name that its backend has in charts.
#[derive(Clone)]
struct Labelled<'a> {
    label: String,
    /// The backend's place among all of them, which gives it the same colour in every chart.
    series: usize,
    result: &'a CellResult,
}

fn labelled<'a>(report: &Report<'a>) -> Vec<Labelled<'a>> {
    let runs = report.baseline.map(|baseline| (baseline, " (baseline)")).into_iter().chain([(report.subject, "")]);
    let (mut labels, mut all) = (Vec::new(), Vec::new());
    for (result, suffix) in
        runs.flat_map(|(measured, suffix)| measured.summary.results.iter().map(move |result| (result, suffix)))
    {
        let label = format!("{}{suffix}", result.cell.backend);
        let series = labels.iter().position(|known| *known == label).unwrap_or(labels.len());
        labels.extend((series == labels.len()).then(|| label.clone()));
        all.push(Labelled { label, series, result });
    }
    all
}

pub fn render(report: &Report) -> Result<String> {
    let document = report.document();
    let results = labelled(report);
    let verdict =
        document.verdict.map_or_else(String::new, |verdict| format!("<b class=\"verdict {verdict}\">{verdict}</b> "));
    let mut body = format!(
        "<p class=\"headline\">{verdict}{}</p>\n<p class=\"small\">{}</p>\n",
        escape(&document.headline),
        escape(&document.legend)
    );
    body.extend(document.blocks.iter().take(MOST_BLOCKS).map(block));
    body += &left_out(document.blocks.len(), MOST_BLOCKS, "sections");
    body += &figures("Score by length and needle depth", heat_maps::all(&results));
    body.extend(charts::all(&results).map(|(title, charts)| figures(title, charts)));
    body += &samples::browser(report)?;
    if !document.commands.is_empty() {
        body += &format!("<h2>To reproduce</h2>\n<pre>{}</pre>\n", escape(&document.commands.join("\n")));
    }
    let manifest = &report.subject.run.manifest;
    Ok(format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>paribench report</title>\n<style>\n{}</style>\n</head>\n<body>\n\
         <h1>paribench <span class=\"small\">{}, run of {}</span></h1>\n{body}<script>\n{}</script>\n</body>\n</html>\n",
        include_str!("page.css"),
        escape(&manifest.version),
        escape(&manifest.created),
        include_str!("page.js"),
    ))
}

fn left_out(count: usize, shown: usize, what: &str) -> String {
    if count > shown {
        format!("<p class=\"small\">{} more {what} are left out for size.</p>\n", count - shown)
    } else {
        String::new()
    }
}

fn figures(title: &str, figures: Vec<String>) -> String {
    const MOST_FIGURES: usize = 24;
    if figures.is_empty() {
        return String::new();
    }
    let shown = figures[..figures.len().min(MOST_FIGURES)].concat();
    format!(
        "<h2>{title}</h2>\n<div class=\"figures\">\n{shown}</div>\n{}",
        left_out(figures.len(), MOST_FIGURES, "charts")
    )
}

fn block(block: &Block) -> String {
    let count = block.content.len();
    let body = match &block.content {
        Content::Table(content) => table(content) + &left_out(count, MOST_ROWS, "rows"),
        Content::List(items) => {
            let items: String =
                items.iter().take(MOST_ROWS).map(|item| format!("<li>{}</li>\n", escape(item))).collect();
            format!("<ul>\n{items}</ul>\n{}", left_out(count, MOST_ROWS, "lines"))
        }
        Content::Diffs(diffs) => {
            diffs.iter().take(MOST_DIFFS).map(diff).collect::<String>() + &left_out(count, MOST_DIFFS, "samples")
        }
    };
    let title = escape(&block.title);
    if block.folded {
        format!("<details><summary>{title}</summary>\n{body}</details>\n")
    } else {
        format!("<h2>{title}</h2>\n{body}")
    }
}

fn table(table: &Table) -> String {
    let side = |column: usize| if table.columns[column].numeric { "number" } else { "word" };
    let head: String = table
        .columns
        .iter()
        .enumerate()
        .map(|(column, own)| format!("<th class=\"{}\">{}</th>", side(column), escape(&own.name)))
        .collect();
    let cell = |(column, entry): (usize, &Entry)| {
        let tone = entry.tone.map_or("", |tone| if tone == Tone::Better { " better" } else { " worse" });
        let marks = if entry.notes.is_empty() { String::new() } else { format!("<sup>{}</sup>", entry.note_marks()) };
        format!("<td class=\"{}{tone}\">{}{marks}</td>", side(column), escape(&entry.text))
    };
    let rows: String = table
        .rows
        .iter()
        .take(MOST_ROWS)
        .map(|row| format!("<tr>{}</tr>\n", row.iter().enumerate().map(cell).collect::<String>()))
        .collect();
    let notes: String = table
        .notes
        .iter()
        .zip(1..)
        .take(MOST_ROWS)
        .map(|(note, number)| format!("<p class=\"note\">[{number}] {}</p>\n", escape(note)))
        .collect();
    format!("<div class=\"scroll\"><table>\n<tr>{head}</tr>\n{rows}</table></div>\n{notes}")
}

fn diff(diff: &Diff) -> String {
    let side =
        |sign: &str, rest: &str| format!("<pre>{sign} {}<mark>{}</mark></pre>", escape(&diff.shared), escape(rest));
    format!(
        "<p>{}</p><div class=\"sides\">{}{}</div>\n",
        escape(&diff.title),
        side("−", &diff.baseline),
        side("+", &diff.candidate)
    )
}
