//! Splits a request that holds a chat into the requests that led up to it.

use crate::model::{Input, Reference, Sample};
use crate::task::tokenizer::Tokenizer;

/// These are about the row's own last message.
const FOR_THE_LAST_TURN: [&str; 2] = ["continue_final_message", "add_generation_prompt"];

/// One sample for each reply that the chat holds, and then the row itself. Only that has a label.
pub fn turns_of_request(whole: Sample, tokenizer: Option<&Tokenizer>) -> Vec<Sample> {
    let mut turns = Vec::new();
    if let Some(prompt) = &whole.body.prompt {
        let messages = prompt.messages();
        for place in 1..messages.len().saturating_sub(1) {
            let answers =
                !["assistant", "system", "developer"].contains(&messages[place - 1].role.as_str());
            if messages[place].role != "assistant" || !answers {
                continue;
            }
            let mut prompt = prompt.clone();
            prompt.input = Input::Messages(messages[..place].to_vec());
            prompt.forget_written_body();
            prompt
                .fields
                .retain(|name, _| !FOR_THE_LAST_TURN.contains(&name.as_str()));
            let mut turn = Sample {
                entry: whole.entry.clone(),
                ..Sample::default()
            };
            turn.entry.id = format!("{}#{place}", whole.entry.id).into();
            turn.entry.prompt_tokens =
                tokenizer.and_then(|tokenizer| tokenizer.count(&prompt).ok());
            turn.entry.truncated = false;
            turn.body.prompt = Some(prompt);
            turn.body.reference = whole.body.reference.as_ref().map(|reference| Reference {
                asked: reference.asked.clone(),
                ..Reference::default()
            });
            turns.push(turn);
        }
    }
    turns.push(whole);
    for (number, turn) in turns.iter_mut().enumerate() {
        turn.entry.set_turn(number);
    }
    turns
}
