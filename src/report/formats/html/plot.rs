//! Lays out small charts as shapes, which `figures.html` draws. A series is told by its symbol as
//! well as its colour.

use serde::Serialize;

use super::axis::Axis;
use crate::report::wording::number;
use crate::wording::nats;

const WIDTH: i32 = 400;
const HEIGHT: i32 = 250;
const LEFT: i32 = 62;
const RIGHT: i32 = 24;
const TOP: i32 = 14;
const BOTTOM: i32 = 40;
const COLOURS: usize = 6;
const SYMBOLS: [&str; 5] = ["●", "■", "▲", "◆", "▼"];

pub struct Line {
    pub label: String,
    pub style: usize,
    pub points: Vec<Point>,
}

#[derive(Default)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub interval: Option<(f64, f64)>,
    pub label: String,
    /// This names the point under the pointer, in place of its series and label.
    pub tip: String,
}

pub struct Spread {
    pub label: String,
    pub style: usize,
    /// The 1st, 25th, 50th, 75th and 99th percentiles.
    pub quantiles: [f64; 5],
}

#[derive(Serialize)]
pub struct Chart {
    /// Links lead here.
    pub anchor: Option<String>,
    title: String,
    width: i32,
    height: i32,
    shapes: Vec<Shape>,
    legend: Vec<LegendKey>,
}

#[derive(Serialize)]
struct LegendKey {
    colour: usize,
    symbol: &'static str,
    label: String,
}

type Pixel = (i32, i32);

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Shape {
    Line {
        class: &'static str,
        start: Pixel,
        end: Pixel,
    },
    Label {
        at: Pixel,
        anchor: &'static str,
        text: String,
    },
    Dot {
        at: Pixel,
        symbol: &'static str,
        tip: String,
    },
    Bar {
        at: Pixel,
        width: i32,
    },
    Upright {
        shapes: Vec<Shape>,
    },
    Coloured {
        colour: usize,
        shapes: Vec<Shape>,
    },
}

fn line(class: &'static str, start: Pixel, end: Pixel) -> Shape {
    Shape::Line { class, start, end }
}

fn label(at: Pixel, anchor: &'static str, text: impl Into<String>) -> Shape {
    Shape::Label {
        at,
        anchor,
        text: text.into(),
    }
}

fn along_the_bottom(axis: &Axis, name: &str, floor: i32) -> Vec<Shape> {
    let mut shapes = Vec::new();
    for (x, text) in axis.ticks() {
        shapes.push(line("grid", (x, TOP), (x, floor)));
        shapes.push(label((x, floor + 15), "middle", text));
    }
    let scale = if axis.logarithmic { " (log scale)" } else { "" };
    shapes.push(label(
        (axis.middle(), floor + 33),
        "middle",
        format!("{name}{scale}"),
    ));
    shapes
}

/// Draws points, with a line through each series if `joined`.
pub fn scatter(title: String, names: [&str; 2], all: &[Line], joined: bool) -> Chart {
    let points = || all.iter().flat_map(|series| &series.points);
    let x = Axis::linear(points().map(|point| point.x), (LEFT, WIDTH - RIGHT));
    let y = Axis::linear(
        points().map(|point| point.interval.map_or(point.y, |(_, high)| high)),
        (HEIGHT - BOTTOM, TOP),
    );
    on_axes(title, names, [x, y], all, joined)
}

/// The same for values that span powers of ten.
pub fn log_scatter(title: String, names: [&str; 2], all: &[Line], joined: bool) -> Chart {
    let (mut xs, mut ys) = (Vec::new(), Vec::new());
    for point in all.iter().flat_map(|series| &series.points) {
        let (low, high) = point.interval.unwrap_or((point.y, point.y));
        xs.push(point.x);
        ys.extend([low, high]);
    }
    let axes = [
        Axis::fitting(&xs, (LEFT, WIDTH - RIGHT)),
        Axis::logarithmic(&ys, (HEIGHT - BOTTOM, TOP)),
    ];
    on_axes(title, names, axes, all, joined)
}

