//! Answers the generated tasks from the prompt alone, sharing no code with the generators.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use regex::Regex;

use crate::support::server::Request;

/// The groups of each match.
fn found<'a>(pattern: &'static str, text: &'a str) -> Vec<Vec<&'a str>> {
    static COMPILED: LazyLock<Mutex<HashMap<&str, Regex>>> = LazyLock::new(Mutex::default);
    let regex = COMPILED
        .lock()
        .unwrap()
        .entry(pattern)
        .or_insert_with(|| Regex::new(pattern).unwrap())
        .clone();
    regex
        .captures_iter(text)
        .map(|groups| {
            groups
                .iter()
                .skip(1)
                .map(|group| group.map_or("", |group| group.as_str()))
                .collect()
        })
        .collect()
}

fn commonest<'a>(words: impl Iterator<Item = &'a str>, count: usize) -> String {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for word in words {
        *counts.entry(word).or_default() += 1;
    }
    let mut ranked = Vec::from_iter(counts);
    ranked.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    assert!(
        ranked
            .get(count)
            .is_none_or(|next| next.1 < ranked[count - 1].1),
        "the answer is a tie"
    );
    Vec::from_iter(ranked[..count].iter().map(|(word, _)| *word)).join(" ")
}

pub fn solve(request: &Request) -> String {
    let prompt = request.prompt();
    let paragraphs = Vec::from_iter(prompt.split("\n\n"));
    match prompt
        .split(' ')
        .take(3)
        .collect::<Vec<_>>()
        .join(" ")
        .as_str()
    {
        _ if prompt.starts_with('[') => climb(&prompt),
        "Somewhere in the" => found(r"(?:key|digits) is ([0-9]+)", &prompt)[0][0].into(),
        "Look up one" => {
            let object: HashMap<&str, &str> =
                serde_json::from_str(found(r"(\{.*\})", &prompt)[0][0]).unwrap();
            object[found(r#"Key: "(.*)""#, &prompt)[0][0]].into()
        }
        "Which is the" => rank(paragraphs[0], serde_json::from_str(paragraphs[1]).unwrap()),
        "Work through a" => {
            let terms = found(r"([-+]?) ?([0-9]+)", prompt.rsplit("Sum:").next().unwrap());
            let totals = terms.iter().scan(0, |total, term| {
                *total += term.concat().parse::<i64>().unwrap();
                Some(total.to_string())
            });
            Vec::from_iter(totals.skip(1)).join(", ")
        }
        "The Python file" => trace(&prompt),
        "Codes are filed" => {
            let facts = found(r"filed under ([-a-z0-9]+) is ([-a-z0-9]+)\.", paragraphs[1]);
            let asked = Vec::from_iter(paragraphs[2].split([' ', '?', '.']));
            Vec::from_iter(
                facts
                    .iter()
                    .filter(|fact| asked.contains(&fact[0]))
                    .map(|fact| fact[1]),
            )
            .join(" ")
        }
        "The text below" => {
            let mut holders = vec![found(r"holds ([0-9]+)\.", paragraphs[2])[0][0]];
            for assignment in found(r"LET ([A-Z]+) = ([A-Z0-9]+)", paragraphs[1]) {
                holders.extend(holders.contains(&assignment[1]).then_some(assignment[0]));
            }
            holders[1..].join(" ")
        }
        "One passage in" => {
            let passage = found(r"\n\[[A-Z]+\] (.*) \[END\]", &prompt)[0][0];
            passage.splitn(4, ' ').last().unwrap().into()
        }
        "Ten words are" => commonest(paragraphs[1].split(' ').skip(1).step_by(2), 10),
        "This text is" => commonest(paragraphs[1].split(' ').filter(|word| *word != "..."), 3),
        _ => "word ".repeat(request.max_tokens() + 1),
    }
}

fn rank(question: &str, mut numbers: Vec<u32>) -> String {
    numbers.sort_unstable();
    if question.contains("median") {
        return (f64::from(numbers[numbers.len() / 2] + numbers[(numbers.len() - 1) / 2]) / 2.0)
            .to_string();
    }
    numbers.dedup();
    let place = ["second", "third"]
        .iter()
        .position(|word| question.contains(word))
        .map_or(0, |place| place + 1);
    numbers[if question.contains("largest") {
        numbers.len() - 1 - place
    } else {
        place
    }]
    .to_string()
}

fn trace(prompt: &str) -> String {
    let functions = found(
        r"def (func_[0-9]+)\(x\):\n    return (func_[0-9]+)?\(?x\)?(?: ([-+]) ([0-9]+))?",
        prompt,
    );
    let call = &found(r"Work out what (func_[0-9]+)\((-?[0-9]+)\)", prompt)[0];
    let named = |name: &str| functions.iter().find(|function| function[0] == name);
    let added = std::iter::successors(named(call[0]), |function| named(function[1]))
        .map(|function| function[2..].concat().parse().unwrap_or(0));
    (call[1].parse::<i64>().unwrap() + added.sum::<i64>()).to_string()
}

/// A ladder's question names a passage and gives its opening.
fn climb(prompt: &str) -> String {
    let (document, question) = prompt.rsplit_once('\n').unwrap();
    let asked = &found(
        r#"\[(.*)\](?:, word for word, from after "| )([^"]*)"#,
        question,
    )[0];
    let opening = format!("[{}] {}", asked[0], asked[1]);
    let mut rests = document
        .lines()
        .filter_map(|line| line.strip_prefix(&opening));
    rests.next().unwrap().trim().into()
}
