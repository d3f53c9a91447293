//! Words for the checks that were not made, and for those that cannot pass.

use super::advisor::Advisor;
use super::numbers::name_of;
use super::obstacles::kl_gap;
use crate::analysis::{FEWEST_PROMPTS, Hopeless, NotChecked, Unchecked};
use crate::wording::counted;

pub fn not_checked_text(skipped: &NotChecked, advisor: &Advisor) -> String {
    let what = match &skipped.what {
        Unchecked::CellWithoutBaseline => "a cell that has no baseline",
        Unchecked::OtherBackends {
            was_compared: false,
        } => "any other backend or baseline",
        Unchecked::OtherBackends { was_compared: true } => {
            "any other backend or baseline: each backend was compared only with itself"
        }
        Unchecked::Loads => "a backend's loads against each other (give --across load)",
        Unchecked::CacheModes => "a backend's cache modes against each other (give --across cache)",
        Unchecked::ScoreIsOff => "the score (--max-score-drop is off)",
        Unchecked::ScoreOfSpeedWorkload => "the score of a speed workload",
        Unchecked::MinimumOfSpeedWorkload => "the minimum on a speed workload, which has no score",
        Unchecked::ScoreWithoutLabels { has_metrics: false } => {
            "the score, since there are no labels"
        }
        Unchecked::ScoreWithoutLabels { has_metrics: true } => {
            "the score, since there are no labels, and no reply has another score on both sides"
        }
        Unchecked::TooFewForScore(metric) => {
            &format!("the score {metric}, whose samples show no loss but cannot rule one out")
        }
        Unchecked::TooFewForKl => {
            &format!("next-token distributions, which take {FEWEST_PROMPTS} samples")
        }
        Unchecked::UntracedReplies => "replies that differ where no logprobs cover them",
        Unchecked::Repeats => {
            "the repeats that fill a load, some of which differ from the first answers"
        }
        Unchecked::SampledMessages => "the texts and calls themselves, since they were sampled",
        Unchecked::Divergence => "the replies themselves",
        Unchecked::ForcedText => {
            "divergence in a speed workload, whose forced text differs by design"
        }
        Unchecked::KlIsOff => "next-token distributions (--max-kl is off)",
        Unchecked::Kl(gap) => &format!("next-token distributions, since {}", kl_gap(gap, advisor)),
        Unchecked::Speed => "speed (give --max-slowdown)",
        Unchecked::Unmeasured(measure) => &format!("{}, which neither side has", name_of(*measure)),
    };
    if skipped.is_everywhere {
        what.into()
    } else {
        format!("{what}, for {}", skipped.subjects.join("; "))
    }
}

pub fn hopeless_text(hopeless: &Hopeless) -> String {
    match hopeless {
        Hopeless::TooFewForScore(work, samples, Some(fewest)) => format!(
            "{work}: {} cannot pass the gate even if none changes; that takes at least {fewest} \
             (--samples)",
            counted(*samples, "sample")
        ),
        Hopeless::TooFewForScore(work, _, None) => format!(
            "{work}: no number of samples can rule out so small a drop; raise --max-score-drop"
        ),
        Hopeless::TooFewForKl(work, samples) => format!(
            "{work}: {} cannot pass the check of KL; that takes at least {FEWEST_PROMPTS} \
             (--samples)",
            counted(*samples, "sample")
        ),
        Hopeless::BaselineHasNoKl => "the check of KL cannot pass, since the baseline was \
                                      recorded without it; record it again"
            .into(),
        Hopeless::OneRound => {
            "a speed check cannot pass on one round; use --rounds 5, for any baseline too".into()
        }
        Hopeless::NoDriftAllowance => "a speed check between sides that do not take turns cannot \
                                       pass without --drift PERCENT"
            .into(),
    }
}
