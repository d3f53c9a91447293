//! Plain text, at most 100 columns wide.

use comfy_table::{CellAlignment, ContentArrangement, presets};
use regex::Captures;

use crate::report::document::{Content, Diffs, Document, Table};
use crate::report::wording::{COMMAND, one_line, visible, without_commands};

const WIDTH: u16 = 100;
const SCREEN_LINES: usize = 40;
const MOST_DIFFS: usize = 5;

/// Wrapped to the width, with `marker` before the first line and the others indented as far. A
/// command stays on one line, so that it can be pasted.
pub fn paragraph(marker: &str, text: &str) -> String {
    // This private character is as wide as a space, and no line breaks at it.
    const GLUE: &str = "\u{e000}";
    let text = one_line(text);
    let glued = COMMAND.replace_all(&text, |command: &Captures| command[0].replace(' ', GLUE));
    let indent = " ".repeat(marker.len());
    let options = textwrap::Options::new(WIDTH.into())
        .initial_indent(marker)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(!glued.contains(GLUE));
    textwrap::fill(&glued, options).replace(GLUE, " ") + "\n"
}

pub fn render(document: &Document) -> String {
    let mut opening = paragraph("", &document.headline.join(" "));
    for line in &document.context {
        opening += &paragraph("", line);
    }
    let mut parts = vec![opening];
    for block in &document.blocks {
        let body = match &block.content {
            Content::Table(content) => table(content),
            Content::List(items) => items.iter().map(|item| paragraph("  - ", item)).collect(),
            Content::Warnings(items) => items.iter().map(|item| paragraph("  ! ", item)).collect(),
            Content::Diffs(content) => diffs(content),
            // Commands are not wrapped, so that they can be copied.
            Content::Reproductions(items) => items
                .iter()
                .map(|item| {
                    format!(
                        "{}{}\n",
                        paragraph("  - ", &item.finding),
                        textwrap::indent(&visible(item.short_commands()), "    ")
                    )
                })
                .collect(),
        };
        if block.title.is_empty() {
            parts.push(body);
        } else {
            parts.push(paragraph("", &block.title) + &body);
        }
    }
    if !document.legend.is_empty() {
        parts.push(paragraph("", &document.legend));
    }
    let mut text = parts.join("\n");
    // A long report has scrolled its verdict out of sight.
    if let Some(verdict) = document.verdict
        && text.lines().count() > SCREEN_LINES
    {
        text += &format!("\nVerdict: {verdict}.\n");
    }
    without_commands(&text)
}

pub fn table(table: &Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH);
    grid.set_header(table.columns.iter().map(|column| one_line(&column.name)));
    grid.add_rows(table.rows.iter().map(|row| {
        row.iter()
            .map(|entry| one_line(&entry.text) + &entry.note_marks())
    }));
    for (column, own) in grid.column_iter_mut().zip(&table.columns) {
        column
            .set_padding((2, 0))
            .set_cell_alignment(if own.numeric {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            });
    }
    let notes: String = table
        .notes
        .iter()
        .map(|(number, note)| paragraph(&format!("  [{number}] "), note))
        .collect();
    grid.trim_fmt() + "\n" + &notes
}

fn diffs(diffs: &Diffs) -> String {
    let mut text = String::new();
    for diff in diffs.shown.iter().take(MOST_DIFFS) {
        text += &paragraph("  ", &diff.title);
        if diff.baseline == diff.candidate {
            continue;
        }
        text += &paragraph("    - ", &format!("{}{}", diff.shared, diff.baseline));
        text += &paragraph("    + ", &format!("{}{}", diff.shared, diff.candidate));
    }
    if diffs.total > MOST_DIFFS {
        text += &format!(
            "  and {} more, which --format html has\n",
            diffs.total - MOST_DIFFS
        );
    }
    text
}
