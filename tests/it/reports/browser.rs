//! The page in headless Chromium.

use serde_json::{Value, json};

use crate::support::hostile::{HOSTILE, hostile_run};
use crate::support::server::Server;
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

/// Follows each link of the findings, and looks at what a reader would see.
const LOOK: &str = r##"<script>
const seen = {title: document.title, open: document.querySelectorAll("#findings > ul > li").length, targets: []};
for (const fold of document.querySelectorAll("details")) fold.open = true;
for (const link of document.querySelectorAll("#findings a")) {
  const target = document.getElementById(link.hash.slice(1));
  seen.targets.push([link.textContent, (target.closest("tr") ?? target).textContent]);
}
const isOutside = (cell) => cell.getBoundingClientRect().right > innerWidth;
seen.outside = [...document.querySelectorAll("td")].filter(isOutside).length;
const size = (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
seen.smallest = Math.min(...[...document.querySelectorAll("svg text:not([transform] *)")].map(size));
seen.buttons = [...document.querySelectorAll("pre.commands")].every((own) => own.previousElementSibling.textContent === "Copy");
seen.words = document.body.innerText;
const search = document.getElementById("search");
seen.found = ["n === 0", "Use strict equality"].map((text) => {
  if (!search) return 0;
  search.value = text;
  search.form.dispatchEvent(new Event("input"));
  return document.querySelectorAll("article").length;
});
document.title = encodeURIComponent(JSON.stringify(seen)).replaceAll("%", "_x_");
</script>"##;

fn visit(workspace: &Workspace, page: &str) -> Value {
    let seen = run_script(workspace, page, VISIT, 500);
    assert_eq!(
        (&seen["requests"], &seen["overflows"], &seen["searched"]),
        (&json!(0), &json!(false), &json!(0))
    );
    seen
}

fn run_script(workspace: &Workspace, page: &str, script: &str, width: u32) -> Value {
    workspace.write("page.html", page.replace("</body>", script));
    let mut chromium = workspace.command("chromium");
    chromium.args([
        "--headless",
        "--dump-dom",
        "--enable-logging=stderr",
        &format!("--window-size={width},900"),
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
    serde_json::from_slice(&bytes).unwrap()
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

#[test]
#[ignore = "needs chromium"]
fn each_finding_leads_to_its_own_evidence_in_view_and_readable() {
    let (workspace, run) = (Workspace::new(), repository("reports/quantisation"));
    for command in ["gate", "report", "compare"] {
        let page = workspace.run(&format!("{command} {run} --format html")).out;
        for width in [500, 1280] {
            let seen = run_script(&workspace, &page, LOOK, width);
            for pair in seen["targets"].as_array().unwrap() {
                let [finding, row] = [0, 1].map(|place| pair[place].as_str().unwrap());
                for name in [": KL ", "TTFT ", "TPOT ", "E2E "] {
                    assert!(
                        !finding.contains(name) || row.contains(name.trim_matches([':', ' '])),
                        "{finding}: {row}"
                    );
                }
            }
            assert!(seen["targets"].as_array().unwrap().len() > 5 && seen["open"] == 5);
            assert!(
                seen["outside"] == 0 && seen["smallest"].as_f64() >= Some(12.0),
                "{} {}",
                seen["outside"],
                seen["smallest"]
            );
            assert!(seen["buttons"] == true && seen["title"] != "paribench report");
            assert!(
                seen["found"][0].as_u64() > Some(0) && seen["found"][1].as_u64() > Some(0),
                "{}",
                seen["found"]
            );
            for words in ["tie, diverged", "tok/s, steady", "depth of the needle"] {
                assert!(seen["words"].as_str().unwrap().contains(words), "{words}");
            }
        }
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_history_opens_with_its_shifts_and_names_its_runs() {
    let workspace = Workspace::new();
    workspace.write_echo_task(10);
    for day in 0..8 {
        let server = Server::vllm(move |request| {
            request.answer(&if day < 5 {
                request.prompt()
            } else {
                "no".into()
            })
        });
        crate::gate::history::night(
            &workspace,
            &server,
            &format!("night{day}"),
            day,
            "--task echo.toml",
        );
    }
    let seen = run_script(
        &workspace,
        &workspace.run("history nightly --format html").out,
        LOOK,
        1280,
    );
    let targets = seen["targets"].as_array().unwrap();
    let score = targets
        .iter()
        .find(|pair| pair[0].as_str().unwrap().contains("the score"))
        .unwrap();
    assert!(
        score[1].as_str().unwrap().contains("night3")
            && !score[1].as_str().unwrap().contains("0.5")
    );
}

#[test]
fn of_three_backends_the_fastest_is_named() {
    let workspace = Workspace::new();
    workspace.write_echo_task(2);
    let [a, b, c] = [(); 3].map(|()| Server::vllm(|request| request.answer("a b")).url);
    workspace
        .run(&format!(
            "run --backend a={a} --backend b={b} --backend c={c} --task echo.toml --out run"
        ))
        .exits(0);
    let rates = workspace
        .run("report run --format json")
        .each("results", "/output_tokens_per_s");
    let fastest = (0..3)
        .max_by(|a, b| rates[*a].as_f64().partial_cmp(&rates[*b].as_f64()).unwrap())
        .unwrap();
    workspace.run("report run --format html").says(&[&format!(
        "{} is fastest in 1 of 1 cells, though that may be noise",
        ["a", "b", "c"][fastest]
    )]);
}
