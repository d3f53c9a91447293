//! What a request asked for, as far as reading its reply depends on it.

use crate::model::Api;

#[derive(Clone, Debug, Default)]
pub struct Expected {
    pub api: Api,
    /// The output limit over all the choices.
    pub max_tokens: u64,
    /// How many choices were asked for beyond the first.
    pub more_choices: u64,
    /// The answer is cut at these, whatever the server makes of them.
    pub stop: Vec<String>,
    pub stopping: Stopping,
    /// These two are the request's.
    pub answer_limit: Option<u64>,
    pub opens_reasoning: bool,
}

/// What the server does about the stop strings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stopping {
    #[default]
    Cuts,
    /// It streams the start of a stop string before it knows that it is one.
    LeaksTheStart,
    /// It was not given them, so we hang up at one.
    NotTold,
}

impl Expected {
    /// Where the first stop string in `text` begins.
    pub fn stop_in(&self, text: &str) -> Option<usize> {
        self.stop.iter().filter_map(|stop| text.find(stop)).min()
    }
}
