//! What a scorer is given.

use crate::model::{Mark, Reference, ToolCall};

#[derive(Clone, Copy)]
pub struct ScorerInput<'a> {
    pub sample: &'a str,
    pub backend: &'a str,
    pub output: &'a str,
    pub calls: &'a [ToolCall],
    pub reached_limit: bool,
    pub reference: &'a Reference,
}

/// An answer and its reference, each cut down to the part that is compared.
pub struct Case<'a> {
    pub answer: &'a ScorerInput<'a>,
    pub text: String,
    pub labels: Vec<String>,
    pub original: Option<String>,
    pub marks: Vec<Mark>,
}

impl Case<'_> {
    pub fn label(&self) -> &str {
        self.labels.first().map_or("", String::as_str)
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.marks.contains(&mark)
    }
}
