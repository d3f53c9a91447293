//! What `--max-slowdown` makes of one comparison. A measure that could not be compared on equal
//! work never passes.

use super::evidence::{Evidence, Test, undecided};
use crate::analysis::compare::{Across, Comparison, GivenFlags, NotCompared, Ratio};
use crate::analysis::reasons::{Measure, WarningKind};
use crate::stats::{LogRatio, least_enough};

pub fn speed_checks(comparison: &Comparison, across: Across) -> Vec<(Measure, Evidence)> {
    let only = |finding| vec![(Measure::Throughput, finding)];
    let Some(limit) = comparison.context.limits.max_slowdown else {
        return only(Evidence::Skipped("speed (give --max-slowdown)".into()));
    };
    if across != Across::Backend {
        return only(undecided(
            "speed is checked only against another backend or a baseline, and this compares a \
             backend with itself",
        ));
    }
    let Some(speed) = &comparison.speed else {
        return only(undecided("the two sides have no timed round to compare"));
    };
    let given = comparison.context.given;
    let mut found = Vec::new();
    for (measure, name, ratio) in speed.judged() {
        // Without a rate, throughput already tells of every request's whole time.
        if measure != Measure::E2e || speed.under_rate.is_some() {
            found.push((measure, speed_check(measure, name, ratio, limit, given)));
        }
    }
    if matches!(found[0].1, Evidence::Skipped(_)) {
        let advice = if given.tokenizer {
            ""
        } else {
            "; pass --tokenizer"
        };
        found[0].1 = undecided(format!(
            "throughput is unknown, since the output was not counted{advice}"
        ));
    }
    found
}

fn without_a_ratio(name: &str, ratio: &Ratio, given: GivenFlags) -> Evidence {
    match (ratio.not_compared, ratio.baseline.or(ratio.candidate)) {
        (Some(NotCompared::UnequalWork(WarningKind::OutputLengthsDiffer)), _) => {
            let advice = if given.equal_work {
                "a server did not keep the lengths that were forced on it"
            } else {
                "--equal-work times both sides on the same lengths, if their servers let those be \
                 forced"
            };
            undecided(format!(
                "{name} is not compared, since the replies differ too much in length; {advice}"
            ))
        }
        (Some(NotCompared::UnequalWork(why)), _) => undecided(format!(
            "{name} is not compared: the work was unequal ({})",
            why.to_string().replace('_', " ")
        )),
        (_, Some(_)) => undecided(format!("{name} is known on one side only")),
        (_, None) => Evidence::Skipped(format!("{name}, which neither side has")),
    }
}

fn speed_check(
    measure: Measure,
    name: &str,
    ratio: &Ratio,
    limit_percent: f64,
    given: GivenFlags,
) -> Evidence {
    let Some(log) = ratio.log else {
        return without_a_ratio(name, ratio, given);
    };
    // On this scale more is slower, for throughput and latency alike.
    let (slower, bound, sign) = match measure {
        Measure::Throughput => (
            log.inverse(),
            -(-limit_percent.min(99.999) / 100.0).ln_1p(),
            '-',
        ),
        _ => (log, (limit_percent / 100.0).ln_1p(), '+'),
    };
    let percent = |ratio: f64| (ratio - 1.0) * 100.0;
    let interval = ratio
        .low
        .zip(ratio.high)
        .map_or_else(String::new, |(low, high)| {
            format!(" ({:+.1} to {:+.1})", percent(low), percent(high))
        });
    let message = format!(
        "{name} {:+.1}%{interval}, limit {sign}{limit_percent}%",
        percent(log.estimate.exp())
    );
    if ratio.may_have_drifted {
        return undecided(format!(
            "{message}; the runs did not take turns, so state an allowance with --drift PERCENT"
        ));
    }
    let effect = ratio.client_effect.unwrap_or(0.0);
    let over_limit = slower.estimate - effect > bound;
    if ratio.client_effect.is_some() && !over_limit {
        return undecided(format!(
            "{message}; the client may have been the limit, so give it idle cores"
        ));
    }
    let slower = slower.widened(effect);
    let Some(p) = slower.p_above_one() else {
        let advice = if given.rounds {
            "the others were warm or resumed, so run both sides again"
        } else {
            "--rounds 5 on both sides would"
        };
        return undecided(format!(
            "{message}; one round gives no interval, and {advice}"
        ));
    };
    let within = move |ratio: LogRatio| {
        ratio
            .interval()
            .is_some_and(|(_, slowest)| slowest <= bound)
    };
    let needed = Box::new(move |alpha| {
        let decides = |ratio: LogRatio| {
            if over_limit {
                ratio.p_above_one().is_some_and(|p| p <= alpha)
            } else {
                within(ratio)
            }
        };
        least_enough(slower.rounds, |rounds| decides(slower.with_rounds(rounds)))
            .filter(|rounds| *rounds <= 1000)
    });
    Evidence::Tested(Test {
        message,
        p,
        over_limit,
        rules_out_limit: within(slower),
        needed,
        unit: "rounds",
    })
}
