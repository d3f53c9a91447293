//! A task's scorers, applied to its answers.

use std::mem::discriminant;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::case::{Case, ScorerInput};
use super::extract::Extract;
use super::infinitebench::Revision;
use super::kind::{Kind, Scorer};
use super::validity::Validity;
use super::{command, execution, extract, matching};
use crate::model::{Mark, Metric, Reference, Score, is_default};
use crate::process::Sandbox;
use crate::secret;

/// How a task is scored. It is stored with the run, so that the run can be scored again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scoring {
    pub scorers: Vec<Scorer>,
    pub extract: Option<Extract>,
    pub revision: Revision,
    /// A sample need not fit every scorer.
    #[serde(skip_serializing_if = "is_default")]
    pub label_free: bool,
}

impl Scoring {
    pub fn from_stored(stored: &Value) -> Result<Scoring> {
        serde_json::from_value(stored.clone())
            .context("the run names a scorer that this release lacks")
    }

    /// Keeps the scorers that can do without a label, and adds those for a reply's form.
    pub fn without_labels(mut self) -> Scoring {
        self.scorers.retain(|scorer| {
            !scorer.kind.reads_labels()
                || matches!(scorer.kind, Kind::Reference {} | Kind::Command { .. })
        });
        for kind in [Kind::ValidJson {}, Kind::ValidCalls {}] {
            if !self.has(|own| discriminant(own) == discriminant(&kind)) {
                self.scorers.push(kind.into());
            }
        }
        Scoring {
            extract: None,
            label_free: true,
            ..self
        }
    }

    /// Marks in `fitting` each scorer that fits this sample.
    pub fn note_fitting(&self, sample: &Reference, fitting: &mut [bool]) {
        for (scorer, fits) in self.scorers.iter().zip(fitting) {
            *fits |= scorer.kind.fits(sample);
        }
    }

    /// Without labels, a scorer that fits no sample is left out.
    pub fn with_only(&self, fitting: &[bool]) -> Scoring {
        let (mut scoring, mut fitting) = (self.clone(), fitting.iter());
        scoring
            .scorers
            .retain(|_| fitting.next() == Some(&true) || !self.label_free);
        scoring
    }

    fn has(&self, is_it: impl Fn(&Kind) -> bool) -> bool {
        self.scorers.iter().any(|scorer| is_it(&scorer.kind))
    }

    pub fn reads_labels(&self) -> bool {
        self.has(Kind::reads_labels)
    }

    /// Whether the headline holds every reply's calls against the right ones.
    pub fn scores_calls(&self) -> bool {
        let headline = self.scorers.first().map(|scorer| &scorer.kind);
        !self.label_free && matches!(headline, Some(Kind::Bfcl {} | Kind::Reference {}))
    }

    pub fn metrics(&self) -> Vec<Metric> {
        self.scorers
            .iter()
            .map(|scorer| Metric {
                name: scorer.name(),
                partial: self.label_free || !scorer.kind.reads_labels(),
                revision: scorer.kind.revision(
                    self.revision,
                    matches!(self.extract, Some(Extract::Fence {})),
                ),
            })
            .collect()
    }

    /// Whether scoring runs a model's code.
    pub fn executes(&self) -> bool {
        self.has(|kind| matches!(kind, Kind::Execution { .. }))
    }

    pub fn runs_a_command(&self) -> bool {
        self.has(|kind| matches!(kind, Kind::Command { .. }))
    }

    pub fn needs_original(&self) -> bool {
        self.has(|kind| matches!(kind, Kind::DeltaChrf {} | Kind::AddedLineF1 {}))
    }

    /// Whether the text of a list could itself be the right answer.
    pub fn compares_whole_text(&self) -> bool {
        let picks = |kind: &Kind| {
            matches!(
                kind,
                Kind::Number { .. } | Kind::Choice {} | Kind::Infinitebench { .. }
            )
        };
        self.has(|kind| !picks(kind))
    }

    /// The label as these scorers want it: for a choice, its text and its letter.
    pub fn label(&self, answer: &Value, options: Option<&Value>) -> Result<Value> {
        // A data frame writes 4 as 4.0 once its column has a gap.
        let whole = answer
            .as_f64()
            .filter(|number| answer.is_f64() && number.fract() == 0.0 && number.abs() < 1e15);
        if let Some(whole) = whole
            && self.compares_whole_text()
        {
            return Ok(json!([whole as i64, answer]));
        }
        match options {
            Some(options) if self.has(Kind::chooses) => matching::choice_label(answer, options),
            _ => Ok(answer.clone()),
        }
    }

    /// Refuses a reference that no answer could be held against.
    pub fn check(&self, reference: &Reference) -> Result<()> {
        if self.label_free || !self.reads_labels() {
            return Ok(());
        }
        if self.has(|kind| matches!(kind, Kind::Bfcl {})) {
            ensure!(
                reference.asked.contains_key("functions"),
                "the scorer `bfcl` needs BFCL's own rows; set rows = \"bfcl\""
            );
            return Ok(());
        }
        let labels = reference.labels();
        let may_be_empty =
            reference.original.is_some() || reference.calls.is_some() || self.runs_a_command();
        ensure!(
            may_be_empty || labels.iter().any(|label| !label.trim().is_empty()),
            "the row's answer is empty; fill it in, or remove the row"
        );
        ensure!(
            !reference.answer.is_object()
                || self.has(|kind| matches!(kind, Kind::Command { .. } | Kind::Reference {})),
            "the row's answer is an object; name its part under [fields], as in answer = \
             \"answers.text\", or if the file holds columns, write it as rows"
        );
        if let Some(extract) = &self.extract {
            for text in reference.original.iter().chain(&labels) {
                extract.check_reference(text)?;
            }
        }
        for scorer in &self.scorers {
            scorer.kind.check(&labels)?;
        }
        Ok(())
    }

