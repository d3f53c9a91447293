//! Gives one flag or variable of a launch the value that it has in another.

use std::ops::Range;

use super::launch_flags::{is_flag, is_variable, launch_differences};
use crate::backend::Launch;
use crate::lazy_regex::LazyRegex;

/// A word of a shell command as it is typed, quotes and all.
static WORD: LazyRegex =
    LazyRegex::new(r#"(?s)(?:[^\s'"\\;]|\\[^\n]|'[^']*'|"(?:[^"\\]|\\.)*")+|;|\\?\n"#);

/// The flags and variables that the two set differently. `ports` are no difference.
pub fn differing_settings(launches: [&Launch; 2], ports: [&str; 2]) -> Vec<String> {
    let commands = launches.map(Launch::with_variables);
    let differences = launch_differences([&commands[0], &commands[1]], ports);
    let names = differences.into_iter().map(|own| own.setting);
    names
        .filter(|name| is_flag(name) || is_variable(name))
        .collect()
}

/// The setting as it is typed, if the launch has it.
pub fn setting_of(launch: &Launch, name: &str) -> Option<String> {
    if let Some(value) = launch.env.get(name) {
        return Some(format!("{name}={value}"));
    }
    let typed = Vec::from_iter(
        places(&launch.command, name)
            .into_iter()
            .map(|place| &launch.command[place]),
    );
    (!typed.is_empty()).then(|| typed.join(" "))
}

/// There is none where the setting stands inside quotes, as after `sh -c`.
pub fn with_setting_of(launch: &Launch, other: &Launch, name: &str) -> Option<Launch> {
    let (own, wanted) = (setting_of(launch, name), setting_of(other, name));
    let is_hidden = |launch: &Launch| {
        WORD.find_iter(&launch.command)
            .any(|word| word.as_str().contains(&format!(" {name}")))
    };
    if own == wanted || is_hidden(launch) || is_hidden(other) {
        return None;
    }
    let mut changed = launch.clone();
    let mut typed = wanted.unwrap_or_default();
    changed.env.remove(name);
    if let Some(value) = other.env.get(name) {
        changed.env.insert(name.into(), value.clone());
        typed.clear();
    }
    let places = places(&launch.command, name);
    for place in places.iter().skip(1).rev() {
        changed.command.replace_range(place.clone(), "");
    }
    match places.first() {
        Some(first) => changed.command.replace_range(first.clone(), &typed),
        None if typed.is_empty() => {}
        None if is_variable(name) => changed.command.insert_str(0, &format!("export {typed}; ")),
        None => changed
            .command
            .insert_str(end_of_flags(&launch.command), &format!(" {typed}")),
    }
    Some(changed)
}

fn ends_command(word: &str) -> bool {
    word.starts_with([';', '\n', '&', '|', '>']) || word.starts_with("2>")
}

/// Where the setting stands, with its values. A flag may be given several times.
fn places(command: &str, name: &str) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    let mut takes_values = false;
    for word in WORD.find_iter(command) {
        let text = word.as_str();
        if text == name || text.starts_with(&format!("{name}=")) {
            found.push(word.range());
            takes_values = text == name;
        } else if is_flag(text) || ends_command(text) {
            takes_values = false;
        } else if takes_values
            && text != "\\\n"
            && let Some(last) = found.last_mut()
        {
            last.end = word.end();
        }
    }
    found
}

/// The end of the last command that has flags, before any redirection.
fn end_of_flags(command: &str) -> usize {
    let (mut end, mut has_flags) = (command.trim_end().len(), false);
    for word in WORD.find_iter(command) {
        has_flags = is_flag(word.as_str()) || (has_flags && !ends_command(word.as_str()));
        if has_flags && word.as_str() != "\\\n" {
            end = word.end();
        }
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(command: &str, other: &str, name: &str) -> Option<String> {
        let [own, other] = [command, other].map(|command| Launch {
            command: command.into(),
            ..Launch::default()
        });
        let command = with_setting_of(&own, &other, name)?.command;
        Some(Vec::from_iter(command.split(' ').filter(|word| !word.is_empty())).join(" "))
    }

    #[test]
    fn a_setting_is_replaced_removed_or_added() {
        for (command, other, name, wanted) in [
            (
                "serve --a 1 --b -2",
                "serve --a=3",
                "--a",
                "serve --a=3 --b -2",
            ),
            (
                "serve --a 1 --b -2 > log",
                "serve",
                "--b",
                "serve --a 1 > log",
            ),
            (
                "serve --json '{\"a\": 1}' \\\n -b",
                "serve",
                "--json",
                "serve \\\n -b",
            ),
            (
                "cd x; serve -a 2>&1 | tee log",
                "serve --c 'd e'",
                "--c",
                "cd x; serve -a --c 'd e' 2>&1 | tee log",
            ),
            ("KIND=q4 serve", "serve", "KIND", "serve"),
            ("serve", "KIND=q8 serve", "KIND", "export KIND=q8; serve"),
            ("serve --a 1 --ab 2 --a 3", "serve", "--a", "serve --ab 2"),
        ] {
            assert_eq!(changed(command, other, name).as_deref(), Some(wanted));
        }
        assert_eq!(changed("sh -c 'serve --a 1'", "serve --a 2", "--a"), None);
    }
}
