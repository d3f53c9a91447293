//! Files as people save them.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use serde_json::{Value, json};

use crate::support::workspace::{Ran, Workspace};

const TASK: &str = "scorers = ['exact']\ntemplate = '''\nQ: {{ question }}\nA:'''\n";
const JSONL: &str = "{\"id\": \"1\", \"question\": \"Café, or thé?\", \"answer\": \
                     \"7\"}\n{\"id\": \"2\", \"question\": \"Two\\nlines\", \"answer\": \"8\"}\n";
const CSV: &str = "id,question,answer\n1,\"Café, or thé?\",7\n2,\"Two\nlines\",8\n";

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn parquet(compression: Compression) -> Vec<u8> {
    let schema = "message rows { required binary id (UTF8); required binary question (UTF8); \
                  required binary answer (UTF8); }";
    let mut writer = SerializedFileWriter::new(
        Vec::new(),
        Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap()),
        Arc::new(
            WriterProperties::builder()
                .set_compression(compression)
                .build(),
        ),
    )
    .unwrap();
    let mut group = writer.next_row_group().unwrap();
    for values in [["1", "2"], ["Café, or thé?", "Two\nlines"], ["7", "8"]] {
        let mut column = group.next_column().unwrap().unwrap();
        column
            .typed::<ByteArrayType>()
            .write_batch(&values.map(ByteArray::from), None, None)
            .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.into_inner().unwrap()
}

fn dry_run(task: impl AsRef<[u8]>, name: &str, data: impl AsRef<[u8]>, flags: &str) -> Ran {
    let workspace = Workspace::new();
    workspace.write("task.toml", task);
    workspace.write(name, data);
    workspace.run(&format!(
        "run --task task.toml --data {name} --dry-run {flags}"
    ))
}

#[test]
fn every_way_of_saving_gives_the_clean_files_prompts() {
    let clean = dry_run(TASK, "rows.jsonl", JSONL, "")
        .exits(0)
        .says(&["Q: Café, or thé? A:"])
        .out;
    let array =
        serde_json::to_string_pretty(&crate::support::workspace::json_lines(JSONL)).unwrap();
    let resaved = |text: &str| {
        [
            format!("\u{feff}{text}").into(),
            text.replace('\n', "\r\n").into(),
            utf16(text),
            format!("\n{text}\n\n").into(),
            text.trim_end().into(),
        ]
    };
    let mut files: Vec<(&str, Vec<u8>)> = vec![
        ("rows.jsonl", array.into()),
        (
            "rows.jsonl",
            JSONL
                .replace("\"7\"", "7")
                .replace("\"1\"", "1")
                .replace("question", "Question")
                .into(),
        ),
        ("rows.jsonl.gz", gzip(JSONL)),
        (
            "rows.csv",
            "id;question;answer\n1;Café, or thé?;7\n2;\"Two\nlines\";8\n".into(),
        ),
        (
            "rows.tsv",
            "id\tquestion\tanswer\n1\tCafé, or thé?\t7\n2\t\"Two\nlines\"\t8\n".into(),
        ),
        (
            "rows.csv",
            format!(
                "Quiz export,,\n\n{}",
                CSV.replace("id,question,answer", "ID, Question ,ANSWER")
            )
            .into(),
        ),
        (
            "rows.csv",
            "id; answer; question\n1; 7; Café, or thé?\n2; 8;\"Two\nlines\"\n".into(),
        ),
        (
            "rows.csv",
            CSV.replace("answer", "answer,")
                .replace(",7", ",7,")
                .replace(",8", ",8,check this")
                .into(),
        ),
        ("rows.parquet", parquet(Compression::SNAPPY)),
        (
            "rows.parquet",
            parquet(Compression::GZIP(Default::default())),
        ),
        (
            "rows.parquet",
            parquet(Compression::ZSTD(Default::default())),
        ),
    ];
    files.extend(
        resaved(JSONL)
            .map(|data| ("rows.jsonl", data))
            .into_iter()
            .chain(resaved(CSV).map(|data| ("rows.csv", data))),
    );
    for (name, data) in files {
        assert_eq!(
            dry_run(TASK, name, &data, "").exits(0).out,
            clean,
            "{}",
            String::from_utf8_lossy(&data)
        );
    }
    for task in &resaved(TASK) {
        assert_eq!(dry_run(task, "rows.jsonl", JSONL, "").exits(0).out, clean);
    }
}

