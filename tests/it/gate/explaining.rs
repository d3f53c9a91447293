//! `explain` names the cause of each kind of fault, and none for a healthy pair.

use serde_json::{Value, json};

use crate::support::faulty_engine::{Engine, Fault, SOUND, Trigger, faulty};
use crate::support::launcher;
use crate::support::server::{Server, free_port};
use crate::support::workspace::{Ran, Workspace};

const LADDER: &str = "quick-parity --task ladder --lengths 32,300 --gate";
const REQUESTS: &str = "--task requests --data chats.jsonl --warmup 0 --gate";

struct Gated {
    workspace: Workspace,
    _servers: Vec<Server>,
}

fn gated(engines: &[Engine], work: &str) -> Gated {
    let (workspace, servers) = (
        Workspace::new(),
        Vec::from_iter(engines.iter().map(|engine| engine.serve())),
    );
    let row = |number| json!({"messages": [{"role": "user", "content": format!("classified-{number} {}ask-{number}", "so ".repeat(110))}]});
    workspace.write_rows("chats.jsonl", (0..16).map(row));
    let backends = ["a", "b", "c"]
        .iter()
        .zip(&servers)
        .map(|(name, server)| format!(" --backend {name}={}", server.url));
    workspace.run(&format!(
        "run {work} --out run{}",
        String::from_iter(backends)
    ));
    Gated {
        workspace,
        _servers: servers,
    }
}

#[track_caller]
fn explained(workspace: &Workspace, flags: &str, cause: &str) -> Value {
    let found = workspace
        .run(&format!("explain run --format json {flags}"))
        .exits(0)
        .json();
    assert_eq!(
        found["cause"],
        cause,
        "{:#}\n{:#}",
        found["experiments"],
        workspace.json("run/summary.json")["checks"]
    );
    assert!(
        found["uncached_tokens"].as_u64()
            <= found["gate_uncached_tokens"]
                .as_u64()
                .map(|tokens| 2 * tokens)
    );
    found
}

#[track_caller]
fn names(fault: Fault, trigger: Trigger, work: &str, cause: &str) -> Value {
    explained(
        &gated(&[SOUND, faulty(fault, trigger)], work).workspace,
        "",
        cause,
    )
}

#[test]
fn a_fault_in_the_arithmetic_is_told_by_its_shape() {
    for (fault, cause) in [
        (Fault::Logits, "weights"),
        (Fault::Positions, "positions"),
        (Fault::Attention, "attention"),
        (Fault::LogitScale, "logit_scale"),
        (Fault::CoarseRounding, "precision"),
    ] {
        assert_eq!(
            names(fault, Trigger::Always, LADDER, cause)["onset_tokens"],
            Value::Null
        );
    }
}

#[test]
fn an_onset_is_found_to_the_token_and_its_commands_show_it() {
    let Gated {
        workspace,
        _servers,
    } = gated(&[SOUND, faulty(Fault::Logits, Trigger::Length)], LADDER);
    workspace
        .run("report run")
        .says(&["`paribench explain run`"]);
    let found = explained(&workspace, "", "onset");
    assert_eq!(found["onset_tokens"], 101);
    let sentence = "agrees up to 100 tokens and departs from token 101 on";
    for file in ["run/explain.md", "run/report.html"] {
        assert!(workspace.read(file).contains(sentence), "{file}");
    }
    assert!(workspace.read("run/explain.jsonl").lines().count() > 50);

    let script = found["reproduce"].as_str().unwrap();
    let replies = Ran::of(
        workspace
            .command("sh")
            .args(["-c", script])
            .spawn()
            .unwrap(),
    )
    .exits(0)
    .out;
    let likeliest = |rest: &str| {
        rest.split(']')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            .exp()
    };
    let shown = Vec::from_iter(replies.split("\"token_logprobs\":[").skip(1).map(likeliest));
    let told = [0, 1].map(|side| {
        found["specimen"]["distributions"][side][0][1]
            .as_f64()
            .unwrap()
    });
    assert!(
        (shown[0] - told[0]).abs() < 1e-6
            && (shown[1] - told[1]).abs() < 1e-6
            && told[0] != told[1]
    );
}

#[test]
fn a_fault_that_needs_a_condition_is_told_by_it() {
    names(Fault::Logits, Trigger::Load(4), LADDER, "load");
    names(Fault::Logits, Trigger::CacheHit, LADDER, "cache");
    names(Fault::Logits, Trigger::Depth(4), LADDER, "decode");
}

#[test]
fn a_fault_around_the_model_is_in_the_prompt_or_in_the_text() {
    for (fault, trigger, cause) in [
        (Fault::Template, Trigger::Always, "prompt"),
        (Fault::SecondBos, Trigger::Always, "prompt"),
        (Fault::Detokenizer, Trigger::Always, "text"),
        (Fault::Parser, Trigger::NoLogprobs, "text"),
        (Fault::EndsEarly, Trigger::Always, "text"),
        (Fault::RunsOn, Trigger::Always, "text"),
    ] {
        names(fault, trigger, REQUESTS, cause);
    }
}

