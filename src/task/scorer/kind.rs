//! The scorers that a task file can name.

use anyhow::{Result, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::case::{Case, ScorerInput};
use super::extract::Pattern;
use super::infinitebench::{Grading, Revision};
use super::overlap::RougeVariant;
use super::validity::Validity;
use super::{bfcl, chrf, delta_chrf, lines, matching, overlap, reference, result, validity};
use crate::lazy_regex::LazyRegex;
use crate::model::Reference;
use crate::secret;

/// In a task file: a kind's name, or a table with `kind`, its settings and optionally a `name` for
/// reports.
#[derive(Clone, Debug, Serialize)]
pub struct Scorer {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(flatten)]
    pub(super) kind: Kind,
}

impl<'de> Deserialize<'de> for Scorer {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut settings = match Value::deserialize(input)? {
            Value::String(kind) => json!({"kind": kind.replace('_', "-")}),
            table => table,
        };
        let name = settings
            .as_object_mut()
            .and_then(|table| table.remove("name"))
            .map(|name| crate::model::plain_text(&name));
        Ok(Scorer {
            name,
            kind: serde_json::from_value(settings).map_err(D::Error::custom)?,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    tag = "kind",
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case",
    deny_unknown_fields
)]
pub(super) enum Kind {
    Exact {
        #[serde(default)]
        ignore_case: bool,
    },
    Contains {
        #[serde(default)]
        ignore_case: bool,
        /// Score the share of the labels that occur, rather than whether any does.
        #[serde(default)]
        all: bool,
    },
    Regex {
        pattern: Pattern,
    },
    Number {
        #[serde(default)]
        tolerance: f64,
    },
    Gsm8k {},
    Choice {},
    F1 {},
    Rouge {
        #[serde(default)]
        variant: RougeVariant,
        #[serde(default)]
        stem: bool,
    },
    Chrf {
        /// chrF++.
        #[serde(default)]
        words: bool,
    },
    EditSimilarity {
        /// A substitution counts as a deletion and an insertion.
        #[serde(default)]
        indel: bool,
    },
    DeltaChrf {},
    AddedLineF1 {},
    Infinitebench {
        rule: Grading,
    },
    Bfcl {},
    /// By the `answer` or the last turn of a row that is a request.
    Reference {},
    ValidJson {},
    ValidCalls {},
    Execution {
        /// Seconds.
        timeout: Option<u32>,
    },
    Command {
        command: String,
    },
}

impl From<Kind> for Scorer {
    fn from(kind: Kind) -> Scorer {
        Scorer { name: None, kind }
    }
}

impl Scorer {
    /// Leaves a command in the form that may be stored and shown.
    pub fn withhold_secrets(&mut self) {
        if let Kind::Command { command } = &mut self.kind {
            *command = secret::withhold(command);
        }
    }
    pub fn name(&self) -> String {
        let usual = match &self.kind {
            Kind::Exact { .. } => "exact_match",
            Kind::Contains { all: true, .. } => "recall",
            Kind::Contains { .. } => "contains",
            Kind::Regex { .. } | Kind::Number { .. } | Kind::Choice {} => "accuracy",
            Kind::Gsm8k {} => "strict_accuracy",
            Kind::F1 {} => "f1",
            Kind::Rouge { variant, .. } => variant.metric(),
            Kind::Chrf { words: false } => "chrf",
            Kind::Chrf { words: true } => "chrf_pp",
            Kind::EditSimilarity { indel: false } => "edit_similarity",
            Kind::EditSimilarity { indel: true } => "indel_similarity",
            Kind::DeltaChrf {} => "delta_chrf",
            Kind::AddedLineF1 {} => "added_line_f1",
            Kind::Infinitebench { rule } => rule.metric(),
            Kind::Bfcl {} => "accuracy",
            Kind::Reference {} => "reference",
            Kind::ValidJson {} => "valid_json",
            Kind::ValidCalls {} => "valid_calls",
            Kind::Execution { .. } => "pass@1",
            Kind::Command { .. } => "score",
        };
        self.name.clone().unwrap_or_else(|| usual.into())
    }
}

impl Kind {
    /// Raise a scorer's number whenever its results change. A baseline with a lower one is then
    /// scored again before it is compared.
    pub fn revision(&self, infinitebench: Revision, reads_a_fence: bool) -> String {
        match self {
            Kind::Infinitebench { .. } => infinitebench.to_string(),
            _ if reads_a_fence => "3".into(),
            Kind::Number { .. } | Kind::Choice {} => "2".into(),
            _ => "1".into(),
        }
    }

    pub fn reads_labels(&self) -> bool {
        !matches!(self, Kind::ValidJson {} | Kind::ValidCalls {})
    }

    /// Whether it could judge some reply to this sample.
    pub fn fits(&self, sample: &Reference) -> bool {
        match self {
            Kind::Reference {} => reference::is_given(sample),
            Kind::ValidJson {} => validity::reply_schema(sample).is_some(),
            Kind::ValidCalls {} => !validity::offered(sample).is_empty(),
            _ => true,
        }
    }

    /// `None` for a scorer that judges more than a reply's form.
    pub fn validity(&self, answer: &ScorerInput) -> Option<Validity> {
        let (reference, output, calls) = (answer.reference, answer.output, answer.calls);
        match self {
            Kind::ValidJson {} => Some(validity::of_json(reference, output, calls)),
            Kind::ValidCalls {} => Some(validity::of_calls(reference, output, calls)),
            _ => None,
        }
    }

