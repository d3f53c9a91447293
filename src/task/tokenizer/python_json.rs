//! The `tojson` filter of chat templates, which in `transformers` is Python's `json.dumps`.

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind};
use serde_json::Value;

struct Style {
    ensure_ascii: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
}

/// As in `transformers`, the one positional argument is `ensure_ascii`.
pub fn tojson(
    value: minijinja::Value,
    ascii: Option<minijinja::Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let option = |name: &str| -> Result<Option<minijinja::Value>, Error> {
        Ok(options
            .get::<Option<minijinja::Value>>(name)?
            .filter(|value| !value.is_none()))
    };
    let indent = option("indent")?.map(|indent| match indent.as_usize() {
        Some(width) => " ".repeat(width.min(64)),
        None => indent.to_string(),
    });
    let mut style = Style {
        ensure_ascii: option("ensure_ascii")?
            .or(ascii)
            .is_some_and(|value| value.is_true()),
        item_separator: if indent.is_some() { "," } else { ", " }.into(),
        key_separator: ": ".into(),
        indent,
    };
    if let Some(separators) = option("separators")? {
        style.item_separator = separators.get_item_by_index(0)?.to_string();
        style.key_separator = separators.get_item_by_index(1)?.to_string();
    }
    let mut json = serde_json::to_value(&value)
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))?;
    if option("sort_keys")?.is_some_and(|sort| sort.is_true()) {
        json.sort_all_objects();
    }
    Ok(style.write(&json, 0))
}

impl Style {
    fn write(&self, value: &Value, depth: usize) -> String {
        match value {
            Value::Array(items) => {
                let items = items.iter().map(|item| self.write(item, depth + 1));
                self.enclose(['[', ']'], items.collect(), depth)
            }
            Value::Object(fields) => {
                let entry = |(key, value): (&String, &Value)| {
                    self.text(key) + &self.key_separator + &self.write(value, depth + 1)
                };
                self.enclose(['{', '}'], fields.iter().map(entry).collect(), depth)
            }
            Value::String(text) => self.text(text),
            Value::Number(number) if number.is_f64() => float(number.as_f64().unwrap_or_default()),
            other => other.to_string(),
        }
    }

    fn enclose(&self, [open, close]: [char; 2], items: Vec<String>, depth: usize) -> String {
        let line = |depth: usize| match &self.indent {
            Some(indent) if !items.is_empty() => format!("\n{}", indent.repeat(depth)),
            _ => String::new(),
        };
        let inside = items.join(&format!("{}{}", self.item_separator, line(depth + 1)));
        format!("{open}{}{inside}{}{close}", line(depth + 1), line(depth))
    }

    fn text(&self, text: &str) -> String {
        let mut written = String::new();
        for c in Value::from(text).to_string().chars() {
            if !self.ensure_ascii || c < '\x7f' {
                written.push(c);
                continue;
            }
            for unit in c.encode_utf16(&mut [0; 2]) {
                written += &format!("\\u{unit:04x}");
            }
        }
        written
    }
}

/// Rust turns to an exponent where Python does, but writes it without a sign or a second digit.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text
        .split_once('e')
        .map(|(digits, exponent)| (digits, exponent.parse::<i32>()))
    {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