    /// A score for each answer, in order. The caller fills in `record`.
    pub fn score(&self, answers: &[ScorerInput]) -> Result<Vec<Score>> {
        let cases: Vec<Case> = answers.iter().map(|answer| self.case(answer)).collect();
        let mut blank = Score::default();
        if let Some(headline) = self.metrics().into_iter().next() {
            blank.revision = headline.revision;
        }
        let mut scores = vec![blank; cases.len()];
        for scorer in &self.scorers {
            if !scorer.kind.reads_labels() {
                for (score, answer) in scores.iter_mut().zip(answers) {
                    add_validity(score, scorer, answer);
                }
                continue;
            }
            let values = match &scorer.kind {
                Kind::Command { command } => {
                    let command = secret::restore(command).context(
                        "the scorer's command held a credential, and is not stored; give its task \
                         file with `paribench score RUN --task FILE`",
                    )?;
                    command::score(&command, &cases)?
                }
                Kind::Execution { timeout } => {
                    execution::score(&Sandbox::new()?, *timeout, &cases)?
                }
                kind => cases.iter().map(|case| self.value(kind, case)).collect(),
            };
            for ((score, case), value) in scores.iter_mut().zip(&cases).zip(values) {
                if !scorer.kind.fits(case.answer.reference) {
                    continue;
                }
                score.values.insert(scorer.name(), value);
                if let Some(original) = &case.original
                    && scorer.kind.rewards_copying()
                {
                    score.unchanged_input.insert(
                        scorer.name(),
                        scorer.kind.value(original, case, self.revision),
                    );
                }
            }
        }
        let headline = self.scorers.first().map(Scorer::name).unwrap_or_default();
        for (score, case) in scores.iter_mut().zip(cases) {
            let right = if self.label_free {
                score.values.values().all(|value| *value >= 1.0)
            } else {
                let has_text = !case.labels.is_empty() && case.answer.calls.is_empty();
                score
                    .values
                    .get(&headline)
                    .is_some_and(|value| *value >= 1.0)
                    || (has_text && case.text == case.label())
            };
            score.marks.splice(..0, case.marks);
            if case.answer.reached_limit && !right {
                score.marks.push(Mark::CutOff);
            }
        }
        Ok(scores)
    }

    fn value(&self, kind: &Kind, case: &Case) -> f64 {
        // The diff-aware measures would pay for deleting everything, and for a change of white
        // space left undone.
        let no_edit = case.has(Mark::Unchanged) && !case.has(Mark::NoOp) && !kind.rewards_copying();
        // By BFCL's rule, saying nothing is right where no call is wanted.
        let is_empty = case.has(Mark::Empty) && !matches!(kind, Kind::Bfcl {});
        if no_edit || is_empty || case.has(Mark::Malformed) {
            return 0.0;
        }
        kind.value(&case.text, case, self.revision).clamp(0.0, 1.0)
    }

    pub(super) fn case<'a>(&self, answer: &'a ScorerInput) -> Case<'a> {
        let is_edit = answer.reference.original.is_some();
        let of_reference = |text: &String| match &self.extract {
            Some(extract) => extract.of_reference(text),
            None if is_edit => extract::tidy(text),
            None => text.clone(),
        };
        let labels: Vec<String> = answer.reference.labels().iter().map(of_reference).collect();
        let original = answer.reference.original.as_ref().map(of_reference);
        let (text, mark) = match &self.extract {
            Some(extract) => extract.of_answer(answer.output, &labels, original.as_deref()),
            None => (of_reference(&answer.output.to_owned()), None),
        };
        // Deleting everything can be the right edit, but saying nothing never is.
        let deletes_rightly = is_edit && labels.contains(&text) && !answer.output.trim().is_empty();
        let empty = answer.output.trim().is_empty()
            || (text.trim().is_empty() && !deletes_rightly && mark != Some(Mark::Malformed));
        let empty = empty && answer.calls.is_empty();
        let marks = [
            if empty { Some(Mark::Empty) } else { mark },
            (!empty && original.as_ref() == Some(&text)).then_some(Mark::Unchanged),
            original
                .as_ref()
                .filter(|original| labels.contains(original))
                .map(|_| Mark::NoOp),
        ];
        Case {
            answer,
            text,
            labels,
            original,
            marks: marks.into_iter().flatten().collect(),
        }
    }
}

fn add_validity(score: &mut Score, scorer: &Scorer, answer: &ScorerInput) {
    let value = match scorer.kind.validity(answer) {
        None | Some(Validity::NotJudged) => return,
        Some(Validity::Valid) => 1.0,
        Some(Validity::Invalid(mark)) => {
            score.marks.push(mark);
            0.0
        }
    };
    score.values.insert(scorer.name(), value);
}
