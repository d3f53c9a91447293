//! Two answers around their first difference, written so that the difference can be seen.

use super::blocks::Diff;
use crate::analysis::{Example, ScoreMove};
use crate::report::wording::{class_of, with_space_shown};

pub fn of(
    Example {
        comparison,
        score,
        difference,
    }: Example,
    has_text: bool,
) -> Diff {
    let mut facts = Vec::new();
    match score {
        Some(ScoreMove::Lost) => facts.push("lost score".into()),
        Some(ScoreMove::Gained) => facts.push("gained score".into()),
        None => {}
    }
    if comparison.texts.parity.is_some() {
        facts.push(class_of(&difference));
    }
    let rests = [&difference.baseline, &difference.candidate];
    if rests[0] == rests[1] {
        facts.push("with the same answer".into());
    } else if !has_text {
        facts.push(format!("from byte {}", difference.at));
    } else if let [Some(a), Some(b)] = rests.map(|rest| rest.chars().next())
        && !(a.is_ascii() && b.is_ascii())
    {
        // Such characters can look alike.
        facts.push(format!(
            "at U+{:04X} against U+{:04X}",
            u32::from(a),
            u32::from(b)
        ));
    }
    let shown = |text: String| if has_text { text } else { String::new() };
    let cut = if difference.before.len() < difference.at {
        "…"
    } else {
        ""
    };
    Diff {
        title: format!(
            "{}, sample {}: {}",
            comparison.subject(),
            difference.sample,
            facts.join(", ")
        ),
        shared: shown(format!("{cut}{}", difference.before)),
        baseline: shown(with_space_shown(rests[0])),
        candidate: shown(with_space_shown(rests[1])),
    }
}
