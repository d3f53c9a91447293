//! The regular expressions in our own source.

use std::ops::Deref;
use std::sync::OnceLock;

use regex::Regex;

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Compiled when it is first used.
pub struct LazyRegex(&'static str, OnceLock<Regex>);

impl LazyRegex {
    pub const fn new(source: &'static str) -> LazyRegex {
        LazyRegex(source, OnceLock::new())
    }
}

impl Deref for LazyRegex {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        self.1.get_or_init(|| pattern(self.0))
    }
}
