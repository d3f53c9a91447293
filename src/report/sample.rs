//! One sample in full: its prompt, its reference, each answer, and where the answers part.

use std::path::Path;

use super::terminal::{one_line, visible};
use super::{comparison_document, numbers};
use crate::analysis::{Parted, SampleAnswer, SampleView};
use crate::model::{Finish, Run, SampleBody, TokenLogprobs};
use crate::store::Prompts;

const PARTING_MARK: &str = "⟦parts here⟧";
const PROMPT_CHARS: usize = 2000;

/// Text of at most about `most` characters, without its middle if need be.
pub fn without_middle(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(most / 2), text.floor_char_boundary(text.len() - most / 2));
    format!("{}\n[… {} characters left out …]\n{}", &text[..head], text[head..tail].chars().count(), &text[tail..])
}

/// From the first of `runs` that kept it: an exported baseline has no prompts.
pub fn body_of(view: &SampleView, runs: &[&Run]) -> Option<SampleBody> {
    view.entries.iter().find_map(|(run, entry)| Prompts::open(Path::new(&runs[*run].name)).ok()?.read(entry).ok())
}

pub fn section(title: &str, text: &str) -> String {
    format!("── {} ──\n{}\n", one_line(title), visible(text))
}

pub fn show(views: &[SampleView], runs: &[&Run], whole_prompt: bool) -> String {
    let mut sections = Vec::new();
    for view in views {
        let entry = view.entry();
        let depth = entry.depth.map_or_else(String::new, |depth| format!(", needle at {:.0}%", depth * 100.0));
        sections.push(one_line(&format!("{}, sample {}{depth}", view.conditions, entry.id)) + "\n");
        let body = body_of(view, runs).unwrap_or_default();
        let prompt = body
            .prompt
            .map(|prompt| without_middle(&prompt.display(), if whole_prompt { usize::MAX } else { PROMPT_CHARS }));
        sections.push(section("prompt", prompt.as_deref().unwrap_or("(not stored)")));
        sections.extend(body.reference.map(|reference| section("reference", &reference.labels().join("\n"))));
        let first_parting = view.answers.iter().filter_map(SampleAnswer::parts_at).min();
        for (place, answer) in view.answers.iter().enumerate() {
            let mut text = answer.record.response.full_text();
            if let Some(at) =
                answer.parts_at().or(first_parting.filter(|_| place == 0)).filter(|at| text.is_char_boundary(*at))
            {
                text.insert_str(at, PARTING_MARK);
            }
            sections.push(section(&format!("{}: {}", answer.label, facts(answer)), &text));
            sections
                .extend(answer.parted.and_then(|parted| candidates(parted, [&view.answers[0].label, &answer.label])));
        }
    }
    sections.join("\n")
}

pub fn facts(answer: &SampleAnswer) -> String {
    let response = &answer.record.response;
    let facts = [
        response.failure.as_ref().map(|failure| format!("failed ({}: {})", failure.kind, failure.message)),
        answer.score.map(|score| format!("score {}", numbers::points(score))),
        response.usage.output_tokens.map(|tokens| format!("{tokens} tokens")),
        (response.finish == Some(Finish::Length)).then(|| "reached its limit".into()),
        (!response.reasoning.is_empty())
            .then(|| format!("the first {} characters are reasoning", response.reasoning.chars().count())),
        answer.parted.map(comparison_document::class_of),
    ];
    Vec::from_iter(facts.into_iter().flatten()).join(", ")
}

fn candidates(parted: &Parted, labels: [&str; 2]) -> Option<String> {
    parted.shift?;
    let list = |token: &TokenLogprobs| {
        let top = token.top.iter().take(5).map(|candidate| format!("{:?} {:.3}", candidate.text, candidate.logprob));
        format!("chose {:?} from {}", token.chosen.text, Vec::from_iter(top).join(", "))
    };
    let sides = [0, 1].map(|side| {
        format!("{}: {}", labels[side], parted.choices[side].as_ref().map_or_else(|| "ended here".into(), list))
    });
    let before = parted
        .largest_difference_before
        .map(|nats| format!("Before this, their logprobs differed by at most {nats:.3}."));
    Some(section("logprobs where they part", &Vec::from_iter(sides.into_iter().chain(before)).join("\n")))
}
