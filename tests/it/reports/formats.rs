//! Each format, on a stored format 1 run that must stay readable, and on hostile text.

use crate::support::hostile::hostile_run;
use crate::support::workspace::{Workspace, repository};

fn stored() -> String {
    repository("tests/fixtures/format-1")
}

#[test]
fn snapshots() {
    let workspace = Workspace::new();
    // The last digits of logarithms differ between systems.
    let long_fraction = regex::Regex::new(r"(\.[0-9]{8})[0-9]+").unwrap();
    let of_runs = [
        "table",
        "json",
        "markdown",
        "junit",
        "csv",
        "csv-requests",
        "predictions",
        "benchmark-bigger",
        "benchmark-smaller",
    ];
    std::os::unix::fs::symlink(stored(), workspace.path("run")).unwrap();
    let of_gates = ["table", "json", "markdown", "junit", "csv", "html"];
    for (command, limits, code, formats) in [
        ("report", "", 0, &of_runs[..]),
        (
            "gate",
            "--max-diverged 0 --max-slowdown 5",
            1,
            &of_gates[..],
        ),
    ] {
        for format in formats {
            let out = workspace
                .run(&format!("{command} run {limits} --format {format}"))
                .exits(code)
                .out;
            let out = long_fraction.replace_all(&out, "$1");
            insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, { insta::assert_snapshot!(format!("{command}-{format}"), out) });
        }
    }
}

#[test]
fn the_stored_run_can_be_scored_again_shown_and_exported() {
    let workspace = Workspace::new();
    for file in crate::support::workspace::files_under(stored().as_ref()) {
        workspace.write(
            &format!("run/{}", file.file_name().unwrap().display()),
            std::fs::read(&file).unwrap(),
        );
    }
    let before = workspace.run("report run --format json").exits(0).out;
    let rescored = workspace.run("score run --format json").exits(0).out;
    assert_eq!(
        rescored.replace("\"revision\": \"3\"", "\"revision\": \"1\""),
        before
    );
    assert_eq!(
        workspace.run("resume run --format json").exits(0).out,
        rescored
    );
    workspace
        .run("show run 0 --task passkey")
        .exits(0)
        .says(&["pass key"]);
    workspace
        .run(&format!(
            "compare {} run",
            repository("tests/fixtures/format-1-baseline")
        ))
        .exits(0)
        .says(&["identical"]);
}

#[test]
fn the_example_reports_open() {
    for example in ["engines", "quantisation"] {
        let summary = Workspace::new()
            .run(&format!(
                "report {} --format json",
                repository(&format!("reports/{example}"))
            ))
            .exits(0);
        assert!(summary.result()["score"]["mean"].is_f64());
    }
}

fn rendered(command: &str, format: &str) -> String {
    let ran = hostile_run().run(&format!("{command} run --format {format}"));
    assert!(
        !ran.out.is_empty()
            && !format!("{}{}", ran.out, ran.err).contains(['\x1b', '\u{9b}', '\0']),
        "{command} as {format}"
    );
    ran.out
}

#[test]
fn hostile_text_cannot_drive_a_terminal() {
    assert!(
        rendered("gate", "table").contains(r"\u{1b}[2J")
            && rendered("report", "table").contains(r"@you\u{1b}[0m")
    );
    assert!(
        hostile_run()
            .run("show run =1+1")
            .exits(0)
            .out
            .contains(r"\u{9b}31m")
    );
}

#[test]
fn hostile_text_stays_text_in_markdown() {
    let text = rendered("gate", "markdown");
    let (outside, fenced): (Vec<_>, Vec<_>) = text
        .split("````")
        .enumerate()
        .partition(|(place, _)| place % 2 == 0);
    assert!(fenced.len() == 2 && fenced.iter().all(|(_, diff)| diff.contains("<img")));
    let outside: String = outside.into_iter().map(|(_, part)| part).collect();
    assert!(
        ["<img", "<i>", "</script", "@team", "@you", "```"]
            .iter()
            .all(|raw| !outside.contains(raw)),
        "{outside}"
    );
    let tables = Vec::from_iter(outside.split("\n\n").filter(|part| part.starts_with('|')));
    assert!(tables.len() >= 2);
    for table in tables {
        let columns = Vec::from_iter(
            table
                .lines()
                .map(|line| line.replace("\\|", "").matches('|').count()),
        );
        assert!(columns.len() > 2 && columns.iter().all(|count| *count == columns[0]));
    }
}

#[test]
fn hostile_text_stays_text_in_html_and_xml() {
    let page = rendered("gate", "html");
    assert!(
        !page.contains("<img")
            && !page.contains("<i>")
            && page.matches("</script>").count() == 3
            && page.contains("&lt;img")
    );
    let xml = rendered("gate", "junit");
    assert!(
        !xml.contains("<img")
            && !xml.contains('\u{ffff}')
            && !xml.contains("]]>")
            && xml.contains("&lt;img")
    );
}

#[test]
fn hostile_text_is_no_formula_in_csv() {
    for (command, format) in [
        ("report", "csv"),
        ("report", "csv-requests"),
        ("compare", "csv"),
    ] {
        let text = rendered(command, format);
        let cells = Vec::from_iter(
            csv::Reader::from_reader(text.as_bytes())
                .into_records()
                .flat_map(|row| Vec::from_iter(row.unwrap().iter().map(String::from))),
        );
        assert!(cells.iter().any(|cell| cell.starts_with("'+b|")));
        assert!(
            cells
                .iter()
                .all(|cell| !cell.starts_with(['=', '+', '-', '@']) || cell.parse::<f64>().is_ok())
        );
    }
}

#[test]
fn the_step_summary_is_appended_to() {
    let workspace = Workspace::new().with("GITHUB_STEP_SUMMARY", "summary.md");
    workspace.write("summary.md", "before\n");
    let markdown = workspace
        .run(&format!(
            "compare {} --github-summary --format markdown",
            stored()
        ))
        .exits(0)
        .out;
    assert_eq!(
        workspace.read("summary.md"),
        format!("before\n{markdown}\n")
    );
}
