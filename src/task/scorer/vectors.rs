//! Our scorers against values from the published ones.

use serde_json::Value;

use super::overlap::RougeVariant;
use super::{chrf, delta_chrf, overlap};

fn rows(name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(format!(
        "{}/data/vectors/{name}",
        std::env::var("PARIBENCH_REFERENCE").unwrap()
    ))
    .unwrap();
    let rows = Vec::from_iter(
        text.trim_end()
            .split('\n')
            .map(|line| serde_json::from_str(line).unwrap()),
    );
    assert!(rows.len() > 100);
    rows
}

fn assert_close(row: &Value, pointer: &str, ours: f64) {
    let theirs = row.pointer(pointer).and_then(Value::as_f64).unwrap();
    assert!(
        (ours - theirs).abs() < 1e-9,
        "{} {pointer}: {ours} against {theirs}",
        row["source"]
    );
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE"]
fn delta_chrf_is_zeds() {
    for row in rows("edits.jsonl") {
        let [original, expected, actual] =
            ["original", "expected", "actual"].map(|name| row[name].as_str().unwrap());
        let measured = delta_chrf::measure(original, expected, actual);
        assert_close(&row, "/precision", measured.precision);
        assert_close(&row, "/recall", measured.recall);
        assert_close(
            &row,
            "/delta_chrf",
            100.0 * measured.f_score(delta_chrf::BETA),
        );
        assert_close(&row, "/delta_chrf_beta2", 100.0 * measured.f_score(2.0));
    }
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE"]
fn text_measures_are_those_of_the_python_libraries() {
    for row in rows("text.jsonl") {
        let [text, label] = ["prediction", "reference"].map(|name| row[name].as_str().unwrap());
        for (variant, name) in [
            (RougeVariant::One, "1"),
            (RougeVariant::Two, "2"),
            (RougeVariant::L, "L"),
            (RougeVariant::Lsum, "Lsum"),
        ] {
            assert_close(
                &row,
                &format!("/rouge/rouge{name}/f"),
                overlap::rouge(variant, false, text, label),
            );
            assert_close(
                &row,
                &format!("/rouge_stemmed/rouge{name}/f"),
                overlap::rouge(variant, true, text, label),
            );
        }
        assert_close(&row, "/chrf", 100.0 * chrf::chrf(text, label, false));
        assert_close(&row, "/chrf_pp", 100.0 * chrf::chrf(text, label, true));
        assert_close(
            &row,
            "/levenshtein_similarity",
            strsim::normalized_levenshtein(text, label),
        );
        assert_close(
            &row,
            "/indel_similarity",
            overlap::indel_similarity(text, label),
        );
    }
}