/// One value for each of the `runs`, whose x counts from 1.
pub fn over_runs(
    title: String,
    y_name: &str,
    runs: Vec<String>,
    all: &[Line],
    is_logarithmic: bool,
) -> Chart {
    let ys = Vec::from_iter(
        all.iter()
            .flat_map(|series| &series.points)
            .map(|point| point.y),
    );
    let y = if is_logarithmic {
        Axis::logarithmic(&ys, (HEIGHT - BOTTOM, TOP))
    } else {
        Axis::linear(ys.into_iter(), (HEIGHT - BOTTOM, TOP))
    };
    on_axes(
        title,
        ["run, in order of time", y_name],
        [Axis::named(runs, (LEFT, WIDTH - RIGHT)), y],
        all,
        true,
    )
}

fn on_axes(
    title: String,
    [x_name, y_name]: [&str; 2],
    [x, y]: [Axis; 2],
    all: &[Line],
    joined: bool,
) -> Chart {
    let mut shapes = along_the_bottom(&x, x_name, HEIGHT - BOTTOM);
    for (top, text) in y.ticks() {
        shapes.push(line("grid", (LEFT, top), (WIDTH - RIGHT, top)));
        shapes.push(label((LEFT - 6, top + 4), "end", text));
    }
    shapes.push(Shape::Upright {
        shapes: vec![label((-y.middle(), 11), "middle", y_name)],
    });
    let mut legend = Vec::new();
    for (place, series) in all.iter().enumerate() {
        // A backend keeps its colour, and its several lines differ by their symbols.
        let earlier = all[..place]
            .iter()
            .filter(|own| own.style == series.style)
            .count();
        let (colour, symbol) = (
            series.style % COLOURS,
            SYMBOLS[(series.style + earlier) % SYMBOLS.len()],
        );
        legend.push(LegendKey {
            colour,
            symbol,
            label: series.label.clone(),
        });
        shapes.push(Shape::Coloured {
            colour,
            shapes: series_shapes(series, symbol, [&x, &y], joined),
        });
    }
    Chart {
        anchor: None,
        title,
        width: WIDTH,
        height: HEIGHT,
        shapes,
        legend,
    }
}

fn series_shapes(
    series: &Line,
    symbol: &'static str,
    [x, y]: [&Axis; 2],
    joined: bool,
) -> Vec<Shape> {
    let place = |point: &Point| (x.at(point.x), y.at(point.y));
    let mut shapes = Vec::new();
    if joined {
        for pair in series.points.windows(2) {
            shapes.push(line("stroke", place(&pair[0]), place(&pair[1])));
        }
    }
    for point in &series.points {
        let (left, top) = place(point);
        if let Some((low, high)) = point.interval {
            shapes.push(line("stroke", (left, y.at(low)), (left, y.at(high))));
        }
        let value = if y.logarithmic {
            nats(point.y)
        } else {
            number(point.y)
        };
        let tip = match point.tip.as_str() {
            "" => format!(
                "{} {}: {}, {value}",
                series.label,
                point.label,
                number(point.x)
            ),
            name => format!("{name}: {value}"),
        };
        shapes.push(Shape::Dot {
            at: (left, top),
            symbol,
            tip,
        });
        if joined && !point.label.is_empty() {
            shapes.push(label((left - 7, top - 7), "end", &point.label));
        }
    }
    shapes
}

pub fn boxes(title: String, name: &str, rows: &[Spread]) -> Chart {
    const ROW: i32 = 32;
    let floor = TOP + ROW * rows.len() as i32;
    let values: Vec<f64> = rows.iter().flat_map(|row| row.quantiles).collect();
    let x = Axis::fitting(&values, (RIGHT, WIDTH - RIGHT));
    let mut shapes = along_the_bottom(&x, name, floor);
    for (row, place) in rows.iter().zip(0..) {
        let middle = TOP + ROW * place + 22;
        let [least, low, median, high, most] = row.quantiles.map(|value| x.at(value));
        shapes.push(label(
            (RIGHT + 2, middle - 10),
            "start",
            format!("{}: median {}", row.label, number(row.quantiles[2])),
        ));
        let whiskers = line("stroke", (least, middle), (most, middle));
        let quartiles = Shape::Bar {
            at: (low, middle - 5),
            width: (high - low).max(2),
        };
        shapes.push(Shape::Coloured {
            colour: row.style % COLOURS,
            shapes: vec![whiskers, quartiles],
        });
        shapes.push(line("median", (median, middle - 7), (median, middle + 7)));
    }
    Chart {
        anchor: None,
        title,
        width: WIDTH,
        height: floor + BOTTOM,
        shapes,
        legend: Vec::new(),
    }
}
