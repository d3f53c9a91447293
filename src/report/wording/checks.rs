//! The words of every check.

use super::advisor::{Advisor, show_command};
use super::kl;
use super::numbers::speed_name;
use super::obstacles::{different_ids, kl_fault, kl_gap, no_logprobs, scorer_mismatch};
use crate::analysis::{
    Cause, Check, Comparison, FLOORS_ALLOWED, Findings, Measure, Qualifier, ScoreChange,
    TwinSummary, Verdict,
};
use crate::analysis::{Departed, Departure};
use crate::model::KlLimit;
use crate::stats::SIGNIFICANCE;
use crate::wording::{counted, counted_with, nats, sample_ids};

/// A check, with what its words may quote.
struct Quoting<'a> {
    check: &'a Check,
    comparison: &'a Comparison,
    advisor: &'a Advisor,
    findings: &'a Findings,
}

pub fn check_text(check: &Check, findings: &Findings, advisor: &Advisor) -> String {
    let none = Comparison::default();
    let comparison = check
        .comparison
        .map_or(&none, |place| &findings.compared.comparisons[place]);
    Quoting {
        check,
        comparison,
        advisor,
        findings,
    }
    .cause()
}

impl Quoting<'_> {
    fn cause(&self) -> String {
        let (advisor, speed) = (self.advisor, self.speed_name());
        let in_calls = |samples: &[String], what: &str| {
            format!(
                "in {}, {what}; `paribench report {} --format predictions` has the calls",
                listed(samples),
                advisor.folder
            )
        };
        match &self.check.cause {
            Cause::Measured(limit, qualifier) => {
                let reading = self.reading(*limit).unwrap_or_default();
                match self.qualifier(qualifier.as_ref()) {
                    Some(qualifier) => format!("{reading}; {qualifier}"),
                    None => reading,
                }
            }
            Cause::RequestsLost(failed, missing, are_own) => {
                let advice = match are_own {
                    true => advisor.how_to_go_on(" --retry-failed"),
                    false => "finish the baseline, and gate against it again".into(),
                };
                format!(
                    "{} failed and {missing} {} missing; {advice}",
                    counted(*failed, "request"),
                    if *missing == 1 { "is" } else { "are" }
                )
            }
            Cause::CellMissing => {
                "the baseline has this cell, and the candidate run lacks it".into()
            }
            Cause::OneShard => "this is one shard; gate the merged run".into(),
            Cause::NotSent => "it was not sent, since the run had failed already".into(),
            Cause::BaselineGone => "its baseline is gone, and the folder has no copy; gate it \
                                    with the baseline given before it"
                .into(),
            Cause::NeedsBaseline => {
                "its other limits need a baseline; give that run before this one".into()
            }
            Cause::Unpaired(samples) => format!(
                "{} not pair ({}); a run with --baseline sends the baseline's",
                counted_with(samples.len() as u64, "sample", ["does", "do"]),
                sample_ids(samples)
            ),

            Cause::Minimum {
                metric,
                mean,
                minimum,
                needed,
            } => {
                let text = format!(
                    "{metric} is {:.1}%, against a minimum of {minimum}%",
                    mean * 100.0
                );
                match (self.check.verdict, needed) {
                    (_, Some(Some(needed))) => format!(
                        "{text}, but only on a draw of samples; about {needed} would decide it"
                    ),
                    (_, Some(None)) => {
                        text + ", which no practical number of samples would tell apart"
                    }
                    (Verdict::Inconclusive, None) => text + ", but requests failed or are missing",
                    (_, None) => text,
                }
            }
            Cause::StoppedBeforeMinimum => {
                "the cell stopped early, so its score is not held to the minimum".into()
            }
            Cause::NoScoreForMinimum => "there is no score to hold to the minimum".into(),
            Cause::ScorersDiffer(mismatch) => scorer_mismatch(mismatch, advisor),
            Cause::NothingScored => "no sample was scored on both sides".into(),

            Cause::OtherIds(ids) => format!(
                "{}. Their replies cannot be compared; --token-ids leaves tokenizers out of the \
                 gate",
                different_ids(ids, advisor)
            ),
            Cause::OtherCounts(samples) => format!(
                "the servers saw different prompts in {}, as after a second BOS or another chat \
                 template; --token-ids leaves those out of the gate",
                listed(samples)
            ),
            Cause::Departures(all) => departures(all, &self.comparison.labels),
            Cause::RepliesAgree(all, 0) => {
                format!("none of {all} replies is found to leave the baseline's")
            }
            Cause::RepliesAgree(all, ties) => {
                format!(
                    "none of {all} replies is found to leave the baseline's but at a tie, as \
                     {ties} did"
                )
            }
            Cause::NoAnswers(empty, all) => format!(
                "in {empty} of {all} pairs of replies neither has an answer, being empty or cut \
                 in mid-thought, so they show nothing; check the prompts and the output limit"
            ),
            Cause::RepliesUnexplained(samples) => format!(
                "the replies differ in {}, and without labels or logprobs nothing tells a tie \
                 from a fault",
                listed(samples)
            ),
            Cause::LoadNotReached(slots) => {
                format!("too few requests were sent to have {slots} in flight; raise --requests")
            }
            Cause::Unexplainable(backend, why) => {
                format!(
                    "divergence cannot be judged: {}",
                    no_logprobs(backend, why, advisor)
                )
            }
            Cause::Sampled => "divergence cannot be judged, since answers were sampled".into(),
            Cause::NothingAnswered => "no prompt was answered by both sides".into(),
            Cause::StoppedBeforeLastCall => {
                "the cell stopped before its last request, whose calls may differ".into()
            }
            Cause::InvalidButRight(samples) => in_calls(
                samples,
                "the score takes a reply for right whose call is invalid",
            ),
            Cause::RepeatsCallOtherwise(samples) => {
                in_calls(samples, "a repeat made other calls than the first answers")
            }
            Cause::CallsDiffer(samples) => {
                let advice = match self.comparison.terms.limits.max_diverged {
                    Some(_) => self.how_to_explain(&samples[0]),
                    None => "--max-diverged says how many may".into(),
                };
                format!(
                    "the calls or their delivery differ in {}; {advice}",
                    listed(samples)
                )
            }

            Cause::CandidateFault(fault) => kl_fault(fault, advisor),
            Cause::BaselineFault(fault) => format!(
                "KL cannot be judged, since on the baseline {}",
                kl_fault(fault, advisor)
            ),
            Cause::KlNotMeasured(gap) => {
                format!("KL was not measured: {}", kl_gap(gap, self.advisor))
            }
            Cause::NoNoiseFloor => format!(
                "{}; the baseline has no noise floor, which only the first backend of a run \
                 without --baseline gets; record it so, or give --max-kl a number",
                self.kl()
            ),
            Cause::LimitWithinNoise(floor, limit) => format!(
                "{}; the baseline differs from itself by {}, so a limit of {} cannot be judged; \
                 --max-kl {} could",
                self.kl(),
                nats(*floor),
                nats(*limit),
                nats(FLOORS_ALLOWED * floor)
            ),
            Cause::FarBeyondNoise(floor) => format!(
                "{}, over the limit and over {FLOORS_ALLOWED} times the baseline's own noise of {}",
                self.kl(),
                nats(*floor)
            ),

            Cause::ComparedWithItself => "speed is checked only against another backend or a \
                                          baseline, and this compares a backend with itself"
                .into(),
            Cause::NoTimedRound => "the two sides have no timed round to compare".into(),
            Cause::OutputUncounted => format!(
                "throughput is unknown, since the output was not counted{}",
                advisor.tokenizer()
            ),
            Cause::RepliesOfOtherLengths => {
                let advice = match advisor.flags.equal_work {
                    true => "a server did not keep the lengths that were forced on it",
                    false => "a run with --max-slowdown times both sides on the same lengths",
                };
                format!(
                    "{speed} is not compared, since the replies differ too much in length; \
                     {advice}"
                )
            }
            Cause::UnequalWork(kind) => format!(
                "{speed} is not compared: the work was unequal ({})",
                kind.replace('_', " ")
            ),
            Cause::KnownOnOneSide => format!("{speed} is known on one side only"),
        }
    }

    fn qualifier(&self, qualifier: Option<&Qualifier>) -> Option<String> {
        let Some(qualifier) = qualifier else {
            let is_kl_pass =
                (self.check.measure, self.check.verdict) == (Measure::Kl, Verdict::Pass);
            let prompts = self.comparison.kl().filter(|_| is_kl_pass)?.prompts;
            let percent = (100.0 * (1.0 - SIGNIFICANCE.powf(1.0 / prompts as f64))).ceil();
            let rare = format!("a fault that shows in under {percent:.0}% of prompts");
            return Some(
                match self.twins().and_then(|own| own.could_miss(SIGNIFICANCE)) {
                    Some(bias) => format!(
                        "a bias under {}, or {rare}, could have been missed",
                        nats(bias)
                    ),
                    None => format!("{rare} could have been missed"),
                },
            );
        };
        let unit = if Measure::SPEEDS.contains(&self.check.measure) {
            "rounds"
        } else {
            "samples"
        };
        Some(match qualifier {
            Qualifier::TooFew { .. } => match self.check.needed {
                Some(_)
                    if self.check.measure == Measure::Score
                        && self.comparison.terms.doublings > Some(0) =>
                {
                    "more samples were drawn, and did not decide it; give --samples for a larger \
                     draw"
                        .into()
                }
                Some(needed) => format!("about {needed} {unit} would decide it"),
                None => format!("no practical number of {unit} would decide it at this limit"),
            },
            Qualifier::DecidedAfter(count) => {
                format!("decided after {}", counted(*count, "sample"))
            }
            Qualifier::StoppedUndecided => "the cell stopped before this was decided".into(),
            Qualifier::BaselineScoresTooLittle => "the baseline's whole score is within the \
                                                   limit, so no loss could fail it; lower the \
                                                   limit, or use a task that the model can do"
                .into(),
            Qualifier::BaselineCutOff(share) => format!(
                "{:.0}% of the baseline's answers were cut off, so raise --max-tokens",
                share * 100.0
            ),
            Qualifier::Unexplained => {
                let (texts, samples) = (
                    &self.comparison.texts,
                    self.comparison.texts.basis.unexplained(),
                );
                let how = if texts.parity?.setup == samples.len() as u64 {
                    "were given different prompts"
                } else {
                    "differ unexplained"
                };
                let advice = self.how_to_explain(samples.first()?);
                format!(
                    "{} more {how} ({}), so {advice}",
                    samples.len(),
                    sample_ids(&samples)
                )
            }
            Qualifier::Gap(gap) => kl_gap(gap, self.advisor),
            Qualifier::BaselineTooNoisy => "the baseline differs so much from itself that this \
                                            limit would hide real faults; find out why, or give \
                                            --max-kl a number"
                .into(),
            Qualifier::BaselineRoundsCoarsely => "the baseline's rounding is so coarse that it \
                                                  would hide real faults; make a more exact \
                                                  server the baseline"
                .into(),
            Qualifier::NoTwins => "without twins this cannot be told from rounding; record both \
                                   sides with --max-kl auto, or give it a number"
                .into(),
            Qualifier::TwinsPartEarly => "most of this KL lies at tokens that the twins' replies \
                                          did not reach, so it cannot be told from rounding; give \
                                          --max-kl a number"
                .into(),
            Qualifier::Outlier(sample, kl, Some(resent)) => format!(
                "sample {sample} has {}, and {} when resent",
                nats(*kl),
                nats(*resent)
            ),
            Qualifier::Outlier(sample, kl, None) => format!(
                "sample {sample} has {} and was not resent; run with this --max-kl to settle it",
                nats(*kl)
            ),
            Qualifier::MayHaveDrifted => {
                "the runs did not take turns, so state an allowance with --drift PERCENT".into()
            }
            Qualifier::ClientLimited => {
                "the client may have been the limit, so give it idle cores".into()
            }
            Qualifier::OneRound
                if self
                    .findings
                    .runs()
                    .iter()
                    .all(|run| run.manifest().rounds > 1) =>
            {
                "one round gives no interval, and the others were warm or resumed, so run both \
                 sides again"
                    .into()
            }
            Qualifier::OneRound => {
                "one round gives no interval, and --rounds 5 on both sides would".into()
            }
        })
    }

    /// The numbers that were held against `limit`.
    fn reading(&self, limit: f64) -> Option<String> {
        let comparison = self.comparison;
        Some(match self.check.measure {
            Measure::Score => {
                let mut scores = comparison.scores.all();
                score_reading(
                    scores.find(|own| Some(&own.metric) == self.check.metric.as_ref())?,
                    limit,
                )
            }
            Measure::Kl => match self.twins() {
                Some(twins) => format!(
                    "{}: {}; {}",
                    self.difference(twins),
                    kl::parts(twins),
                    self.kl()
                ),
                None => format!("{}, limit {}", self.kl(), nats(limit)),
            },
            Measure::Parity => {
                let (parity, faulty) = (comparison.texts.parity?, comparison.texts.basis.faulty());
                let what = match (parity.diverged, parity.parser) {
                    (0, 0) => "diverged".into(),
                    (_, 0) => format!("diverged ({})", sample_ids(&faulty)),
                    (0, _) => format!("were parsed differently ({})", sample_ids(&faulty)),
                    _ => format!(
                        "diverged or were parsed differently ({})",
                        sample_ids(&faulty)
                    ),
                };
                format!(
                    "{} of {} samples {what}, limit {limit}",
                    faulty.len(),
                    comparison.pairs
                )
            }
            measure => {
                let ratio = comparison.speed.as_ref()?.judged_as(measure)?;
                let percent = |ratio: f64| format!("{:+.1}", (ratio - 1.0) * 100.0);
                let mut text = format!("{} {}%", self.speed_name(), percent(ratio.ratio?));
                if let Some((low, high)) = ratio.low.zip(ratio.high) {
                    text += &format!(" ({} to {})", percent(low), percent(high));
                }
                match measure {
                    Measure::Throughput if limit.is_sign_negative() => {
                        format!("{text}, at least +{}% wanted", -limit)
                    }
                    Measure::Throughput => format!("{text}, limit -{limit}%"),
                    _ => format!("{text}, limit +{limit}%"),
                }
            }
        })
    }

    /// They are quoted only where they were judged.
    fn twins(&self) -> Option<&TwinSummary> {
        let is_auto = matches!(
            self.comparison.terms.limits.max_kl,
            None | Some(KlLimit::Auto)
        );
        self.comparison.kl()?.twins.as_ref().filter(|_| is_auto)
    }

    fn difference(&self, twins: &TwinSummary) -> String {
        let (candidate, noise) = (&self.comparison.labels[1], twins.noise());
        let finding = match (self.check.verdict, &self.check.cause) {
            (Verdict::Pass, _) => kl::difference(twins, None),
            (Verdict::Fail, Cause::Measured(_, None)) => {
                kl::difference(twins, Some(twins.suspect().0))
            }
            (Verdict::Fail, _) => "is far off on one prompt".into(),
            (_, Cause::Measured(_, Some(Qualifier::BaselineRoundsCoarsely)))
                if noise.baseline > 2.0 * noise.candidate =>
            {
                return format!(
                    "the baseline {}",
                    kl::coarser(noise.baseline, noise.candidate)
                );
            }
            _ => "may differ by more than rounding".into(),
        };
        format!("{candidate} {finding}")
    }

    fn kl(&self) -> String {
        self.comparison.kl().map(kl::reading).unwrap_or_default()
    }

    fn speed_name(&self) -> &'static str {
        self.comparison
            .speed
            .as_ref()
            .map_or("speed", |speed| speed_name(speed, self.check.measure))
    }

    fn how_to_explain(&self, sample: &str) -> String {
        let texts = &self.comparison.texts;
        let ids_may_help =
            texts.basis.ids_may_help && texts.parity.is_some_and(|own| own.setup > 0);
        match (texts.basis.has_logprobs, ids_may_help) {
            ([false, true], _) => "record the baseline with --max-diverged".into(),
            ([true, true], true) => "run with --token-ids".into(),
            ([true, true], false) => format!(
                "look at them with `{}`",
                show_command(self.findings, self.comparison, sample)
            ),
            (_, true) => "run with --max-diverged, and --token-ids for `setup` pairs".into(),
            (_, false) => "run with --max-diverged".into(),
        }
    }
}

