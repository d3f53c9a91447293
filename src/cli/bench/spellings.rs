//! vLLM's parser takes `_` for `-` in a flag, and `--json-flag.key value` for one key of a JSON
//! object. Clap does its abbreviations.

use std::ffi::OsString;

use serde_json::{Map, Value};

const JSON_FLAGS: [&str; 2] = ["--extra-body", "--chat-template-kwargs"];

/// Rewrites a `bench` command line, and leaves any other as it is.
pub fn as_clap_takes_them(words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_none_or(|command| command != "bench") {
        return words;
    }
    let mut objects = JSON_FLAGS.map(|_| Value::Object(Map::new()));
    let (mut words, mut rewritten) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let Some(text) = word.to_str().filter(|text| text.starts_with("--")) else {
            rewritten.push(word);
            continue;
        };
        let (flag, rest) = text.split_at(text.find(['=', '.']).unwrap_or(text.len()));
        let flag = flag.replace('_', "-");
        let (Some(place), Some(path)) = (
            JSON_FLAGS.iter().position(|own| *own == flag),
            rest.strip_prefix('.'),
        ) else {
            rewritten.push(format!("{flag}{rest}").into());
            continue;
        };
        let (path, value) = match path.split_once('=') {
            Some((path, value)) => (path, value.into()),
            None => (path, words.next().unwrap_or_default()),
        };
        let value = value.to_string_lossy();
        let mut field = &mut objects[place];
        for key in path.split('.') {
            if !field.is_object() {
                *field = Value::Object(Map::new());
            }
            field = &mut field[key];
        }
        *field = serde_json::from_str(&value).unwrap_or(value.into());
    }
    for (flag, object) in JSON_FLAGS.iter().zip(objects) {
        if object != Value::Object(Map::new()) {
            rewritten.push(format!("{flag}={object}").into());
        }
    }
    rewritten
}
