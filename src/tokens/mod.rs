//! Holds the tokens of two replies against each other, for `run`, `analysis` and `check`.

pub mod kl;
