//! One sample in full: its prompt, its reference, each answer, and where the answers first differ.

use crate::analysis::{FirstDifference, SampleKl, SampleView};
use crate::model::TokenLogprobs;
use crate::report::wording::{facts_of, kl, one_line, section, without_middle};

const DIFFERENCE_MARK: &str = "⟦parts here⟧";
const PROMPT_BYTES: usize = 2000;

pub fn show(views: &[SampleView], whole_prompt: bool) -> String {
    let mut sections = Vec::new();
    for view in views {
        let mut title = format!("{}, sample {}", view.conditions, view.entry().id);
        if let Some(depth) = view.entry().depth {
            title += &format!(", needle at {:.0}%", depth * 100.0);
        }
        sections.push(one_line(&title) + "\n");
        let body = view.body().unwrap_or_default();
        let prompt = match body.prompt {
            Some(prompt) if whole_prompt => prompt.display(),
            Some(prompt) => without_middle(&prompt.display(), PROMPT_BYTES),
            None => "(not stored)".into(),
        };
        sections.push(section("prompt", &prompt));
        let reference = body.reference.unwrap_or_default().display();
        if !reference.is_empty() {
            sections.push(section("reference", &reference));
        }
        for (place, answer) in view.answers.iter().enumerate() {
            let mut text = answer.text();
            if let Some(at) = view.differs_at(place)
                && text.is_char_boundary(at)
            {
                text.insert_str(at, DIFFERENCE_MARK);
            }
            sections.push(section(
                &format!("{}: {}", answer.label, facts_of(answer)),
                &text,
            ));
            if let Some(difference) = &answer.difference
                && difference.shift.is_some()
            {
                sections.push(candidates(
                    difference,
                    [&view.answers[0].label, &answer.label],
                ));
            }
            if let Some((baseline, kl)) = &answer.kl
                && !kl.worst.is_empty()
            {
                sections.push(worst_tokens(kl, [baseline, &answer.label]));
            }
        }
    }
    sections.join("\n")
}

fn worst_tokens(sample: &SampleKl, labels: [&str; 2]) -> String {
    let mut lines = Vec::new();
    for token in &sample.worst {
        lines.push(kl::place(token));
        for (label, listed) in labels.iter().zip([&token.baseline, &token.candidate]) {
            lines.push(format!("  {label}: {}", kl::candidates(listed, usize::MAX)));
        }
    }
    section("the tokens with the largest KL", &lines.join("\n"))
}

fn candidates(difference: &FirstDifference, labels: [&str; 2]) -> String {
    let mut lines = Vec::new();
    for (label, choice) in labels.iter().zip(&difference.choices) {
        lines.push(format!(
            "{label}: {}",
            choice
                .as_ref()
                .map_or("ended here".into(), choice_among_candidates)
        ));
    }
    if let Some(nats) = difference.largest_difference_before {
        lines.push(format!(
            "Before this, their logprobs differed by at most {nats:.3}."
        ));
    }
    section("logprobs where they part", &lines.join("\n"))
}

fn choice_among_candidates(token: &TokenLogprobs) -> String {
    let top: Vec<String> = token
        .top
        .iter()
        .filter(|own| own.is_possible())
        .take(5)
        .map(|own| format!("{:?} {:.3}", own.text, own.logprob))
        .collect();
    format!("chose {:?} from {}", token.chosen.text, top.join(", "))
}