#[test]
fn a_bad_row_is_named_with_its_line_and_a_remedy() {
    for (third_line, words) in [
        (
            "{\"id\": 3, \"answer\": 1}".into(),
            ["no `question`", "[fields]"],
        ),
        (
            "{\"id\": 1, \"question\": 1, \"answer\": 1}".into(),
            ["id `1`", "rows.jsonl:1"],
        ),
        (
            "{\"id\": 3, \"quest".into(),
            ["not valid JSON", "--skip-bad-rows"],
        ),
        (
            format!("{{\"a\": {}", "[".repeat(100_000)),
            ["not valid JSON", "recursion"],
        ),
    ] {
        dry_run(TASK, "rows.jsonl", format!("{JSONL}{third_line}"), "").refuses(&[
            "rows.jsonl:3",
            words[0],
            words[1],
        ]);
    }
    dry_run(
        TASK,
        "rows.jsonl",
        format!("{JSONL}oops"),
        "--skip-bad-rows",
    )
    .exits(0)
    .says(&["rows.jsonl:3", "skipped"]);
    dry_run(TASK, "rows.csv", b"question,answer\nCaf\xe9,1\n", "")
        .refuses(&["rows.csv:2", "UTF-8"]);
    dry_run(TASK, "rows.csv", "question, answer\nWhy?, \"so\"\n", "")
        .refuses(&["rows.csv:2", "space before its opening quote"]);
    dry_run(TASK, "rows.csv", "", "").refuses(&["no rows"]);
}

#[test]
fn a_file_that_would_be_misread_is_refused() {
    let numbers = TASK.replace("exact", "number");
    let cut_short = gzip(&JSONL.repeat(100_000))[..20_000].to_vec();
    let cases: [(&str, &str, &[u8], [&str; 2]); 9] = [
        (
            TASK,
            "rows.csv",
            b"question,answer\na,1\nb,\"2\nc,3\n",
            ["line 3", "quote"],
        ),
        (
            TASK,
            "rows.tsv",
            b"question\tanswer\n\"Hamlet\" is by?\tHim\n",
            ["line 2", "quote"],
        ),
        (
            TASK,
            "rows.csv",
            b"question,answer\na,['b']\n",
            ["rows.csv:2", "list of labels"],
        ),
        (
            TASK,
            "rows.json",
            br#"{"question": ["a", "b"], "answer": ["1", "2"]}"#,
            ["columns", "records"],
        ),
        (
            TASK,
            "rows.jsonl",
            br#"{"question": "a", "answer": {"text": ["b"]}}"#,
            ["an object", "[fields]"],
        ),
        (
            &numbers,
            "rows.csv",
            b"question;answer\na;3,5\n",
            ["rows.csv:2", "1234.5"],
        ),
        (
            &numbers,
            "rows.csv",
            b"question,answer\na,1/2\n",
            ["rows.csv:2", "1234.5"],
        ),
        (
            TASK,
            "rows.jsonl",
            b"oops\n",
            ["no row", "leave out --skip-bad-rows"],
        ),
        (
            "template = '{{ x }}'\n[fields]\nx = 'question'\nmax-tokens = 7",
            "rows.jsonl",
            JSONL.as_bytes(),
            ["`max-tokens`", "above"],
        ),
    ];
    for (task, name, data, words) in cases {
        dry_run(task, name, data, "--skip-bad-rows").refuses(&words);
    }
    let without_ids = format!("{TASK}[fields]\nid = 'none'");
    dry_run(without_ids, "rows.jsonl.gz", cut_short, "").refuses(&["cannot read rows.jsonl.gz"]);
}

