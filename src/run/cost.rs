//! What a pass will send.

use serde::Serialize;

use crate::model::{Extent, SampleEntry};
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

    /// `size` gives the prompt tokens and the output limit of a sample's request.
    pub fn of(
        cell: RunCell,
        extent: Extent,
        size: impl Fn(&SampleEntry) -> (Option<u64>, u64),
    ) -> Cost {
        let Extent::Requests(requests) = extent else {
            return Cost::default();
        };
        let sizes = || (0..requests).map(|index| size(cell.sample_of(index)));
        Cost {
            requests: Some(requests),
            input_tokens: sizes().map(|(input, _)| input).sum(),
            max_output_tokens: Some(sizes().map(|(_, output)| output).sum()),
        }
    }
}

pub fn whole_request(sample: &SampleEntry) -> (Option<u64>, u64) {
    (sample.prompt_tokens, sample.max_tokens)
}

/// What a cell's answers cost over all rounds, whichever pass asks for them.
pub fn of_timed_pass(cell: RunCell) -> Cost {
    let round = Cost::of(cell, cell.planned().extent(), whole_request);
    Cost::sum(&vec![round; cell.run.manifest.rounds as usize])
}
