//! What the routes promise: streams, limits, stop strings, counts and logprobs. Engines have other
//! code behind each route, so most rules are tried on both.

use serde_json::json;

use super::fields;
use super::overflow::{refuses_long_prompt, words_over};
use crate::check::ask::{Answer, Ask, Stop, if_possible, quoted, skip};
use crate::check::filler::Filler;
use crate::check::rule::{Rule, Tried};
use crate::check::subject::{Subject, route_name};
use crate::check::ties::parts_at_a_tie;
use crate::model::{Api, Route};
use crate::tokens::kl::shows_spaces;
use crate::tokens::ties::{skeleton, spelled};

pub const RULES: &[Rule] = &[
    Rule::new(
        "api.content",
        |subject| repeating(subject, content),
        "Generated tokens come back as content",
    ),
    Rule::new(
        "api.stream",
        |subject| repeating(subject, stream),
        "A streamed reply equals the unstreamed one",
    ),
    Rule::new(
        "api.limit",
        |subject| repeating(subject, limit),
        "A lower output limit is kept, gives a prefix, and ends with `length`",
    ),
    Rule::new(
        "api.stop-string",
        |subject| repeating(subject, stop_string),
        "A stop string cuts exactly, also across tokens and at the limit",
    ),
    Rule::new(
        "api.usage",
        |subject| repeating(subject, usage),
        "The counts of tokens are right, add up, and are the same in a stream",
    ),
    Rule::new(
        "api.token-ids",
        |subject| repeating(subject, token_ids),
        "A reply's token ids spell its text",
    ),
    Rule::new(
        "api.logprobs",
        |subject| repeating(subject, logprobs),
        "Logprobs cover the whole text, and are probabilities",
    ),
    Rule::new(
        "api.completion-limit",
        fields::completion_limit,
        "`max_completion_tokens` is kept",
    ),
    Rule::new(
        "api.stop-forms",
        |subject| repeating(subject, fields::stop_forms),
        "`stop` may be one string, or several of which the first to come cuts",
    ),
    Rule::new(
        "api.top-logprobs",
        |subject| repeating(subject, fields::top_logprobs),
        "As many candidates are listed as were asked for",
    ),
    Rule::new(
        "api.echo",
        fields::echo,
        "`echo` puts the prompt before the text",
    ),
    Rule::new(
        "api.prompt-forms",
        fields::prompt_forms,
        "A list of prompts gets a choice for each, and a prompt of ids is taken as it is",
    ),
    Rule::new(
        "api.split-characters",
        split_characters,
        "Characters of several tokens survive",
    ),
    Rule::new(
        "api.ignore-eos",
        ignore_eos,
        "`ignore_eos` makes a reply reach its limit",
    ),
    Rule::new(
        "api.long-prompt",
        long_prompt,
        "A prompt over the window is refused, and not cut in silence",
    ),
];

pub const TOKENS: u64 = 20;

/// Tries `test` on each route. It holds if it does on one, and fails on neither.
fn on_each_route(subject: &Subject, asks: Vec<Ask>, test: fn(&Subject, &Ask) -> Tried) -> Tried {
    let mut results = Vec::new();
    for ask in asks {
        let route = route_name(ask.prompt.api());
        match test(subject, &ask) {
            Err(stop @ (Stop::Untried(_) | Stop::Interrupted)) => return Err(stop),
            Err(Stop::Fail { message, reproduce }) => {
                return Err(Stop::Fail {
                    message: format!("{message} (on {route})"),
                    reproduce,
                });
            }
            result => results.push(result.map(|tried| format!("on {route}, {tried}"))),
        }
    }
    let held = Vec::from_iter(results.iter().flatten().map(String::as_str));
    if held.is_empty() {
        results.remove(0)
    } else {
        Ok(held.join("; "))
    }
}

/// Any model goes on with a repeated line, far from ties, and n-gram speculation drafts it. The reply
/// soon reaches a line end.
pub fn repeated_lines() -> String {
    let opening = "She said, \"Six boats came back,\" and it's";
    format!("{opening} true.\n").repeat(3) + opening
}

