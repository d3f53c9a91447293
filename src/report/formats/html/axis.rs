//! Maps a chart's values to pixels.

use crate::report::wording::number;

/// It starts at 0 unless it is logarithmic.
pub struct Axis {
    ticks: Vec<f64>,
    pub logarithmic: bool,
    pixels: (i32, i32),
    /// The names of the whole numbers from 1 up, if they stand for things.
    names: Vec<String>,
}

/// A logarithmic scale draws anything smaller here.
const LEAST_DRAWN: f64 = 1e-9;
const MOST_NAMES: usize = 4;
const LONGEST_NAME: usize = 12;

impl Axis {
    pub fn named(names: Vec<String>, pixels: (i32, i32)) -> Axis {
        Axis {
            ticks: vec![0.5, names.len() as f64 + 0.5],
            logarithmic: false,
            pixels,
            names,
        }
    }

    pub fn linear(values: impl Iterator<Item = f64>, pixels: (i32, i32)) -> Axis {
        let most = values.fold(1e-3, f64::max);
        let power = 10f64.powf((most / 5.0).log10().floor());
        let mut steps = [power, 2.0 * power, 5.0 * power].into_iter();
        let step = steps
            .find(|step| most / step <= 5.0 + 1e-9)
            .unwrap_or(10.0 * power);
        let last = (most / step - 1e-9).ceil() as u32;
        Axis {
            ticks: (0..=last).map(|tick| f64::from(tick) * step).collect(),
            logarithmic: false,
            pixels,
            names: Vec::new(),
        }
    }

    /// This is logarithmic if the values span more than a factor of 30.
    pub fn fitting(values: &[f64], pixels: (i32, i32)) -> Axis {
        let (least, most) = extremes(values);
        if least <= 0.0 || most / least <= 30.0 {
            return Axis::linear(values.iter().copied(), pixels);
        }
        Axis::logarithmic(values, pixels)
    }

    pub fn logarithmic(values: &[f64], pixels: (i32, i32)) -> Axis {
        let (least, most) = extremes(values);
        let (least, most) = (least.max(LEAST_DRAWN), most.max(LEAST_DRAWN));
        let first = least.log10().floor() as i32;
        let powers = first..=(most.log10().ceil() as i32).max(first + 1);
        Axis {
            ticks: powers.map(|power| 10f64.powi(power)).collect(),
            logarithmic: true,
            pixels,
            names: Vec::new(),
        }
    }

    pub fn at(&self, value: f64) -> i32 {
        let scaled = |value: f64| {
            if self.logarithmic {
                value.max(LEAST_DRAWN).ln()
            } else {
                value
            }
        };
        let (first, last) = (
            scaled(self.ticks[0]),
            scaled(self.ticks[self.ticks.len() - 1]),
        );
        let share = (scaled(value) - first) / (last - first);
        (f64::from(self.pixels.0) + share * f64::from(self.pixels.1 - self.pixels.0)).round() as i32
    }

    pub fn middle(&self) -> i32 {
        self.pixels.0.midpoint(self.pixels.1)
    }

    /// Each tick's pixel and label.
    pub fn ticks(&self) -> Vec<(i32, String)> {
        let mut ticks = Vec::new();
        if !self.names.is_empty() {
            let step = self.names.len().div_ceil(MOST_NAMES);
            for (place, name) in self.names.iter().enumerate().skip(step / 2).step_by(step) {
                // The runs of one job differ at the ends of their names.
                let left_out = name.chars().count().saturating_sub(LONGEST_NAME);
                let cut = if left_out > 0 { "…" } else { "" };
                ticks.push((
                    self.at(place as f64 + 1.0),
                    format!("{cut}{}", String::from_iter(name.chars().skip(left_out))),
                ));
            }
            return ticks;
        }
        for &value in &self.ticks {
            let label = if value >= 1e6 {
                format!("{}M", value / 1e6)
            } else if value >= 1e4 {
                format!("{}k", value / 1e3)
            } else if value.fract() == 0.0 {
                value.to_string()
            } else if value < 0.000_5 {
                format!("{value:.0e}")
            } else {
                number(value).trim_end_matches('0').into()
            };
            ticks.push((self.at(value), label));
        }
        ticks
    }
}

fn extremes(values: &[f64]) -> (f64, f64) {
    (
        values.iter().copied().fold(f64::MAX, f64::min),
        values.iter().copied().fold(0.0, f64::max),
    )
}
