//! Decides which events of a reply are tokens, and gathers their text, counts and instants.

use std::collections::BTreeSet;

use super::calls::Calls;
use super::expected::{Expected, Stopping};
use super::update::Update;
use crate::backend::http::failure;
use crate::model::{
    Api, CountSource, Failure, FailureKind, Finish, Response, Timing, TokenLogprobs, Usage,
    answer_in,
};
use std::ops::Range;

#[derive(Default)]
pub struct Collected {
    expected: Expected,
    /// Each event repeats all the text so far.
    cumulative: bool,
    text: String,
    reasoning: String,
    calls: Calls,
    first_call_us: Option<u64>,
    logprobs: Vec<TokenLogprobs>,
    usage: Usage,
    finish: Option<Finish>,
    others_finished: BTreeSet<u32>,
    stop_string: Option<String>,
    /// We met a stop string that the server does not know of.
    stopped_here: bool,
    /// When the finish came, if in a chunk that showed no token.
    bare_finish_us: Option<u64>,
    /// Whether chunks before the finish have carried a count of tokens.
    running_usage: bool,
    /// Whether usage has come with or after the finish.
    final_usage: bool,
    usage_after_finish: bool,
    chunks: Vec<Chunk>,
}

struct Chunk {
    at_us: u64,
    /// The length of the text with this chunk in it.
    text_end: usize,
    /// The chunk has no text, so it may be a keep-alive and not a token.
    is_guess: bool,
}

impl Collected {
    pub fn new(expected: Expected, cumulative: bool) -> Collected {
        Collected {
            expected,
            cumulative,
            ..Collected::default()
        }
    }

    pub fn size(&self) -> usize {
        self.text.len() + self.reasoning.len() + self.calls.size()
    }

    pub fn last_token_us(&self) -> Option<u64> {
        self.chunks.last().map(|chunk| chunk.at_us)
    }

    pub fn first_choice_is_finished(&self) -> bool {
        self.finish.is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.finish.is_some() && self.others_finished.len() as u64 >= self.expected.more_choices
    }

    pub fn has_finish_and_usage(&self) -> bool {
        self.is_finished() && self.final_usage
    }

    /// A server that counts in every chunk sends its full usage in one more.
    pub fn may_count_again(&self) -> bool {
        self.running_usage && !self.usage_after_finish
    }

    /// For a route on which some servers call every reply complete.
    pub fn suspect_a_cut(&mut self) {
        if self.finish == Some(Finish::Stop)
            && self.usage.output_tokens >= Some(self.expected.max_tokens)
        {
            self.finish = Some(Finish::Length);
        }
    }

    pub fn has_stopped_here(&self) -> bool {
        self.stopped_here
    }

