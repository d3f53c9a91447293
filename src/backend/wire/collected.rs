//! Decides which events of a reply are tokens, and gathers their text, counts and instants.

use super::update::Update;
use crate::model::{
    Api, CountSource, Failure, FailureKind, Finish, Response, Timing, TokenLogprobs, Usage,
};

pub struct Collected {
    api: Api,
    max_tokens: u64,
    /// Each event repeats all the text so far.
    cumulative: bool,
    text: String,
    reasoning: String,
    logprobs: Vec<TokenLogprobs>,
    usage: Usage,
    pub finish: Option<Finish>,
    /// When the finish came, if in a chunk that showed no token.
    bare_finish_us: Option<u64>,
    /// Whether chunks before the finish have carried a count of tokens.
    running_usage: bool,
    /// Whether usage has come with or after the finish.
    final_usage: bool,
    chunks: Vec<Chunk>,
}

struct Chunk {
    at_us: u64,
    /// The length of the text with this chunk in it.
    text_end: usize,
}

impl Collected {
    pub fn new(api: Api, max_tokens: u64, cumulative: bool) -> Collected {
        Collected {
            api,
            max_tokens,
            cumulative,
            text: String::new(),
            reasoning: String::new(),
            logprobs: Vec::new(),
            usage: Usage::default(),
            finish: None,
            bare_finish_us: None,
            running_usage: false,
            final_usage: false,
            chunks: Vec::new(),
        }
    }

    pub fn size(&self) -> usize {
        self.text.len() + self.reasoning.len()
    }

    pub fn last_token_us(&self) -> Option<u64> {
        self.chunks.last().map(|chunk| chunk.at_us)
    }

    pub fn has_finish_and_usage(&self) -> bool {
        self.finish.is_some() && self.final_usage
    }

    /// Returns whether the event bore a token.
    pub fn add(&mut self, update: Update, now_us: u64) -> Result<bool, Failure> {
        if update.role_only {
            return Ok(false);
        }
        let length_before = self.text.len();
        if self.cumulative {
            // A last event may leave the text out.
            if !update.text.is_empty() {
                self.text.clear();
            }
            if !update.logprobs.is_empty() {
                self.logprobs.clear();
            }
        }
        self.text.push_str(&update.text);
        self.reasoning.push_str(&update.reasoning);
        self.logprobs.extend(update.logprobs);

        let finishing = update.finish.is_some() || self.finish.is_some();
        // A count on the finishing chunk alone is a total, and says nothing of that chunk.
        let counts_this_chunk = update.has_choice && (self.running_usage || !finishing);
        let count_grew = match update.output_tokens {
            Some(count) if counts_this_chunk => count > self.usage.output_tokens.unwrap_or(0),
            _ => update.empty_token && !finishing,
        };
        let is_token = update.has_output || self.text.len() > length_before || count_grew;
        if is_token {
            self.chunks.push(Chunk {
                at_us: now_us,
                text_end: self.text.len(),
            });
        } else if update.finish == Some(Finish::Stop) {
            self.bare_finish_us = Some(now_us);
        }

        self.running_usage |= update.output_tokens.is_some() && !finishing;
        self.final_usage |= update.output_tokens.is_some() && finishing;
        self.finish = self.finish.or(update.finish);
        let usage = &mut self.usage;
        usage.prompt_tokens = update.prompt_tokens.or(usage.prompt_tokens);
        usage.output_tokens = update.output_tokens.or(usage.output_tokens);
        usage.cached_tokens = update.cached_tokens.or(usage.cached_tokens);
        usage.preemptions = update.preemptions.or(usage.preemptions);
        usage.drafts = update.drafts.or(usage.drafts.take());
        self.check_limits()?;
        Ok(is_token)
    }

    fn check_limits(&self) -> Result<(), Failure> {
        const MAX_COUNT: Option<u64> = Some(1 << 32);
        // Generous, since a gateway may send each character as a chunk, or leave reasoning out of
        // the limit.
        let most_chunks = self.max_tokens.saturating_mul(8).saturating_add(65_536);
        if self.chunks.len().max(self.logprobs.len()) as u64 > most_chunks {
            let message = format!(
                "the stream went on past {most_chunks} chunks, for a limit of {} tokens",
                self.max_tokens
            );
            return Err(Failure::new(FailureKind::TooLarge, message));
        }
        let Usage {
            prompt_tokens,
            output_tokens,
            cached_tokens,
            preemptions,
            drafts,
            ..
        } = &self.usage;
        let drafted = drafts.as_ref().map(|drafts| {
            drafts
                .proposed
                .max(drafts.accepted)
                .max(drafts.steps.unwrap_or(0))
        });
        if [
            prompt_tokens,
            output_tokens,
            cached_tokens,
            preemptions,
            &drafted,
        ]
        .into_iter()
        .any(|count| *count > MAX_COUNT)
        {
            return Err(Failure::new(
                FailureKind::Malformed,
                "the reply's token counts are impossibly large",
            ));
        }
        Ok(())
    }

    pub fn into_response(
        mut self,
        failure: Option<Failure>,
        streamed: bool,
        end_us: u64,
    ) -> Response {
        // Servers count the end-of-sequence token but show no text for it; TPOT needs its instant
        // as well as its count.
        if let Some(at_us) = self.bare_finish_us
            && self.usage.output_tokens == Some(self.chunks.len() as u64 + 1)
        {
            self.chunks.push(Chunk {
                at_us,
                text_end: self.text.len(),
            });
        }
        if !streamed {
            self.chunks.clear();
        }
        // A count of nothing beside generated text is no count.
        if self
            .usage
            .output_tokens
            .is_none_or(|count| count == 0 && self.size() > 0)
        {
            self.usage.output_tokens = streamed.then_some(self.chunks.len() as u64);
            self.usage.output_source = CountSource::Chunks;
        }
        let answer_start = answer_start(&self.text, self.api);
        let reasoned = answer_start > 0 || !self.reasoning.is_empty();
        let first_answer = self
            .chunks
            .iter()
            .find(|chunk| reasoned && chunk.text_end > answer_start);
        let gap = |pair: &[Chunk]| {
            u32::try_from(pair[1].at_us.saturating_sub(pair[0].at_us)).unwrap_or(u32::MAX)
        };
        let timing = Timing {
            first_token_us: self.chunks.first().map(|chunk| chunk.at_us),
            first_answer_us: first_answer.map(|chunk| chunk.at_us),
            last_token_us: self.last_token_us(),
            end_us,
            chunks: self.chunks.len() as u64,
            gaps_us: self.chunks.windows(2).map(gap).collect(),
            ..Timing::default()
        };
        let output = self.text.split_off(answer_start);
        Response {
            output,
            reasoning: self.reasoning + &self.text,
            failure,
            finish: self.finish,
            usage: self.usage,
            timing: Some(timing),
            logprobs: self.logprobs,
            ..Response::default()
        }
    }
}

/// Where the answer begins, after any inline reasoning.
pub fn answer_start(text: &str, api: Api) -> usize {
    const OPEN: &str = "<think>";
    const CLOSE: &str = "</think>";
    let opened = text.trim_start().starts_with(OPEN);
    // A chat template may open the block itself, in the prompt. A quoted tag is part of the answer.
    let opened_by_template = |close: usize| {
        api == Api::Chat
            && !text[..close].contains(OPEN)
            && !text[..close].ends_with(['"', '\'', '`'])
    };
    match text.find(CLOSE) {
        Some(close) if opened || opened_by_template(close) => {
            text.len() - text[close + CLOSE.len()..].trim_start_matches('\n').len()
        }
        None if opened => text.len(),
        _ => 0,
    }
}
