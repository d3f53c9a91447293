//! Small SVG charts. A series is told by its shape as well as its colour.

use super::escape;
use crate::report::numbers::number;

const WIDTH: f64 = 420.0;
const HEIGHT: f64 = 260.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = 18.0;
const TOP: f64 = 14.0;
const BOTTOM: f64 = 40.0;
const COLOURS: usize = 6;
const SHAPES: [&str; 5] = ["●", "■", "▲", "◆", "▼"];

pub struct Series {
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
}

/// Maps values to pixels. It starts at 0 unless it is logarithmic.
struct Axis {
    ticks: Vec<f64>,
    logarithmic: bool,
    pixels: (f64, f64),
}

impl Axis {
    fn linear(values: impl Iterator<Item = f64>, pixels: (f64, f64)) -> Axis {
        let most = values.fold(1e-3, f64::max);
        let power = 10f64.powf((most / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|factor| factor * power)
            .find(|step| most / step <= 5.0 + 1e-9)
            .unwrap_or(10.0 * power);
        Axis {
            ticks: (0..=(most / step - 1e-9).ceil() as u32).map(|tick| f64::from(tick) * step).collect(),
            logarithmic: false,
            pixels,
        }
    }

    /// Logarithmic if the values span more than a factor of 30.
    fn fitting(values: &[f64], pixels: (f64, f64)) -> Axis {
        let (least, most) =
            values.iter().fold((f64::MAX, 0.0), |(least, most), value| (value.min(least), value.max(most)));
        if least <= 0.0 || most / least <= 30.0 {
            return Axis::linear(values.iter().copied(), pixels);
        }
        Axis {
            ticks: (least.log10().floor() as i32..=most.log10().ceil() as i32).map(|power| 10f64.powi(power)).collect(),
            logarithmic: true,
            pixels,
        }
    }

    fn at(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.logarithmic { value.ln() } else { value };
        let (first, last) = (scaled(self.ticks[0]), scaled(self.ticks[self.ticks.len() - 1]));
        (self.pixels.0 + (scaled(value) - first) / (last - first) * (self.pixels.1 - self.pixels.0)).round()
    }

    fn tick_label(value: f64) -> String {
        if value.fract() == 0.0 { format!("{value}") } else { number(value).trim_end_matches('0').into() }
    }

    fn along_the_bottom(&self, name: &str, floor: f64) -> String {
        let ticks = self.ticks.iter().map(|tick| {
            let x = self.at(*tick);
            line("grid", (x, TOP), (x, floor)) + &text((x, floor + 15.0), "middle", &Axis::tick_label(*tick))
        });
        let name = if self.logarithmic { format!("{name} (log scale)") } else { name.into() };
        ticks.collect::<String>() + &text((self.pixels.0.midpoint(self.pixels.1), floor + 33.0), "middle", &name)
    }
}

fn line(class: &str, from: (f64, f64), to: (f64, f64)) -> String {
    format!("<path class=\"{class}\" d=\"M{} {}L{} {}\"/>", from.0, from.1, to.0, to.1)
}

fn text((x, y): (f64, f64), anchor: &str, words: &str) -> String {
    format!("<text x=\"{x}\" y=\"{y}\" text-anchor=\"{anchor}\">{}</text>", escape(words))
}

fn figure(title: &str, height: f64, marks: &str, legend: &str) -> String {
    let title = escape(title);
    format!(
        "<figure><figcaption>{title}</figcaption><svg viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" aria-label=\"{title}\">{marks}</svg>{legend}</figure>\n"
    )
}

/// Points, joined by a line within each series if `joined`.
pub fn scatter(title: &str, [x_name, y_name]: [&str; 2], all: &[Series], joined: bool) -> String {
    let points = || all.iter().flat_map(|series| &series.points);
    let x = Axis::linear(points().map(|point| point.x), (LEFT, WIDTH - RIGHT));
    let y =
        Axis::linear(points().map(|point| point.interval.map_or(point.y, |(_, high)| high)), (HEIGHT - BOTTOM, TOP));
    let mut marks = x.along_the_bottom(x_name, HEIGHT - BOTTOM);
    for tick in &y.ticks {
        marks += &(line("grid", (LEFT, y.at(*tick)), (WIDTH - RIGHT, y.at(*tick)))
            + &text((LEFT - 6.0, y.at(*tick) + 4.0), "end", &Axis::tick_label(*tick)));
    }
    marks += &format!(
        "<g transform=\"rotate(-90)\">{}</g>",
        text((-(HEIGHT - BOTTOM).midpoint(TOP), 11.0), "middle", y_name)
    );
    let mut legend = String::new();
    for series in all {
        let (colour, shape) = (series.style % COLOURS, SHAPES[series.style % SHAPES.len()]);
        legend += &format!("<span><span class=\"series-{colour}\">{shape}</span> {}</span> ", escape(&series.label));
        marks += &format!("<g class=\"series-{colour}\">");
        let place = |point: &Point| (x.at(point.x), y.at(point.y));
        marks.extend(
            series.points.windows(2).filter(|_| joined).map(|pair| line("stroke", place(&pair[0]), place(&pair[1]))),
        );
        for point in &series.points {
            let (left, top) = place(point);
            marks.extend(point.interval.map(|(low, high)| line("stroke", (left, y.at(low)), (left, y.at(high)))));
            let tip = escape(&format!("{} {}: {}, {}", series.label, point.label, number(point.x), number(point.y)));
            marks += &format!("<text class=\"point\" x=\"{left}\" y=\"{top}\"><title>{tip}</title>{shape}</text>");
            marks.extend(
                (joined && !point.label.is_empty()).then(|| text((left - 7.0, top - 7.0), "end", &point.label)),
            );
        }
        marks += "</g>";
    }
    figure(title, HEIGHT, &marks, &format!("<div class=\"small\">{legend}</div>"))
}

pub struct Spread {
    pub label: String,
    pub style: usize,
    /// The 1st, 25th, 50th, 75th and 99th percentiles.
    pub quantiles: [f64; 5],
}

pub fn boxes(title: &str, name: &str, rows: &[Spread]) -> String {
    const ROW: f64 = 32.0;
    let floor = TOP + ROW * rows.len() as f64;
    let x = Axis::fitting(&Vec::from_iter(rows.iter().flat_map(|row| row.quantiles)), (RIGHT, WIDTH - RIGHT));
    let mut marks = x.along_the_bottom(name, floor);
    for (place, row) in rows.iter().enumerate() {
        let middle = TOP + ROW * place as f64 + 22.0;
        let [least, low, median, high, most] = row.quantiles.map(|value| x.at(value));
        marks += &text(
            (RIGHT + 2.0, middle - 10.0),
            "start",
            &format!("{}: median {}", row.label, number(row.quantiles[2])),
        );
        marks += &format!(
            "<g class=\"series-{}\">{}<rect x=\"{low}\" y=\"{}\" width=\"{}\" height=\"10\"/></g>{}",
            row.style % COLOURS,
            line("stroke", (least, middle), (most, middle)),
            middle - 5.0,
            (high - low).max(2.0),
            line("median", (median, middle - 7.0), (median, middle + 7.0)),
        );
    }
    figure(title, floor + BOTTOM, &marks, "")
}
