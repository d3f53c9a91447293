use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::model::{Mark, Reference, Score};
use crate::task::{self, TASKS};

fn scoring(task: &str) -> Scoring {
    task::load(task, &[])
        .unwrap()
        .0
        .scoring(Revision::default())
}

fn score(scoring: &Scoring, output: &str, answer: Value, original: Option<&str>) -> Score {
    let reference = Reference {
        answer,
        original: original.map(String::from),
        ..Reference::default()
    };
    scoring
        .score(&[ScorerInput {
            sample: "0",
            backend: "a",
            output,
            calls: &[],
            reached_limit: false,
            reference: &reference,
        }])
        .unwrap()
        .remove(0)
}

fn edit(task: &str, original: &str, expected: &str, output: &str) -> ([f64; 3], Vec<Mark>) {
    let score = score(&scoring(task), output, json!(expected), Some(original));
    (
        ["delta_chrf", "exact_match", "added_line_f1"].map(|metric| score.values[metric]),
        score.marks,
    )
}

#[test]
fn a_label_is_the_same_in_a_list_as_text_or_as_a_number() {
    let passkey = scoring("passkey");
    let cases = [
        (json!(["71432"]), " 71432."),
        (json!("71432"), " 71432."),
        (json!(71432), " 71432."),
        (json!("71432"), "714320"),
        (json!(71432.0), " 71432."),
    ];
    assert_eq!(
        cases.map(|(label, output)| score(&passkey, output, label, None).values["accuracy"]),
        [1.0, 1.0, 1.0, 0.0, 1.0]
    );
}

#[test]
fn an_edit_is_taken_out_of_its_fence() {
    let (before, after) = ("x = 1\nprint(x)", "x = 2\nprint(x)");
    for output in [
        after.into(),
        format!("Here:\n```python\n{after}\n```\nDone."),
        format!("```\n{before}\n```\nbecomes\n```\n{after}\n```"),
        format!("```py\r\n{after}"),
        format!("```py\n{after}```\nDone."),
        format!(
            "1. Change it:\n   ```py\n   {}\n   ```",
            after.replace('\n', "\n   ")
        ),
    ] {
        assert_eq!(
            edit("instructcoder", before, after, &output),
            ([1.0; 3], vec![]),
            "{output}"
        );
    }
}

#[test]
fn saying_nothing_or_changing_nothing_scores_zero() {
    let (before, after) = ("keep = 1\ndrop = 2", "keep = 1");
    assert_eq!(
        edit("instructcoder", before, after, before),
        ([0.0; 3], vec![Mark::Unchanged])
    );
    assert_eq!(
        edit("instructcoder", before, after, " \n"),
        ([0.0; 3], vec![Mark::Empty])
    );
    assert_eq!(
        edit("instructcoder", before, after, "```\n```"),
        ([0.0; 3], vec![Mark::Empty])
    );
    let with_usage = format!("```py\n{before}\n```\nRun it:\n```sh\npython a.py\n```");
    assert_eq!(
        edit("instructcoder", before, after, &with_usage),
        ([0.0; 3], vec![Mark::Unchanged])
    );
    let copied = score(
        &scoring("instructcoder"),
        before,
        json!(after),
        Some(before),
    );
    assert!(
        copied.values["rouge_l"] > 0.5
            && copied.values["rouge_l"] == copied.unchanged_input["rouge_l"]
    );
}

#[test]
fn a_next_edit_is_judged_on_its_region_and_no_change_can_be_right() {
    let excerpt = |region: &str| {
        format!("```a.py\nhead\n<|editable_region_start|>\n{region}\n<|editable_region_end|>\n```")
    };
    let before = excerpt("total<|user_cursor_is_here|> = 0\nt += 1");
    let after = excerpt("total = 0\ntotal += 1");
    assert_eq!(
        edit(
            "zeta",
            &before,
            &after,
            "other\n<|editable_region_start|>\ntotal = 0\ntotal += 1\n"
        ),
        ([1.0; 3], vec![])
    );
    assert_eq!(
        edit("zeta", &before, &after, &before),
        ([0.0; 3], vec![Mark::Unchanged])
    );
    assert_eq!(
        edit("zeta", &before, &excerpt("total = 0\nt += 1"), &before),
        ([1.0; 3], vec![Mark::Unchanged, Mark::NoOp])
    );
    assert_eq!(edit("zeta", &before, &before, "").0, [0.0; 3]);
    assert_eq!(
        edit(
            "zeta",
            &before,
            &after,
            "<|editable_region_end|>x<|editable_region_start|>"
        ),
        ([0.0; 3], vec![Mark::Malformed])
    );
}

