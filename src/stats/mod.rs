//! Quantiles, intervals and paired tests. `docs/statistics.md` has the methods.

mod quantile;
mod score;
mod sequential;
mod shift;
mod signed_mean;
mod significance;
mod skewed_mean;
mod speed;

pub use quantile::{mean, median, quantile, quantile_of_counts, standard_deviation};
pub use score::{PairedScores, chance_of_at_most, wilson};
pub use sequential::{Decision, KL_LOOKS, bet_on_drops, looks};
pub use shift::{FEWEST_FOR_A_SHIFT, Sensitivity, ends_far_off, steps};
pub use signed_mean::SignedMean;
pub use significance::{CHANGE_LEVEL, SCORE_LEVEL, SIGNIFICANCE, holm, least_enough};
pub use skewed_mean::SkewedMean;
pub use speed::LogRatio;
