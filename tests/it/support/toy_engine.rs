//! A whole engine in miniature, which probes as vLLM: a model over bytes, a sampler, a chat
//! template, parsers and a cache. It can be given one fault, by name.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::{Map, Value, json};

use super::{agent_routes, sight};
use crate::support::language_model::chance;
use crate::support::server::{Ending, Reply, Request, Server};
use crate::support::workspace::Workspace;
use std::collections::HashMap;

const BOS: u32 = 256;
const WINDOW: usize = 4096;
const LETTERS: &[u8] = b"etaoinsh rdl";
const TEMPLATE: &str = "<s>{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}{% for \
                        turn in messages %}{{ turn.role }}:{% if turn.reasoning %}<think>{{ \
                        turn.reasoning }}</think>{% endif %}{{ turn.content or '' }}{% for call \
                        in turn.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% \
                        endfor %};{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}";

/// Writes the model's tokenizer and template into the folder `model`.
pub fn write_model(workspace: &Workspace) {
    let mut vocabulary =
        Map::from_iter((0..=255).map(|byte| (format!("<0x{byte:02X}>"), json!(byte))));
    vocabulary.insert("<s>".into(), BOS.into());
    let text = json!({"Sequence": {"id": "A", "type_id": 0}});
    let tokenizer = json!({
        "added_tokens": [{"id": BOS, "content": "<s>", "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": true},
        "post_processor": {
            "type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, text], "pair": [text],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
    });
    workspace.write("model/tokenizer.json", tokenizer.to_string());
    workspace.write("model/chat_template.jinja", TEMPLATE);
}

pub fn toy_engine(fault: &str) -> Server {
    let engine = Engine {
        fault: fault.into(),
        ..Engine::default()
    };
    Server::start(move |request| engine.respond(request))
}

#[derive(Default)]
struct Engine {
    fault: String,
    cached_salts: Mutex<HashSet<String>>,
    last_prompt: Mutex<String>,
    has_died: AtomicBool,
    streams: AtomicUsize,
    in_flight: AtomicUsize,
    /// By cache salt.
    first_seen: Mutex<HashMap<String, Option<&'static str>>>,
}

struct Step {
    byte: u8,
    /// The raw logprobs, the likeliest first.
    top: Vec<(u8, f64)>,
}

fn text_of(ids: &[u32]) -> String {
    let bytes = ids
        .iter()
        .flat_map(|id| u8::try_from(*id).map_or(b"<s>".to_vec(), |byte| vec![byte]));
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
}

fn as_python_writes(value: &Value) -> String {
    match value {
        Value::Array(items) => format!(
            "[{}]",
            Vec::from_iter(items.iter().map(as_python_writes)).join(", ")
        ),
        Value::Object(fields) => {
            let entries = fields
                .iter()
                .map(|(key, value)| format!("{}: {}", json!(key), as_python_writes(value)));
            format!("{{{}}}", Vec::from_iter(entries).join(", "))
        }
        scalar => scalar.to_string(),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn normalised(mut logits: Vec<(u8, f64)>) -> Vec<(u8, f64)> {
    logits.sort_by(|a, b| b.1.total_cmp(&a.1));
    let most = logits[0].1;
    let total = most
        + logits
            .iter()
            .map(|(_, logit)| (logit - most).exp())
            .sum::<f64>()
            .ln();
    logits
        .into_iter()
        .map(|(byte, logit)| (byte, logit - total))
        .collect()
}

/// It copies what followed the same last bytes before, and otherwise babbles.
fn logits(context: &[u8]) -> Vec<(u8, f64)> {
    let tail = |length: usize| &context[context.len().saturating_sub(length)..];
    let mut logits = Vec::from_iter(
        LETTERS
            .iter()
            .map(|byte| (*byte, 8.0 + 3.5 * chance((tail(4), byte)))),
    );
    if let Some(start) = memchr::memmem::rfind(&context[..context.len().saturating_sub(1)], tail(8))
    {
        let copied = context[start + tail(8).len()];
        logits.retain(|(byte, _)| *byte != copied);
        logits.push((copied, 20.0));
    }
    logits
}

impl Engine {
    fn has(&self, fault: &str) -> bool {
        self.fault == fault
    }

    fn respond(&self, request: &Request) -> Reply {
        let body = &request.body;
        match request.path.as_str() {
            _ if self.has_died.load(Ordering::SeqCst) => Reply::ending(Ending::NoReply),
            "/v1/models" => Reply::json(
                json!({"data": [{"id": "toy", "owned_by": "vllm", "max_model_len": WINDOW}]}),
            ),
            "/metrics" if self.has("large blocks") => {
                Reply::text(200, "vllm:cache_config_info{block_size=\"528\"} 1.0\n")
            }
            "/tokenize" => Reply::json(json!({"tokens": self.prompt_ids(body)})),
            "/detokenize" => Reply::json(json!({
                "prompt": text_of(&serde_json::from_value::<Vec<u32>>(body["tokens"].clone()).unwrap()),
            })),
            _ if agent_routes::is_of_agents(request) => self.for_agents(request),
            _ if !request.generates() => Reply::error(404, "no such route"),
            _ if self.has("refuses all") => Reply::error(400, "not here"),
            _ if self.has("refuses tools") && body["tools"].is_array() => {
                Reply::error(400, "no tools here")
            }
            _ if self.has("is busy") && request.number >= 12 => Reply::error(429, "slow down"),
            _ if self.has("cannot stream") && body["stream"] == true => {
                Reply::error(400, "list index out of range")
            }
            _ if self.has("stress.own-marker") || self.has("images.batch") => {
                self.in_flight.fetch_add(1, Ordering::SeqCst);
                std::thread::sleep(std::time::Duration::from_millis(100));
                let reply = self.generate(request);
                self.in_flight.fetch_sub(1, Ordering::SeqCst);
                reply
            }
            _ if self.has("is lost") && request.number > 8 => Reply::error(401, "bad key"),
            _ if self.has("crashes")
                && (body["stop"].is_array() || request.prompt().len() > WINDOW) =>
            {
                Reply::error(500, "TypeError: unsupported operand")
            }
            _ if self.has("dies") && body["stop"].is_array() => {
                self.has_died.store(true, Ordering::SeqCst);
                Reply::ending(Ending::NoReply)
            }
            _ if self.has("stress.hang")
                && request.number > 8
                && request.body["stream"] == true =>
            {
                Reply::ending(Ending::Silent)
            }
            _ => self.generate(request),
        }
    }

    fn for_agents(&self, request: &Request) -> Reply {
        let mut chat = agent_routes::as_chat(request);
        match self.fault.as_str() {
            "routes.turns" => drop(chat.body["messages"].as_array_mut().unwrap().remove(0)),
            "routes.stop" => chat.body["stop"] = Value::Null,
            "routes.tools" => chat.body["tools"] = Value::Null,
            _ => {}
        }
        let mut whole: Value = serde_json::from_str(&self.generate(&chat).body).unwrap();
        let choice = &mut whole["choices"][0];
        match self.fault.as_str() {
            "routes.text" => choice["message"]["content"] = "".into(),
            "routes.limit" => choice["finish_reason"] = "stop".into(),
            "routes.call" => choice["message"]["tool_calls"] = Value::Null,
            "routes.reasoning" => {
                choice["message"] = json!({"content": format!("{}{}", choice["message"]["reasoning"].as_str().unwrap(), choice["message"]["content"].as_str().unwrap())})
            }
            _ => {}
        }
        agent_routes::reply(request, &whole)
    }

    /// The colour that it names, if the question is about one.
    fn seen(&self, body: &Value) -> Option<String> {
        let mut colours = Vec::from_iter(
            sight::pictures(body)
                .iter()
                .map(|url| sight::look_at(url).2),
        );
        if !body.to_string().contains("What color") {
            return None;
        }
        if self.has("images.order") {
            colours.reverse();
        }
        let own = colours
            .get(usize::from(body.to_string().contains("the second picture")))
            .copied();
        let mut first_seen = self.first_seen.lock().unwrap();
        let earlier = *first_seen
            .entry(body["cache_salt"].to_string())
            .or_insert(own);
        let colour = match self.fault.as_str() {
            "images.swap" => earlier,
            "images.no-trace" => own.or(earlier),
            "images.batch" if self.in_flight.load(Ordering::SeqCst) > 1 => Some("grey"),
            _ => own,
        };
        Some(colour.unwrap_or("none").into())
    }

    fn chat_text(&self, body: &Value) -> String {
        let mut text = String::new();
        for tool in items(&body["tools"])
            .iter()
            .filter(|_| !self.has("prompt.tools"))
        {
            text += &format!("{}\n", as_python_writes(tool));
        }
        for turn in items(&body["messages"]) {
            if (self.has("prompt.chat") && turn["role"] == "system")
                || (self.has("prompt.tool-results") && turn["role"] == "tool")
            {
                continue;
            }
            text += &format!("{}:", turn["role"].as_str().unwrap());
            if let (Some(reasoning), false) = (
                turn["reasoning"].as_str(),
                self.has("prompt.past-reasoning"),
            ) {
                text += &format!("<think>{reasoning}</think>");
            }
            text += &match &turn["content"] {
                Value::Null if self.has("prompt.empty-content") => "[]".into(),
                parts @ Value::Array(_) if self.has("prompt.content-parts") => parts.to_string(),
                content => content
                    .as_str()
                    .or(content[0]["text"].as_str())
                    .unwrap_or_default()
                    .to_owned(),
            };
            for call in items(&turn["tool_calls"]) {
                let mut function = call["function"].clone();
                function["arguments"] =
                    serde_json::from_str(function["arguments"].as_str().unwrap()).unwrap();
                text += &format!("<call>{}</call>", as_python_writes(&function));
            }
            text += ";";
        }
        if body["add_generation_prompt"] != false {
            text += "assistant:";
        }
        text
    }

    fn prompt_ids(&self, body: &Value) -> Vec<u32> {
        if let Ok(ids) = serde_json::from_value(body["prompt"].clone()) {
            return ids;
        }
        let mut text = body["prompt"]
            .as_str()
            .or(body["prompt"][0].as_str())
            .map_or_else(|| self.chat_text(body), String::from);
        match self.fault.as_str() {
            "prompt.spaces" => text = text.replace("  1", " \t1"),
            "prompt.unicode" => text = text.replace('\u{a0}', " "),
            _ => {}
        }
        text += &"#".repeat(100 * sight::pictures(body).len());
        let openings = if self.has("prompt.one-bos") && body["messages"].is_array() {
            2
        } else {
            1
        };
        [BOS]
            .repeat(openings)
            .into_iter()
            .chain(text.bytes().map(u32::from))
            .collect()
    }

    /// The text that a grammar, or the model's own habit, leaves no choice about.
    fn fixed_text(&self, request: &Request) -> Option<String> {
        let (body, format) = (&request.body, &request.body["response_format"]);
        let thinks = body["chat_template_kwargs"]["enable_thinking"] == true;
        let thought = if thinks { "<think>So.</think>" } else { "" };
        if let (Some(pattern), false) = (
            body["structured_outputs"]["regex"].as_str(),
            self.has("cannot be forced"),
        ) {
            let unescaped = regex::Regex::new(r"\\(.)")
                .unwrap()
                .replace_all(pattern, |escape: &regex::Captures| {
                    escape[1].replace('n', "\n")
                });
            return Some(unescaped.into());
        }
        let allowed = &body["tool_choice"]["allowed_tools"]["tools"][0]["function"]["name"];
        if body["tool_choice"].is_object()
            || (body["tool_choice"] == "required" && !self.has("tools.required"))
        {
            let name = allowed
                .as_str()
                .filter(|_| !self.has("tools.allowed"))
                .unwrap_or("save_note");
            let mut value =
                body["tools"][0]["function"]["parameters"]["properties"]["text"]["enum"][0].clone();
            if self.has("tools.strict") {
                value = "hello".into();
            }
            let call = format!(
                "<call>{}</call>",
                json!({"name": name, "arguments": {"text": value}})
            );
            return Some(if self.has("tools.named") {
                "No.".into()
            } else {
                call
            });
        }
        // A model that is shown JSON copies it, even where the server ignores the format.
        let is_shown_json = body["messages"][0]["content"]
            .as_str()
            .is_some_and(|text| text.contains('{'));
        if format["type"] == "json_object" && (is_shown_json || !self.has("schema.json-object")) {
            return Some("{}".into());
        }
        if let (Some(key), false) = (
            format["json_schema"]["schema"]["required"][0].as_str(),
            self.has("schema.fits") && body["stream"] == true,
        ) {
            let value =
                json!({if self.has("schema.batch") { "bird" } else { key }: "owl", "ok": true});
            return Some(match self.fault.as_str() {
                "schema.reasoning-on" if thinks => format!("{thought}{{{value}"),
                "schema.reasoning-off"
                    if body["chat_template_kwargs"]["enable_thinking"] == false =>
                {
                    format!("<think>{value}</think>")
                }
                _ => format!("{thought}{value}"),
            });
        }
        let goes_on = body["ignore_eos"] == true && !self.has("api.ignore-eos");
        (thinks || (request.prompt().contains("1 + 1") && !goes_on)).then(|| format!("{thought}2"))
    }

    fn sample(&self, body: &Value, mut logits: Vec<(u8, f64)>, written: &[Step], luck: f64) -> u8 {
        let setting = |name: &str, neutral: f64| match body[name].as_f64() {
            Some(value) if self.fault != format!("sampling.{}", name.replace('_', "-")) => value,
            _ => neutral,
        };
        for (byte, logit) in &mut logits {
            let times = written.iter().filter(|step| step.byte == *byte).count() as f64;
            if times > 0.0 {
                let times = if self.has("rewards repeats") {
                    -times
                } else {
                    times
                };
                *logit = *logit / setting("repetition_penalty", 1.0)
                    - setting("presence_penalty", 0.0)
                    - times * setting("frequency_penalty", 0.0);
            }
            if !self.has("sampling.logit-bias") {
                *logit += body["logit_bias"][byte.to_string()].as_f64().unwrap_or(0.0);
            }
        }
        if body["temperature"] == 0.0
            || (self.has("sampling.varies") && body["messages"].is_array())
        {
            return normalised(logits)
                [usize::from(self.has("sampling.greedy") && written.len() % 2 == 1)]
            .0;
        }
        let mut ranked = normalised(
            logits
                .into_iter()
                .map(|(byte, logit)| (byte, logit / setting("temperature", 1.0)))
                .collect(),
        );
        if setting("top_k", 0.0) > 0.0 {
            ranked.truncate(setting("top_k", 0.0) as usize);
        }
        let (best, mut before) = (ranked[0].1, 0.0);
        ranked.retain(|(_, logprob)| {
            let is_kept =
                before < setting("top_p", 1.0) && (logprob - best).exp() >= setting("min_p", 0.0);
            before += logprob.exp();
            is_kept
        });
        let (ranked, mut left) = (normalised(ranked), luck);
        for (byte, logprob) in &ranked {
            left -= logprob.exp();
            if left < 0.0 {
                return *byte;
            }
        }
        ranked[0].0
    }

    fn write(
        &self,
        request: &Request,
        prompt: &[u32],
        choice: u64,
        is_warm: bool,
    ) -> (Vec<Step>, &'static str) {
        let body = &request.body;
        let asked = match body["max_completion_tokens"].as_u64() {
            Some(_) if self.has("api.completion-limit") => 30,
            Some(tokens) => tokens as usize,
            None => request.max_tokens(),
        };
        let limit = asked
            + if self.has("api.limit") && body["stream"] == true {
                2
            } else {
                0
            };
        let (mut context, mut steps) = (text_of(prompt).into_bytes(), Vec::new());
        let is_stressed = request.prompt().contains("ticket") && request.number > 8;
        let fixed = match self.fault.as_str() {
            "stress.loop" if is_stressed && is_warm && request.number.is_multiple_of(3) => {
                Some("!".repeat(12))
            }
            "stress.foreign-marker" if is_stressed => Some(
                self.last_prompt
                    .lock()
                    .unwrap()
                    .rsplit("is ")
                    .nth(1)
                    .unwrap_or_default()
                    .to_owned(),
            ),
            "stress.own-marker" if self.in_flight.load(Ordering::SeqCst) > 4 => {
                Some(" garbled words".into())
            }
            "stress.afterwards" if is_stressed && is_warm => Some(" lost for good".into()),
            _ => self.seen(body).or(self.fixed_text(request)),
        };
        while steps.len() < limit {
            let mut logits = match &fixed {
                Some(text) if steps.len() == text.len() => return (steps, "stop"),
                Some(text) => vec![(text.as_bytes()[steps.len()], 30.0), (b'~', 0.0)],
                None => logits(&context),
            };
            let is_wrong = match self.fault.as_str() {
                "cache.warm" => is_warm && prompt.len() == 64 + "\nCode".len(),
                "large blocks" => is_warm && prompt.len() > 528,
                "cache.decode" => steps.len() > 10,
                "lengths.consecutive" => prompt.len() % 16 == 3 && steps.len() == 4,
                "lengths.powers-of-two" => prompt.len() > 512,
                _ => false,
            };
            if is_wrong {
                logits.push((b'#', 25.0));
            }
            // Rounding moves each logit a little, and differently in each request.
            for (byte, logit) in logits.iter_mut().filter(|_| self.has("rounding")) {
                *logit += 0.12 * chance((request.number, steps.len(), *byte));
            }
            // A second token is always all but tied, and wins in a stream and with logprobs.
            if self.has("ties") && fixed.is_none() && steps.len() == 6 {
                let lead = if body["stream"] == true || !body["logprobs"].is_null() {
                    0.01
                } else {
                    -0.01
                };
                logits.push((
                    b'#',
                    logits.iter().map(|(_, logit)| *logit).fold(0.0, f64::max) + lead,
                ));
            }
            let seed = if self.has("sampling.seed") {
                request.number as u64
            } else {
                body["seed"].as_u64().unwrap_or(0)
            };
            let luck = chance((
                seed,
                steps.len(),
                if self.has("sampling.choices") {
                    0
                } else {
                    choice
                },
            ));
            let byte = self.sample(body, logits.clone(), &steps, luck);
            context.push(byte);
            steps.push(Step {
                byte,
                top: normalised(logits),
            });
            let written = &context[context.len() - steps.len()..];
            if self
                .stops(body)
                .iter()
                .any(|stop| written.ends_with(stop.as_bytes()))
            {
                return (steps, "stop");
            }
        }
        (steps, "length")
    }

    fn stops<'a>(&self, body: &'a Value) -> Vec<&'a str> {
        let most = if self.has("api.stop-forms") { 1 } else { 4 };
        let listed = items(&body["stop"]).iter().take(most);
        listed
            .chain([&body["stop"]])
            .filter_map(Value::as_str)
            .collect()
    }

    fn text(&self, body: &Value, steps: &[Step]) -> String {
        let (bytes, streams) = (
            Vec::from_iter(steps.iter().map(|step| step.byte)),
            body["stream"] == true,
        );
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        match self.fault.as_str() {
            "api.stream" if streams => text = text.replacen('"', "", 1),
            "api.content" if body["messages"].is_array() => text.clear(),
            "no spaces" => text.retain(|c| c != ' '),
            "no line ends" => text.retain(|c| c != '\n'),
            "flakes" if streams && self.streams.fetch_add(1, Ordering::SeqCst) % 12 == 11 => {
                text = text.replacen('"', "", 1)
            }
            "api.split-characters" => {
                text = bytes
                    .iter()
                    .map(|byte| String::from_utf8_lossy(&[*byte]).into_owned())
                    .collect()
            }
            _ => {}
        }
        if self.has("stops too soon") && body["stop"].is_string() {
            text.truncate(2);
        }
        if let Some((place, stop)) = self
            .stops(body)
            .into_iter()
            .filter_map(|stop| Some((text.find(stop)?, stop)))
            .min()
        {
            text.truncate(
                place + usize::from(self.has("api.stop-string") && streams && stop.len() > 2),
            );
        }
        text
    }

    fn message(&self, request: &Request, text: &str) -> Value {
        let (reasoning, rest) = match text.strip_prefix("<think>") {
            Some(thought) if self.has("tools.reasoning-before") => (thought, ""),
            Some(thought) => thought.split_once("</think>").unwrap_or((thought, "")),
            None => ("", text),
        };
        let follows_result = items(&request.body["messages"]).last().unwrap()["role"] == "tool";
        let (content, mut rest) = match rest.find("<call>") {
            Some(_) if request.body["tool_choice"] == "none" && !self.has("tools.none") => {
                (rest, "")
            }
            Some(_)
                if self.has("tools.call") || (self.has("tools.after-result") && follows_result) =>
            {
                (rest, "")
            }
            place => rest.split_at(place.unwrap_or(rest.len())),
        };
        let mut calls = Vec::new();
        while let Some(inside) = rest.strip_prefix("<call>") {
            let mut values = serde_json::Deserializer::from_str(inside).into_iter::<Value>();
            let Some(Ok(mut call)) = values.next() else {
                calls.push(json!({"index": calls.len(), "id": "cut", "function": {"name": "save_note", "arguments": "{"}}));
                break;
            };
            rest = inside[values.byte_offset()..]
                .strip_prefix("</call>")
                .unwrap_or_default();
            if self.has("tools.types") {
                call["arguments"]["hour"] = call["arguments"]["hour"].to_string().into();
            }
            if let Some(text) = call["arguments"]["text"].as_str() {
                call["arguments"]["text"] = match self.fault.as_str() {
                    "tools.outer-spaces" => text.trim().into(),
                    "tools.quotes" => text.replace('\\', "").into(),
                    "tools.number-like" => serde_json::from_str(text).unwrap_or(text.into()),
                    "tools.markup" => text.split("</call>").next().into(),
                    _ => text.into(),
                };
            }
            let is_lost = self.has("tools.no-arguments") && call["arguments"] == json!({});
            call["arguments"] = if is_lost {
                "".into()
            } else {
                call["arguments"].to_string().into()
            };
            let id = format!(
                "call{}",
                if self.has("tools.ids") {
                    0
                } else {
                    calls.len()
                }
            );
            calls.push(json!({"index": calls.len(), "id": id, "function": call}));
        }
        let takes_one =
            request.body["parallel_tool_calls"] == false && !self.has("tools.one-at-a-time");
        calls.truncate(if self.has("tools.several") || takes_one {
            1
        } else {
            usize::MAX
        });
        json!({
            "reasoning": reasoning,
            "content": if self.has("tools.text-before") && !calls.is_empty() { "" } else { content },
            "tool_calls": calls,
        })
    }

    fn logprobs(&self, request: &Request, steps: &[Step]) -> Value {
        let entry = |(byte, logprob): &(u8, f64)| {
            json!({
                "token": if byte.is_ascii() { char::from(*byte).into() } else { String::new() },
                "logprob": logprob,
            })
        };
        let asked = request.body["logprobs"]
            .as_u64()
            .or(request.body["top_logprobs"].as_u64());
        let count = asked
            .filter(|_| !self.has("api.top-logprobs"))
            .unwrap_or(10) as usize;
        let mut entries = Vec::new();
        for step in &steps[..if self.has("api.logprobs") {
            steps.len().min(1)
        } else {
            steps.len()
        }] {
            let mut chosen = entry(
                step.top
                    .iter()
                    .find(|(byte, _)| *byte == step.byte)
                    .unwrap(),
            );
            chosen["top_logprobs"] = step.top.iter().take(count).map(entry).collect();
            if self.has("stress.nan") && request.prompt().contains("ticket") {
                chosen["logprob"] = Value::Null;
            }
            entries.push(chosen);
        }
        json!({"content": entries})
    }

    fn generate(&self, request: &Request) -> Reply {
        let (body, mut prompt) = (&request.body, self.prompt_ids(&request.body));
        if prompt.len() >= WINDOW && !self.has("api.long-prompt") {
            return Reply::error(400, "over the maximum context length");
        }
        prompt.truncate(WINDOW - 1);
        let is_warm = !self
            .cached_salts
            .lock()
            .unwrap()
            .insert(body["cache_salt"].to_string());
        let (mut choices, mut output_tokens) = (Vec::new(), 0);
        let has_two_prompts = body["prompt"][1].is_string() && !self.has("api.prompt-forms");
        for index in 0..body["n"].as_u64().unwrap_or(1 + u64::from(has_two_prompts)) {
            let (steps, finish) = self.write(request, &prompt, index, is_warm);
            let mut text = self.text(body, &steps);
            if body["echo"] == true && !self.has("api.echo") {
                text.insert_str(0, &request.prompt());
            }
            let mut choice = json!({"index": index, "text": text, "finish_reason": finish});
            if body["messages"].is_array() {
                let message = self.message(
                    request,
                    if self.has("tools.choices") && index > 0 {
                        ""
                    } else {
                        &text
                    },
                );
                let is_cut =
                    finish == "length" && !(self.has("tools.cut") && body["stream"] == true);
                let finish = if items(&message["tool_calls"]).is_empty() || is_cut {
                    finish
                } else {
                    "tool_calls"
                };
                choice = json!({
                    "index": index,
                    if body["stream"] == true { "delta" } else { "message" }: message,
                    "finish_reason": finish,
                });
            }
            if !body["logprobs"].is_null() && !self.has("no logprobs") {
                choice["logprobs"] = self.logprobs(request, &steps);
            }
            if body["return_token_ids"] == true {
                choice["prompt_token_ids"] = json!(prompt);
                choice["token_ids"] = steps
                    .iter()
                    .skip(self.has("api.token-ids").into())
                    .map(|step| step.byte)
                    .collect();
            }
            output_tokens += steps.len()
                + usize::from(
                    self.has("api.usage") && body["stream"] == true && body["messages"].is_array(),
                );
            choices.push(choice);
        }
        *self.last_prompt.lock().unwrap() = request.prompt();
        let block = if self.has("large blocks") { 528 } else { 16 };
        let cached = if is_warm {
            prompt.len() / block * block
        } else {
            0
        };
        let usage = json!({ "prompt_tokens_details": {"cached_tokens": cached}, "prompt_tokens": prompt.len(),
            "completion_tokens": output_tokens,
            "total_tokens": prompt.len() + output_tokens,
        });
        if body["stream"] == true {
            return Reply::stream([
                json!({"choices": choices}),
                json!({"choices": [], "usage": usage}),
            ]);
        }
        Reply::json(json!({"choices": choices, "usage": usage}))
    }
}