fn repeating(subject: &Subject, test: fn(&Subject, &Ask) -> Tried) -> Tried {
    let mut asks = Vec::new();
    for ask in subject.on_each_route(&repeated_lines(), TOKENS)? {
        asks.push(subject.with_room(ask)?);
    }
    on_each_route(subject, asks, test)
}

/// An engine may end a reply that is cut inside a character with U+FFFD.
fn whole_characters(answer: &Answer) -> String {
    answer
        .said()
        .trim_end_matches(char::REPLACEMENT_CHARACTER)
        .into()
}

fn compare_with_stream(subject: &Subject, ask: &Ask, whole: &Answer) -> Result<(), Stop> {
    let streamed = subject.ask(&ask.streamed(true))?;
    if !streamed.reply.was_streamed {
        return streamed.fails("expected a stream, but the reply came as one document".into());
    }
    let [wanted, given] = [whole, &streamed].map(whole_characters);
    if wanted.trim() != given.trim() {
        if !parts_at_a_tie(subject, ask, whole, &given)? {
            return streamed.beside(whole).fails(format!(
                "expected the stream to say {}, as the unstreamed reply does, but it says {}",
                quoted(&wanted),
                quoted(&given)
            ));
        }
    } else if ask.prompt.api() == Api::Completions && wanted.trim_end() != given.trim_end() {
        return streamed.beside(whole).fails(format!(
            "expected the stream to begin as {} does, but it says {}",
            quoted(&wanted),
            quoted(&given)
        ));
    } else if whole.text.trim().is_empty() != streamed.text.trim().is_empty() {
        return streamed.beside(whole).fails(format!(
            "expected {} in the same field both ways, but it is reasoning in one and content in \
             the other",
            quoted(&wanted)
        ));
    } else if whole.finish != streamed.finish {
        return streamed.beside(whole).fails(format!(
            "expected the stream to end with `{}`, as the unstreamed reply does, but it ends with \
             `{}`",
            whole.finish, streamed.finish
        ));
    }
    Ok(())
}

fn content(subject: &Subject, ask: &Ask) -> Tried {
    for ask in [ask.streamed(false), ask.streamed(true)] {
        let mut answer = subject.ask(&ask)?;
        if answer.text.trim().is_empty() {
            answer = subject.past_reasoning(&ask, answer)?;
        }
        if !answer.text.trim().is_empty() {
            continue;
        }
        if answer.was_cut() && !answer.reasoning.is_empty() {
            return skip("the model does not end its reasoning");
        }
        if answer.reply.output_tokens.is_some_and(|tokens| tokens <= 2) {
            return skip("the model ends its reply at once");
        }
        return answer.fails(format!(
            "expected content in the {} reply, but it has none",
            ask.mode()
        ));
    }
    Ok("it has content, streamed and not".into())
}

fn stream(subject: &Subject, ask: &Ask) -> Tried {
    /// A race between the engine and its detokenizer spoils only some streams.
    const STREAMS: usize = 12;
    let whole = subject.ask(ask)?;
    for _ in 0..STREAMS {
        compare_with_stream(subject, ask, &whole)?;
    }
    Ok(format!(
        "{STREAMS} streams are alike, or part at a near tie"
    ))
}

fn limit(subject: &Subject, ask: &Ask) -> Tried {
    let full = subject.ask(ask)?;
    let mut tried = 0;
    for (limit, streamed) in [(1, false), (2, true), (5, false), (7, true)] {
        // The reply may end by itself, and its last token may be the end-of-sequence.
        if !full.was_cut() && full.reply.output_tokens <= Some(limit + 1) {
            continue;
        }
        let short = subject.ask(&ask.limited_to(limit).streamed(streamed))?;
        let said = whole_characters(&short);
        if short.reply.output_tokens > Some(limit)
            || (said.len() > 40 * limit as usize)
            || (full.was_cut() && !said.is_empty() && said == whole_characters(&full))
        {
            let count = short.reply.output_tokens;
            let count = count.map_or(String::new(), |tokens| format!(", counted as {tokens}"));
            return short.fails(format!(
                "expected at most {limit} tokens, but got {}{count}",
                quoted(&said)
            ));
        }
        if !full.said().trim_start().starts_with(said.trim()) {
            if !parts_at_a_tie(subject, ask, &full, &said)? {
                return short.beside(&full).fails(format!(
                    "expected a limit of {limit} to give the start of {}, but got {}",
                    quoted(&full.said()),
                    quoted(&said)
                ));
            }
        } else if !short.was_cut() {
            return short.fails(format!(
                "expected a reply that is cut at {limit} tokens to end with `length`, but it ends \
                 with `{}`",
                short.finish
            ));
        }
        tried += 1;
    }
    if tried == 0 {
        return skip("the model ends its reply at once");
    }
    Ok(format!("{tried} limits were kept"))
}

