//! What a pass will send.

use serde::Serialize;

use super::ladder;
use crate::model::Extent;
use crate::store::RunCell;

/// Each part of a pass, by its name.
pub type Costs = Vec<(&'static str, Cost)>;

/// These are unknown where a duration ends a round.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Cost {
    pub requests: Option<u64>,
    pub input_tokens: Option<u64>,
    pub max_output_tokens: Option<u64>,
}

impl Cost {
    pub fn sum(all: &[Cost]) -> Cost {
        Cost {
            requests: all.iter().map(|own| own.requests).sum(),
            input_tokens: all.iter().map(|own| own.input_tokens).sum(),
            max_output_tokens: all.iter().map(|own| own.max_output_tokens).sum(),
        }
    }

    /// `size` gives the prompt tokens and the output limit of the request at each place.
    pub fn of(extent: Extent, size: impl Fn(u64) -> (Option<u64>, u64)) -> Cost {
        let Extent::Requests(requests) = extent else {
            return Cost::default();
        };
        let sizes = || (0..requests).map(&size);
        Cost {
            requests: Some(requests),
            input_tokens: sizes().map(|(input, _)| input).sum(),
            max_output_tokens: Some(sizes().map(|(_, output)| output).sum()),
        }
    }
}

/// Of the ladder's prompts, only what is not in the cache counts.
pub fn whole_request(cell: RunCell, request: u64) -> (Option<u64>, u64) {
    (
        ladder::uncached_tokens(cell, request),
        cell.sample_of(request).max_tokens,
    )
}

/// What a cell's answers cost over all rounds, whichever pass asks for them.
pub fn of_timed_pass(cell: RunCell) -> Cost {
    let round = Cost::of(cell.planned().extent(), |request| {
        whole_request(cell, request)
    });
    Cost::sum(&vec![round; cell.run.manifest.rounds as usize])
}
