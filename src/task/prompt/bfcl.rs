//! BFCL's questions as OpenAI requests, with the answers that its files accept.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::request_row::read_messages;
use crate::model::{Prompt, Reference};
use crate::task::dataset::{DataFile, Dataset, Row};

/// Each question's accepted calls, by its id.
#[derive(Default)]
pub struct PossibleAnswers {
    by_id: HashMap<String, Value>,
    /// Where they are expected, for messages.
    origin: String,
}

impl PossibleAnswers {
    /// The questions on irrelevance have no such file.
    pub fn beside(questions: &Dataset) -> Result<PossibleAnswers> {
        let mut answers = PossibleAnswers::default();
        for file in &questions.files {
            let DataFile::Path(path) = file else {
                bail!(
                    "BFCL's answers are read from beside its questions; download both, and pass \
                     --data FILE"
                );
            };
            let folder = path
                .parent()
                .unwrap_or(Path::new(""))
                .join("possible_answer");
            let path = folder.join(path.file_name().unwrap_or_default());
            answers.origin = path.display().to_string();
            if !path.exists() {
                continue;
            }
            let data = Dataset {
                files: vec![DataFile::Path(path)],
                skip_bad_rows: questions.skip_bad_rows,
            };
            data.visit_rows(|row| {
                let calls = row.get(&["ground_truth"]).cloned().unwrap_or_default();
                answers.by_id.insert(row.id(&["id"]), calls);
                Ok(())
            })?;
        }
        Ok(answers)
    }

    pub fn read(&self, row: &Row) -> Result<(Prompt, Reference)> {
        let require = |name| {
            row.get(&[name])
                .ok_or_else(|| row.lacks(&[name], "is it a file of BFCL's questions?"))
        };
        let (question, functions) = (require("question")?, require("function")?);
        self.read_question(&row.id(&["id"]), question, functions)
            .with_context(|| row.place.clone())
    }

    fn read_question(
        &self,
        id: &str,
        question: &Value,
        functions: &Value,
    ) -> Result<(Prompt, Reference)> {
        let is_other_kind = [
            "java",
            "multi_turn",
            "memory",
            "web_search",
            "live_relevance",
            "exec",
        ]
        .iter()
        .any(|kind| id.contains(kind));
        ensure!(
            !is_other_kind && question.get(1).is_none(),
            "`{id}` is in a category that is not scored here; use simple_python, multiple, \
             parallel, parallel_multiple or irrelevance"
        );
        let answer = match self.by_id.get(id) {
            _ if id.contains("irrelevance") => json!([]),
            Some(calls) if calls[0].is_object() => calls.clone(),
            _ => bail!(
                "{} has no answer to `{id}`; keep BFCL's folder `possible_answer` beside the \
                 questions",
                self.origin
            ),
        };

        let mut tools = Vec::new();
        for function in functions
            .as_array()
            .context("`function` is no list of functions")?
        {
            let mut function = function.clone();
            // OpenAI's names take no dots.
            let name = function["name"]
                .as_str()
                .context("a function has no `name`")?;
            function["name"] = name.replace('.', "_").into();
            use_json_types(&mut function["parameters"]);
            tools.push(json!({"type": "function", "function": function}));
        }
        let mut prompt = Prompt::chat(read_messages(question[0].clone())?);
        if !tools.is_empty() {
            prompt.fields.insert("tools".into(), tools.into());
        }
        let mut reference = Reference {
            answer,
            ..Reference::default()
        };
        reference
            .asked
            .insert("functions".into(), functions.clone());
        Ok((prompt, reference))
    }
}

/// BFCL names its types as Python does.
fn use_json_types(schema: &mut Value) {
    let Value::Object(keywords) = schema else {
        return;
    };
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("type", Value::String(name)) => {
                *name = match name.as_str() {
                    "dict" => "object",
                    "float" => "number",
                    "tuple" => "array",
                    "any" => "string",
                    same => same,
                }
                .into();
            }
            ("properties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    use_json_types(property);
                }
            }
            ("items" | "additionalProperties", inner) => use_json_types(inner),
            _ => {}
        }
    }
}
