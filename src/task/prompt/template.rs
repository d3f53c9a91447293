//! A task's Jinja templates: one for each of its `messages`, and its `template`.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};
use serde_json::{Value, json};

use super::fields::ColumnMap;
use super::fields::REMEDY;
use crate::model::{Api, Message};
use crate::seed;
use crate::task::dataset::Row;

const NAME: &str = "template";
/// Enough for a loop over a million items; an endless template stops here.
const FUEL: u64 = 50_000_000;

pub struct Template {
    environment: Environment<'static>,
    /// The text of each is a template, named by its place.
    turns: Vec<Message>,
    has_last_text: bool,
    /// The names that they take from a row.
    variables: Vec<String>,
    /// Where it came from, for messages.
    origin: String,
    pub hash: String,
}

impl Template {
    pub fn new(turns: &[Message], source: Option<&str>, origin: &str) -> Result<Template> {
        let explain = |error: Error| {
            anyhow!(
                "{origin}: the template is not valid Jinja ({error}); write fields as {{{{ name \
                 }}}}"
            )
        };
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .keep_trailing_newline(true)
                .build()
                .map_err(explain)?,
        );
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("find", find);
        let mut sources = Vec::from_iter(source.map(|source| (NAME.to_owned(), source)));
        for (place, turn) in turns.iter().enumerate() {
            if let Some(Value::String(text)) = &turn.content {
                sources.push((place.to_string(), text));
            }
        }
        let mut variables = Vec::new();
        for (name, source) in &sources {
            environment
                .add_template_owned(name.clone(), (*source).to_owned())
                .map_err(explain)?;
            variables.extend(
                environment
                    .get_template(name)
                    .map_err(explain)?
                    .undeclared_variables(false),
            );
        }
        variables.retain(|name| {
            name != "api" && environment.globals().all(|(global, _)| global != name)
        });
        variables.sort();
        variables.dedup();
        ensure!(
            !variables.is_empty(),
            "{origin}: the template uses no field, so every prompt would be the same; write \
             fields as {{{{ name }}}}"
        );
        Ok(Template {
            environment,
            turns: turns.to_vec(),
            has_last_text: source.is_some(),
            variables,
            origin: origin.into(),
            hash: seed::hash(
                Vec::from_iter(sources.into_iter().map(|(_, source)| source)).join("\0"),
            ),
        })
    }

    pub fn reads(&self, name: &str) -> bool {
        self.variables.contains(&name.replace('-', "_"))
    }

    /// Returns the messages, and the text that follows them.
    pub fn render(
        &self,
        row: &Row,
        fields: &ColumnMap,
        api: Api,
    ) -> Result<(Vec<Message>, Option<String>)> {
        let mut turns = self.turns.clone();
        for (place, turn) in turns.iter_mut().enumerate() {
            if let Some(text) = turn.text_mut() {
                *text = self.render_one(&place.to_string(), row, fields, api)?;
            }
        }
        if !self.has_last_text {
            return Ok((turns, None));
        }
        Ok((turns, Some(self.render_one(NAME, row, fields, api)?)))
    }

    fn render_one(&self, name: &str, row: &Row, fields: &ColumnMap, api: Api) -> Result<String> {
        let mut values: BTreeMap<&str, _> = self
            .variables
            .iter()
            .filter_map(|name| Some((name.as_str(), fields.get(row, name)?)))
            .collect();
        values.insert("api", json!(api));
        self.environment
            .get_template(name)?
            .render(Serde(&values))
            .map_err(|error| {
                match self
                    .variables
                    .iter()
                    .find(|name| !values.contains_key(name.as_str()))
                {
                    Some(missing) => row.lacks(&fields.columns(missing), REMEDY),
                    None => anyhow!(
                        "{}: the template of {} fails on this row ({error}); correct the one or \
                         the other",
                        row.place,
                        self.origin
                    ),
                }
            })
    }
}

/// The first group of a pattern's first match, or the whole match.
fn find(text: &str, pattern: &str) -> Result<String, Error> {
    let invalid = |message: String| Error::new(ErrorKind::InvalidOperation, message);
    let groups = regex::Regex::new(pattern)
        .map_err(|error| invalid(error.to_string()))?
        .captures(text);
    let found = groups.and_then(|groups| groups.get(1).or(groups.get(0)));
    found
        .map(|found| found.as_str().into())
        .ok_or_else(|| invalid(format!("nothing matches {pattern}")))
}
