//! Keeps credentials out of what we store and print. Servers echo them in errors and logs, so each
//! one that we learn of is remembered and struck out of such text.

use std::sync::{LazyLock, PoisonError, RwLock};

use regex::Regex;
use serde_json::Value;

pub const HIDDEN: &str = "[hidden]";

/// Striking out anything shorter would garble ordinary words.
const SHORTEST: usize = 4;

static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());

const SECRET_NAME: &str = r"(?:[\w-]*[_-])?(?:(?:api)?keys?|token|secret|password|passwd|credentials?|auth|authorization)";
static IS_SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i)^{SECRET_NAME}$")));
static IS_HARMLESS_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?:^|[_-])(?:cache[_-]key|(?:bos|eos|pad|unk|stop)[_-]token)$"));
/// `--api-key VALUE`, `HF_TOKEN=VALUE` and `"token": "VALUE"`.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?:^|[\s,'"{])(?:--([\w-]+)[= ]+|([\w-]+)=|([\w-]+)\\?['"]\s*:\s*\\?['"])"#)
});
static VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^['"]?([^\s'"$\\-][^\s'"\\]*)"#));
/// vLLM takes several keys after one flag.
static SEVERAL_KEYS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"--api[_-]key((?: +['"]?\w[\w.+/=-]*['"]?){2,})"#));
static URL_CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| pattern(r"://[^/\s]*@"));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

pub fn remember(secret: &str) {
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    // `Bearer VALUE` is often echoed without its scheme.
    for form in [secret, secret.rsplit(' ').next().unwrap_or(secret)] {
        if form.len() >= SHORTEST && !known.iter().any(|seen| seen == form) {
            known.push(form.to_owned());
        }
    }
    known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
}

pub fn is_secret_name(name: &str) -> bool {
    IS_SECRET_NAME.is_match(name) && !IS_HARMLESS_NAME.is_match(name)
}

/// Remembers the values of a shell command's flags and variables whose names suggest a credential.
pub fn remember_in_command(command: &str) {
    let mut from = 0;
    while let Some(found) = SETTING.captures_at(command, from) {
        let (Some(name), end) = (
            found.iter().skip(1).flatten().next(),
            found.get_match().end(),
        ) else {
            break;
        };
        if is_secret_name(name.as_str())
            && let Some(value) = VALUE.captures(&command[end..])
        {
            remember(&value[1]);
            for part in value[1].split(',') {
                remember(part);
            }
        }
        // What ends one setting may begin the next.
        from = name.end();
    }
    for found in SEVERAL_KEYS.captures_iter(command) {
        for key in found[1].split([' ', '\'', '"']) {
            remember(key);
        }
    }
}

/// Remembers the strings under keys whose names suggest a credential.
pub fn remember_in_json(value: &Value) {
    for item in value.as_array().into_iter().flatten() {
        remember_in_json(item);
    }
    for (name, value) in value.as_object().into_iter().flatten() {
        match value.as_str() {
            Some(text) if is_secret_name(name) => remember(text),
            _ => remember_in_json(value),
        }
    }
}

/// Without the user and password of any URL.
pub fn without_credentials(text: &str) -> String {
    URL_CREDENTIALS
        .replace_all(text, format!("://{HIDDEN}@"))
        .into_owned()
}

pub fn scrub(text: &str) -> String {
    let text = without_credentials(text);
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    known
        .iter()
        .fold(text, |text, secret| text.replace(secret, HIDDEN))
}

/// Whether `value` has lost something to `hide_in_json` or `scrub`.
pub fn is_withheld(value: &impl serde::Serialize) -> bool {
    serde_json::to_string(value).is_ok_and(|text| text.contains(HIDDEN))
}

/// Hides the strings under keys whose names suggest a credential.
pub fn hide_in_json(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                hide_in_json(item);
            }
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                if value.is_string() && is_secret_name(name) {
                    *value = HIDDEN.into();
                }
                hide_in_json(value);
            }
        }
        _ => {}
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
}
