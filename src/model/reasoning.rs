//! The markers between which models reason, for replies that no parser has taken apart.

use std::ops::Range;

use super::prompt::Api;

struct Markers {
    open: &'static str,
    close: &'static str,
    /// A chat template may write the opening marker itself, so that a reply has only the closing
    /// one.
    close_is_enough: bool,
}

const fn tags(open: &'static str, close: &'static str) -> Markers {
    Markers {
        open,
        close,
        close_is_enough: true,
    }
}

const FAMILIES: [Markers; 17] = [
    // DeepSeek, Qwen, GLM, Kimi K2, MiniMax, Nemotron and most others.
    tags("<think>", "</think>"),
    // gpt-oss before JSON, with its special tokens, and without them.
    tags(
        "<|channel|>analysis<|message|>",
        "<|channel|>final <|constrain|>json<|message|>",
    ),
    tags(
        "<|channel|>analysis<|message|>",
        "<|channel|>final<|message|>",
    ),
    tags("analysis", "assistantfinal"),
    // MiniMax M3; OpenThoughts.
    tags("<mm:think>", "</mm:think>"),
    tags("<|begin_of_thought|>", "<|end_of_thought|>"),
    // Mistral; Gemma; Seed; Kimi VL; Command; EXAONE; Apertus.
    tags("[THINK]", "[/THINK]"),
    tags("<|channel>thought", "<channel|>"),
    tags("<seed:think>", "</seed:think>"),
    tags("◁think▷", "◁/think▷"),
    tags("<|START_THINKING|>", "<|END_THINKING|>"),
    tags("<thought>", "</thought>"),
    tags("<|inner_prefix|>", "<|inner_suffix|>"),
    // These could stand in an ordinary answer. The last are Granite's.
    Markers {
        close_is_enough: false,
        ..tags("<thinking>", "</thinking>")
    },
    Markers {
        close_is_enough: false,
        ..tags("<reasoning>", "</reasoning>")
    },
    Markers {
        close_is_enough: false,
        ..tags("Here is my thought process:", "Here is my response:")
    },
    Markers {
        close_is_enough: false,
        ..tags("Here's my thought process:", "Here's my response:")
    },
];

/// What some families put around the answer that follows their reasoning.
const AROUND_ANSWER: [(&str, &str); 5] = [
    ("<|begin_of_solution|>", "<|end_of_solution|>"),
    ("", "<|return|>"),
    ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<answer>", "</answer>"),
    ("<response>", "</response>"),
];
/// gpt-oss ends one message and begins the next between its two channels.
const BETWEEN_CHANNELS: &str = "<|end|><|start|>assistant";

impl Markers {
    fn opens(&self, text: &str) -> bool {
        match text.trim_start().strip_prefix(self.open) {
            // Without its special tokens, a channel's name runs straight into its first sentence.
            Some(rest) if self.open == "analysis" => {
                rest.starts_with(char::is_uppercase) || rest.contains(self.close)
            }
            Some(_) => true,
            None => false,
        }
    }

    /// Where the reasoning ends, if the text has any of this family's.
    fn end_in(&self, text: &str, api: Api) -> Option<usize> {
        let Some(close) = memchr::memmem::find(text.as_bytes(), self.close.as_bytes()) else {
            return self.opens(text).then_some(text.len());
        };
        // A quoted marker is part of the answer.
        let before = &text[..close];
        let opened_by_template = self.close_is_enough
            && (api == Api::Chat || before.is_empty())
            && !before.contains(self.open)
            && !before.ends_with(['"', '\'', '`']);
        (self.opens(text) || opened_by_template).then_some(close + self.close.len())
    }
}

/// The bytes of `text` that are the answer. All before them is reasoning.
pub fn answer_in(text: &str, api: Api) -> Range<usize> {
    // Two families may open alike, and then the one that also closes is meant.
    let ends = || {
        FAMILIES
            .iter()
            .filter_map(|markers| markers.end_in(text, api))
    };
    let Some(end) = ends()
        .find(|end| *end < text.len())
        .or_else(|| ends().next())
    else {
        return 0..text.len();
    };
    let mut answer = end..text.len();
    for (open, close) in AROUND_ANSWER {
        if let Some(rest) = text[answer.clone()]
            .trim_start_matches('\n')
            .strip_prefix(open)
        {
            answer.start = answer.end - rest.len();
            if let Some(inside) = rest.trim_end().strip_suffix(close) {
                answer.end = answer.start + inside.len();
            }
        }
    }
    answer.start = answer.end - text[answer.clone()].trim_start_matches('\n').len();
    answer
}

/// The reasoning as a server's parser would have given it.
pub fn without_markers(reasoning: &str) -> &str {
    let mut text = reasoning.trim();
    for (open, _) in AROUND_ANSWER {
        text = text.strip_suffix(open).unwrap_or(text).trim_end();
    }
    for markers in &FAMILIES {
        let closes_otherwise = !text.ends_with(markers.close)
            && FAMILIES
                .iter()
                .any(|other| other.open == markers.open && text.ends_with(other.close));
        if markers.opens(text) && !closes_otherwise {
            text = &text[markers.open.len()..];
        } else if !text.ends_with(markers.close) {
            continue;
        }
        text = text.strip_suffix(markers.close).unwrap_or(text);
        return text.strip_suffix(BETWEEN_CHANNELS).unwrap_or(text).trim();
    }
    text
}

/// Whether a prompt, as the model sees it, has opened the reasoning of its reply.
pub fn ends_in_reasoning(prompt: &str) -> bool {
    let is_tag = |markers: &&Markers| !markers.open.starts_with(char::is_alphabetic);
    FAMILIES
        .iter()
        .filter(is_tag)
        .any(|markers| prompt.trim_end().ends_with(markers.open))
}

/// Whether a token could belong to what a parser takes out of a reply.
pub fn is_part_of_a_marker(token: &str) -> bool {
    let of_reasoning = FAMILIES.iter().map(|markers| (markers.open, markers.close));
    let mut pairs = of_reasoning.chain(AROUND_ANSWER);
    pairs.any(|(open, close)| open.contains(token) || close.contains(token))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> (&str, &str) {
        let answer = answer_in(text, Api::Chat);
        (without_markers(&text[..answer.start]), &text[answer])
    }

    #[test]
    fn each_family_gives_the_same_reasoning_and_answer() {
        for text in [
            "<think>\nHm\n</think>\n\n42",
            "Hm</think>42",
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>42",
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>42<|return|>",
            "analysisHmassistantfinal42",
            "[THINK]Hm[/THINK]42",
            "Hm[/THINK]42",
            "<|channel>thought\nHm<channel|>42",
            "<seed:think>Hm</seed:think>42",
            "◁think▷Hm◁/think▷42",
            "<|START_THINKING|>Hm<|END_THINKING|><|START_RESPONSE|>42<|END_RESPONSE|>",
            "<think>Hm</think>\n<answer>\n42</answer>",
            "Here is my thought process:\nHm\nHere is my response:\n42",
        ] {
            assert_eq!(parts(text), ("Hm", "42"), "{text}");
        }
        assert_eq!(parts("<|channel|>final<|message|>42"), ("", "42"));
        assert_eq!(parts("analysisWe must"), ("We must", ""));
    }

    #[test]
    fn an_answer_that_only_mentions_a_marker_stays_whole() {
        for text in [
            "analysis shows 42",
            "Strip `</think>` first",
            "Close it with </reasoning>.",
            "<answer>42</answer>",
        ] {
            assert_eq!(parts(text), ("", text));
        }
    }
}
