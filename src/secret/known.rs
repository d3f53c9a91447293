//! The credentials that we know of. Servers echo them in errors and logs, so each one is remembered
//! and struck out of such text.

use std::collections::HashMap;
use std::sync::{LazyLock, PoisonError, RwLock};

use regex::Regex;
use serde_json::Value;

use crate::lazy_regex::{LazyRegex, pattern};
use serde_json::Map;

pub const HIDDEN: &str = "[hidden]";

/// Striking out anything shorter would garble ordinary words.
const SHORTEST: usize = 4;

static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());
/// The commands that `withhold` has changed, by their stored form.
static WITHHELD: LazyLock<RwLock<HashMap<String, String>>> = LazyLock::new(RwLock::default);
static CAMEL_HUMP: LazyRegex = LazyRegex::new("([a-z0-9])([A-Z])");
static VARIABLE: LazyRegex = LazyRegex::new(r#"^\\?['"]?(?:Bearer )?\$\{?(\w+)"#);

const SECRET_NAME: &str = r"(?:(?:[\w.-]*[_.-])?(?:(?:api|access|auth|secret|private|hf|session|refresh|id)?(?:keys?|token)|[a-z]*(?:secrets?|password|passwd)|passphrase|pwd|pw|pass|passcode|pin|otp|credentials?|auth|authorization|bearer|cookie|signature|jwt|pat|secret[_-]value|(?:db|user|admin)[_-]?pass)(?:[_-]?[0-9]+)?)";
static IS_SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i)^{SECRET_NAME}$")));
static IS_HARMLESS_NAME: LazyRegex = LazyRegex::new(
    r"(?i)(?:^|[_-])(?:(?:cache|sort|input|output|answer|prompt|text)[_-]key|(?:bos|eos|pad|unk|stop)[_-]token|(?:one|two|first|second|forward|backward|fusion)[_-]pass)$",
);
/// `--api-key VALUE`, `HF_TOKEN=VALUE` and `"token": "VALUE"`.
static SETTING: LazyRegex = LazyRegex::new(
    r#"(?:^|[\s,;'"{(?&])(?:--?([\w.-]+)[= ]+|([\w.-]+)=|([\w-]+)\\?['"]\s*:\s*\[?\\?['"]|((?i:authorization|cookie|[\w-]*api[_-]key|x-[\w-]+)): *(?:(?i:bearer|basic|token|key) +)?)"#,
);
static VALUE: LazyRegex = LazyRegex::new(r#"^\[?['"]?([^\s'"$\\\[-][^\s'"\\]*)"#);
/// The passwords of curl and sshpass.
static USER: LazyRegex =
    LazyRegex::new(r#"(?: (?:-u|--user) +['"]?[\w.@-]*:|sshpass +-p *['"]?)([^\s'"$]+)"#);
/// vLLM takes several keys after one flag.
static SEVERAL_KEYS: LazyRegex =
    LazyRegex::new(r#"--api[_-]key((?: +['"]?\w[\w.+/=-]*['"]?){2,})"#);
static URL_CREDENTIALS: LazyRegex = LazyRegex::new(r"://[^/\s]*@");

pub fn remember(secret: &str) {
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    // `Bearer VALUE` is often echoed without its scheme.
    let bare = secret.rsplit(' ').next().unwrap_or(secret);
    // A reply that cannot be read is quoted as it came, with JSON's escapes.
    let escaped = Value::from(bare).to_string();
    let escaped = &escaped[1..escaped.len() - 1];
    for form in [secret, bare, escaped, &escaped.replace('/', "\\/")] {
        if form.len() >= SHORTEST && !known.iter().any(|seen| seen == form) {
            known.push(form.to_owned());
        }
    }
    known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
}

pub fn is_secret_name(name: &str) -> bool {
    let name = CAMEL_HUMP.replace_all(name, "${1}_${2}");
    IS_SECRET_NAME.is_match(&name) && !IS_HARMLESS_NAME.is_match(&name)
}

/// What follows each flag, variable or key in `text` whose name suggests a credential.
fn after_secret_names(text: &str) -> Vec<&str> {
    let (mut rests, mut from) = (Vec::new(), 0);
    while let Some(found) = SETTING.captures_at(text, from) {
        let Some(name) = found.iter().skip(1).flatten().next() else {
            break;
        };
        if is_secret_name(name.as_str()) {
            rests.push(&text[found.get_match().end()..]);
        }
        // What ends one setting may begin the next.
        from = name.end();
    }
    rests
}

fn values_in(text: &str) -> Vec<&str> {
    let mut values = Vec::new();
    for rest in after_secret_names(text) {
        if let Some(value) = VALUE.captures(rest).and_then(|found| found.get(1)) {
            values.push(value.as_str());
            values.extend(value.as_str().split(','));
        }
    }
    for found in USER.captures_iter(text) {
        values.extend(found.get(1).map(|password| password.as_str()));
    }
    for found in SEVERAL_KEYS.captures_iter(text) {
        let (_, [keys]) = found.extract();
        values.extend(keys.split([' ', '\'', '"']));
    }
    values
}

/// The variables that stand where a command takes a credential, whatever they are called.
pub fn variables_in(command: &str) -> Vec<String> {
    let found = after_secret_names(command)
        .into_iter()
        .filter_map(|rest| VARIABLE.captures(rest));
    found.map(|found| found[1].to_owned()).collect()
}

/// Remembers the values of a shell command's flags and variables whose names suggest a credential.
pub fn remember_in_command(command: &str) {
    for value in values_in(command) {
        remember(value);
    }
    for name in variables_in(command) {
        remember(std::env::var(name).unwrap_or_default().trim());
    }
}

/// Strikes out what we know, and also what only its name in `text` shows to be a credential.
pub fn scrub_settings(text: &str) -> String {
    let mut scrubbed = scrub(text);
    for value in values_in(text) {
        let value = value.trim_end_matches([',', ')', ']', '}']);
        let first = value.split(',').next().unwrap_or_default().to_lowercase();
        let is_unset = matches!(&*first, "none" | "null" | "true" | "false");
        if value.len() >= SHORTEST && !is_unset {
            scrubbed = scrubbed.replace(value, HIDDEN);
        }
    }
    scrubbed
}

/// The form of a command that may be stored. `restore` gives the command back, within this process.
pub fn withhold(command: &str) -> String {
    remember_in_command(command);
    let stored = scrub(command);
    if stored != command {
        WITHHELD
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(stored.clone(), command.into());
    }
    stored
}

pub fn restore(stored: &str) -> Option<String> {
    if !stored.contains(HIDDEN) {
        return Some(stored.into());
    }
    WITHHELD
        .read()
        .unwrap_or_else(PoisonError::into_inner)
        .get(stored)
        .cloned()
}

/// Remembers the strings under keys whose names suggest a credential.
pub fn remember_in_json(value: &Value) {
    for_each_secret(&mut value.clone(), false, &|text| remember(text));
}

/// All that is inside a key with such a name counts, however deep.
fn for_each_secret(value: &mut Value, is_secret: bool, visit: &impl Fn(&mut String)) {
    match value {
        Value::String(text) if is_secret || is_url_with_credentials(text) => visit(text),
        Value::Array(items) => {
            for item in items {
                for_each_secret(item, is_secret, visit);
            }
        }
        Value::Object(fields) => {
            // Headers are often listed as pairs of a name and a value.
            let names_a_secret = fields
                .get("name")
                .and_then(Value::as_str)
                .is_some_and(is_secret_name);
            for (name, value) in fields {
                // A schema only describes values, whatever they are called.
                if !is_secret && ["properties", "$defs", "definitions"].contains(&name.as_str()) {
                    continue;
                }
                let is_secret = is_secret
                    || is_secret_name(name)
                    || name.ends_with("headers")
                    || (names_a_secret && name == "value");
                for_each_secret(value, is_secret, visit);
            }
        }
        _ => {}
    }
}

fn is_url_with_credentials(text: &str) -> bool {
    let is_url =
        text.contains("://") && !text.contains(char::is_whitespace) && !text.contains(HIDDEN);
    is_url && (URL_CREDENTIALS.is_match(text) || !values_in(text).is_empty())
}

/// Without the user and password of any URL.
pub fn without_credentials(text: &str) -> String {
    URL_CREDENTIALS
        .replace_all(text, format!("://{HIDDEN}@"))
        .into_owned()
}

pub fn scrub(text: &str) -> String {
    let mut text = text.to_owned();
    for secret in KNOWN.read().unwrap_or_else(PoisonError::into_inner).iter() {
        text = text.replace(secret, HIDDEN);
    }
    without_credentials(&text)
}

/// Whether `value` has lost something to `hide_in_json` or `scrub`.
pub fn is_withheld(value: &impl serde::Serialize) -> bool {
    serde_json::to_string(value).is_ok_and(|text| text.contains(HIDDEN))
}

/// Hides the strings under keys whose names suggest a credential.
pub fn hide_in_json(value: &mut Value) {
    for_each_secret(value, false, &|text| *text = HIDDEN.into());
}

/// The fields of a request, with their credentials hidden.
pub fn hide_in_fields(fields: &Map<String, Value>) -> Map<String, Value> {
    let mut whole = Value::Object(fields.clone());
    hide_in_json(&mut whole);
    serde_json::from_value(whole).unwrap_or_default()
}

pub fn remember_in_fields(fields: &Map<String, Value>) {
    if !fields.is_empty() {
        remember_in_json(&Value::Object(fields.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_in_a_command_are_hidden_and_other_settings_are_not() {
        let command = "HF_TOKEN=hf_abc1 serve --api-key 'sk-one1' --admin-api-key=sk-two2 \
                       --max-tokens 4096 --tokenizer gpt2";
        remember_in_command(command);
        assert_eq!(
            scrub(command),
            "HF_TOKEN=[hidden] serve --api-key '[hidden]' --admin-api-key=[hidden] --max-tokens \
             4096 --tokenizer gpt2"
        );
    }

    #[test]
    fn several_keys_and_keys_in_json_are_hidden() {
        for (command, hidden) in [
            (
                "serve --eager --api-key sk-aaa1 sk-bbb2 --port 80",
                "serve --eager --api-key [hidden] [hidden] --port 80",
            ),
            ("a=http://h,api-key=sk-ccc3", "a=http://h,api-key=[hidden]"),
            (
                r#"{"x":[{"api_key": "sk-ddd4",}],"eos_token":"<eos>"}"#,
                r#"{"x":[{"api_key": "[hidden]",}],"eos_token":"<eos>"}"#,
            ),
        ] {
            remember_in_command(command);
            assert_eq!(scrub(command), hidden);
        }
    }

    #[test]
    fn credentials_in_a_url_are_hidden_without_being_known() {
        assert_eq!(
            scrub("see https://me:p@ss@host/v1 now"),
            "see https://[hidden]@host/v1 now"
        );
    }

    #[test]
    fn credentials_are_found_under_their_rarer_names_and_forms() {
        for name in [
            "api_key_2",
            "clientsecret",
            "db_pass",
            "github_pat",
            "jwt",
            "SESSIONTOKEN",
            "secret_value",
            "PGPASSWORD",
        ] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in [
            "one-pass",
            "max_tokens",
            "sort-key",
            "compat",
            "stop_token_ids",
        ] {
            assert!(!is_secret_name(name), "{name}");
        }
        for command in [
            r#"c -H "Authorization: Token K123""#,
            r#"c -H "api-key: K123""#,
            r#"c -H "Cookie: sid=K123""#,
            "c --judge.api_key=K123",
            "true;API_KEY=K123 c",
            "c -api-key K123",
            "c -u me:K123",
            "api_key: K123",
        ] {
            assert!(!scrub_settings(command).contains("K123"), "{command}");
        }
        let mut fields = serde_json::json!({
            "a": "https://u:K123@h/x", "b": "https://h/x?api_key=K123", "c": "https://h/x?page=2",
            "headers": [{"name": "Authorization", "value": "Bearer K123"}],
        });
        hide_in_json(&mut fields);
        assert!(!fields.to_string().contains("K123") && fields["c"] == "https://h/x?page=2");
    }
}
