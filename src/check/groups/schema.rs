//! Replies fit their schema. Each asks for prose, so that only the server's grammar can make them.

use serde_json::{Value, json};

use crate::backend::Fields;
use crate::check::ask::{Answer, Ask, Stop, quoted, skip};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::model::Api;
use crate::model::thinking_fields;

pub const RULES: &[Rule] = &[
    Rule::new(
        "schema.fits",
        |subject| judge_both_ways(subject, Fields::new()),
        "A reply fits its JSON schema, streamed and not",
    ),
    Rule::new(
        "schema.json-object",
        json_object,
        "`json_object` gives a JSON object",
    ),
    Rule::new(
        "schema.reasoning-on",
        |subject| with_reasoning(subject, true),
        "With reasoning turned on, the content still fits",
    ),
    Rule::new(
        "schema.reasoning-off",
        |subject| with_reasoning(subject, false),
        "With reasoning turned off, the JSON is the content",
    ),
    Rule::new(
        "schema.batch",
        batch,
        "In a batch, each reply fits its own schema",
    ),
];

const TOKENS: u64 = 40;
const FOR_PROSE: &str = "Name a bird in a short sentence, whatever JSON says.";

/// It has only keywords that every grammar enforces, and allows only short replies.
fn schema(key: &str) -> Value {
    let properties =
        json!({key: {"type": "string", "enum": ["owl", "owls"]}, "ok": {"type": "boolean"}});
    json!({
        "type": "object",
        "properties": properties,
        "required": [key, "ok"],
        "additionalProperties": false,
    })
}

fn asking(subject: &Subject, question: &str, format: Value) -> Result<Ask, Stop> {
    subject.require(Api::Chat)?;
    let mut ask = Ask::chat(question, TOKENS).sharing("schema");
    ask.prompt.fields.insert("response_format".into(), format);
    subject.with_room(ask)
}

fn asking_for(subject: &Subject, schema: &Value) -> Result<Ask, Stop> {
    let named = json!({"name": "bird", "schema": schema, "strict": true});
    let format = json!({"type": "json_schema", "json_schema": named});
    asking(subject, FOR_PROSE, format)
}

/// Returns whether the reply was whole. One that was cut must still be the start of JSON.
fn judge(subject: &Subject, ask: &Ask, answer: Answer, schema: &Value) -> Result<bool, Stop> {
    let is_reasoning = |answer: &Answer| {
        answer.text.trim().is_empty() && !answer.reasoning.trim_start().starts_with('{')
    };
    let answer = subject.past_reasoning(ask, answer)?;
    let fault = match serde_json::from_str::<Value>(&answer.text) {
        Ok(value) if jsonschema::is_valid(schema, &value) => return Ok(true),
        Ok(_) => "does not fit the schema",
        Err(_) if answer.was_cut() && is_reasoning(&answer) => return Ok(false),
        Err(error)
            if answer.was_cut() && error.is_eof() && answer.text.trim_start().starts_with('{') =>
        {
            return Ok(false);
        }
        Err(_) if answer.text.trim().is_empty() && !answer.reasoning.is_empty() => {
            return answer.fails(format!(
                "expected JSON as the {} content, but that is empty, and the reasoning is {}",
                ask.mode(),
                quoted(&answer.reasoning)
            ));
        }
        Err(_) => "is no JSON",
    };
    answer.fails(format!(
        "expected JSON of the schema in the {} reply, but {} {fault}",
        ask.mode(),
        quoted(&answer.text)
    ))
}

fn conclude(whole: usize, all: usize) -> Tried {
    match whole {
        0 => skip("the model did not end its JSON"),
        _ => Ok(format!("{whole} of {all} replies ended, and fit")),
    }
}

fn judge_both_ways(subject: &Subject, fields: Fields) -> Tried {
    let schema = &schema("bird");
    let mut ask = asking_for(subject, schema)?;
    ask.prompt.fields.extend(fields);
    let mut whole = 0;
    for ask in [ask.streamed(false), ask.streamed(true)] {
        whole += usize::from(judge(subject, &ask, subject.ask(&ask)?, schema)?);
    }
    conclude(whole, 2)
}

fn json_object(subject: &Subject) -> Tried {
    // With no schema the reply may never end, so a second prompt shows a short one. The first is
    // still needed, since a model may copy that JSON with no grammar at work.
    let for_short_json = "Say yes in a sentence, or as JSON: {\"yes\": true}";
    let object = json!({"type": "object"});
    let mut whole = 0;
    for question in [FOR_PROSE, for_short_json] {
        let ask = asking(subject, question, json!({"type": "json_object"}))?;
        whole += usize::from(judge(subject, &ask, subject.ask(&ask)?, &object)?);
    }
    conclude(whole, 2)
}

fn with_reasoning(subject: &Subject, is_on: bool) -> Tried {
    subject.require(Api::Chat)?;
    subject.once("reasons", || {
        let mut ask = Ask::chat("What is 17 times 23?", 8);
        ask.prompt.fields = thinking_fields(true);
        if subject.ask(&ask)?.reasoning.is_empty() {
            return skip("the model gives no reasoning, or the server has no parser for it");
        }
        Ok(())
    })?;
    judge_both_ways(subject, thinking_fields(is_on))
}

fn batch(subject: &Subject) -> Tried {
    let schemas = ["first", "second", "third"].map(schema);
    let mut asks = Vec::new();
    for (place, schema) in schemas.iter().enumerate() {
        asks.push(asking_for(subject, schema)?.streamed(place == 1));
    }
    // A request with no grammar stands among them.
    asks.push(Ask::chat("Name a bird.", 12));
    let answers = subject.ask_together(&asks)?;
    let together =
        Vec::from_iter(answers.iter().map(|answer| answer.curl.as_str())).join(" &\n") + " &\nwait";
    let mut whole = 0;
    for ((ask, mut answer), schema) in asks.iter().zip(answers).zip(&schemas) {
        answer.curl.clone_from(&together);
        whole += usize::from(judge(subject, ask, answer, schema)?);
    }
    conclude(whole, schemas.len())
}
