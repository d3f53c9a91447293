//! Errors in task and suite files, with their lines.

use anyhow::{Result, anyhow};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

use crate::{lenient, text_file};

/// A TOML document, for messages that name a line.
pub struct TomlFile<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

impl TomlFile<'_> {
    pub fn place(&self, offset: usize) -> String {
        format!(
            "{}:{}",
            self.name,
            text_file::line_at(self.text.as_bytes(), offset)
        )
    }

    /// Without the line itself, which may hold a secret.
    pub fn explain(&self, error: &toml::de::Error) -> anyhow::Error {
        let place = error
            .span()
            .map_or_else(|| self.name.into(), |span| self.place(span.start));
        let message = in_toml_terms(error.message().trim_end());
        let names: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        let hint = match &names[..] {
            [unknown, known @ ..] if message.starts_with("unknown") => {
                lenient::did_you_mean(unknown, known.iter().copied())
            }
            _ if self.text.contains('\u{a0}') => {
                " (the file has a no-break space; try an ordinary one)".into()
            }
            _ => String::new(),
        };
        anyhow!("{place}: {message}{hint}")
    }

    pub fn value<T: for<'de> Deserialize<'de>>(&self, value: Spanned<DeValue>) -> Result<T> {
        T::deserialize(ValueDeserializer::from(value)).map_err(|error| self.explain(&error))
    }
}

/// Serde names the Rust type that it expected, which tells a user nothing.
fn in_toml_terms(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.into();
    };
    if ["struct ", "internally tagged enum ", "a map"]
        .iter()
        .any(|start| expected.starts_with(start))
    {
        format!(
            "{found}, expected a table; write it as {{ key = value }}, or under a heading in \
             square brackets"
        )
    } else if expected == "a sequence" {
        format!("{found}, expected a list; put it in square brackets")
    } else {
        message.into()
    }
}
