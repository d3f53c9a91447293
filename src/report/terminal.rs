//! Plain text, at most 100 columns wide.

use comfy_table::{CellAlignment, ContentArrangement, presets};

use super::document::{Content, Diff, Document, Table};

const WIDTH: u16 = 100;
const MOST_DIFFS: usize = 5;

/// Text with its control characters spelled out, but for line ends and tabs, so that it cannot drive a terminal.
pub fn visible(text: &str) -> String {
    let is_control = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
    };
    text.chars().fold(String::new(), |mut shown, c| {
        if is_control(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

pub fn one_line(text: &str) -> String {
    visible(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// Wrapped to the width, with `marker` before the first line and the others indented as far.
pub fn paragraph(marker: &str, text: &str) -> String {
    let text = one_line(text);
    let indent = " ".repeat(marker.len());
    textwrap::fill(
        &text,
        textwrap::Options::new(WIDTH.into())
            .initial_indent(marker)
            .subsequent_indent(&indent)
            .word_splitter(textwrap::WordSplitter::NoHyphenation),
    ) + "\n"
}

pub fn render(document: &Document) -> String {
    let mut parts = Vec::new();
    for block in &document.blocks {
        let body = match &block.content {
            Content::Table(content) => table(content),
            Content::List(items) => items.iter().map(|item| paragraph("  - ", item)).collect(),
            Content::Diffs(content) => diffs(content),
        };
        parts.push(paragraph("", &block.title) + &body);
    }
    // At the end, where a terminal leaves the reader.
    parts.push(
        [&document.legend, &document.headline]
            .into_iter()
            .filter(|text| !text.is_empty())
            .map(|text| paragraph("", text))
            .collect(),
    );
    parts.join("\n")
}

pub fn table(table: &Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH);
    grid.set_header(table.columns.iter().map(|column| one_line(&column.name)));
    grid.add_rows(table.rows.iter().map(|row| row.iter().map(|entry| one_line(&entry.text) + &entry.note_marks())));
    for (column, own) in grid.column_iter_mut().zip(&table.columns) {
        column.set_padding((2, 0)).set_cell_alignment(if own.numeric {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    let notes: String =
        table.notes.iter().zip(1..).map(|(note, number)| paragraph(&format!("  [{number}] "), note)).collect();
    grid.trim_fmt() + "\n" + &notes
}

fn diffs(diffs: &[Diff]) -> String {
    let side =
        |sign: &str, diff: &Diff, rest: &str| paragraph(&format!("    {sign} "), &format!("{}{rest}", diff.shared));
    let shown = diffs.iter().take(MOST_DIFFS).map(|diff| {
        paragraph("  ", &diff.title) + &side("-", diff, &diff.baseline) + &side("+", diff, &diff.candidate)
    });
    let more = (diffs.len() > MOST_DIFFS)
        .then(|| format!("  and {} more; `paribench show RUN SAMPLE` shows any of them\n", diffs.len() - MOST_DIFFS));
    shown.chain(more).collect()
}
