//! Requests about pictures of known content: a colour, a count, a place or a large digit.

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::lenient;
use crate::picture::{BLACK, COLOURS, Picture, WHITE};
use crate::seed::Rng;
use crate::task::prompt::words::{COMMON, pick};

const SIDES: std::ops::RangeInclusive<u32> = 32..=4096;
const MOST_PICTURES: u64 = 64;
const NUMBER_WORDS: [&str; 10] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine",
];
/// Each digit is one stroke through these points, on a grid of 4 by 8.
const STROKES: [(usize, &[(u8, u8)]); 6] = [
    (2, &[(0, 2), (1, 0), (3, 0), (4, 2), (3, 4), (0, 8), (4, 8)]),
    (
        3,
        &[
            (0, 1),
            (1, 0),
            (3, 0),
            (4, 2),
            (2, 4),
            (4, 6),
            (3, 8),
            (1, 8),
            (0, 7),
        ],
    ),
    (4, &[(3, 8), (3, 0), (0, 6), (4, 6)]),
    (
        5,
        &[
            (4, 0),
            (0, 0),
            (0, 4),
            (3, 3),
            (4, 5),
            (4, 7),
            (3, 8),
            (1, 8),
            (0, 7),
        ],
    ),
    (7, &[(0, 0), (4, 0), (1, 8)]),
    (
        8,
        &[
            (2, 4),
            (0, 2),
            (1, 0),
            (3, 0),
            (4, 2),
            (2, 4),
            (0, 6),
            (1, 8),
            (3, 8),
            (4, 6),
            (2, 4),
        ],
    ),
];

/// Where a key has several values, each sample or picture draws one.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Images {
    /// In pixels, as `256` or `1280x720`.
    #[serde(deserialize_with = "lenient::texts")]
    size: Vec<String>,
    /// How likely each size is.
    #[serde(default)]
    weights: Vec<f64>,
    /// Pictures in a request.
    #[serde(deserialize_with = "lenient::texts")]
    number: Vec<String>,
    /// Words of filler before the question.
    #[serde(default)]
    words: u64,
}

struct Question {
    picture: Picture,
    text: &'static str,
    answers: Vec<String>,
}

impl Images {
    fn draw_size(&self, rng: &mut Rng) -> Result<(u32, u32)> {
        let places = Vec::from_iter(0..self.size.len());
        let place = places.choose_weighted(rng, |place| {
            self.weights.get(*place).copied().unwrap_or(1.0)
        });
        let size = &self.size[*place.context("generator.size has no size that could be drawn")?];
        let (width, height) = size.split_once(['x', 'X', '×']).unwrap_or((size, size));
        let side = |text: &str| {
            text.trim()
                .parse()
                .ok()
                .filter(|pixels| SIDES.contains(pixels))
        };
        side(width).zip(side(height)).with_context(|| {
            format!(
                "generator.size is {size:.40}; give 32 to 4096 pixels a side, as 256 or 1280x720"
            )
        })
    }

    /// The kinds of question take turns. Only one of several pictures is asked about.
    pub fn row(&self, index: u64, rng: &mut Rng) -> Result<Value> {
        let number = self
            .number
            .choose(rng)
            .and_then(|text| text.parse().ok())
            .unwrap_or(0);
        ensure!(
            (1..=MOST_PICTURES).contains(&number),
            "generator.number must be from 1 to {MOST_PICTURES}"
        );
        let kind = [colour, count, place, digit][index as usize % 4];
        let mut questions = Vec::new();
        for _ in 0..number {
            let size = self.draw_size(rng)?;
            questions.push(kind(size, rng));
        }
        let asked = rng.random_range(0..questions.len());
        let mut text = String::new();
        if self.words > 0 {
            text = Vec::from_iter((0..self.words).map(|_| pick(COMMON, rng))).join(" ") + "\n";
        }
        if number > 1 {
            text += &format!("Look only at picture {} of {number}. ", asked + 1);
        }
        text += questions[asked].text;
        let mut parts = questions
            .iter()
            .map(|own| own.picture.part())
            .collect::<Result<Vec<_>>>()?;
        parts.push(json!({"type": "text", "text": text}));
        Ok(json!({
            "id": index,
            "messages": [{"role": "user", "content": parts}],
            "answer": questions[asked].answers,
        }))
    }
}

