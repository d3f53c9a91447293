//! Takes the part that is scored out of an answer.

use anyhow::{Result, ensure};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::result::announces_a_correction;
use crate::lazy_regex::LazyRegex;
use crate::model::Mark;
use std::collections::HashMap;

/// With special tokens kept, some servers leave the end-of-sequence token in the text.
static TRAILING_END_TOKEN: LazyRegex = LazyRegex::new(
    r"(?:<\|(?:endoftext|end_of_text|im_end|eot_id|end)\|>|</s>|<eos>|<end_of_turn>)\s*$",
);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(source: String) -> Result<Self, Self::Error> {
        Regex::new(&source).map(Pattern)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> String {
        pattern.0.as_str().into()
    }
}

impl Pattern {
    /// The first group of the first match, or all of the match if there is no group.
    pub fn find<'a>(&self, text: &'a str) -> Option<&'a str> {
        let groups = self.0.captures(text)?;
        Some(groups.get(1).or(groups.get(0))?.as_str())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Extract {
    /// The code in a Markdown fence, or the whole answer if it has none.
    Fence {},
    /// The text between two markers, in the answer, the reference and the original alike.
    Region {
        start: Option<String>,
        end: Option<String>,
        /// Markers that are no part of the text, such as the cursor's.
        #[serde(default)]
        remove: Vec<String>,
    },
    Regex {
        pattern: Pattern,
    },
}

/// Line ends and the blank space around an edit are not part of it.
pub fn tidy(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let first_line = text[..text.len() - text.trim_start().len()]
        .rfind('\n')
        .map_or(0, |end| end + 1);
    text[first_line..].trim_end().to_owned()
}

impl Extract {
    pub fn check_reference(&self, text: &str) -> Result<()> {
        if let Extract::Region { start, end, .. } = self {
            let place = |marker: &Option<String>| text.find(marker.as_ref()?);
            ensure!(
                place(start)
                    .zip(place(end))
                    .is_none_or(|(start, end)| start <= end),
                "the row's region ends before it starts; correct its markers"
            );
        }
        Ok(())
    }

    pub fn of_reference(&self, text: &str) -> String {
        match self {
            Extract::Fence {} => tidy(text),
            Extract::Region { .. } => self.of_answer(text, &[], None).0,
            Extract::Regex { .. } => text.into(),
        }
    }

    /// The part that is scored, and what was amiss with its form.
    pub fn of_answer(
        &self,
        output: &str,
        labels: &[String],
        original: Option<&str>,
    ) -> (String, Option<Mark>) {
        let malformed = (String::new(), Some(Mark::Malformed));
        match self {
            Extract::Fence {} => (fenced_code(&tidy(output), labels, original), None),
            Extract::Regex { pattern } => pattern
                .find(output)
                .map_or(malformed, |text| (text.into(), None)),
            Extract::Region { start, end, remove } => {
                let text = remove.iter().fold(
                    TRAILING_END_TOKEN.replace(output, "").into_owned(),
                    |text, marker| text.replace(marker, ""),
                );
                let from = start
                    .as_ref()
                    .and_then(|marker| Some(text.find(marker)? + marker.len()));
                let to = end
                    .as_ref()
                    .and_then(|marker| text.find(marker))
                    .unwrap_or(text.len());
                match text.get(from.unwrap_or(0)..to) {
                    Some(region)
                        if start.as_ref().is_none_or(|marker| !region.contains(marker)) =>
                    {
                        let lacks_start = start.is_some() && from.is_none();
                        (tidy(region), lacks_start.then_some(Mark::Unmarked))
                    }
                    _ => malformed,
                }
            }
        }
    }
}

fn fenced_code(answer: &str, labels: &[String], original: Option<&str>) -> String {
    let known = || labels.iter().map(String::as_str).chain(original);
    if known().any(|text| text == answer) {
        return answer.into();
    }
    // Code that has fences of its own ends only at the last one.
    let nested = known().any(|text| text.contains("```"));
    let lines: Vec<&str> = answer.split('\n').collect();
    let ticks = |line: &str| line.trim_start().chars().take_while(|c| *c == '`').count();
    let is_opening =
        |line: &&str| ticks(line) >= 3 && !line.trim_start().trim_start_matches('`').contains('`');
    let (mut blocks, mut corrections, mut rest) = (Vec::new(), Vec::new(), &lines[..]);
    while let Some(open) = rest.iter().position(is_opening) {
        let inside = &rest[open + 1..];
        // A lone fence at the end closes one that the prompt opened.
        if inside.is_empty() && blocks.is_empty() {
            return tidy(&rest[..open].join("\n"));
        }
        let (indent, language) =
            rest[open].split_at(rest[open].len() - rest[open].trim_start().len());
        let fence = &language[..ticks(language)];
        let is_closing = |line: &&str| {
            line.trim_end().ends_with(fence) && (!nested || line.trim().len() == ticks(line))
        };
        let close = if nested {
            inside.iter().rposition(is_closing)
        } else {
            inside.iter().position(is_closing)
        };
        let taken = close.map_or(inside.len(), |close| close + 1);
        // Inside a list item, the code is indented along with its fence.
        let in_step = inside[..taken]
            .iter()
            .all(|line| line.starts_with(indent) || line.trim().is_empty());
        let code = inside[..taken]
            .iter()
            .map(|line| match line.strip_prefix(indent) {
                Some(outdented) if in_step => outdented,
                _ => line,
            });
        let code = Vec::from_iter(code).join("\n");
        let code = code.trim_end();
        let code = if close.is_some() {
            code.trim_end_matches('`')
        } else {
            code.trim_end_matches("```")
        };
        if announces_a_correction(&rest[..open].join("\n")) {
            corrections.push(blocks.len());
        }
        blocks.push((language[fence.len()..].trim(), tidy(code)));
        rest = &inside[taken..];
    }
    let Some((first_language, first)) = blocks.first() else {
        return answer.into();
    };
    // Models often quote the code before they edit it, and show how to run it after.
    let same_language = |language: &str| {
        language == *first_language || language.is_empty() || first_language.is_empty()
    };
    let last_correction_first = corrections.iter().rev().map(|place| &blocks[*place]);
    let edits = last_correction_first
        .chain(&blocks)
        .filter(|(language, code)| same_language(language) && Some(code.as_str()) != original);
    // A snippet of the change has far less of the original than the whole code has.
    let kept = |code: &str| original.map_or(0, |original| words_in_both(original, code));
    let most = edits.clone().map(|(_, code)| kept(code)).max().unwrap_or(0);
    let edited = edits.clone().find(|(_, code)| 10 * kept(code) >= 7 * most);
    edited.map_or(first, |(_, code)| code).clone()
}

fn words_in_both(original: &str, code: &str) -> usize {
    let is_gap = |c: char| !c.is_alphanumeric();
    let mut left: HashMap<&str, usize> = HashMap::new();
    for word in code.split(is_gap).filter(|word| !word.is_empty()) {
        *left.entry(word).or_default() += 1;
    }
    let mut shared = 0;
    for word in original.split(is_gap) {
        if let Some(count @ 1..) = left.get_mut(word) {
            *count -= 1;
            shared += 1;
        }
    }
    shared
}
