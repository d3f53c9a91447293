//! The rules of `docs/architecture.md` on what may import what.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::support::workspace::{files_under, repository};

/// Each source file's module path and its code, without its tests.
fn modules() -> BTreeMap<Vec<String>, String> {
    let root = repository("src");
    let mut modules = BTreeMap::new();
    for file in files_under(root.as_ref()) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let Some(name) = name.strip_suffix(".rs") else {
            continue;
        };
        let path: Vec<String> = name
            .trim_end_matches("/mod")
            .split('/')
            .map(String::from)
            .collect();
        if !["tests", "simulation", "speed_tests", "recorded"]
            .contains(&path[path.len() - 1].as_str())
        {
            let text = std::fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            modules.insert(path, code.into());
        }
    }
    modules
}

/// The paths that a module names. A group such as `super::{a, b}` gives one for each member.
fn named_paths(own: &[String], code: &str) -> Vec<Vec<String>> {
    let pattern = Regex::new(r"\b(crate|super|self)::((?:\w+::)*)(\w+|\{[^}]*\})").unwrap();
    let mut paths = Vec::new();
    for found in pattern.captures_iter(code) {
        let start = match &found[1] {
            "crate" => &[],
            "super" => &own[..own.len() - 1],
            _ => own,
        };
        for last in found[3].trim_matches(['{', '}', ',', '\n', ' ']).split(',') {
            let mut path = start.to_vec();
            path.extend(found[2].split_terminator("::").map(String::from));
            path.extend(last.trim().split("::").map(String::from));
            paths.push(path);
        }
    }
    paths
}

/// Each pair is a module and one that it imports, taken where their two paths part.
fn imports() -> BTreeSet<(String, String)> {
    let modules = modules();
    let mut imports = BTreeSet::new();
    for (own, code) in &modules {
        for path in named_paths(own, code) {
            let shared = own.iter().zip(&path).take_while(|(a, b)| a == b).count();
            if shared == own.len() || shared == path.len() {
                continue;
            }
            assert!(
                modules.contains_key(&path[..=shared]),
                "{own:?} imports {path:?} from its parent"
            );
            imports.insert((own[..=shared].join("/"), path[..=shared].join("/")));
        }
    }
    assert!(imports.contains(&("report".into(), "analysis".into())));
    imports
}

#[test]
fn no_two_modules_import_each_other() {
    let imports = imports();
    let mut mutual = imports.clone();
    mutual.retain(|(from, to)| imports.contains(&(to.clone(), from.clone())));
    assert_eq!(mutual, BTreeSet::new());
}

/// The modules of the manual's table, in its order.
fn layers() -> Vec<String> {
    let manual = std::fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let table = manual
        .split("| Module | Owns |")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap();
    let mut layers = Vec::new();
    for first_cell in table.lines().filter_map(|row| row.split('|').nth(1)) {
        layers.extend(first_cell.split('`').skip(1).step_by(2).map(String::from));
    }
    layers
}

#[test]
fn a_module_imports_only_those_before_it_in_the_manual() {
    let layers = layers();
    let first = |module: &str| {
        layers
            .iter()
            .position(|own| own == module || own.starts_with(&format!("{module}/")))
    };
    for path in modules()
        .keys()
        .filter(|path| !["lib", "main"].contains(&path[0].as_str()))
    {
        let depth = if ["analysis", "report"].contains(&path[0].as_str()) {
            path.len().min(2)
        } else {
            1
        };
        assert!(
            first(&path[..depth].join("/")).is_some(),
            "the table lacks {path:?}"
        );
    }
    for (from, to) in imports() {
        if let (Some(own), Some(theirs)) = (first(&from), first(&to)) {
            assert!(theirs < own, "{from} imports {to}");
        }
    }
}

#[test]
fn no_two_types_have_one_name() {
    let declaration =
        Regex::new(r"(?m)^(?:pub(?:\(\w+\))? )?(?:struct|enum|trait|type) (\w+)").unwrap();
    let mut files: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (path, code) in modules() {
        for found in declaration.captures_iter(&code) {
            files
                .entry(found[1].into())
                .or_default()
                .push(path.join("/"));
        }
    }
    assert!(files.contains_key("Verdict"));
    files.retain(|_, paths| paths.len() > 1);
    assert_eq!(files, BTreeMap::new());
}

/// Errors are no findings, and keep their words where they are raised.
#[test]
fn analysis_reads_no_flag_and_words_no_finding() {
    let not_code =
        Regex::new(r"(?m)//.*|(?s:(?:ensure!|bail!|let cause = ).*?;$)|\.context\(.*").unwrap();
    let forbidden =
        Regex::new(r#"config::|\.suite\b|"[^"\n]*[a-z]+ [a-z]+ [a-z]+[^"\n]*""#).unwrap();
    assert!(forbidden.is_match(r#"format!("{count} requests were retried")"#));
    for (path, code) in modules() {
        if path[0] == "analysis" {
            assert_eq!(
                forbidden.find(&not_code.replace_all(&code, "")),
                None,
                "{path:?}"
            );
        }
    }
}

#[test]
fn the_manual_has_every_kind_of_warning_and_no_other() {
    let code = std::fs::read_to_string(repository("src/analysis/reasons/concern.rs")).unwrap();
    let kind = Regex::new(r"(?m)^    (\w+):").unwrap();
    let kinds = BTreeSet::from_iter(kind.captures_iter(&code).map(|found| found[1].to_owned()));
    assert!(kinds.contains("drift"));
    let manual = std::fs::read_to_string(repository("docs/warnings.md")).unwrap();
    let mut listed = BTreeSet::new();
    for row in manual.split("| Kind |").nth(1).unwrap().lines() {
        let first_cell = row.split('|').nth(1).unwrap_or_default();
        listed.extend(first_cell.split('`').skip(1).step_by(2).map(String::from));
    }
    assert_eq!(kinds, listed);
}

#[test]
fn only_the_backend_module_knows_engines() {
    let engine =
        Regex::new(r#"\b(Engine|engines)::|engine[^\n]*"(vllm|sglang|llamacpp|trtllm|triton)"#)
            .unwrap();
    let mut knowing = BTreeSet::new();
    for (path, code) in modules() {
        if engine.is_match(&code) {
            knowing.insert(path[0].clone());
        }
    }
    assert_eq!(knowing, BTreeSet::from(["backend".into()]));
}

/// Readers of users' files know these names only so as to leave them out, and the demo's server speaks the format.
#[test]
fn only_the_backend_module_knows_how_requests_and_replies_are_framed() {
    let framing = Regex::new(r#""(choices|delta|stream_options|completion_tokens)""#).unwrap();
    let mut knowing = BTreeSet::new();
    for (path, code) in modules() {
        if framing.is_match(&code) && !path.join("/").starts_with("task/prompt/request") {
            knowing.insert(path[0].clone());
        }
    }
    assert_eq!(
        knowing,
        BTreeSet::from(["backend".into(), "demo_server".into()])
    );
}