fn any_colour(rng: &mut Rng) -> (&'static str, [u8; 3]) {
    COLOURS[rng.random_range(0..COLOURS.len())]
}

fn as_number(number: usize) -> Vec<String> {
    vec![number.to_string(), NUMBER_WORDS[number].into()]
}

fn discs(
    (width, height): (u32, u32),
    centres: &[(f64, f64)],
    radius: f64,
    colour: [u8; 3],
) -> Picture {
    Picture::draw(width, height, |x, y| {
        let is_inside = centres.iter().any(|(a, b)| (x - a).hypot(y - b) < radius);
        if is_inside { colour } else { WHITE }
    })
}

fn colour(size: (u32, u32), rng: &mut Rng) -> Question {
    let (name, colour) = any_colour(rng);
    let centre = (rng.random_range(0.4..0.6), rng.random_range(0.4..0.6));
    Question {
        picture: discs(size, &[centre], 0.33, colour),
        text: "What color is the circle? Answer with one word.",
        answers: vec![name.into()],
    }
}

fn count(size: (u32, u32), rng: &mut Rng) -> Question {
    let mut centres = [(0.27, 0.27), (0.73, 0.27), (0.27, 0.73), (0.73, 0.73)].map(|(x, y)| {
        (
            x + rng.random_range(-0.05..0.05),
            y + rng.random_range(-0.05..0.05),
        )
    });
    centres.shuffle(rng);
    let number = rng.random_range(1..=centres.len());
    Question {
        picture: discs(size, &centres[..number], 0.14, any_colour(rng).1),
        text: "How many circles are there? Answer with one number.",
        answers: as_number(number),
    }
}

fn place((width, height): (u32, u32), rng: &mut Rng) -> Question {
    let mut colours = COLOURS;
    colours.shuffle(rng);
    let (side, middle) = (rng.random_range(0..2), rng.random_range(0.35..0.65));
    let picture = Picture::draw(width, height, |x, y| {
        let half = usize::from(x > 0.5);
        let is_inside = (x - [0.24, 0.76][half]).abs() < 0.18 && (y - middle).abs() < 0.18;
        if is_inside { colours[half].1 } else { WHITE }
    });
    let texts = [
        "What color is the square on the left? Answer with one word.",
        "What color is the square on the right? Answer with one word.",
    ];
    Question {
        picture,
        text: texts[side],
        answers: vec![colours[side].0.into()],
    }
}

fn digit((width, height): (u32, u32), rng: &mut Rng) -> Question {
    let (number, stroke) = STROKES[rng.random_range(0..STROKES.len())];
    let (left, top) = (rng.random_range(0.28..0.4), rng.random_range(0.14..0.22));
    let points = Vec::from_iter(
        stroke
            .iter()
            .map(|(x, y)| (left + 0.08 * f64::from(*x), top + 0.08 * f64::from(*y))),
    );
    let picture = Picture::draw(width, height, |x, y| {
        let is_inked = points
            .windows(2)
            .any(|line| distance((x, y), line[0], line[1]) < 0.04);
        if is_inked { BLACK } else { WHITE }
    });
    Question {
        picture,
        text: "Which digit is this? Answer with the digit.",
        answers: as_number(number),
    }
}

/// From a point to the line between two others.
fn distance(point: (f64, f64), from: (f64, f64), to: (f64, f64)) -> f64 {
    let (along, away) = (
        (to.0 - from.0, to.1 - from.1),
        (point.0 - from.0, point.1 - from.1),
    );
    let share = ((along.0 * away.0 + along.1 * away.1) / (along.0.powi(2) + along.1.powi(2)))
        .clamp(0.0, 1.0);
    (away.0 - share * along.0).hypot(away.1 - share * along.1)
}
