//! GitHub's Markdown, within the size of a comment.

use crate::analysis::Verdict;
use crate::report::document::{Block, Content, Diff, Document, Entry, Table};
use crate::report::wording::{COMMAND, escape_html, one_line, visible};

/// GitHub takes 65,536 characters. This leaves room for a workflow's marker.
const MOST_BYTES: usize = 65_000;

const MOST_CHARS_A_TEXT: usize = 1500;
const MOST_BYTES_OF_COMMANDS: usize = 16_000;
/// More folds than this go into one.
const MOST_FOLDS: usize = 3;

pub fn render(document: &Document) -> String {
    // Folded blocks are shortened first, then the others; at last whole blocks go, from the end.
    for (open_rows, folded_rows) in [
        (usize::MAX, usize::MAX),
        (usize::MAX, 20),
        (usize::MAX, 3),
        (60, 3),
        (20, 3),
    ] {
        let text = within(document, open_rows, folded_rows, usize::MAX);
        if text.len() <= MOST_BYTES {
            return text;
        }
    }
    let mut blocks = document.blocks.len();
    loop {
        let text = within(document, 10, 3, blocks);
        if text.len() <= MOST_BYTES || blocks == 0 {
            return text;
        }
        blocks = blocks * 3 / 4;
    }
}

fn headline(document: &Document) -> String {
    let sign = match document.verdict {
        Some(Verdict::Pass) => "✅ ",
        Some(Verdict::Fail) => "❌ ",
        Some(Verdict::Inconclusive) => "❔ ",
        None => "",
    };
    match document.headline.as_slice() {
        [] => String::new(),
        [finding] => format!("{sign}**{}**\n", escape(finding)),
        [finding, rest @ ..] => format!(
            "{sign}**{}** {}\n",
            escape(finding),
            escape(&rest.join(" "))
        ),
    }
}

fn within(document: &Document, open_rows: usize, folded_rows: usize, most_blocks: usize) -> String {
    let mut opening = headline(document);
    for line in &document.context {
        // A comment keeps line ends, and these spaces make other pages keep them too.
        opening.insert_str(opening.len().saturating_sub(1), "  ");
        opening += &format!("{}\n", escape(line));
    }
    let (mut parts, mut folds) = (vec![opening], Vec::new());
    let (folded, open): (Vec<&Block>, Vec<&Block>) =
        document.blocks.iter().partition(|block| block.folded);
    for block in open.iter().chain(&folded).take(most_blocks) {
        if block.folded {
            folds.push(fold(&block.title, &content(&block.content, folded_rows)));
        } else if block.title.is_empty() {
            parts.push(content(&block.content, open_rows));
        } else {
            parts.push(format!(
                "#### {}\n\n{}",
                escape(&block.title),
                content(&block.content, open_rows)
            ));
        }
    }
    if document.blocks.len() > most_blocks {
        parts.push(left_out(document.blocks.len() - most_blocks, "sections"));
    }
    let mut ending = folds.concat();
    if folds.len() > MOST_FOLDS {
        ending = fold("Details", &ending);
    }
    if !document.commands.is_empty() {
        let mut commands = visible(&document.commands.join("\n"));
        if commands.len() > MOST_BYTES_OF_COMMANDS {
            commands = "# The commands are long; --format html has them.".into();
        }
        ending += &fold("To reproduce", &fenced("sh", &(commands + "\n")));
    }
    parts.push(
        ending
            + &format!(
                "<sub>{}</sub>\n",
                escape_html(&without_references(&document.legend))
            ),
    );
    parts.join("\n")
}

fn left_out(count: usize, what: &str) -> String {
    format!("*{count} more {what} are left out for size; `--format json` has them all.*\n")
}

fn fold(title: &str, body: &str) -> String {
    format!(
        "<details><summary>{}</summary>\n\n{body}\n</details>\n",
        escape_html(&without_references(&shortened(&one_line(title))))
    )
}

fn content(content: &Content, most: usize) -> String {
    let (text, most, what) = match content {
        Content::Table(content) => (table(content, most), most, "rows"),
        Content::List(items) => (
            items
                .iter()
                .take(most)
                .map(|item| format!("- {}\n", escape(item)))
                .collect(),
            most,
            "lines",
        ),
        Content::Warnings(items) => {
            let lines = items
                .iter()
                .take(most)
                .map(|item| format!("- ⚠️ {}\n", escape(item)));
            (lines.collect(), most, "warnings")
        }
        Content::Reproductions(items) => {
            let mut text = String::new();
            for item in items.iter().take(most) {
                let commands = fenced("sh", &(visible(item.short_commands()) + "\n"));
                text += &format!(
                    "{}\n{}\n",
                    escape(&item.finding),
                    fold("To see it", &commands)
                );
            }
            (text, most, "failures")
        }
        Content::Diffs(diffs) => {
            let shown: Vec<String> = diffs.shown.iter().take(most).map(diff).collect();
            (shown.join("\n"), shown.len(), "samples")
        }
    };
    if content.len() > most {
        format!("{text}\n{}", left_out(content.len() - most, what))
    } else {
        text
    }
}

