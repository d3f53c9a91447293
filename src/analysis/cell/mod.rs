//! One cell: the facts of its records, its rounds, and its result.

mod cache_use;
pub mod client_limit;
mod distribution;
mod facts;
mod hit_counts;
mod result;
mod round;
mod scan;
mod scores;
mod steady;
mod traffic;
mod untimed;
mod view;

pub use cache_use::may_have_hit_the_cache_unseen;
pub use client_limit::ClientLimit;
pub use distribution::Distribution;
pub use facts::{CellFacts, RequestFacts, WARM_SHARE, mean_score};
pub use result::{CellSummary, batch_times_ms, is_known, resent_chats_under_load, result_of};
pub use round::{Latency, Round, cache_hits};
pub use scores::ScoreSummary;
pub use steady::NOTICEABLE_S;
pub use traffic::{CacheHits, TurnResult};
pub use view::{Answers, CellView, RunFacts};
