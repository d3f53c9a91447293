//! Where nothing is timed, the KL pass gives most answers, and this takes the timed pass's place. It
//! asks for the others as users do: on their own route, without logprobs, and under the full load.

use crate::config::Settings;
use crate::model::{Extent, Pass, PlannedCell, Workload};
use crate::run::cost::{Cost, Costs};
use crate::run::ladder::QUESTION_TOKENS;
use crate::run::pass::{Due, PassKind, When};
use crate::run::plain;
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

fn is_planned(settings: &Settings, workload: &Workload, planned: &PlannedCell) -> bool {
    settings.one_pass && !workload.forced && planned.requests.is_some()
}

/// The prompts that the KL pass has sent are in the cache.
fn costs(run: &Run, due: Due) -> Costs {
    let cell = run.cell(due.step.cell);
    let Extent::Requests(all) = due.extent(run) else {
        return Vec::new();
    };
    if !cell.was_answered_by_ids() {
        return plain::costs(run, due);
    }
    let by_walks = cell
        .planned()
        .samples_due()
        .saturating_sub(plain::asked_as_users_do(cell.planned()));
    let size = |request| (Some(QUESTION_TOKENS), cell.sample_of(request).max_tokens);
    vec![(
        KIND.name,
        Cost::of(Extent::Requests(all.saturating_sub(by_walks)), size),
    )]
}
