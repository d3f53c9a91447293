//! What a report says, in no format's syntax. All its text is plain, and each format escapes it.

use std::collections::HashMap;
use std::hash::Hash;

use serde::Serialize;

use crate::analysis::Verdict;

#[derive(Default, Serialize)]
pub struct Document {
    pub verdict: Option<Verdict>,
    /// These are whole sentences, and the first is the finding.
    pub headline: Vec<String>,
    /// A line each for the next step, what was compared, and what differs between the sides.
    pub context: Vec<String>,
    /// The page lists these, each with a link to its row.
    pub findings: Vec<Finding>,
    pub blocks: Vec<Block>,
    /// The commands that made the runs.
    pub commands: Vec<String>,
    /// This says how to read the tables.
    pub legend: String,
}

#[derive(Serialize)]
pub struct Finding {
    pub text: String,
    pub row: Option<String>,
}

#[derive(Serialize)]
pub struct Block {
    /// This is empty for the table that a report opens with.
    pub title: String,
    /// Where a format can fold a block away, this one is.
    pub folded: bool,
    #[serde(flatten)]
    pub content: Content,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Table(Table),
    List(Vec<String>),
    Warnings(Vec<String>),
    Diffs(Diffs),
    Reproductions(Vec<Reproduction>),
}

/// A finding, and the shell commands that show it.
#[derive(Serialize)]
pub struct Reproduction {
    pub finding: String,
    pub commands: String,
}

impl Reproduction {
    /// The commands, unless they would bury the report.
    pub fn short_commands(&self) -> &str {
        const MOST_BYTES: usize = 6000;
        if self.commands.len() > MOST_BYTES {
            "# The commands are long; --format json has them."
        } else {
            &self.commands
        }
    }
}

impl Content {
    pub fn len(&self) -> usize {
        match self {
            Content::Table(table) => table.rows.len(),
            Content::List(items) | Content::Warnings(items) => items.len(),
            Content::Diffs(diffs) => diffs.total,
            Content::Reproductions(items) => items.len(),
        }
    }
}

/// The first few of `total` samples.
#[derive(Serialize)]
pub struct Diffs {
    pub shown: Vec<Diff>,
    pub total: usize,
}

/// Two answers around their first difference.
#[derive(Serialize)]
pub struct Diff {
    pub title: String,
    pub shared: String,
    pub baseline: String,
    pub candidate: String,
}

impl Document {
    /// A block with nothing in it is left out.
    pub fn add(&mut self, title: impl Into<String>, content: Content) {
        if content.len() > 0 {
            self.blocks.push(Block {
                title: title.into(),
                folded: false,
                content,
            });
        }
    }

    /// The first few stand in the open.
    pub fn add_warnings(&mut self, mut lines: Vec<String>) {
        const MOST_OPEN: usize = 3;
        let more = lines.split_off(lines.len().min(MOST_OPEN));
        self.add("", Content::Warnings(lines));
        self.add_folded(
            format!("More warnings ({})", more.len()),
            Content::Warnings(more),
        );
    }

    pub fn add_folded(&mut self, title: impl Into<String>, content: Content) {
        if content.len() > 0 {
            self.blocks.push(Block {
                title: title.into(),
                folded: true,
                content,
            });
        }
    }
}

#[derive(Default, Serialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Entry>>,
    /// The warnings that are first marked in this table, with their numbers.
    pub notes: Vec<(usize, String)>,
}

#[derive(Clone, Serialize)]
pub struct Column {
    pub name: String,
    pub numeric: bool,
}

#[derive(Clone, Default, Serialize)]
pub struct Entry {
    pub text: String,
    /// Only a change beyond noise, or a verdict, has a tone.
    pub tone: Option<Tone>,
    pub notes: Vec<usize>,
    /// On the page, links to this row lead here.
    pub anchor: Option<String>,
    /// On the page, it is a link to this row.
    pub link: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Better,
    Worse,
}

impl<T: Into<String>> From<T> for Entry {
    fn from(text: T) -> Entry {
        Entry {
            text: text.into(),
            ..Entry::default()
        }
    }
}

impl Entry {
    pub fn note_marks(&self) -> String {
        let numbers: Vec<String> = self.notes.iter().map(usize::to_string).collect();
        if numbers.is_empty() {
            String::new()
        } else {
            format!(" [{}]", numbers.join(","))
        }
    }
}

impl Table {
    /// The columns of words come before those of numbers.
    pub fn new(words: &[&str], numbers: &[&str]) -> Table {
        let mut table = Table::default();
        for (names, numeric) in [(words, false), (numbers, true)] {
            for name in names {
                table.columns.push(Column {
                    name: (*name).into(),
                    numeric,
                });
            }
        }
        table
    }

    /// Drops the columns that are empty in every row.
    pub fn trimmed(mut self) -> Table {
        for column in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row[column].text.is_empty()) {
                self.columns.remove(column);
                for row in &mut self.rows {
                    row.remove(column);
                }
            }
        }
        self
    }
}

/// Puts items in groups of equal key, in the order in which the keys first come.
pub fn grouped<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(item);
    }
    groups
}