fn table(table: &Table, most_rows: usize) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let cell = |entry: &Entry| {
        let text = if entry.tone.is_some() {
            format!("**{}**", escape(&entry.text))
        } else {
            escape(&entry.text)
        };
        text + &escape(&entry.note_marks())
    };
    let rows = &table.rows[..table.rows.len().min(most_rows)];
    let mut text = line(
        table
            .columns
            .iter()
            .map(|column| escape(&column.name))
            .collect(),
    );
    text += &line(
        table
            .columns
            .iter()
            .map(|column| if column.numeric { "--:" } else { ":--" }.into())
            .collect(),
    );
    text.extend(rows.iter().map(|row| line(row.iter().map(cell).collect())));
    for (number, note) in table.notes.iter().take(most_rows) {
        text += &format!("\n⚠️ \\[{number}\\] {}\n", escape(note));
    }
    text
}

fn diff(diff: &Diff) -> String {
    if diff.baseline == diff.candidate {
        return escape(&diff.title) + "\n";
    }
    let mut body = String::new();
    let mut add = |sign: char, text: &str| {
        for line in visible(text).split('\n') {
            body += &format!("{sign} {line}\n");
        }
    };
    let mut last_line = diff.shared.as_str();
    if let Some((whole_lines, rest)) = diff.shared.rsplit_once('\n') {
        add(' ', whole_lines);
        last_line = rest;
    }
    // Each side stops before the first line that the other has too.
    let sides = [&diff.baseline, &diff.candidate].map(|rest| format!("{last_line}{rest}"));
    for (sign, own, other) in [('-', &sides[0], &sides[1]), ('+', &sides[1], &sides[0])] {
        let mut lines = own.split('\n');
        add(sign, lines.next().unwrap_or_default());
        for line in lines.take_while(|line| !other.split('\n').any(|theirs| theirs == *line)) {
            add(sign, line);
        }
    }
    format!("{}\n{}", escape(&diff.title), fenced("diff", &body))
}

/// The fence is longer than any run of backticks inside it.
fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{text}{fence}\n")
}

fn shortened(text: &str) -> String {
    text.char_indices()
        .nth(MOST_CHARS_A_TEXT)
        .map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// GitHub finds mentions, issue numbers and links after parsing, so only an invisible space stops
/// them.
fn without_references(text: &str) -> String {
    text.replace('@', "@\u{200b}")
        .replace('#', "#\u{200b}")
        .replace("://", ":\u{200b}//")
        .replace("www.", "www\u{200b}.")
}

/// A command of ours stays code.
fn escape(text: &str) -> String {
    let text = shortened(&one_line(text));
    let (mut escaped, mut done) = (String::new(), 0);
    for command in COMMAND.find_iter(&text) {
        escaped += &escape_all(&text[done..command.start()]);
        escaped += command.as_str();
        done = command.end();
    }
    escaped + &escape_all(&text[done..])
}

fn escape_all(text: &str) -> String {
    let chars: Vec<char> = without_references(text).chars().collect();
    let mut escaped = String::new();
    for (place, c) in chars.iter().enumerate() {
        let within_a_word = place > 0
            && chars[place - 1].is_alphanumeric()
            && chars
                .get(place + 1)
                .is_some_and(|next| next.is_alphanumeric());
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
            headline: vec!["The gate failed.".into()],
            commands: vec!["paribench run".into()],
            ..Document::default()
        };
        for block in 0..300 {
            let mut table = Table::new(&["name"], &[]);
            table.rows = vec![vec![Entry::from("é".repeat(200))]; 50];
            document.blocks.push(Block {
                title: format!("task {block}"),
                folded: block % 2 == 0,
                content: Content::Table(table),
            });
        }
        let text = render(&document);
        assert!(
            (20_000..=MOST_BYTES).contains(&text.len()),
            "{}",
            text.len()
        );
        assert!(text.starts_with("**The gate failed.**") && text.contains("paribench run"));
        assert!(
            text.contains("40 more rows are left out")
                && text.contains("more sections are left out")
        );
    }
}