fn departures(all: &[Departure], [baseline, candidate]: &[String; 2]) -> String {
    let Some(worst) = all.first() else {
        return String::new();
    };
    let finding = match worst.how {
        Departed::OwnTokens(at) => format!(
            "the replies of {candidate} leave its own likeliest tokens, in sample {} at token {at}",
            worst.sample
        ),
        Departed::BaselinesTokens(at) => format!(
            "the replies cannot be judged, since those of {baseline} leave its own likeliest \
             tokens, in sample {} at token {at}",
            worst.sample
        ),
        Departed::OtherReply => format!("the replies of {candidate} leave those of {baseline}"),
        Departed::OtherText => {
            format!("{candidate} makes another text or message of the same tokens")
        }
        Departed::PastItsEnd => format!("{candidate} goes on past its own end token"),
    };
    let nats = if worst.nats.is_finite() {
        format!(", by up to {:.1} nats", worst.nats)
    } else {
        String::new()
    };
    let samples = Vec::from_iter(all.iter().map(|own| own.sample.clone()));
    format!("{finding}{nats}; no tie explains {}", listed(&samples))
}

fn listed(samples: &[String]) -> String {
    format!(
        "{} ({})",
        counted(samples.len() as u64, "sample"),
        sample_ids(samples)
    )
}

fn score_reading(score: &ScoreChange, limit: f64) -> String {
    let [before, after, change, low, high] = [
        score.baseline,
        score.candidate,
        score.change,
        score.low,
        score.high,
    ]
    .map(|own| own * 100.0);
    let mut text = format!(
        "{} {before:.1} to {after:.1}, {change:+.1} points ({low:+.1} to {high:+.1}), limit \
         -{limit}",
        score.metric
    );
    for (word, ids) in [("lost", &score.lost), ("gained", &score.gained)] {
        if !ids.is_empty() {
            text += &format!("; {word} on {}", sample_ids(ids));
        }
    }
    text
}
