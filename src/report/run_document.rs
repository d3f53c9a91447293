//! A run's results: a table for each task, and more where there is more to say.

use super::Report;
use super::document::{Content, Document, Entry, Table, grouped, other_warnings, warnings_about};
use super::numbers::{self, UNKNOWN, number, or_unknown, percent};
use crate::analysis::{CellResult, Comparison, Distribution, Measure, Summary, Warning};
use crate::model::{Cell, Mark, Origin, counted};

/// A task's results, each with its place in the summary.
type Results<'a> = [(usize, &'a CellResult)];

pub fn of(report: &Report) -> Document {
    let (run, summary) = (report.subject.run, report.subject.summary);
    let timed = run.manifest.origin != Origin::Imported;
    let mut document = Document {
        headline: super::headline::of_run(summary, &report.compared),
        commands: run.manifest.command.iter().cloned().collect(),
        legend: format!(
            "Scores are percentages, with a 95% interval.{}",
            if timed { " Latencies are medians; tok/s counts output tokens." } else { "" }
        ),
        ..Document::default()
    };
    document.add("Backends", true, Content::List(backends(summary)));
    for results in grouped(summary.results.iter().enumerate(), |(_, result)| result.cell.task.clone()) {
        let task = &results[0].1.cell.task;
        let rows = Rows {
            varied_load: results.iter().any(|(_, result)| result.cell.load_label() != results[0].1.cell.load_label()),
        };
        document.add(
            title(&results, &rows, timed),
            false,
            Content::Table(rows.main(&results, &summary.warnings, timed)),
        );
        let compared =
            report.compared.comparisons.iter().enumerate().filter(|(_, comparison)| comparison.task == *task);
        for comparisons in grouped(compared, |(_, comparison)| comparison.baseline.clone()) {
            document.add(
                format!("{task}: against {}", comparisons[0].1.baseline),
                false,
                Content::Table(rows.against(&comparisons, &report.compared.warnings)),
            );
        }
        for (subject, table) in [
            ("other scores", rows.other_scores(&results)),
            ("answers", rows.answers(&results)),
            ("score by needle depth", rows.depths(&results)),
            ("load", rows.loads(&results)),
            ("engine", rows.engine(&results)),
        ] {
            document.add(format!("{task}: {subject}"), true, Content::Table(table.trimmed()));
        }
    }
    document.add("Speculation", false, Content::List(report.compared.speculation.clone()));
    let warnings = other_warnings(&document, &summary.warnings);
    document.add("Warnings", false, warnings);
    document
}

fn backends(summary: &Summary) -> Vec<String> {
    let lines = summary.backends.iter().map(|info| {
        let engine = Vec::from_iter(info.engine.clone().into_iter().chain(info.version.clone())).join(" ");
        let settings = info.settings.iter().map(|(name, value)| format!("{name} {value}"));
        let facts = [engine]
            .into_iter()
            .chain(info.model.clone())
            .chain(info.context.map(|tokens| format!("window {tokens}")))
            .chain(settings);
        (&info.name, Vec::from_iter(facts.filter(|fact| !fact.is_empty())).join(", "))
    });
    lines.filter(|(_, facts)| !facts.is_empty()).map(|(name, facts)| format!("{name}: {facts}")).collect()
}

fn title(results: &Results, rows: &Rows, timed: bool) -> String {
    let cell = &results[0].1.cell;
    let scores = || results.iter().filter_map(|(_, result)| result.scores.score.as_ref());
    let mut facts = Vec::new();
    if let Some(score) = scores().next() {
        facts.push(if score.revision == "1" {
            score.metric.clone()
        } else {
            format!("{} by the {} rules", score.metric, score.revision)
        });
        let (fewest, most) =
            scores().fold((u64::MAX, 0), |(fewest, most), score| (fewest.min(score.samples), most.max(score.samples)));
        facts.push(if fewest == most { counted(most, "sample") } else { format!("{fewest} to {most} samples") });
    }
    facts.extend((timed && !rows.varied_load).then(|| cell.load_label()));
    if facts.is_empty() { cell.task.clone() } else { format!("{} ({})", cell.task, facts.join(", ")) }
}

