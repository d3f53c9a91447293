//! Every comparison within one run, or between two.

use anyhow::{Result, ensure};

use super::comparison::Comparison;
use super::pairing::Across;
use super::pairing::Pairing;
use super::speculation::{SpeculationLimit, SpeedUp};
use super::speed::Speed;
use super::{pairing, speculation};
use crate::analysis::cell::RunFacts;
use crate::analysis::reasons::{About, Check, Concern, Measure, NotChecked, Verdict, Warning};
use crate::model::{Cell, Limits};

#[derive(Clone, Debug, Default)]
pub struct Comparisons {
    pub across: Across,
    pub comparisons: Vec<Comparison>,
    pub speculation: Vec<SpeculationLimit>,
    pub warnings: Vec<Warning>,
    /// Cells of the baseline run that the other lacks.
    pub missing_cells: Vec<Cell>,
    /// The limits that stood over those of the runs.
    pub given_limits: Limits,
    /// Only a gate fills in these three.
    pub verdict: Option<Verdict>,
    pub checks: Vec<Check>,
    pub not_checked: Vec<NotChecked>,
}

impl Comparisons {
    /// Within `subject`, unless there is a `baseline`. `limits` stand over those of the runs.
    pub fn of(
        baseline: Option<&RunFacts>,
        subject: &RunFacts,
        across: Option<Across>,
        limits: Limits,
    ) -> Result<Comparisons> {
        let pairing = match baseline {
            Some(baseline) => {
                ensure!(
                    across.is_none_or(|across| across == Across::Backend),
                    "--across pairs the cells of one run; give one run"
                );
                pairing::between(&baseline.run, &subject.run)?
            }
            None => pairing::within(
                &subject.run,
                across.unwrap_or_else(|| pairing::first_useful(&subject.run)),
            ),
        };
        Comparisons::of_pairing(baseline, subject, pairing, limits)
    }

    pub fn of_pairing(
        baseline: Option<&RunFacts>,
        subject: &RunFacts,
        pairing: Pairing,
        limits: Limits,
    ) -> Result<Comparisons> {
        let runs = [baseline.unwrap_or(subject), subject];
        let (mut comparisons, mut warnings, mut speed_ups) = (Vec::new(), Vec::new(), Vec::new());
        for (place, pair) in pairing.pairs.iter().enumerate() {
            let [before, after] = pair.cells;
            let sides = match pair.later_round {
                Some(round) => [
                    runs[0].view_of_round(before, 0)?,
                    runs[1].view_of_round(after, round)?,
                ],
                None => [runs[0].view(before), runs[1].view(after)],
            };
            let limits = limits
                .or(sides[1].workload().limits)
                .or(sides[0].workload().limits);
            let (comparison, concerns) = Comparison::of(sides, pair.across, limits)?;
            if pairing.across == Across::Backend {
                speed_ups.push(SpeedUp {
                    sides,
                    gain: comparison.speed.as_ref().and_then(Speed::speed_up),
                });
            }
            warnings.extend(About::Comparison(place).warnings(concerns));
            comparisons.push(comparison);
        }
        let speeds = comparisons.iter().flat_map(|comparison| &comparison.speed);
        if speeds
            .flat_map(Speed::measures)
            .any(|(_, ratio)| ratio.ratio.is_some() && ratio.may_have_drifted)
        {
            warnings.extend(About::AllComparisons.warnings([Concern::Drift]));
        }
        if !pairing.missing.is_empty() {
            warnings.extend(About::Run.warnings([Concern::CellsMissing {
                cells: pairing.missing.clone(),
            }]));
        }
        if !pairing.extra.is_empty() {
            warnings.extend(About::Run.warnings([Concern::CellsExtra {
                cells: pairing.extra,
            }]));
        }
        Ok(Comparisons {
            across: pairing.across,
            comparisons,
            speculation: speculation::limits(&speed_ups, runs),
            warnings,
            missing_cells: pairing.missing,
            given_limits: limits,
            ..Comparisons::default()
        })
    }

    /// Whether every request was sent, answered and scored.
    pub fn is_complete(&self) -> bool {
        self.missing_cells.is_empty()
            && self.comparisons.iter().all(|own| own.lost() == [0, 0])
            && self
                .checks
                .iter()
                .all(|check| check.measure != Measure::Requests)
    }
}
