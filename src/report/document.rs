//! What a report says, in no format's syntax. All its text is plain, and each format escapes it.

use crate::analysis::{Measure, Verdict, Warning};

#[derive(Default)]
pub struct Document {
    pub verdict: Option<Verdict>,
    pub headline: String,
    pub blocks: Vec<Block>,
    /// The commands that made the runs.
    pub commands: Vec<String>,
    /// How to read the tables.
    pub legend: String,
}

pub struct Block {
    pub title: String,
    /// Where a format can fold a block away, this one is.
    pub folded: bool,
    pub content: Content,
}

pub enum Content {
    Table(Table),
    List(Vec<String>),
    Diffs(Vec<Diff>),
}

impl Content {
    pub fn len(&self) -> usize {
        match self {
            Content::Table(table) => table.rows.len(),
            Content::List(items) => items.len(),
            Content::Diffs(diffs) => diffs.len(),
        }
    }
}

/// Two answers around the place where they part.
pub struct Diff {
    pub title: String,
    pub shared: String,
    pub baseline: String,
    pub candidate: String,
}

impl Document {
    /// A block with nothing in it is left out.
    pub fn add(&mut self, title: impl Into<String>, folded: bool, content: Content) {
        if content.len() > 0 {
            self.blocks.push(Block { title: title.into(), folded, content });
        }
    }
}

#[derive(Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Entry>>,
    /// Numbered from 1 by their place.
    pub notes: Vec<String>,
}

pub struct Column {
    pub name: String,
    pub numeric: bool,
}

#[derive(Clone, Default)]
pub struct Entry {
    pub text: String,
    /// Only for a change beyond noise, or a verdict.
    pub tone: Option<Tone>,
    pub notes: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Better,
    Worse,
}

impl<T: Into<String>> From<T> for Entry {
    fn from(text: T) -> Entry {
        Entry { text: text.into(), ..Entry::default() }
    }
}

impl Entry {
    pub fn note_marks(&self) -> String {
        let numbers = Vec::from_iter(self.notes.iter().map(usize::to_string));
        if numbers.is_empty() { String::new() } else { format!(" [{}]", numbers.join(",")) }
    }
}

impl Table {
    /// The columns of words come before those of numbers.
    pub fn new(words: &[&str], numbers: &[&str]) -> Table {
        let column = |numeric| move |name: &&str| Column { name: (*name).into(), numeric };
        Table {
            columns: words.iter().map(column(false)).chain(numbers.iter().map(column(true))).collect(),
            ..Table::default()
        }
    }

    /// `entry`, marked with the warnings about this measure of the result or comparison at `place`.
    pub fn qualified(&mut self, entry: impl Into<Entry>, warnings: &[&Warning], measure: Measure) -> Entry {
        let mut entry = entry.into();
        for warning in warnings.iter().filter(|warning| warning.measures.contains(&measure)) {
            let place = self.notes.iter().position(|note| *note == warning.brief).unwrap_or_else(|| {
                self.notes.push(warning.brief.clone());
                self.notes.len() - 1
            });
            entry.notes.push(place + 1);
        }
        entry
    }

    /// Drops the columns that are empty in every row.
    pub fn trimmed(mut self) -> Table {
        for column in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row[column].text.is_empty()) {
                self.columns.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }
}

pub fn warnings_about(warnings: &[Warning], place: usize) -> Vec<&Warning> {
    warnings.iter().filter(|warning| warning.about.contains(&place)).collect()
}

/// The messages that stand under no table, so that none is lost.
pub fn other_warnings(document: &Document, warnings: &[Warning]) -> Content {
    let noted = |warning: &&Warning| {
        document
            .blocks
            .iter()
            .any(|block| matches!(&block.content, Content::Table(table) if table.notes.contains(&warning.brief)))
    };
    Content::List(warnings.iter().filter(|warning| !noted(warning)).map(|warning| warning.message.clone()).collect())
}

/// Items in groups of equal key, in the order in which the keys first come.
pub fn grouped<T, K: PartialEq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let key = key(&item);
        match groups.iter_mut().rev().find(|(known, _)| *known == key) {
            Some((_, group)) => group.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}
