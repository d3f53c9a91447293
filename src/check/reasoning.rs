//! Gives a chat room for the model's reasoning, so that a rule gets to see an answer.

use super::ask::{Answer, Ask, Stop, if_possible};
use super::subject::Subject;
use crate::model::{Api, answer_in};

/// The limits that are tried, in turn.
const ROOMS: [u64; 3] = [256, 1024, 4096];

/// The share of a reply that is reasoning, whether or not a parser has taken it apart.
fn share_of_reasoning(answer: &Answer) -> f64 {
    let reasoning = answer.reasoning.len() + answer_in(&answer.text, Api::Chat).start;
    reasoning as f64 / answer.said().len().max(1) as f64
}

impl Subject<'_> {
    /// Asks again with a high limit if `answer` has reasoning and was cut.
    pub fn past_reasoning(&self, ask: &Ask, answer: Answer) -> Result<Answer, Stop> {
        if answer.was_cut() && !answer.reasoning.is_empty() {
            return self.ask(&ask.limited_to(2048));
        }
        Ok(answer)
    }

    /// `ask` with as much room as the model's reasoning on it takes. Without reasoning, or where no
    /// room is enough, it stays as it is.
    pub fn with_room(&self, ask: Ask) -> Result<Ask, Stop> {
        let thinks = || {
            self.once("thinks", || {
                Ok(share_of_reasoning(&self.ask(&Ask::chat("What is 17 times 23?", 8))?) > 0.0)
            })
        };
        if ask.prompt.api() != Api::Chat || if_possible(thinks())? != Some(true) {
            return Ok(ask);
        }
        for limit in ROOMS {
            let Some(answer) = if_possible(self.ask(&ask.limited_to(limit)))? else {
                break;
            };
            let share = share_of_reasoning(&answer);
            if share < 1.0 {
                // Tokens are not all equally long.
                let room = (1.2 * share * answer.reply.output_tokens.unwrap_or(limit) as f64).ceil()
                    as u64;
                return Ok(Ask {
                    room,
                    max_tokens: ask.max_tokens + room,
                    ..ask
                });
            }
            if !answer.was_cut() {
                break;
            }
        }
        Ok(ask)
    }
}
