//! A chart for each series of a history, whose colour changes at each shift.

use super::charts::Gallery;
use super::plot;
use super::plot::{Chart, Line, Point};
use crate::analysis::{History, Measure};
use crate::report::document::series_suffixes;
use crate::report::wording::with_unit;

pub fn all(history: &History) -> Vec<Gallery> {
    let suffixes = series_suffixes(history);
    let mut galleries = Vec::new();
    for (title, measure) in [
        ("Score", Measure::Score),
        ("KL", Measure::Kl),
        ("Bias", Measure::Bias),
        ("Throughput", Measure::Throughput),
        ("Time to first token", Measure::Ttft),
        ("Time per output token", Measure::Tpot),
    ] {
        let mut places: Vec<usize> = (0..history.series.len()).collect();
        places.retain(|place| history.series[*place].of.measure == measure);
        // The page has room for only so many, so those that shifted come first.
        places.sort_by_key(|place| history.shifts.iter().all(|shift| shift.series != *place));
        let charts = places
            .into_iter()
            .map(|place| chart(history, place, &suffixes[place]))
            .collect();
        galleries.push(Gallery { title, charts });
    }
    galleries
}

fn chart(history: &History, place: usize, suffix: &str) -> Chart {
    let series = &history.series[place];
    let measure = series.of.measure;
    let mut levels: Vec<Line> = Vec::new();
    for (number, reading) in series.points.iter().enumerate() {
        let is_shift = history
            .shifts
            .iter()
            .any(|shift| (shift.series, shift.point) == (place, number));
        if number == 0 || is_shift {
            levels.push(Line {
                label: format!("from {}", reading.run),
                style: levels.len(),
                points: Vec::new(),
            });
        }
        let y = match measure {
            Measure::Score => reading.value * 100.0,

            _ => reading.value,
        };
        let run = &history.runs[reading.place];
        let tip = format!("{} {}", run.name, run.labels_in_words());
        let last = levels.len() - 1;
        levels[last].points.push(Point {
            x: (reading.place + 1) as f64,
            y,
            tip,
            ..Point::default()
        });
    }
    let title = format!("{}{suffix}", series.of.cell);
    let runs = history.runs.iter().map(|run| run.name.clone()).collect();
    let mut chart = plot::over_runs(
        title,
        with_unit(measure),
        runs,
        &levels,
        measure == Measure::Kl,
    );
    chart.anchor = Some(format!("series-{place}"));
    chart
}