pub fn stop_string(subject: &Subject, ask: &Ask) -> Tried {
    let field = match ask.route {
        Some(Route::Messages) => "stop_sequences",
        _ => "stop",
    };
    let full = subject.ask(ask)?;
    let letters: Vec<char> = full.text.chars().collect();
    if letters.len() < 16 {
        return skip("the model's reply has too little plain text to stop in");
    }
    // One lies inside a word, one spans a space, and one spans several tokens.
    let space = (8..12).find(|place| letters[*place] == ' ').unwrap_or(9);
    let mut tried = 0;
    for span in [space + 2..space + 4, space - 1..space + 2, 4..15] {
        let stop = String::from_iter(&letters[span]);
        let wanted = &full.text[..full.text.find(&stop).unwrap_or(0)];
        // A server also stops inside reasoning.
        if full.reasoning.contains(&stop) {
            continue;
        }
        tried += 1;
        for streamed in [false, true] {
            let stopping = ask.streamed(streamed).with(json!({field: [stop]}));
            let cut = subject.ask(&stopping)?;
            // A chat's parser may trim the content.
            let is_cut_there = cut.text == wanted
                || (ask.prompt.api() == Api::Chat && cut.text.trim() == wanted.trim());
            let has_parted = !full.text.starts_with(&cut.text) && !cut.text.contains(&stop);
            let is_right = is_cut_there && !cut.was_cut();
            let is_tie = has_parted && !is_right && parts_at_a_tie(subject, ask, &full, &cut.text)?;
            if !is_right && !is_tie {
                return cut.fails(format!(
                    "expected the {} reply to be {} and end with `stop` at {}, but it is {} and \
                     ends with `{}`",
                    stopping.mode(),
                    quoted(wanted),
                    quoted(&stop),
                    quoted(&cut.text),
                    cut.finish
                ));
            }
            // Under speculation, the stop string and this limit then fall into one step.
            if let (true, Some(tokens @ 1..TOKENS)) =
                (is_right && stop.len() > 3, cut.reply.output_tokens)
            {
                let tight = subject.ask(&stopping.limited_to(tokens + 1))?;
                if tight.text.contains(&stop) || (tight.text == cut.text && tight.was_cut()) {
                    return tight.fails(format!(
                        "expected {} and `stop` with a limit of one token more than that takes, \
                         but got {} and `{}`",
                        quoted(wanted),
                        quoted(&tight.text),
                        tight.finish
                    ));
                }
            }
        }
    }
    if tried == 0 {
        return skip("the model's reasoning holds all that its answer could be stopped at");
    }
    Ok(format!(
        "{tried} stop strings cut exactly, streamed and not, unless a reply parted at a near tie"
    ))
}

