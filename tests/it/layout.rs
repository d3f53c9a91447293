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

/// Imports are taken where the two paths part, so that this also holds for whole folders.
#[test]
fn no_two_modules_import_each_other() {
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
            imports.insert((own[..=shared].join("::"), path[..=shared].join("::")));
        }
    }
    assert!(imports.contains(&("report".into(), "analysis".into())));
    let mut mutual = imports.clone();
    mutual.retain(|(from, to)| imports.contains(&(to.clone(), from.clone())));
    assert_eq!(mutual, BTreeSet::new());
}

#[test]
fn only_the_backend_module_knows_engines() {
    let engine = Regex::new(r"\b(Engine|engines)::").unwrap();
    let mut knowing = BTreeSet::new();
    for (path, code) in modules() {
        if engine.is_match(&code) {
            knowing.insert(path[0].clone());
        }
    }
    assert_eq!(knowing, BTreeSet::from(["backend".into()]));
}
