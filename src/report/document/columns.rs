//! The columns of a run's tables, each with its name and its value in one place.

use super::blocks::{Column, Entry};
use super::notes::Notes;
use crate::analysis::{CacheHits, CellSummary, Measure, ScoreSummary, TurnResult};
use crate::model::{Load, Mark};
use crate::report::wording::{Caveat, UNKNOWN, number, numbers, or_unknown, percent, points};

type EntryOf<Values> = Box<dyn Fn(&Values) -> Option<Entry>>;

pub struct TableColumn<Values> {
    pub heading: Column,
    /// Warnings about this measure mark the column's entries.
    pub measure: Option<Measure>,
    entry: EntryOf<Values>,
}

impl<Values> TableColumn<Values> {
    pub fn new(name: &str, entry: impl Fn(&Values) -> Option<Entry> + 'static) -> Self {
        TableColumn {
            heading: Column {
                name: name.into(),
                numeric: true,
            },
            measure: None,
            entry: Box::new(entry),
        }
    }

    pub fn entry(&self, values: &Values) -> Option<Entry> {
        (self.entry)(values)
    }

    pub fn about(self, measure: Measure) -> Self {
        TableColumn {
            measure: Some(measure),
            ..self
        }
    }
}

/// A row's entries, each marked with the warnings on its measure.
pub fn marked<Values>(
    columns: &[TableColumn<Values>],
    values: Option<&Values>,
    warnings: &[&Caveat],
    notes: &mut Notes,
) -> Vec<Entry> {
    let entry = |column: &TableColumn<Values>| match (
        values.and_then(|own| column.entry(own)),
        column.measure,
    ) {
        (Some(entry), Some(measure)) => notes.mark(entry, warnings, measure),
        (entry, _) => entry.unwrap_or_default(),
    };
    columns.iter().map(entry).collect()
}

type ResultColumn = TableColumn<CellSummary>;

fn text(name: &str, value: impl Fn(&CellSummary) -> Option<String> + 'static) -> ResultColumn {
    TableColumn::new(name, move |result| Some(value(result)?.into()))
}

fn amount(name: &str, value: fn(&CellSummary) -> Option<f64>) -> ResultColumn {
    text(name, move |result| value(result).map(number))
}

pub fn main(results: &[&CellSummary]) -> Vec<ResultColumn> {
    let mut columns = Vec::new();
    let is_partial = |result: &&CellSummary| result.scores.all().all(|score| score.partial);
    if results.iter().all(is_partial) {
        for metric in metrics(results, |result| result.scores.all().collect()) {
            let column = text(&metric.clone(), move |result| {
                Some(result.scores.named(&metric).map_or(UNKNOWN.into(), on_rows))
            });
            columns.push(column.about(Measure::Score));
        }
    } else {
        let score = text("score", |result| {
            Some(
                result
                    .scores
                    .score
                    .as_ref()
                    .map_or(UNKNOWN.into(), numbers::score),
            )
        });
        columns.push(score.about(Measure::Score));
    }
    let failed = text("failed", |result| {
        Some(format!(
            "{}/{}",
            result.requests.failed, result.requests.total
        ))
    });
    columns.push(failed.about(Measure::Requests));
    if results.iter().any(|result| result.duration_s.is_some()) {
        columns.extend([
            speed("TTFT ms", Measure::Ttft, |result| Some(result.ttft_ms?.p50)),
            speed("TPOT ms", Measure::Tpot, |result| Some(result.tpot_ms?.p50)),
            speed("E2E ms", Measure::E2e, |result| Some(result.e2e_ms?.p50)),
            speed("tok/s", Measure::Throughput, |result| {
                result.output_tokens_per_s
            }),
            under_load("steady", |result| Some(result.steady?.output_tokens_per_s)),
            amount("per GPU", |result| result.output_tokens_per_s_per_gpu),
            text("cache hits", |result| result.cache_hits.map(hits)),
        ]);
    }
    columns
}

fn hits(hits: CacheHits) -> String {
    let achieved = hits.achieved.map_or(UNKNOWN.into(), percent);
    match hits.allowed {
        Some(allowed) => format!("{achieved} of {} allowed", percent(allowed)),
        None => achieved,
    }
}

pub fn turns() -> Vec<TableColumn<TurnResult>> {
    let column = |name: &str, value: fn(&TurnResult) -> String| {
        TableColumn::new(name, move |turn| Some(value(turn).into()))
    };
    vec![
        column("turn", |turn| turn.turn.to_string()),
        column("requests", |turn| turn.requests.to_string()),
        column("mean prompt", |turn| {
            (turn.input_tokens / turn.requests.max(1)).to_string()
        }),
        column("TTFT ms", |turn| {
            or_unknown(turn.ttft_ms.map(|ttft| ttft.p50))
        }),
        column("TTFT p99", |turn| {
            or_unknown(turn.ttft_ms.map(|ttft| ttft.p99))
        }),
        column("cache hits", |turn| hits(turn.cache_hits)),
    ]
}

/// The names of the scores that any of `results` has, in order.
fn metrics(
    results: &[&CellSummary],
    scores: fn(&CellSummary) -> Vec<&ScoreSummary>,
) -> Vec<String> {
    let mut names = Vec::new();
    for score in results.iter().flat_map(|result| scores(result)) {
        if !names.contains(&score.metric) {
            names.push(score.metric.clone());
        }
    }
    names
}

