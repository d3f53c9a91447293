//! All that one report is made from.

use anyhow::Result;

use super::compare::{Across, Comparisons, compare};
use super::reasons::Warning;
use super::summary::Analysis;
use super::warnings::carry_warnings;
use crate::model::Limits;

pub struct Findings<'a> {
    /// This is another run than the subject, if there is one.
    pub baseline: Option<&'a Analysis>,
    pub subject: &'a Analysis,
    pub compared: Comparisons,
    /// The report is about the comparisons, rather than about the subject's own results.
    pub is_comparison: bool,
}

impl<'a> Findings<'a> {
    /// A run's own results, with its first backend held against the others.
    pub fn of_run(subject: &'a Analysis) -> Result<Findings<'a>> {
        let compared = compare(subject, None, Some(Across::Backend), Limits::default())?;
        Ok(Findings {
            baseline: None,
            subject,
            compared,
            is_comparison: false,
        })
    }

    /// `first` and `second` are the runs as they were given to `compare` or `gate`.
    pub fn of_comparison(
        first: &'a Analysis,
        second: Option<&'a Analysis>,
        mut compared: Comparisons,
    ) -> Findings<'a> {
        carry_warnings(
            &mut compared,
            &first.summary,
            second.map(|second| &second.summary),
        );
        let (baseline, subject) = match second {
            Some(second) => (Some(first), second),
            None => (None, first),
        };
        Findings {
            baseline,
            subject,
            compared,
            is_comparison: true,
        }
    }

    pub fn warnings(&self) -> &[Warning] {
        if self.is_comparison {
            &self.compared.warnings
        } else {
            &self.subject.summary.warnings
        }
    }

    /// Each run once, the baseline first.
    pub fn runs(&self) -> Vec<&'a Analysis> {
        self.baseline.into_iter().chain([self.subject]).collect()
    }

    /// The runs of a comparison's two sides, which may be one.
    pub fn sides(&self) -> [&'a Analysis; 2] {
        [self.baseline.unwrap_or(self.subject), self.subject]
    }
}