#[test]
fn each_general_scorer_tells_right_from_wrong() {
    for (scorer, label, right, wrong) in [
        (json!("exact"), json!("Paris"), " Paris\n", "paris"),
        (
            json!({"kind": "contains", "ignore-case": true}),
            json!(["Paris", "Lutetia"]),
            "It is PARIS.",
            "Rome",
        ),
        (
            json!({"kind": "regex", "pattern": "<(.*)>"}),
            json!("7"),
            "8 or <7>",
            "7 or <8>",
        ),
        (
            json!("number"),
            json!("#### -1,200"),
            "3-4 gives -$1200.00",
            "1200",
        ),
        (json!("number"), json!(0.0000001), "0.0000001", "7"),
        (json!("number"), json!("1500"), "about 1.5e3", "3"),
        (
            json!("choice"),
            json!("B"),
            "Option A is wrong. The answer is B.",
            "The answer is A because B is wrong.",
        ),
        (
            json!("choice"),
            json!("C"),
            "Answer: I think it is C",
            "Answer: A because C is wrong",
        ),
        (
            json!("choice"),
            json!("D"),
            "Answer: A good choice is D",
            "Answer: A",
        ),
        (
            json!("choice"),
            json!("A"),
            "Answer: A red one",
            "A red one",
        ),
        (json!("gsm8k"), json!("so\n#### 18"), "#### 18", "#### 18.0"),
        (
            json!("choice"),
            json!(["blue", "B"]),
            "A good guess: the answer is (B).",
            "A. red",
        ),
        (json!("f1"), json!("the red fox"), "Fox, red!", "dog"),
        (json!("chrf"), json!("abcdef"), "abc def", "xyz"),
        (json!("edit-similarity"), json!("abc"), "abc", "xyz"),
        (
            json!({"kind": "command", "command": "sed 's/.*yes.*/1/; /^1$/!s/.*/0/'"}),
            json!(null),
            "yes",
            "no",
        ),
    ] {
        let scoring = Scoring::from_stored(&json!({"scorers": [scorer]})).unwrap();
        let values = [right, wrong].map(|output| {
            score(&scoring, output, label.clone(), None)
                .values
                .into_values()
                .sum::<f64>()
        });
        assert_eq!(values, [1.0, 0.0], "{scorer}");
    }
}

proptest! {
    #![proptest_config(crate::seed::property_config(64))]

    #[test]
    fn every_scorer_stays_between_zero_and_one(texts in prop::array::uniform3("(\\PC|[\n `ABx0-9.#-]|```|answer is|<\\|editable_region_(start|end)\\|>){0,30}")) {
        static ALL: std::sync::LazyLock<Vec<Scoring>> = std::sync::LazyLock::new(|| {
            let general = json!({
                "scorers": ["choice", "f1", "chrf", "edit-similarity", {"kind": "chrf", "words": true}, {"kind": "edit-similarity", "indel": true}],
            });
            TASKS.iter().map(|(name, _)| scoring(name)).filter(|scoring| !scoring.executes()).chain(Scoring::from_stored(&general)).collect()
        });
        let [output, label, original] = &texts;
        for scoring in ALL.iter() {
            let reference = Reference { answer: json!([label, "B"]), original: scoring.needs_original().then(|| original.clone()), ..Reference::default() };
            let answer = ScorerInput { sample: "0", backend: "a", output, calls: &[], reached_limit: false, reference: &reference };
            let case = scoring.case(&answer);
            // Before the clamp, which would hide a fault.
            for value in scoring.scorers.iter().map(|scorer| scorer.kind.value(&case.text, &case, scoring.revision)) {
                prop_assert!((0.0..=1.0 + 1e-12).contains(&value), "{value}");
            }
        }
    }
}
