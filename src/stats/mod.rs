//! Quantiles, intervals and paired tests. `docs/statistics.md` has the methods.

mod quantile;
mod score;
mod significance;
mod speed;

pub use quantile::{mean, median, quantile, quantile_of_counts, standard_deviation};
pub use score::{PairedScores, wilson};
pub use significance::{CHANGE_LEVEL, SCORE_LEVEL, SIGNIFICANCE, holm, least_enough};
pub use speed::LogRatio;
