//! A request as a `curl` command, with variables in the place of its credentials.

use serde_json::Value;
use url::Url;

use super::spec::BackendSpec;
use crate::json;
use crate::secret;

/// Linux takes no single argument over 128 KiB.
const LONGEST_ARGUMENT: usize = 100_000;

pub fn command(spec: &BackendSpec, url: &Url, body: &[u8]) -> String {
    let mut bare = url.clone();
    let _ = (bare.set_username(""), bare.set_password(None));
    bare.set_query(None);
    let mut words = vec!["curl -sN".to_owned(), quoted(bare.as_str())];
    if url.query().is_some() {
        words[1] += "\"?$URL_QUERY\"";
    }
    if !url.username().is_empty() || url.password().is_some() {
        words.push("-u \"$URL_USER:$URL_PASSWORD\"".into());
    }
    if let Some(path) = &spec.ca_file {
        words.push(format!("--cacert {}", quoted(&path.to_string_lossy())));
    }
    words.push("-H 'Content-Type: application/json'".into());
    if let Some(name) = &spec.api_key_env {
        words.push(format!("-H \"Authorization: Bearer ${}\"", variable(name)));
    }
    for (header, name) in &spec.headers_env {
        let start = quoted(&format!("{header}: "));
        words.push(format!("-H {start}\"${}\"", variable(name)));
    }

    let body = shown_body(body);
    if body.len() <= LONGEST_ARGUMENT {
        words.push(format!("-d {}", quoted(&body)));
    } else {
        words.push(format!("-d @- <<'JSON'\n{body}\nJSON"));
    }
    words.join(" ")
}

fn quoted(word: &str) -> String {
    // Single quotes keep JSON readable, which a library's choice of quoting does not.
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// A run may come from anyone, and the name stands where a shell expands it.
fn variable(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// With the user's secret fields hidden, and with escapes for what would drive a terminal.
fn shown_body(body: &[u8]) -> String {
    let mut body: Value =
        serde_json::from_str(&json::mark_long_numbers(&String::from_utf8_lossy(body)))
            .unwrap_or_default();
    secret::hide_in_json(&mut body);
    let mut shown = String::new();
    for c in json::unmark_long_numbers(&body.to_string()).chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}
