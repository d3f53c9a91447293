//! The built-in tasks that tests can run without a data set.

use serde_json::{Value, json};

pub const GENERATED: &str = "passkey,number-string,kv-retrieval,math-find,math-calc,code-run,\
                             niah-single-1,niah-single-2,niah-single-3,niah-multikey-1,\
                             niah-multikey-2,niah-multikey-3,niah-multivalue,niah-multiquery,\
                             variable-tracking,common-words,frequent-words,recite,ladder";

/// A task, a model-written row in its published schema, and a right answer.
pub fn tasks_with_rows() -> Vec<(&'static str, Value, &'static str)> {
    let row = |input: &str, answer: Value| {
        json!({
            "id": 0,
            "context": "A short text.",
            "input": input,
            "answer": answer,
            "options": ["cat", "dog", "owl", "bee"],
        })
    };
    vec![
        ("passkey", row("The key?", json!(["01234"])), " 01234."),
        (
            "kv_retrieval",
            row("\nKey: a\nIt is: ", json!(["b-1"])),
            "\"b-1\"",
        ),
        (
            "math_find",
            row("The largest number of the list is", json!([9])),
            "9",
        ),
        ("math_calc", row("", json!([[3, 5]])), "[3, 5]"),
        (
            "code_run",
            row("Give func_12(-3).", json!([-7])),
            "It is -7.",
        ),
        ("code_debug", row("", json!(["owl"])), "C."),
        (
            "longbook_choice_eng",
            row("Who barks?", json!(["dog"])),
            "The answer is B",
        ),
        (
            "longbook_sum_eng",
            row("", json!(["A dog barks."])),
            "a dog barks",
        ),
        (
            "longbook_qa_eng",
            row("Who barks?", json!(["the dog", "hound"])),
            "Dog.",
        ),
        (
            "longbook_qa_chn",
            row("谁在叫？", json!(["小狗"])),
            "小狗。",
        ),
        (
            "longdialogue_qa_eng",
            row("", json!(["CAPTAIN"])),
            "the Captain",
        ),
        (
            "gsm8k",
            json!({
                "question": "What is 600 + 600?",
                "answer": "600 + 600 = <<600+600=1200>>1200\n#### 1,200",
            }),
            "Twice 600.\n#### 1200",
        ),
    ]
}