    pub fn chooses(&self) -> bool {
        matches!(
            self,
            Kind::Choice {}
                | Kind::Infinitebench {
                    rule: Grading::Choice | Grading::CodeDebug
                }
        )
    }

    /// Whether an edit that changes nothing would score well.
    pub fn rewards_copying(&self) -> bool {
        matches!(
            self,
            Kind::F1 {} | Kind::Rouge { .. } | Kind::Chrf { .. } | Kind::EditSimilarity { .. }
        )
    }

    pub fn check(&self, labels: &[String]) -> Result<()> {
        match self {
            Kind::Number { .. } => ensure!(
                labels.iter().any(|label| is_one_number(label)),
                "the row's answer is not a number such as 1234.5; correct it, or use another \
                 scorer"
            ),
            Kind::Choice {} => ensure!(
                labels
                    .last()
                    .is_some_and(|label| matching::is_letter(label)),
                "the row's answer is not an option's letter; give the letter, or map `options` \
                 under [fields]"
            ),
            Kind::Infinitebench { .. } if self.chooses() => {
                ensure!(
                    labels.len() == 2,
                    "the row's answer must be one of its `options`, or the pair [text, letter]"
                );
            }
            Kind::Infinitebench { rule } => ensure!(
                labels.first().is_some_and(|label| rule.can_match(label)),
                "the row's answer is not a plain number, so no reply could match it; write it in \
                 digits, as text"
            ),
            _ => {}
        }
        Ok(())
    }

    pub fn value(&self, text: &str, case: &Case, revision: Revision) -> f64 {
        let best = |score: &dyn Fn(&str) -> f64| overlap::best(&case.labels, score);
        let any = |matches: &dyn Fn(&str) -> bool| {
            f64::from(case.labels.iter().any(|label| matches(label)))
        };
        let fold = |text: &str, ignore_case: &bool| {
            if *ignore_case {
                text.to_lowercase()
            } else {
                text.to_owned()
            }
        };
        let original = case.original.as_deref().unwrap_or_default();
        match self {
            // In an edit, the first line's indentation is part of the answer.
            Kind::Exact { ignore_case } if case.original.is_some() => {
                any(&|label| fold(text, ignore_case) == fold(label, ignore_case))
            }
            Kind::Exact { ignore_case } => {
                any(&|label| fold(text.trim(), ignore_case) == fold(label.trim(), ignore_case))
            }
            Kind::Contains { ignore_case, all } => {
                let text = fold(text, ignore_case);
                let occurs = |label: &&String| {
                    !label.trim().is_empty() && text.contains(&fold(label.trim(), ignore_case))
                };
                let found = case.labels.iter().filter(occurs).count();
                if *all {
                    found as f64 / case.labels.len().max(1) as f64
                } else {
                    f64::from(found > 0)
                }
            }
            Kind::Regex { pattern } => any(&|label| {
                pattern
                    .find(text)
                    .is_some_and(|found| found.trim() == label.trim())
            }),
            Kind::Number { tolerance } => any(&|label| {
                result::number(text)
                    .zip(result::number(label))
                    .is_some_and(|(a, b)| (a - b).abs() <= *tolerance)
            }),
            Kind::Gsm8k {} => any(&|label| {
                matching::marked_number(text)
                    .is_some_and(|number| Some(number) == matching::marked_number(label))
            }),
            Kind::Choice {} => {
                let given = result::choice(text, &case.labels);
                f64::from(matching::chooses(
                    given.as_deref().unwrap_or(text),
                    &case.labels,
                ))
            }
            Kind::F1 {} => best(&|label| overlap::word_f1(text, label)),
            Kind::Rouge { variant, stem } => {
                best(&|label| overlap::rouge(*variant, *stem, text, label))
            }
            Kind::Chrf { words } => best(&|label| chrf::chrf(text, label, *words)),
            Kind::EditSimilarity { indel: false } => {
                best(&|label| strsim::normalized_levenshtein(text, label))
            }
            Kind::EditSimilarity { indel: true } => {
                best(&|label| overlap::indel_similarity(text, label))
            }
            Kind::DeltaChrf {} => {
                best(&|label| delta_chrf::measure(original, label, text).f_score(delta_chrf::BETA))
            }
            Kind::AddedLineF1 {} => best(&|label| lines::added_line_f1(original, label, text)),
            Kind::Infinitebench { rule } => {
                rule.score(text, &case.labels, revision, case.answer.backend)
            }
            Kind::Bfcl {} => f64::from(bfcl::is_right(case.answer.reference, case.answer.calls)),
            Kind::Reference {} => {
                reference::score(case.answer.reference, case.answer.output, case.answer.calls)
            }
            Kind::ValidJson {} | Kind::ValidCalls {} => {
                f64::from(matches!(self.validity(case.answer), Some(Validity::Valid)))
            }
            Kind::Execution { .. } | Kind::Command { .. } => {
                unreachable!("these score whole batches, in `Scoring::score`")
            }
        }
    }
}

fn is_one_number(label: &str) -> bool {
    static SPREADSHEET_ERROR: LazyRegex =
        LazyRegex::new(r"(?i)^\s*(?:#[a-z][^\s]*[!?]|err:\d+)\s*$");
    !SPREADSHEET_ERROR.is_match(label)
        && matching::gives_one_number(&label.replace("{,}", ","))
        && result::is_plain_number(label)
}
