//! Under `--one-pass` the KL pass gives the answers, and this takes the timed pass's place. It asks
//! for those that are still missing, which are too few for their speed to mean anything.

use crate::config::Settings;
use crate::model::{Extent, Pass, PlannedCell, Workload};
use crate::run::cost::{Cost, Costs, whole_request};
use crate::run::pass::{Due, PassKind, When};
use crate::run::plain::PLAIN;
use crate::store::Run;

pub const KIND: PassKind = PassKind {
    pass: Pass::LEFTOVERS,
    name: "remaining answers",
    is_planned,
    when: When::FirstRound,
    extent: |planned, _| planned.extent(),
    costs,
    stands_in_for: Some(Pass::TIMED),
    ..PLAIN
};

/// Whole messages cannot come from the KL pass, since that goes around the server's parsers.
fn is_planned(settings: &Settings, workload: &Workload, planned: &PlannedCell) -> bool {
    settings.one_pass && !workload.forced && !workload.whole_messages && planned.requests.is_some()
}

/// Only the repeats that fill a load are known to be left.
fn costs(run: &Run, due: Due) -> Costs {
    let cell = run.cell(due.step.cell);
    let Extent::Requests(all) = due.extent(run) else {
        return Vec::new();
    };
    let walked = cell.planned().samples_due();
    let repeats = Extent::Requests(all.saturating_sub(walked));
    vec![(
        KIND.name,
        Cost::of(repeats, |repeat| whole_request(cell, walked + repeat)),
    )]
}
