//! The manual and the help say only what the parser accepts.

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};

use super::commands::Cli;
use crate::config::{self, Flags};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["", "docs", "reports", "deploy"]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(root.join(folder)).unwrap())
        .map(|entry| entry.unwrap().path());
    let pages = files.filter(|path| {
        path.extension()
            .is_some_and(|ending| ending == "md" || ending == "sbatch")
    });
    pages
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// Returns how many there were.
fn check_command_lines(source: &str, text: &str) -> usize {
    let joined = text.replace("\\\n", " ");
    let commands = joined.lines().filter_map(|line| {
        let line = ["run: ", "srun ", "$ "]
            .iter()
            .fold(line.trim(), |line, lead| {
                line.strip_prefix(lead).unwrap_or(line)
            });
        line.strip_prefix("paribench ")
            .or(line.strip_prefix("cargo run --release -- "))
    });
    let check = |command: &str| {
        let words = shlex::split(&command.replace("--shard auto", "--shard 0/2"))
            .unwrap_or_else(|| panic!("{source}: {command}"))
            .into_iter();
        let words = words
            .take_while(|word| ![">", "|", "||", "&"].contains(&word.as_str()))
            .filter(|word| word != "$@");
        if let Err(error) = Cli::try_parse_from(["paribench".to_owned()].into_iter().chain(words)) {
            assert!(
                !error.use_stderr(),
                "{source}: paribench {command}\n{error}"
            );
        }
    };
    commands.map(check).count()
}

fn code_blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    text.split(&format!("\n```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("\n```\n").next().unwrap())
        .collect()
}

#[test]
fn every_command_line_in_the_manual_parses() {
    let in_page = |(path, text): &(PathBuf, String)| {
        let blocks = if path.extension().unwrap() == "md" {
            [code_blocks(text, "sh"), code_blocks(text, "yaml")].concat()
        } else {
            vec![text.as_str()]
        };
        check_command_lines(&path.display().to_string(), &blocks.join("\n"))
    };
    assert!(pages().iter().map(in_page).sum::<usize>() > 30);
}

#[test]
fn every_suite_and_task_in_the_manual_loads() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("example.toml").display().to_string();
    let mut loaded = 0;
    for (path, text) in pages() {
        for block in code_blocks(&text, "toml") {
            std::fs::write(&file, block).unwrap();
            let outcome = match block.contains("template =") {
                true => crate::task::load(&file, &[]).map(drop),
                false => config::read(&file, &Flags::default())
                    .and_then(config::ResolvedSuite::resolve)
                    .map(drop),
            };
            outcome.unwrap_or_else(|error| panic!("{}: {error:#}", path.display()));
            loaded += 1;
        }
    }
    assert!(loaded >= 3);
}

#[test]
fn every_command_has_an_example_that_parses() {
    fn check(command: &clap::Command) {
        let help = command
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        assert!(
            check_command_lines(command.get_name(), &help) > 0,
            "{} has no example",
            command.get_name()
        );
        for command in command
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
        {
            check(command);
        }
    }
    check(&Cli::command());
    Cli::command().debug_assert();
}