#[test]
fn what_fits_no_cause_is_unknown() {
    for (trigger, finding) in [
        (Trigger::NoLogprobs, "only when no logprobs"),
        (Trigger::Depth(8), "does not pick its own likeliest"),
    ] {
        assert!(
            names(Fault::Picks, trigger, REQUESTS, "unknown")["finding"]
                .as_str()
                .unwrap()
                .contains(finding)
        );
    }
}

#[test]
fn a_healthy_pair_has_none_whatever_its_gate_said() {
    for work in [
        LADDER,
        REQUESTS,
        "--task ladder --lengths 32 --max-kl 0.000001",
        "--task ladder --lengths 32 --samples 3 --gate",
    ] {
        names(Fault::None, Trigger::Always, work, "none");
    }
}

#[test]
fn a_fault_that_has_been_mended_does_not_come_again() {
    let (gated, mended) = (
        gated(&[SOUND, faulty(Fault::Logits, Trigger::Always)], LADDER),
        SOUND.serve(),
    );
    explained(
        &gated.workspace,
        &format!("--backend b={}", mended.url),
        "none",
    );
}

#[test]
fn the_baseline_is_named_where_it_is_the_odd_one() {
    let healthy = Engine { build: 2, ..SOUND };
    let of_three = gated(
        &[faulty(Fault::Logits, Trigger::Always), SOUND, healthy],
        LADDER,
    );
    assert_eq!(
        explained(&of_three.workspace, "", "weights")["odd_backend"],
        "a"
    );
    let with_itself = gated(&[faulty(Fault::Logits, Trigger::CacheHit), SOUND], LADDER);
    assert_eq!(
        explained(&with_itself.workspace, "", "cache")["odd_backend"],
        "a"
    );
}

#[test]
fn the_report_holds_nothing_of_the_users_requests() {
    for fault in [Fault::Logits, Fault::Parser, Fault::Picks] {
        let Gated {
            workspace,
            _servers,
        } = gated(&[SOUND, faulty(fault, Trigger::Length)], REQUESTS);
        workspace.run("explain run").exits(0);
        let ids = crate::support::language_model::tokenize("classified-0 so")[1].to_string();
        for file in ["run/explain.md", "run/explain.json"] {
            let text = workspace.read(file);
            assert!(
                text.contains("candidate")
                    && !text.contains("classified")
                    && !text.contains(&format!("{ids},{ids},")),
                "{text}"
            );
        }
    }
}

#[test]
fn a_stored_baseline_gives_the_shape_by_its_rungs_and_a_live_one_the_token() {
    let (workspace, [a, b]) = (
        Workspace::new(),
        [SOUND, faulty(Fault::Logits, Trigger::Length)].map(Engine::serve),
    );
    workspace
        .run_on(
            &a,
            "quick-parity --task ladder --lengths 32,64,300 --out good",
        )
        .exits(0);
    workspace.run("baseline good --out stored").exits(0);
    workspace
        .run_on(&b, "--baseline stored --gate --out run")
        .exits(1);
    let sent = a.seen().len();
    let found = explained(&workspace, "", "onset");
    assert!(
        found["onset_tokens"].is_null()
            && found.to_string().contains("--backend baseline=URL")
            && a.seen().len() == sent
    );
    assert_eq!(
        explained(
            &workspace,
            &format!("--backend baseline={}", a.url),
            "onset"
        )["onset_tokens"],
        101
    );
}

#[test]
fn the_one_flag_that_matters_is_found_among_five() {
    let ([good, bad], port) = (
        [SOUND, faulty(Fault::Positions, Trigger::Always)].map(Engine::serve),
        free_port(),
    );
    let workspace = Workspace::new();
    let choice = format!(
        "TARGET={}; case \"$*\" in *'--rope 5'*) TARGET={};; esac",
        good.url, bad.url
    );
    workspace.write("serve.sh", format!("{choice}\n{}", launcher::command(port)));
    let backend = |name: &str, flags: &str| {
        format!(
            "[[backend]]\nname = '{name}'\nurl = 'localhost:{port}'\nlaunch.command = 'sh \
             serve.sh {flags}'\n"
        )
    };
    let work = "task = 'ladder'\nlengths = [300]\nconcurrency = 8\ngate = true\n";
    workspace.write(
        "suite.toml",
        work.to_owned()
            + &backend("a", "--batch 1 --rope 9 --eager")
            + &backend("b", "--batch 2 --rope 5 --threads 3 --seed 4"),
    );
    workspace
        .run("run suite.toml --samples 16 --out run")
        .exits(1);
    assert_eq!(
        explained(&workspace, "", "positions")["flags"],
        json!(["--rope 5"])
    );
}