    /// Returns whether the event bore a token.
    pub fn add(&mut self, update: Update, now_us: u64) -> Result<bool, Failure> {
        // A gateway may repeat the role in the chunk that brings the usage.
        if update.role_only && self.finish.is_none() {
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
        if !update.calls.is_empty() {
            self.calls.add_all(update.calls)?;
            if self.calls.size() > 0 {
                self.first_call_us.get_or_insert(now_us);
            }
        }

        let finishing = update.finish.is_some() || self.finish.is_some();
        // A count on the finishing chunk alone is a total, and says nothing of that chunk.
        let counts_this_chunk =
            update.has_choice && !update.role_only && (self.running_usage || !finishing);
        let count_grew = match update.output_tokens {
            Some(count) if counts_this_chunk => count > self.usage.output_tokens.unwrap_or(0),
            _ => update.empty_token && !finishing,
        };
        let shows_output = update.has_output || self.text.len() > length_before;
        let is_token = shows_output || count_grew;
        if is_token {
            self.chunks.push(Chunk {
                at_us: now_us,
                text_end: self.text.len(),
                is_guess: !shows_output && update.output_tokens.is_none(),
            });
        } else if matches!(update.finish, Some(Finish::Stop | Finish::ToolCalls)) {
            self.bare_finish_us = Some(now_us);
        }

        self.running_usage |= update.output_tokens.is_some() && !finishing;
        self.final_usage |= update.output_tokens.is_some() && finishing;
        self.usage_after_finish |= update.output_tokens.is_some() && self.is_finished();
        self.finish = self.finish.or(update.finish);
        self.others_finished.extend(update.others_finished);
        self.stop_string = update.stop_string.or(self.stop_string.take());
        if self.expected.stopping == Stopping::NotTold {
            self.look_for_stop(length_before);
        }
        let usage = &mut self.usage;
        usage.prompt_tokens = update.prompt_tokens.or(usage.prompt_tokens);
        usage.output_tokens = update.output_tokens.or(usage.output_tokens);
        usage.cached_tokens = update.cached_tokens.or(usage.cached_tokens);
        usage.preemptions = update.preemptions.or(usage.preemptions);
        usage.drafts = update.drafts.or(usage.drafts.take());
        self.check_limits()?;
        Ok(is_token)
    }

    /// In a chat, only the end of the reply tells whether a stop string stood in its reasoning.
    fn look_for_stop(&mut self, length_before: usize) {
        let Collected { expected, text, .. } = self;
        if expected.api == Api::Chat || expected.opens_reasoning || expected.more_choices > 0 {
            return;
        }
        let longest = expected.stop.iter().map(String::len).max().unwrap_or(0);
        let tail = &text[text.floor_char_boundary(length_before.saturating_sub(longest))..];
        let has_stop = |text: &str| expected.stop_in(text).is_some();
        if has_stop(tail) && has_stop(&text[answer_in(text, Api::Completions)]) {
            self.stopped_here = true;
            self.finish = Some(Finish::Stop);
        }
    }

    /// Some servers keep a stream alive with chunks of empty text.
    fn drop_empty_chunks_that_were_no_tokens(&mut self) {
        let count = self.usage.output_tokens.filter(|count| *count > 0);
        let leading_are_none = match count {
            Some(count) => self.chunks.len() as u64 > count,
            // Empty chunks can be parts of a multi-byte character, but not of an ASCII one.
            None => self.text.trim_start().starts_with(|c: char| c.is_ascii()),
        };
        if leading_are_none
            && let Some(first) = self.chunks.iter().position(|chunk| !chunk.is_guess)
        {
            self.chunks.drain(..first);
        }
        let mut excess = count.map_or(0, |count| (self.chunks.len() as u64).saturating_sub(count));
        // From the end, since a last chunk that is no token would lengthen the reply.
        self.chunks.reverse();
        self.chunks.retain(|chunk| {
            let is_dropped = chunk.is_guess && excess > 0;
            excess -= u64::from(is_dropped);
            !is_dropped
        });
        self.chunks.reverse();
    }

    /// How much of `answer` comes before a stop string, if it has one or ends in the start of one.
    fn stop_in(&self, answer: &str) -> Option<usize> {
        if let Some(place) = self.expected.stop_in(answer) {
            return Some(place);
        }
        let (Stopping::LeaksTheStart, Some(met)) = (self.expected.stopping, &self.stop_string)
        else {
            return None;
        };
        let mut starts = (answer.len().saturating_sub(met.len())..answer.len())
            .filter(|start| answer.is_char_boundary(*start));
        starts.find(|start| met.starts_with(&answer[*start..]))
    }

    fn check_limits(&self) -> Result<(), Failure> {
        const MAX_COUNT: Option<u64> = Some(1 << 32);
        // Generous, since a gateway may send each character as a chunk, or leave reasoning out of
        // the limit.
        let limit = self.expected.max_tokens;
        let most_chunks = limit.saturating_mul(8).saturating_add(65_536);
        let chunks = self.chunks.len().max(self.logprobs.len());
        if chunks.max(self.others_finished.len()) as u64 > most_chunks {
            let message = format!(
                "the stream went on past {most_chunks} chunks, for a limit of {limit} tokens"
            );
            return Err(failure::too_large(message));
        }
        let usage = &self.usage;
        let mut largest = usage.prompt_tokens.max(usage.output_tokens);
        largest = largest.max(usage.cached_tokens).max(usage.preemptions);
        if let Some(drafts) = &usage.drafts {
            let drafted = Some(drafts.proposed.max(drafts.accepted));
            largest = largest.max(drafted).max(drafts.steps);
        }
        if largest > MAX_COUNT {
            let message = "the reply's token counts are impossibly large";
            return Err(Failure::new(FailureKind::Malformed, message));
        }
        Ok(())
    }

    /// The bytes of the text that are the answer, as far as its stop strings and its limit allow.
    fn answer(&mut self) -> Range<usize> {
        let Expected {
            api,
            opens_reasoning,
            answer_limit,
            ..
        } = self.expected;
        let mut answer = answer_in(&self.text, if opens_reasoning { Api::Chat } else { api });
        let has_closed = answer.start > 0 || !self.reasoning.is_empty();
        if opens_reasoning && !has_closed && self.finish == Some(Finish::Length) {
            answer.start = answer.end;
        }
        let mut chunks = self
            .chunks
            .iter()
            .filter(|chunk| chunk.text_end > answer.start);
        if let Some(last) =
            answer_limit.and_then(|limit| chunks.nth(limit.saturating_sub(1) as usize))
            && last.text_end < answer.end
        {
            answer.end = last.text_end;
            self.finish = Some(Finish::Length);
        }
        if let Some(length) = self.stop_in(&self.text[answer.clone()]) {
            answer.end = answer.start + length;
            self.finish = Some(Finish::Stop);
        }
        answer
    }

    pub fn into_response(
        mut self,
        failure: Option<Failure>,
        streamed: bool,
        end_us: u64,
    ) -> Response {
        self.drop_empty_chunks_that_were_no_tokens();
        // Servers count the end-of-sequence token but show no text for it; TPOT needs its instant
        // as well as its count.
        if let Some(at_us) = self.bare_finish_us
            && self.usage.output_tokens == Some(self.chunks.len() as u64 + 1)
        {
            self.chunks.push(Chunk {
                at_us,
                text_end: self.text.len(),
                is_guess: false,
            });
        }
        if !streamed {
            self.chunks.clear();
            self.first_call_us = None;
        }
        // A count of 0 beside generated text means that the server did not count.
        let count = self.usage.output_tokens;
        if count.is_none_or(|count| count == 0 && self.size() > 0) {
            self.usage.output_tokens = None;
            self.usage.output_source = CountSource::Chunks;
        }
        let answer = self.answer();
        self.text.truncate(answer.end);
        let answer_start = answer.start;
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
            first_answer_us: match first_answer {
                Some(chunk) => Some(chunk.at_us),
                None if reasoned => self.first_call_us,
                None => None,
            },
            first_call_us: self.first_call_us,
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
            tool_calls: self.calls.finish(),
            failure,
            finish: self.finish,
            usage: self.usage,
            timing: Some(timing),
            logprobs: self.logprobs,
            ..Response::default()
        }
    }
}
