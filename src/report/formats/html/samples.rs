//! The sample browser. Its samples travel as JSON, and `samples.js` shows them as text.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::analysis::{Findings, SampleIndex, SampleView, Trouble};
use crate::model::SampleBody;
use crate::report::wording::{facts_of, with_space_shown, without_middle};

const MOST_BYTES: usize = 3 << 20;
const MOST_SAMPLES: usize = 3000;
/// A speed workload's answers are filler, of which a few are enough.
const MOST_FILLER: usize = 100;
/// Reading a long prompt back is slow, and only its ends are shown.
const MOST_PROMPT_BYTES_READ: u64 = 32 << 20;
const TEXT_BYTES: usize = 1500;
const PICTURE_BYTES: usize = 200_000;
const MOST_PICTURES: usize = 8;
const FILTERS: [(&str, Trouble); 5] = [
    ("failed", Trouble::Failed),
    ("differ", Trouble::Differ),
    ("diverged", Trouble::Diverged),
    ("flipped", Trouble::Flipped),
    ("wrong", Trouble::Wrong),
];

#[derive(Serialize)]
pub struct Browser {
    /// Each filter's name, and how many samples it shows.
    filters: Vec<(&'static str, usize)>,
    held: usize,
    total: usize,
    escaped_json: String,
}

pub fn browser(findings: &Findings) -> Result<Browser> {
    let index = SampleIndex::new(findings);
    let (samples, total, counts) = index.most_troubled(MOST_SAMPLES, MOST_FILLER);
    let (mut rows, mut bytes, mut prompt_bytes) = (Vec::new(), 0, 0);
    for sample in &samples {
        let view = index.read(sample)?;
        prompt_bytes += view.entry().size;
        let body = if prompt_bytes <= MOST_PROMPT_BYTES_READ {
            view.body()
        } else {
            None
        };
        let row = for_a_script_element(&row(&view, body.unwrap_or_default()).to_string());
        bytes += row.len();
        if bytes > MOST_BYTES {
            break;
        }
        rows.push(row);
    }
    let mut filters = vec![("all", total)];
    for (name, trouble) in FILTERS {
        filters.push((name, counts[trouble as usize]));
    }
    Ok(Browser {
        filters,
        held: rows.len(),
        total,
        escaped_json: rows.join(",\n"),
    })
}

/// With `<` escaped, no text can end the element.
fn for_a_script_element(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if c == '<' || c.is_control() {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

fn row(view: &SampleView, mut body: SampleBody) -> Value {
    // The page asks for nothing from outside, so only pictures that stand in the prompt are shown.
    let all = body.prompt.iter_mut().flat_map(|prompt| prompt.pictures());
    let small = all.filter(|url| url.starts_with("data:image/") && url.len() <= PICTURE_BYTES);
    let pictures = Vec::from_iter(small.take(MOST_PICTURES).map(|url| url.clone()));
    let mut answers = Vec::new();
    for (place, answer) in view.answers.iter().enumerate() {
        let text = answer.text();
        let (shared, own) = view
            .differs_at(place)
            .and_then(|at| text.split_at_checked(at))
            .unwrap_or((&text, ""));
        answers.push(json!({
            "label": answer.label,
            "facts": facts_of(answer),
            "shared": without_middle(shared, TEXT_BYTES),
            "own": without_middle(&with_space_shown(own), TEXT_BYTES),
        }));
    }
    let reference = body.reference.unwrap_or_default().display();
    let kinds = FILTERS
        .iter()
        .filter(|(_, trouble)| view.troubles[*trouble as usize]);
    json!({
        "title": format!("{}, sample {}", view.conditions, view.entry().id),
        "kinds": Vec::from_iter(kinds.map(|(name, _)| name)),
        "prompt": body.prompt.map(|prompt| without_middle(&prompt.display(), TEXT_BYTES)),
        "reference": (!reference.is_empty()).then(|| without_middle(&reference, TEXT_BYTES)),
        "answers": answers, "pictures": pictures,
    })
}
