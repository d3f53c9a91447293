//! What a rule is, and how it can end.

use super::ask::Stop;
use super::subject::Subject;

/// A rule that holds says in a few words what it tried.
pub type Tried = Result<String, Stop>;

pub struct Rule {
    /// `group.name`. Files of allowed failures hold these, so one is never renamed.
    pub id: &'static str,
    /// What must hold, as the manual lists it.
    pub says: &'static str,
    pub test: fn(&Subject) -> Tried,
}

impl Rule {
    pub const fn new(id: &'static str, test: fn(&Subject) -> Tried, says: &'static str) -> Rule {
        Rule { id, says, test }
    }

    /// Whether draws or rounding can break it on a healthy server.
    pub fn is_statistical(&self) -> bool {
        ["sampling", "cache", "lengths"].contains(&self.group()) && self.id != "sampling.greedy"
    }

    pub fn group(&self) -> &'static str {
        self.id.split('.').next().unwrap_or_default()
    }
}