fn usage(subject: &Subject, ask: &Ask) -> Tried {
    let ask = ask.limited_to(6);
    let (whole, streamed) = (subject.ask(&ask)?, subject.ask(&ask.streamed(true))?);
    let (Some(prompt), Some(output)) = (whole.reply.prompt_tokens, whole.reply.output_tokens)
    else {
        return skip("the server counts no tokens");
    };
    if let Ok(ids) = subject.backend.tokenize(&ask.prompt)
        && ids.len() as u64 != prompt
    {
        return whole.fails(format!(
            "expected {} prompt tokens, as its own tokenize route gives, but it counts {prompt}",
            ids.len()
        ));
    }
    if whole.was_cut() && output != ask.max_tokens {
        return whole.fails(format!(
            "expected a reply that is cut at {} tokens to count as many, but it counts {output}",
            ask.max_tokens
        ));
    }
    if let Some(total) = whole.reply.total_tokens
        && total != prompt.saturating_add(output)
    {
        return whole.fails(format!(
            "expected a total of {prompt} + {output} tokens, but it is {total}"
        ));
    }
    let given = match (streamed.reply.prompt_tokens, streamed.reply.output_tokens) {
        (Some(own_prompt), Some(own_output))
            if own_prompt == prompt
                && (own_output == output || streamed.said() != whole.said()) =>
        {
            return Ok(format!("{prompt} and {output} tokens, streamed and not"));
        }
        (Some(own_prompt), Some(own_output)) => format!("{own_prompt} and {own_output}"),
        _ => "none, though `include_usage` asks for them".into(),
    };
    streamed.beside(&whole).fails(format!(
        "expected the stream to count {prompt} and {output} tokens, as the unstreamed reply does, \
         but it counts {given}"
    ))
}

/// The reply to `ask`, with the text that its ids spell.
fn with_spelled_ids(subject: &Subject, ask: &Ask) -> Result<(Answer, String), Stop> {
    let mut answer = subject.ask(&ask.with(subject.backend.id_fields()))?;
    if answer.ids.is_empty() {
        answer = if_possible(subject.ask_for_logprobs(ask))?.unwrap_or(answer);
        let ids = answer.logprobs.iter().filter_map(|token| token.chosen.id);
        answer.first.ids = ids.collect();
        if answer.ids.is_empty() || answer.reply.output_tokens != Some(answer.ids.len() as u64) {
            return skip("the server does not tell the id of every token");
        }
    }
    let by_server = subject.backend.detokenize(&answer.ids);
    let by_tokenizer = || subject.local_tokenizer()?.decode(&answer.ids, false).ok();
    match by_server.or_else(by_tokenizer) {
        Some(text) => Ok((answer, text)),
        None => skip("nothing can spell the ids; pass --tokenizer"),
    }
}

fn token_ids(subject: &Subject, ask: &Ask) -> Tried {
    let (answer, text) = with_spelled_ids(subject, &ask.answering_in(TOKENS))?;
    // The ids may also hold special tokens.
    if !ascii_of(&text).contains(ascii_of(&answer.text).trim()) {
        return answer.fails(format!(
            "expected the ids to spell {}, but they spell {}",
            quoted(&answer.text),
            quoted(&text)
        ));
    }
    if let Some(tokens) = answer.reply.output_tokens
        && tokens.abs_diff(answer.ids.len() as u64) > u64::from(!answer.was_cut())
    {
        return answer.fails(format!(
            "expected {tokens} ids, as the usage counts, but got {}",
            answer.ids.len()
        ));
    }
    if answer.text.trim().is_empty() {
        return skip("the reply has no content for its ids to spell");
    }
    Ok(format!("{} ids spell the text", answer.ids.len()))
}

