//! Renders a model's chat template as `transformers` does.

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Map, Value, json};

use crate::model::Message;

pub struct ChatTemplate {
    /// A template that we cannot parse matters only to tasks that use it.
    environment: Result<Environment<'static>, String>,
    special_tokens: Map<String, Value>,
}

impl ChatTemplate {
    pub fn new(source: String, config: &Value) -> ChatTemplate {
        let special_tokens = ["bos_token", "eos_token", "pad_token", "unk_token"]
            .into_iter()
            .filter_map(|name| {
                Some((
                    name.to_owned(),
                    config[name]
                        .as_str()
                        .or(config[name]["content"].as_str())?
                        .into(),
                ))
            })
            .collect();
        ChatTemplate {
            environment: environment(source).map_err(|error| error.to_string()),
            special_tokens,
        }
    }

    pub fn render(&self, messages: &[Message], options: &Map<String, Value>) -> Result<String> {
        let mut variables = self.special_tokens.clone();
        variables.extend([
            ("messages".into(), json!(messages)),
            ("add_generation_prompt".into(), json!(true)),
        ]);
        variables.extend(options.clone());
        let render = || -> Result<String> {
            let environment = self
                .environment
                .as_ref()
                .map_err(|error| anyhow::anyhow!("{error}"))?;
            Ok(environment
                .get_template("chat")?
                .render(Serde(&variables))?)
        };
        render().context("cannot apply the model's chat template; try --api completions")
    }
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
        jiff::fmt::strtime::format(format, jiff::Timestamp::now())
            .map_err(|error| invalid(error.to_string()))
    });
    // The built-in filter escapes HTML, which would change the tokens.
    environment.add_filter("tojson", move |value: minijinja::Value, _: Kwargs| {
        serde_json::to_string(&value).map_err(|error| invalid(error.to_string()))
    });
    // These tags only mark the assistant's text for training.
    let generation_tags =
        regex::Regex::new(r"\{%(-?)\s*(end)?generation\s*(-?)%\}").expect("the pattern is valid");
    environment.add_template_owned(
        "chat",
        generation_tags
            .replace_all(&source, "{%$1 set _unused = 0 $3%}")
            .into_owned(),
    )?;
    Ok(environment)
}
