//! Gives a model that thinks room to do so, once it has been seen to.

use anyhow::Result;

use crate::model::{Api, Finish, Prompt, Response, SampleEntry, Workload};
use crate::store::Writer;

const MOST_ROOM: u64 = 16 << 10;
/// A server that tells no window may refuse a larger limit.
const ROOM_IN_UNKNOWN_WINDOW: u64 = 4 << 10;
/// A server may count a prompt a little otherwise, and a nonce or a title adds to it.
const SLACK: u64 = 32;

/// How many tokens a reply gets besides its sample's limit.
pub fn room(
    workload: &Workload,
    sample: &SampleEntry,
    prompt: &Prompt,
    window: Option<u64>,
) -> u64 {
    if !workload.gives_room || prompt.has_limit() {
        return 0;
    }
    let Some(window) = window else {
        return ROOM_IN_UNKNOWN_WINDOW;
    };
    let prompt_tokens = sample
        .prompt_tokens
        .unwrap_or_else(|| prompt.display().len() as u64 / 2);
    // Nothing here can count a picture.
    let usable = if prompt.has_media() {
        window / 2
    } else {
        window
    };
    usable
        .saturating_sub(prompt_tokens + sample.max_tokens + SLACK)
        .min(MOST_ROOM)
}

/// Whether the workload's limit or its stop strings may have ended this reply for its reasoning.
/// A parser can leave nothing at all of reasoning that has only begun.
pub fn was_hindered(workload: &Workload, response: &Response) -> bool {
    let may_reason =
        !response.reasoning.is_empty() || (workload.api == Api::Chat && response.lacks_an_answer());
    let is_cut = match response.finish {
        Some(Finish::Length) => workload.gives_room,
        _ => !workload.stop.is_empty() && response.lacks_an_answer(),
    };
    response.is_ok() && may_reason && is_cut
}

/// Notes that a cell's model thinks, also for its backend's cells on that route that have not begun.
pub fn note_thinking(writer: &mut Writer, place: usize) -> Result<()> {
    let own = writer.run().cell(place);
    let mut places = vec![place];
    for other in writer.run().cells() {
        let is_alike = other.cell().backend == own.cell().backend
            && other.workload().api == own.workload().api;
        if is_alike && other.handles(other.answer_pass()).is_empty() {
            places.push(other.index);
        }
    }
    writer.update_manifest(|manifest| {
        for place in places {
            manifest.cells[place].thinks = true;
        }
    })
}