struct Rows {
    /// Otherwise the load stands in the title.
    varied_load: bool,
}

const CONDITIONS: [&str; 3] = ["size", "load", "backend"];

fn median(distribution: &Option<Distribution>) -> Option<f64> {
    distribution.as_ref().map(|distribution| distribution.p50)
}

impl Rows {
    fn row(&self, cell: &Cell, values: impl IntoIterator<Item = impl Into<Entry>>) -> Vec<Entry> {
        let load = if self.varied_load { cell.load_label() } else { String::new() };
        [numbers::size(cell), load, cell.backend.clone()]
            .map(Entry::from)
            .into_iter()
            .chain(values.into_iter().map(Into::into))
            .collect()
    }

    /// A row for each result that has any of these values.
    fn table(&self, results: &Results, names: &[&str], values: impl Fn(&CellResult) -> Vec<Option<String>>) -> Table {
        let rows = results
            .iter()
            .map(|(_, result)| (&result.cell, values(result)))
            .filter(|(_, values)| values.iter().any(Option::is_some));
        let rows =
            rows.map(|(cell, values)| self.row(cell, values.into_iter().map(Option::unwrap_or_default))).collect();
        Table { rows, ..Table::new(&CONDITIONS, names) }
    }

    fn main(&self, results: &Results, warnings: &[Warning], timed: bool) -> Table {
        let mut table = Table::new(&CONDITIONS, &["score", "failed", "TTFT ms", "TPOT ms", "E2E ms", "tok/s"]);
        let scored = results.iter().any(|(_, result)| result.scores.score.is_some());
        for (place, result) in results {
            let speed = |value| if timed { or_unknown(value) } else { String::new() };
            let no_score = if scored { UNKNOWN } else { "" };
            let values = [
                (Measure::Score, result.scores.score.as_ref().map_or_else(|| no_score.into(), numbers::score)),
                (Measure::Requests, format!("{}/{}", result.requests.failed, result.requests.total)),
                (Measure::Ttft, speed(median(&result.ttft_ms))),
                (Measure::Tpot, speed(median(&result.tpot_ms))),
                (Measure::E2e, speed(median(&result.e2e_ms))),
                (Measure::Throughput, speed(result.output_tokens_per_s)),
            ];
            let about = warnings_about(warnings, *place);
            let entries =
                values.map(
                    |(measure, text)| {
                        if text.is_empty() { Entry::default() } else { table.qualified(text, &about, measure) }
                    },
                );
            table.rows.push(self.row(&result.cell, entries));
        }
        table.trimmed()
    }

    fn against(&self, comparisons: &[(usize, &Comparison)], warnings: &[Warning]) -> Table {
        let mut table =
            Table::new(&[&CONDITIONS[..], &["parity"]].concat(), &["score (90% interval)", "tok/s", "TPOT"]);
        for (place, comparison) in comparisons {
            let score = comparison.score.as_ref().map(|score| {
                let change = numbers::score_change(score);
                Entry { text: format!("{} ({})", change.text, numbers::score_interval(score)), ..change }
            });
            let speed = comparison.speed.as_ref();
            let values = [
                comparison.parity.as_ref().map(|parity| numbers::parity(parity, 0)),
                score,
                speed.map(|speed| numbers::speed_ratio(Measure::Throughput, &speed.output_tokens_per_s)),
                speed.map(|speed| numbers::speed_ratio(Measure::Tpot, &speed.tpot_ms)),
            ];
            let about = warnings_about(warnings, *place);
            let measures = [Measure::Parity, Measure::Score, Measure::Throughput, Measure::Tpot];
            let entries = Vec::from_iter(values.into_iter().zip(measures).map(|(value, measure)| {
                value.map(|value| table.qualified(value, &about, measure)).unwrap_or_default()
            }));
            table.rows.push(self.row(&comparison.context.cell, entries));
        }
        table.trimmed()
    }

