//! vLLM's flags for the fields of a request.

use serde_json::{Map, Value, json};

use crate::backend::object;
use crate::config::parse;

#[derive(clap::Args)]
#[command(next_help_heading = "Requests")]
pub struct RequestFields {
    /// Sample from this many tokens
    #[arg(long, allow_negative_numbers = true)]
    top_k: Option<i64>,
    /// Leave out tokens under this share of the likeliest one's probability
    #[arg(long)]
    min_p: Option<f64>,
    /// [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    frequency_penalty: Option<f64>,
    /// [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    presence_penalty: Option<f64>,
    /// [default: 1]
    #[arg(long)]
    repetition_penalty: Option<f64>,
    /// Variables for the chat template
    #[arg(long, value_name = "JSON", value_parser = parse::object)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Fields to add to every request
    #[arg(long, value_name = "JSON", value_parser = parse::object)]
    extra_body: Option<Map<String, Value>>,
}

impl RequestFields {
    /// SGLang's native route has the sampling fields in an object of their own.
    pub fn extra_body(&self, is_native: bool) -> Option<Map<String, Value>> {
        let mut fields = object(json!({
            "top_k": self.top_k,
            "min_p": self.min_p,
            "frequency_penalty": self.frequency_penalty,
            "presence_penalty": self.presence_penalty,
            "repetition_penalty": self.repetition_penalty,
        }));
        fields.retain(|_, value| !value.is_null());
        let mut extra_body = self.extra_body.clone().unwrap_or_default();
        if is_native && !fields.is_empty() {
            if let Some(Value::Object(own)) = extra_body.shift_remove("sampling_params") {
                fields.extend(own);
            }
            fields = Map::from_iter([("sampling_params".into(), fields.into())]);
        }
        if let Some(options) = &self.chat_template_kwargs {
            fields.insert("chat_template_kwargs".into(), options.clone().into());
        }
        fields.extend(extra_body);
        (!fields.is_empty()).then_some(fields)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        fields: RequestFields,
    }

    #[test]
    fn native_sampling_fields_join_those_of_the_extra_body() {
        let extra = r#"{"sampling_params": {"min_p": 0.5}, "rid": "a"}"#;
        let line = Line::parse_from(["bench", "--top-k", "3", "--extra-body", extra]);
        assert_eq!(
            json!(line.fields.extra_body(true)),
            json!({"sampling_params": {"top_k": 3, "min_p": 0.5}, "rid": "a"})
        );
    }
}
