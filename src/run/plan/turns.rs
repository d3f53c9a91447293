//! Numbers the chats of a workload as their turns are made, and finds what each turn shares with
//! the last.

use crate::model::Sample;
use crate::task::tokenizer::Tokenizer;

#[derive(Default)]
pub struct ChatNumbering {
    chats: u64,
    last_ids: Vec<u32>,
}

impl ChatNumbering {
    pub fn add(&mut self, sample: &mut Sample, tokenizer: Option<&Tokenizer>) {
        let (Some(traffic), Some(prompt)) = (&mut sample.entry.traffic, &sample.body.prompt) else {
            return;
        };
        if traffic.turn == 0 {
            self.chats += 1;
            self.last_ids.clear();
        }
        traffic.chat = self.chats - 1;
        // The server's own reply is not the recorded one, so only the last prompt can be reused.
        if let Some(ids) = tokenizer.and_then(|tokenizer| tokenizer.encode(prompt).ok()) {
            let shared = ids.iter().zip(&self.last_ids).take_while(|(a, b)| a == b);
            traffic.reusable_tokens = Some(shared.count() as u64);
            self.last_ids = ids;
        }
    }
}
