//! A small tokenizer, written as the hub stores one.

use serde_json::{Value, json};

use crate::support::workspace::Workspace;

/// It adds a beginning-of-sequence token, and decoding does not give back what was encoded.
pub fn write_tokenizer(workspace: &Workspace) {
    let words = (0..676u32).map(|n| {
        format!(
            "▁w{}{}",
            char::from(b'a' + (n / 26) as u8),
            char::from(b'a' + (n % 26) as u8)
        )
    });
    let tokens = ["<s>", "<unk>", "ing", "▁Upper", "▁the"]
        .map(String::from)
        .into_iter()
        .chain(words);
    let vocabulary: serde_json::Map<String, Value> = tokens
        .zip(0..)
        .map(|(token, id)| (token, json!(id)))
        .collect();
    let sequence = json!({"Sequence": {"id": "A", "type_id": 0}});
    let file = json!({
        "added_tokens": [{"id": 0, "content": "<s>", "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        "post_processor": {
            "type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, sequence], "pair": [sequence],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
    });
    workspace.write("tokenizer/tokenizer.json", file.to_string());
    let template = "{{ bos_token }}{% for message in messages %}{{ message.role }} : {{ \
                    message.content }} {% endfor %}assistant :";
    workspace.write(
        "tokenizer/tokenizer_config.json",
        json!({"bos_token": "<s>", "chat_template": template}).to_string(),
    );
}
