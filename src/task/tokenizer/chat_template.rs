//! Renders a model's chat template as `transformers` does.

use anyhow::{Context, Result, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Map, Value, json};

use super::python_json;
use crate::json;
use crate::json::items;
use crate::lazy_regex::pattern;
use crate::model::template_options;
use crate::model::{Message, Prompt};

pub struct ChatTemplate {
    /// A template that we cannot parse matters only to tasks that use it.
    environment: Result<Environment<'static>, String>,
    special_tokens: Map<String, Value>,
}

impl ChatTemplate {
    pub fn new(source: String, config: &Value) -> ChatTemplate {
        let mut special_tokens = Map::new();
        let further = config["extra_special_tokens"]
            .as_object()
            .into_iter()
            .flatten();
        for (name, token) in config.as_object().into_iter().flatten().chain(further) {
            if let Some(text) = token.as_str().or(token["content"].as_str())
                && name.ends_with("_token")
            {
                special_tokens.insert(name.clone(), text.into());
            }
        }
        ChatTemplate {
            environment: environment(source).map_err(|error| error.to_string()),
            special_tokens,
        }
    }

    /// `options` stand over the prompt's own `chat_template_kwargs`.
    pub fn render(&self, prompt: &Prompt, options: &Map<String, Value>) -> Result<String> {
        let mut own = prompt.template_fields();
        ensure!(
            !prompt.has_media(),
            "only a server that answers it can count an image"
        );
        ensure!(
            !own.contains_key("chat_template")
                && own
                    .get("continue_final_message")
                    .is_none_or(|value| *value == false),
            "only a server can apply a request's own template, or go on with its last message"
        );
        let mut variables = self.special_tokens.clone();
        let messages = prompt.messages().iter().map(as_templates_take_it);
        variables.insert("messages".into(), messages.collect());
        variables.insert("add_generation_prompt".into(), true.into());
        variables.insert("tools".into(), Value::Null);
        variables.insert("documents".into(), Value::Null);
        own.extend(template_options(&own));
        own.shift_remove("chat_template_kwargs");
        variables.extend(own);
        variables.extend(options.clone());
        for value in variables.values_mut() {
            json::read_long_numbers(value, json::as_float);
        }

        let text = self.fill(&variables)?;
        // The server then has a template of its own, or refuses the request.
        if !items(&variables["tools"]).is_empty() {
            variables["tools"] = Value::Null;
            ensure!(
                self.fill(&variables).ok().as_ref() != Some(&text),
                "the model's chat template takes no tools"
            );
        }
        Ok(text)
    }

    fn fill(&self, variables: &Map<String, Value>) -> Result<String> {
        let fill = || -> Result<String> {
            let environment = self
                .environment
                .as_ref()
                .map_err(|error| anyhow::anyhow!("{error}"))?;
            Ok(environment.get_template("chat")?.render(Serde(variables))?)
        };
        fill().context("cannot apply the model's chat template; try --api completions")
    }
}

/// Servers join a message's parts, and parse its calls' arguments, before a template sees it.
fn as_templates_take_it(message: &Message) -> Value {
    let mut turn = json!(message);
    if turn["content"].is_array() {
        turn["content"] = message.text().into();
    }
    let calls = turn.get_mut("tool_calls").and_then(Value::as_array_mut);
    for call in calls.into_iter().flatten() {
        if let Some(arguments) = call.pointer_mut("/function/arguments")
            && let Some(Ok(parsed)) = arguments.as_str().map(serde_json::from_str)
        {
            *arguments = parsed;
        }
    }
    turn
}

fn environment(source: String) -> Result<Environment<'static>, Error> {
    let invalid = |message: String| Error::new(ErrorKind::InvalidOperation, message);
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()?,
    );
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", move |message: String| {
        Err::<String, _>(invalid(message))
    });
    environment.add_function("strftime_now", move |format: String| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
            .map_err(|error| invalid(error.to_string()))
    });
    environment.add_filter("tojson", python_json::tojson);
    // These tags only mark the assistant's text for training.
    let generation_tags = pattern(r"\{%(-?)\s*(end)?generation\s*(-?)%\}");
    environment.add_template_owned(
        "chat",
        generation_tags
            .replace_all(&source, "{%$1 set _unused = 0 $3%}")
            .into_owned(),
    )?;
    Ok(environment)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(source: &str) -> String {
        let config = json!({"sep_token": {"content": "<sep>"}, "add_bos_token": true});
        ChatTemplate::new(source.into(), &config)
            .render(&Prompt::chat(vec![Message::new("user", "é<")]), &Map::new())
            .unwrap()
    }

    /// The right sides are what `transformers` 5.19 renders.
    #[test]
    fn templates_render_as_in_transformers() {
        for (source, expected) in [
            (
                "{{ {'b': 1, 'a': [1.0, 0.00001, none]} | tojson }}",
                r#"{"b": 1, "a": [1.0, 1e-05, null]}"#,
            ),
            (
                "{{ {'a': [1], 'b': {}} | tojson(indent=2) }}",
                "{\n  \"a\": [\n    1\n  ],\n  \"b\": {}\n}",
            ),
            (
                "{{ messages | tojson }}",
                r#"[{"role": "user", "content": "é<"}]"#,
            ),
            (
                "{{ messages[0] | tojson(ensure_ascii=true, sort_keys=true, separators=(',', \
                 ':')) }}",
                r#"{"content":"\u00e9<","role":"user"}"#,
            ),
            (
                "{{ tools is none }} {{ documents }} {{ sep_token }}",
                "True None <sep>",
            ),
            (
                "{{ messages[0] }} {{ [1, 'a'] }}",
                "{'role': 'user', 'content': 'é<'} [1, 'a']",
            ),
        ] {
            assert_eq!(rendered(source), expected);
        }
    }
}