    fn other_scores(&self, results: &Results) -> Table {
        let first = results.iter().map(|(_, result)| &result.scores).find(|scores| scores.score.is_some());
        let others = first.map_or(&[][..], |scores| &scores.other_scores);
        let mut names = Vec::from_iter(others.iter().map(|score| score.metric.as_str()));
        names.extend(["headline if unchanged", "edit rows", "no-op rows"]);
        self.table(results, &names, |result| {
            let scores = &result.scores;
            let other = |place: usize| {
                let score = scores.other_scores.get(place)?;
                let copying = score
                    .unchanged_input
                    .map_or_else(String::new, |share| format!(" (unchanged: {})", numbers::points(share)));
                Some(numbers::points(score.mean) + &copying)
            };
            let apart = [&scores.edit_rows, &scores.no_op_rows]
                .map(|rows| rows.as_ref().map(|rows| format!("{} on {}", numbers::points(rows.mean), rows.samples)));
            (0..others.len())
                .map(other)
                .chain([scores.score.as_ref().and_then(|score| score.unchanged_input).map(numbers::points)])
                .chain(apart)
                .collect()
        })
    }

    fn answers(&self, results: &Results) -> Table {
        let marks = [Mark::Unchanged, Mark::Empty, Mark::Malformed, Mark::Unmarked, Mark::CutOff];
        self.table(results, &["unchanged", "empty", "malformed", "no start marker", "cut off"], |result| {
            marks.iter().map(|mark| result.scores.shares.get(mark).copied().map(percent)).collect()
        })
    }

    fn depths(&self, results: &Results) -> Table {
        let bands = results.iter().map(|(_, result)| &result.scores.by_depth).find(|bands| !bands.is_empty());
        let names = Vec::from_iter(bands.into_iter().flatten().map(|band| band.label()));
        self.table(results, &Vec::from_iter(names.iter().map(String::as_str)), |result| {
            // With nothing wrong, or nothing right, depth explains nothing.
            let telling = result.scores.score.as_ref().is_some_and(|score| score.mean > 0.0 && score.mean < 1.0);
            result
                .scores
                .by_depth
                .iter()
                .map(|band| band.score.as_ref().filter(|_| telling).map(|score| numbers::points(score.mean)))
                .collect()
        })
    }

    fn loads(&self, results: &Results) -> Table {
        let names = [
            "offered/s",
            "req/s",
            "in flight",
            "TTFT p99",
            "TPOT p99",
            "queue ms",
            "due to end",
            "batch ms",
            "to answer",
            "good/s",
            "right/s",
        ];
        self.table(results, &names, |result| {
            let loaded = result.cell.load.concurrency != Some(1) || result.cell.load.rate.is_some();
            let tail = |distribution: &Option<Distribution>| {
                distribution.as_ref().filter(|_| loaded).map(|distribution| distribution.p99)
            };
            let values = [
                result.offered_rate,
                result.requests_per_s.filter(|_| loaded),
                result.concurrency_achieved.filter(|_| loaded).map(|concurrency| concurrency.mean),
                tail(&result.ttft_ms),
                tail(&result.tpot_ms),
                median(&result.queue_ms).filter(|_| result.offered_rate.is_some()),
                median(&result.e2e_from_due_ms),
                median(&result.batch_ms),
                median(&result.first_answer_ms),
                result.goodput.map(|goodput| goodput.requests_per_s),
                result.goodput.and_then(|goodput| goodput.right_per_s),
            ];
            values.map(|value| value.map(number)).into()
        })
    }

    fn engine(&self, results: &Results) -> Table {
        self.table(
            results,
            &["drafts accepted", "tokens a step", "by position, %", "cached tokens", "preemptions"],
            |result| {
                let speculation = result.speculation.as_ref();
                let by_position = speculation
                    .map(|speculation| &speculation.acceptance_by_position)
                    .filter(|shares| !shares.is_empty());
                let counted = |count: Option<u64>| count.filter(|count| *count > 0).map(|count| count.to_string());
                vec![
                    speculation.map(|speculation| percent(speculation.acceptance_rate)),
                    speculation.and_then(|speculation| speculation.acceptance_length).map(number),
                    by_position.map(|shares| {
                        Vec::from_iter(shares.iter().take(8).map(|share| format!("{:.0}", share * 100.0))).join(" ")
                    }),
                    counted(result.cached_tokens),
                    counted(result.preemptions),
                ]
            },
        )
    }
}
