//! What a reader must know before trusting a number.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

use super::warning_kind::WarningKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Score,
    Parity,
    Kl,
    Requests,
    Ttft,
    Tpot,
    E2e,
    Throughput,
}

impl Measure {
    pub const SPEEDS: &[Measure] = &[
        Measure::Throughput,
        Measure::Ttft,
        Measure::Tpot,
        Measure::E2e,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Measure::Score => "score",
            Measure::Parity => "parity",
            Measure::Kl => "KL",
            Measure::Requests => "requests",
            Measure::Ttft => "TTFT",
            Measure::Tpot => "TPOT",
            Measure::E2e => "E2E",
            Measure::Throughput => "throughput",
        }
    }
}

/// A warning that has not yet been told what it is about.
#[derive(Clone, Debug)]
pub struct Caveat {
    pub kind: WarningKind,
    /// The measures that it qualifies.
    pub measures: &'static [Measure],
    pub text: String,
}

#[derive(Clone, Debug, Default)]
pub struct Caveats(pub Vec<Caveat>);

impl Caveats {
    pub fn add(
        &mut self,
        kind: WarningKind,
        measures: &'static [Measure],
        text: impl Into<String>,
    ) {
        self.0.push(Caveat {
            kind,
            measures,
            text: text.into(),
        });
    }

    /// The first that qualifies `measure`.
    pub fn on(&self, measure: Measure) -> Option<&Caveat> {
        self.0
            .iter()
            .find(|caveat| caveat.measures.contains(&measure))
    }

    pub fn into_warnings(self, subject: impl fmt::Display, about: &[usize]) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for Caveat {
            kind,
            measures,
            text,
        } in self.0
        {
            let message = format!("{subject}: {text}");
            warnings.push(Warning {
                kind,
                message,
                brief: text,
                about: about.into(),
                measures: measures.into(),
            });
        }
        warnings
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    pub kind: WarningKind,
    pub message: String,
    /// The message without its subject, for where it stands beside the number.
    #[serde(skip)]
    pub brief: String,
    /// The places, among the results or comparisons, of the numbers that it qualifies.
    pub about: Vec<usize>,
    pub measures: Vec<Measure>,
}

impl Warning {
    pub fn general(kind: WarningKind, message: String) -> Warning {
        Warning {
            kind,
            brief: message.clone(),
            message,
            about: Vec::new(),
            measures: Vec::new(),
        }
    }
}

/// Finds the warnings about one result or comparison without a search through all of them.
pub struct WarningsByPlace<'a>(HashMap<usize, Vec<&'a Warning>>);

impl<'a> WarningsByPlace<'a> {
    pub fn of(warnings: &'a [Warning]) -> WarningsByPlace<'a> {
        let mut by_place: HashMap<usize, Vec<&Warning>> = HashMap::new();
        for warning in warnings {
            for place in &warning.about {
                by_place.entry(*place).or_default().push(warning);
            }
        }
        WarningsByPlace(by_place)
    }

    pub fn about(&self, place: usize) -> &[&'a Warning] {
        self.0.get(&place).map_or(&[], Vec::as_slice)
    }
}
