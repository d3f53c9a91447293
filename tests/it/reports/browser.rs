//! The page in headless Chromium.

use serde_json::{Value, json};

use crate::support::hostile::{HOSTILE, hostile_run};
use crate::support::workspace::{Ran, Workspace, repository};

/// Uses each filter as a reader would, and leaves what it saw in the page's title.
const VISIT: &str = r#"<script>
const seen = {};
const cards = () => document.querySelectorAll("article").length;
for (const filter of [...document.querySelectorAll("[name=filter]")].reverse()) {
  filter.click();
  while (!document.getElementById("more").hidden) document.getElementById("more").click();
  seen[filter.value] = cards();
}
seen.text = document.querySelector("article").textContent;
form.elements.search.value = "no sample says this";
form.dispatchEvent(new Event("input"));
seen.searched = cards();
seen.requests = performance.getEntriesByType("resource").length;
seen.overflows = document.documentElement.scrollWidth > innerWidth;
document.title = encodeURIComponent(JSON.stringify(seen)).replaceAll("%", "_x_");
</script>"#;

fn visit(workspace: &Workspace, page: &str) -> Value {
    workspace.write("page.html", page.replace("</body>", VISIT));
    let mut chromium = workspace.command("chromium");
    chromium.args([
        "--headless",
        "--dump-dom",
        "--enable-logging=stderr",
        "--window-size=500,900",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    // Chromium refuses to sandbox itself as root.
    let is_root =
        std::os::unix::fs::MetadataExt::uid(&workspace.path("page.html").metadata().unwrap()) == 0;
    chromium
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!(
            "--user-data-dir={}",
            workspace.path("profile").display()
        ));
    let ran = Ran::of(
        chromium
            .arg(workspace.path("page.html"))
            .spawn()
            .expect("chromium is installed"),
    )
    .exits(0);
    assert!(!ran.err.contains("CONSOLE"), "{}", ran.err);
    let mut parts = ran
        .out
        .split("title>")
        .nth(1)
        .unwrap()
        .trim_end_matches("</")
        .split("_x_");
    let mut bytes = Vec::from(parts.next().unwrap());
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    let seen: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(
        (&seen["requests"], &seen["overflows"], &seen["searched"]),
        (&json!(0), &json!(false), &json!(0))
    );
    seen
}

#[test]
#[ignore = "needs chromium"]
fn filters_work_without_console_errors_or_requests() {
    let (workspace, run) = (Workspace::new(), repository("reports/quantisation"));
    let seen = visit(
        &workspace,
        &workspace
            .run(&format!("compare {run} --format html"))
            .exits(0)
            .out,
    );
    let compared = workspace.run(&format!("compare {run} --format json"));
    let total = |pointer: &str| {
        compared
            .each("comparisons", pointer)
            .iter()
            .map(|value| {
                value
                    .as_array()
                    .map_or(value.as_u64().unwrap_or(0), |ids| ids.len() as u64)
            })
            .sum::<u64>()
    };
    assert_eq!(
        [
            &seen["all"],
            &seen["diverged"],
            &seen["flipped"],
            &seen["failed"]
        ],
        [
            total("/pairs"),
            total("/parity/diverged"),
            total("/score/lost") + total("/score/gained"),
            0
        ]
    );
    assert!(
        total("/parity/diverged") > 0
            && seen["wrong"].as_u64().unwrap() >= seen["flipped"].as_u64().unwrap()
    );
}

#[test]
#[ignore = "needs chromium"]
fn hostile_text_is_shown_as_text() {
    let workspace = hostile_run();
    assert!(
        visit(&workspace, &workspace.read("run/report.html"))["text"]
            .as_str()
            .unwrap()
            .contains(HOSTILE)
    );
}
