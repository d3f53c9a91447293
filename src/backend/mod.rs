//! Servers: what each one is, how to ask it, and how to read its replies.

#[cfg(test)]
pub mod captures;
mod credentials;
mod curl;
mod engines;
mod exchange;
mod http;
mod inquiry;
mod logprob_limits;
mod metrics;
mod probe;
mod probed;
mod request;
mod server;
mod spec;
mod wire;

pub use engines::{capabilities, native_engine};
pub use exchange::{ReadyRequest, Timeouts};
pub use http::address::{is_same_server, remember_secrets, without_secrets};
pub use http::clock::Clock;
pub use http::failure::is_about_nan;
pub use inquiry::HangUp;
pub use metrics::growth;
pub use probe::{answers_at, probe, restore};
pub use probed::Backend;
pub use request::{Authorship, CacheUse, Fields, Request, Sampling, add, object, with_extra};
pub use server::NotReady;
pub use spec::{BackendSpec, Launch};
pub use wire::check_can_carry;
pub use wire::openai::unstreamed;
pub use wire::transcript::{ReplyChoice, Transcript};
