//! GitHub's Markdown, within the size of a comment.

use super::document::{Block, Content, Diff, Document, Entry, Table};
use super::terminal::{one_line, visible};
use crate::analysis::Verdict;

/// GitHub counts characters; counting bytes errs on the safe side.
const MOST_BYTES: usize = 65_536;
const MOST_DIFFS: usize = 20;
const MOST_CHARS_A_TEXT: usize = 1500;

pub fn render(document: &Document) -> String {
    // Folded blocks are shortened first, then the others; at last whole blocks go, from the end.
    let shortened = [(usize::MAX, usize::MAX), (usize::MAX, 20), (usize::MAX, 3), (60, 3), (20, 3)]
        .map(|(open, folded)| (open, folded, usize::MAX));
    let fewer_blocks =
        std::iter::successors(Some(document.blocks.len()), |blocks| Some(blocks * 3 / 4).filter(|_| *blocks > 0))
            .map(|blocks| (10, 3, blocks));
    let mut attempts =
        shortened.into_iter().chain(fewer_blocks).map(|(open, folded, blocks)| within(document, open, folded, blocks));
    attempts.find(|text| text.len() <= MOST_BYTES).unwrap_or_default()
}

fn within(document: &Document, open_rows: usize, folded_rows: usize, most_blocks: usize) -> String {
    let sign = match document.verdict {
        Some(Verdict::Pass) => "✅ ",
        Some(Verdict::Fail) => "❌ ",
        Some(Verdict::Inconclusive) => "❔ ",
        None => "",
    };
    let (verdict, rest) = document
        .headline
        .split_once(". ")
        .map_or((document.headline.as_str(), ""), |(first, _)| document.headline.split_at(first.len() + 1));
    let mut parts = vec![format!("{sign}**{}**{}\n", escape(verdict), escape(rest))];
    let (folded, open): (Vec<&Block>, Vec<&Block>) = document.blocks.iter().partition(|block| block.folded);
    for block in open.iter().chain(&folded).take(most_blocks) {
        parts.push(match block.folded {
            true => fold(&block.title, &content(&block.content, folded_rows)),
            false => format!("#### {}\n\n{}", escape(&block.title), content(&block.content, open_rows)),
        });
    }
    parts.extend(
        (document.blocks.len() > most_blocks).then(|| left_out(document.blocks.len() - most_blocks, "sections")),
    );
    let commands = Vec::from_iter(document.commands.iter().map(|command| shortened(&visible(command))));
    parts.extend((!commands.is_empty()).then(|| fold("To reproduce", &fenced("sh", &(commands.join("\n") + "\n")))));
    parts.push(format!("<sub>{}</sub>\n", escape(&document.legend)));
    parts.join("\n")
}

fn left_out(count: usize, what: &str) -> String {
    format!("*{count} more {what} are left out for size; `--format json` has them all.*\n")
}

fn fold(title: &str, body: &str) -> String {
    format!(
        "<details><summary>{}</summary>\n\n{body}\n</details>\n",
        super::html::escape(&without_references(&shortened(&one_line(title))))
    )
}

fn content(content: &Content, most: usize) -> String {
    let (text, most, what) = match content {
        Content::Table(content) => (table(content, most), most, "rows"),
        Content::List(items) => {
            (items.iter().take(most).map(|item| format!("- {}\n", escape(item))).collect(), most, "lines")
        }
        Content::Diffs(diffs) => (
            Vec::from_iter(diffs.iter().take(most.min(MOST_DIFFS)).map(diff)).join("\n"),
            most.min(MOST_DIFFS),
            "samples",
        ),
    };
    if content.len() > most { format!("{text}\n{}", left_out(content.len() - most, what)) } else { text }
}

fn table(table: &Table, most_rows: usize) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let cell = |entry: &Entry| {
        let text = if entry.tone.is_some() { format!("**{}**", escape(&entry.text)) } else { escape(&entry.text) };
        text + &escape(&entry.note_marks())
    };
    let rows = &table.rows[..table.rows.len().min(most_rows)];
    let mut text = line(table.columns.iter().map(|column| escape(&column.name)).collect());
    text += &line(table.columns.iter().map(|column| if column.numeric { "--:" } else { ":--" }.into()).collect());
    text.extend(rows.iter().map(|row| line(row.iter().map(cell).collect())));
    let notes = table
        .notes
        .iter()
        .zip(1..)
        .filter(|(_, number)| rows.iter().flatten().any(|entry| entry.notes.contains(number)));
    text.extend(notes.map(|(note, number)| format!("\n⚠️ \\[{number}\\] {}\n", escape(note))));
    text
}

fn diff(diff: &Diff) -> String {
    let (whole_lines, last_line) =
        diff.shared.rsplit_once('\n').map_or((None, &*diff.shared), |(before, last)| (Some(before), last));
    let lines =
        |sign: char, text: &str| visible(text).split('\n').map(|line| format!("{sign} {line}\n")).collect::<String>();
    let sides =
        lines('-', &format!("{last_line}{}", diff.baseline)) + &lines('+', &format!("{last_line}{}", diff.candidate));
    format!(
        "{}\n{}",
        escape(&diff.title),
        fenced("diff", &(whole_lines.map_or_else(String::new, |text| lines(' ', text)) + &sides))
    )
}

/// The fence is longer than any run of backticks inside it.
fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{text}{fence}\n")
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(MOST_CHARS_A_TEXT).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// GitHub finds mentions, issue numbers and links after parsing, so only an invisible space stops them.
fn without_references(text: &str) -> String {
    text.replace('@', "@\u{200b}")
        .replace('#', "#\u{200b}")
        .replace("://", ":\u{200b}//")
        .replace("www.", "www\u{200b}.")
}

fn escape(text: &str) -> String {
    let chars: Vec<char> = without_references(&shortened(&one_line(text))).chars().collect();
    let mut escaped = String::new();
    for (place, c) in chars.iter().enumerate() {
        let within_a_word = place > 0
            && chars[place - 1].is_alphanumeric()
            && chars.get(place + 1).is_some_and(|next| next.is_alphanumeric());
        match c {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '_' if within_a_word => escaped.push('_'),
            '\\' | '|' | '`' | '*' | '_' | '[' | ']' | '~' | '$' => escaped.extend(['\\', *c]),
            _ => escaped.push(*c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_report_fits_a_comment_and_says_what_it_left_out() {
        let mut document = Document {
            headline: "The gate failed.".into(),
            commands: vec!["paribench run".into()],
            ..Document::default()
        };
        for block in 0..300 {
            let rows = vec![vec![Entry::from("é".repeat(200))]; 50];
            document.add(
                format!("task {block}"),
                block % 2 == 0,
                Content::Table(Table { rows, ..Table::new(&["name"], &[]) }),
            );
        }
        let text = render(&document);
        assert!((20_000..=MOST_BYTES).contains(&text.len()), "{}", text.len());
        assert!(text.starts_with("**The gate failed.**") && text.contains("paribench run"));
        assert!(text.contains("40 more rows are left out") && text.contains("more sections are left out"));
    }
}
