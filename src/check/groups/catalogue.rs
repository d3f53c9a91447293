//! All the rules, and the choice among them.

use anyhow::{Result, ensure};

use super::{api, cache, lengths, prompt, sampling, schema, stress, tools};
use super::{images, routes};
use crate::check::rule::Rule;
use crate::lenient;

pub const RULES: [&[Rule]; 10] = [
    api::RULES,
    sampling::RULES,
    prompt::RULES,
    tools::RULES,
    schema::RULES,
    routes::RULES,
    images::RULES,
    cache::RULES,
    lengths::RULES,
    stress::RULES,
];

/// `only` names groups or rules. With none, all are chosen, but stress only if it was asked for.
pub fn chosen(only: &[String], with_stress: bool) -> Result<Vec<&'static Rule>> {
    let all = || RULES.into_iter().flatten();
    let is_named =
        |rule: &Rule, name: &String| rule.id == name.trim() || rule.group() == name.trim();
    for name in only {
        let hint = lenient::did_you_mean(name, all().flat_map(|rule| [rule.group(), rule.id]));
        ensure!(
            all().any(|rule| is_named(rule, name)),
            "--only {name} is no group or rule{hint}; `paribench check --list` lists them"
        );
    }
    let is_listed = |rule: &Rule| only.iter().any(|name| is_named(rule, name));
    let names_stress = stress::RULES.iter().any(is_listed);
    ensure!(
        with_stress || !names_stress,
        "stress loads the server, so it must be asked for; add --stress SECONDS"
    );

    let mut rules = Vec::new();
    for rule in all() {
        let by_default = if rule.group() == "stress" {
            with_stress && !names_stress
        } else {
            only.is_empty()
        };
        if by_default || is_listed(rule) {
            rules.push(rule);
        }
    }
    Ok(rules)
}