#[test]
fn a_value_of_the_wrong_shape_is_told_how_to_write_it() {
    for key in ["data", "fields", "generator", "extract", "conversation"] {
        dry_run(format!("{key} = 'x'"), "rows.jsonl", JSONL, "")
            .refuses(&[".toml:1", "a table; write it as"]);
    }
    dry_run("scorers = 'exact'", "rows.jsonl", JSONL, "")
        .refuses(&[".toml:1", "a list; put it in"]);
    let workspace = Workspace::new();
    workspace.write("suite.toml", "[[backend]]\nname = 'a'\nlaunch = 'serve'");
    workspace
        .run("run suite.toml --dry-run")
        .refuses(&["suite.toml:3", "a table; write it as"]);
}

#[test]
fn labels_as_data_frames_write_them_are_scored_like_clean_ones() {
    let workspace = Workspace::new();
    workspace.write_echo_task(1);
    workspace.write(
        "lists.csv",
        "id,pred,label\n0, 71432.,['71432']\n1, 5.,\"[\"\"5\"\"]\"\n2, 6.,['7']\n",
    );
    workspace.write_rows(
        "floats.jsonl",
        ["4", "4.0", "5"].map(|pred| json!({"pred": pred, "label": 4.0})),
    );
    workspace.write("exponent.csv", "id,pred,label\n0,71432,7.1432E+04\n");
    workspace
        .run("score --task passkey exponent.csv")
        .refuses(&["exponent.csv:2", "plain number"]);
    for given in ["--task passkey lists.csv", "--task echo.toml floats.jsonl"] {
        assert_eq!(
            workspace
                .run(&format!("score {given} --format json"))
                .exits(0)
                .result()["score"]["mean"],
            2.0 / 3.0
        );
    }
}

#[test]
fn a_template_files_last_line_end_is_no_part_of_the_prompt() {
    let workspace = Workspace::new();
    workspace.write_echo_task(1);
    workspace.write("words.jinja", "After {{ question }} comes\r\n");
    let ran = workspace.run("run --task echo.toml --template words.jinja --dry-run --format json");
    assert_eq!(ran.each("first_samples", "/prompt/text"), ["After 0 comes"]);
}

#[test]
fn a_damaged_parquet_file_never_panics() {
    let whole = parquet(Compression::UNCOMPRESSED);
    for place in (4..whole.len()).step_by(2) {
        let mut damaged = whole.clone();
        damaged[place] ^= 0x55;
        let ran = dry_run(TASK, "rows.parquet", damaged, "");
        assert!(
            matches!(ran.code, Some(0 | 2)) && !ran.err.contains("panicked"),
            "byte {place}: {}",
            ran.err
        );
    }
}

#[test]
fn rows_with_and_without_options_all_load() {
    let rows = "{\"context\": \"a\", \"input\": \"b\", \"answer\": \"1\", \"options\": \
                []}\n{\"content\": \"a\", \"input\": \"b\", \"answer\": [2]}";
    let passkey = Workspace::new().run("tasks passkey").out;
    assert_eq!(
        dry_run(passkey, "rows.jsonl", rows, "--format json")
            .exits(0)
            .json()["totals"]["requests"],
        2
    );
}

#[test]
fn samples_are_a_seeded_draw_and_never_the_first_rows() {
    let rows: String = (0..500)
        .map(|id| format!("{}\n", json!({"id": id, "question": id, "answer": id})))
        .collect();
    let drawn = |seed: u32| -> Vec<Value> {
        dry_run(
            TASK,
            "rows.jsonl",
            &rows,
            &format!("--samples 2 --seed {seed} --format json"),
        )
        .each("first_samples", "/sample")
    };
    assert!(drawn(1) == drawn(1) && drawn(1) != drawn(2) && drawn(1) != ["0", "1"]);
}