fn on_rows(rows: &ScoreSummary) -> String {
    format!("{} on {}", points(rows.mean), rows.samples)
}

fn speed(name: &str, measure: Measure, value: fn(&CellSummary) -> Option<f64>) -> ResultColumn {
    text(name, move |result| Some(or_unknown(value(result)))).about(measure)
}

pub fn other_scores(results: &[&CellSummary]) -> Vec<ResultColumn> {
    let mut columns = Vec::new();
    // Where no score is of every sample, the main table has them all.
    let beside_headline: fn(&CellSummary) -> Vec<&ScoreSummary> =
        |result| match &result.scores.score {
            Some(headline) if result.scores.all().any(|score| !score.partial) => result
                .scores
                .all()
                .filter(|score| score.metric != headline.metric)
                .collect(),
            _ => Vec::new(),
        };
    for metric in metrics(results, beside_headline) {
        columns.push(text(&metric.clone(), move |result| {
            result.scores.named(&metric).map(beside_unchanged)
        }));
    }
    columns.extend([
        text("headline if unchanged", |result| {
            result.scores.score.as_ref()?.unchanged_input.map(points)
        }),
        text("edit rows", move |result| {
            result.scores.edit_rows.as_ref().map(on_rows)
        }),
        text("no-op rows", move |result| {
            result.scores.no_op_rows.as_ref().map(on_rows)
        }),
    ]);
    columns
}

fn beside_unchanged(score: &ScoreSummary) -> String {
    match score.unchanged_input {
        Some(share) => format!("{} (unchanged: {})", points(score.mean), points(share)),
        None if score.partial => on_rows(score),
        None => points(score.mean),
    }
}

pub fn answers() -> Vec<ResultColumn> {
    let share = |name, mark: Mark| {
        text(name, move |result| {
            Some(percent(*result.scores.shares.get(&mark)?))
        })
    };
    vec![
        share("unchanged", Mark::Unchanged),
        share("empty", Mark::Empty),
        share("malformed", Mark::Malformed),
        share("no start marker", Mark::Unmarked),
        share("cut off", Mark::CutOff),
        share("bad JSON", Mark::BadJson),
        share("unknown tool", Mark::UnknownTool),
        share("schema mismatch", Mark::SchemaMismatch),
        share("missing call", Mark::MissingCall),
    ]
}

pub fn depths(results: &[&CellSummary]) -> Vec<ResultColumn> {
    let Some(first) = results
        .iter()
        .find(|result| !result.scores.by_depth.is_empty())
    else {
        return Vec::new();
    };
    let mut columns = Vec::new();
    for (place, band) in first.scores.by_depth.iter().enumerate() {
        columns.push(text(&band.label(), move |result| {
            // With nothing wrong, or nothing right, depth explains nothing.
            let overall = result.scores.score.as_ref()?.mean;
            if overall <= 0.0 || overall >= 1.0 {
                return None;
            }
            Some(points(
                result.scores.by_depth.get(place)?.score.as_ref()?.mean,
            ))
        }));
    }
    columns
}

pub fn loads() -> Vec<ResultColumn> {
    vec![
        amount("offered/s", |result| result.offered_rate),
        under_load("req/s", |result| result.requests_per_s),
        under_load("in flight", |result| {
            Some(result.concurrency_achieved?.mean)
        }),
        under_load("TTFT p99", |result| Some(result.ttft_ms?.p99)),
        under_load("TPOT p99", |result| Some(result.tpot_ms?.p99)),
        amount("queue ms", |result| {
            Some(result.offered_rate.and(result.queue_ms)?.p50)
        }),
        amount("dispatch lag p99", |result| {
            result.offered_rate.and(result.client.dispatch_lag_p99_ms)
        }),
        amount("due to end", |result| Some(result.e2e_from_due_ms?.p50)),
        amount("batch ms", |result| Some(result.batch_ms?.p50)),
        amount("to answer", |result| Some(result.first_answer_ms?.p50)),
        amount("to call", |result| Some(result.first_call_ms?.p50)),
        amount("good/s", |result| Some(result.goodput?.requests_per_s)),
        amount("right/s", |result| result.goodput?.right_per_s),
    ]
}

/// Such a value says nothing new where requests went one by one.
fn under_load(name: &str, value: fn(&CellSummary) -> Option<f64>) -> ResultColumn {
    text(name, move |result| match result.cell.load {
        Load::Concurrent(1) | Load::Batches(1) => None,
        _ => value(result).map(number),
    })
}

pub fn engine() -> Vec<ResultColumn> {
    let if_any = |count: u64| (count > 0).then(|| count.to_string());
    vec![
        drafts_accepted(),
        amount("tokens a step", |result| {
            result.speculation.as_ref()?.acceptance_length
        }),
        text("by position, %", |result| {
            let shares = result
                .speculation
                .as_ref()?
                .acceptance_by_position
                .iter()
                .take(8);
            let shares: Vec<String> = shares
                .map(|share| format!("{:.0}", share * 100.0))
                .collect();
            (!shares.is_empty()).then(|| shares.join(" "))
        }),
        text("cached tokens", move |result| if_any(result.cached_tokens?)),
        text("preemptions", move |result| if_any(result.preemptions?)),
    ]
}

pub fn drafts_accepted() -> ResultColumn {
    text("drafts accepted", |result| {
        Some(percent(result.speculation.as_ref()?.acceptance_rate))
    })
}
