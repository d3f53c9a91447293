//! From a gate that did not pass to its cause, by asking the servers follow-up questions.

mod causes;
mod conditions;
mod flags;
mod inquest;
mod lab;
mod lengths;
mod query;
mod replies;
mod shape;
mod stored;
mod suspects;
mod witness;

pub use inquest::{explain, explain_launched};