fn logprobs(subject: &Subject, ask: &Ask) -> Tried {
    for streamed in [false, true] {
        let ask = ask.answering_in(10).streamed(streamed).with_logprobs();
        let answer = subject.ask(&ask)?;
        let (mode, tokens) = (ask.mode(), spelled(&answer.logprobs));
        let text = skeleton(&answer.text);
        let pieces = String::from_iter(answer.logprobs.iter().map(|token| &*token.chosen.text));
        let is_covered = if answer.was_cut() && ask.prompt.api() == Api::Completions {
            tokens == text
        } else {
            tokens.contains(&text)
        };
        // Some tokenizers spell a token without its space, or a line end by its code.
        let tells_spaces = shows_spaces(&answer.logprobs) && !pieces.contains("<0x");
        let is_covered = is_covered && (!tells_spaces || pieces.contains(answer.text.trim()));
        if answer.logprobs.is_empty() && answer.text.trim().is_empty() {
            return skip("the reply has no content for logprobs to cover");
        }
        if !is_covered && (answer.text.is_ascii() || answer.logprobs.is_empty()) {
            return answer.fails(format!(
                "expected the {mode} logprobs to cover {}, but their {} entries spell {}",
                quoted(&answer.text),
                answer.logprobs.len(),
                quoted(&pieces)
            ));
        }
        for (place, token) in answer.logprobs.iter().enumerate() {
            let (chosen, top) = (&token.chosen, &token.top);
            let mass: f64 = top.iter().map(|own| own.logprob.exp()).sum();
            let listed = top
                .iter()
                .find(|own| own.text == chosen.text && own.id == chosen.id);
            let fault = if chosen.logprob.is_nan() || chosen.logprob > 1e-3 {
                format!("its logprob is {}", chosen.logprob)
            } else if token.top.is_empty() {
                "it has no candidates".into()
            } else if mass > 1.05 {
                format!("its candidates add up to {mass:.2}")
            } else if let Some(listed) =
                listed.filter(|listed| listed.logprob > chosen.logprob + 0.01)
            {
                format!(
                    "it has the logprob {:.3}, and {:.3} among its candidates",
                    chosen.logprob, listed.logprob
                )
            } else {
                continue;
            };
            return answer.fails(format!(
                "expected probabilities for token {place} of the {mode} reply, {}, but {fault}",
                quoted(&chosen.text)
            ));
        }
    }
    Ok("they cover the text, streamed and not".into())
}

fn split_characters(subject: &Subject) -> Tried {
    let ask =
        subject.with_room(subject.continuing(&format!("{}a", "a 🦩 鬱 ∰\n".repeat(4)), TOKENS)?)?;
    let whole = subject.ask(&ask)?;
    compare_with_stream(subject, &ask, &whole)?;
    let text = whole_characters(&whole);
    let is_garbled = text.contains(char::REPLACEMENT_CHARACTER);
    if !is_garbled && !text.is_ascii() {
        return Ok("they come whole, streamed and not".into());
    }
    // Only the ids tell whether the model itself wrote broken bytes.
    if let Some((answer, spelled)) = if_possible(with_spelled_ids(subject, &ask))? {
        let spelled = spelled.trim_end_matches(char::REPLACEMENT_CHARACTER);
        let is_sound = !spelled.is_ascii() && !spelled.contains(char::REPLACEMENT_CHARACTER);
        if is_sound && whole_characters(&answer) == text {
            return answer.fails(format!(
                "expected {}, which its ids spell, but got {}",
                quoted(spelled),
                quoted(&text)
            ));
        }
    }
    skip("the model wrote no whole character of several tokens")
}

fn ignore_eos(subject: &Subject) -> Tried {
    if !subject.backend.capabilities().forced_length {
        return skip("its engine is not known to take `ignore_eos`");
    }
    subject.require(Api::Chat)?;
    let ask = subject.with_room(Ask::chat("What is 1 + 1? Give only the number.", 24))?;
    let natural = subject.ask(&ask)?;
    let tokens = match natural.reply.output_tokens {
        Some(tokens) if !natural.was_cut() && tokens <= ask.max_tokens => tokens,
        _ => return skip("the model did not end a short reply by itself"),
    };
    let forced = subject.ask(&ask.limited_to(tokens + 4).with(json!({"ignore_eos": true})))?;
    if !forced.was_cut() {
        return forced.fails(format!(
            "expected {} tokens and `length`, but the reply ends with `{}` after {}",
            tokens + 4,
            forced.finish,
            forced.reply.output_tokens.unwrap_or(0)
        ));
    }
    Ok("the reply went past its natural end".into())
}

fn long_prompt(subject: &Subject) -> Tried {
    const LARGEST_WINDOW: u64 = 4 << 20;
    let Some(window @ ..=LARGEST_WINDOW) = subject.backend.info().context else {
        return skip("the server tells no window; add context=N to its URL");
    };
    let text = Filler::Words.text(words_over(window));
    on_each_route(
        subject,
        subject.on_each_route(&text, TOKENS)?,
        refuses_long_prompt,
    )
}

/// Engines spell the parts of a wide character each in its own way.
fn ascii_of(text: &str) -> String {
    text.chars().filter(char::is_ascii).collect()
}
