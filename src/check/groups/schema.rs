//! Replies fit their schema. Each asks for prose, so that only the server's grammar can make them.

use serde_json::{Value, json};

use crate::check::ask::{Answer, Ask, Stop, quoted, skip};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::model::{Api, Prompt};

pub const RULES: &[Rule] = &[
    Rule::new(
        "schema.fits",
        fits,
        "A reply fits its JSON schema, streamed and not",
    ),
    Rule::new(
        "schema.json-object",
        json_object,
        "`json_object` gives a JSON object",
    ),
    Rule::new(
        "schema.reasoning-on",
        reasoning_on,
        "With reasoning turned on, the content still fits",
    ),
    Rule::new(
        "schema.reasoning-off",
        reasoning_off,
        "With reasoning turned off, the JSON is the content",
    ),
    Rule::new(
        "schema.batch",
        batch,
        "In a batch, each reply fits its own schema",
    ),
];

const TOKENS: u64 = 40;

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

fn asking(subject: &Subject, format: Value) -> Result<Ask, Stop> {
    subject.require(Api::Chat)?;
    let mut prompt = Prompt::new(
        Api::Chat,
        "Name a bird in a short sentence, whatever JSON says.".into(),
    );
    prompt.fields.insert("response_format".into(), format);
    Ok(Ask::new(prompt, TOKENS).sharing("schema"))
}

fn asking_for(subject: &Subject, schema: &Value) -> Result<Ask, Stop> {
    asking(
        subject,
        json!({
            "type": "json_schema",
            "json_schema": {"name": "bird", "schema": schema, "strict": true},
        }),
    )
}

/// Returns whether the reply was whole. One that was cut must still be the start of JSON.
fn judge(subject: &Subject, ask: &Ask, mut answer: Answer, schema: &Value) -> Result<bool, Stop> {
    let is_reasoning = |answer: &Answer| {
        answer.text.trim().is_empty() && !answer.reasoning.trim_start().starts_with('{')
    };
    if answer.was_cut() && !answer.reasoning.is_empty() {
        answer = subject.ask(&ask.limited_to(2048))?;
    }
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
        0 => skip("the model began JSON, but did not end it"),
        _ => Ok(format!("{whole} of {all} replies ended, and fit")),
    }
}

fn judge_both_ways(subject: &Subject, ask: &Ask, schema: &Value) -> Tried {
    let mut whole = 0;
    for ask in [ask.streamed(false), ask.streamed(true)] {
        whole += usize::from(judge(subject, &ask, subject.ask(&ask)?, schema)?);
    }
    conclude(whole, 2)
}

fn fits(subject: &Subject) -> Tried {
    judge_both_ways(
        subject,
        &asking_for(subject, &schema("bird"))?,
        &schema("bird"),
    )
}

fn json_object(subject: &Subject) -> Tried {
    let for_prose = asking(subject, json!({"type": "json_object"}))?;
    // With no schema the reply may never end, so a second prompt shows a short one. The first is
    // still needed, since a model may copy that JSON with no grammar at work.
    let mut for_short_json = for_prose.clone();
    for_short_json.prompt.input = Prompt::new(
        Api::Chat,
        "Say yes in a sentence, or as JSON: {\"yes\": true}".into(),
    )
    .input;
    let object = json!({"type": "object"});
    let mut whole = 0;
    for ask in [for_prose, for_short_json] {
        whole += usize::from(judge(subject, &ask, subject.ask(&ask)?, &object)?);
    }
    conclude(whole, 2)
}

fn with_reasoning(subject: &Subject, is_on: bool) -> Tried {
    // Templates know the switch by one of these names.
    let switch = |is_on: bool| {
        json!({
            "chat_template_kwargs": {"enable_thinking": is_on, "thinking": is_on},
        })
    };
    let ask = asking_for(subject, &schema("bird"))?;
    subject.once("reasons", || {
        let free = subject.ask(
            &Ask::new(Prompt::new(Api::Chat, "What is 17 times 23?".into()), 8).with(switch(true)),
        )?;
        if free.reasoning.is_empty() {
            return skip("the model gives no reasoning, or the server has no parser for it");
        }
        Ok(())
    })?;
    judge_both_ways(subject, &ask.with(switch(is_on)), &schema("bird"))
}

fn reasoning_on(subject: &Subject) -> Tried {
    with_reasoning(subject, true)
}

fn reasoning_off(subject: &Subject) -> Tried {
    with_reasoning(subject, false)
}

fn batch(subject: &Subject) -> Tried {
    let schemas = ["first", "second", "third"].map(schema);
    let mut asks = Vec::new();
    for (place, schema) in schemas.iter().enumerate() {
        asks.push(asking_for(subject, schema)?.streamed(place == 1));
    }
    // A request with no grammar stands among them.
    asks.push(Ask::new(Prompt::new(Api::Chat, "Name a bird.".into()), 12));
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
