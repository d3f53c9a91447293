//! The flags and variables in which two launch commands differ.

use super::sameness::SettingDifference;

/// Servers that take turns need ports of their own, which is no difference between them.
const ADDRESS: [&str; 2] = ["--port", "--host"];
const PROGRAM: &str = "launch command";

pub fn launch_differences(commands: [&str; 2], ports: [&str; 2]) -> Vec<SettingDifference> {
    let both = [0, 1].map(|side| settings(commands[side], ports[side]));
    let mut found: Vec<SettingDifference> = Vec::new();
    for (name, _) in both.iter().flatten() {
        if ADDRESS.contains(&name.as_str()) || found.iter().any(|own| own.setting == *name) {
            continue;
        }
        let values = both.each_ref().map(|settings| {
            let (_, words) = settings.iter().find(|(own, _)| own == name)?;
            Some(words.join(" "))
        });
        if let Some(difference) = SettingDifference::of(name, values) {
            found.push(SettingDifference {
                of_launch: true,
                ..difference
            });
        }
    }
    found
}

/// Each variable and flag with its values. The words before the first flag are the program.
fn settings(command: &str, port: &str) -> Vec<(String, Vec<String>)> {
    let mut settings = vec![(PROGRAM.to_owned(), Vec::new())];
    let mut current = 0;
    let mut has_ended = false;
    let is_port = |value: &str| value.split(':').next() == Some(port);
    for word in words(command) {
        // What follows the end of a command is no value of its last flag.
        if std::mem::replace(&mut has_ended, word.ends_with(';'))
            || word.starts_with(['&', '|', '>'])
        {
            current = 0;
        }
        let word = word.trim_end_matches(';').to_owned();
        let (name, value) = match word.split_once('=') {
            Some((name, value)) if is_flag(name) || is_variable(name) => (name, Some(value)),
            _ if is_flag(&word) => (word.as_str(), None),
            _ => {
                if word != "export" && !is_port(&word) {
                    settings[current].1.push(word);
                }
                continue;
            }
        };
        let place = match settings.iter().position(|(own, _)| own == name) {
            Some(place) => place,
            None => {
                settings.push((name.into(), Vec::new()));
                settings.len() - 1
            }
        };
        settings[place]
            .1
            .extend(value.filter(|own| !is_port(own)).map(String::from));
        if is_flag(name) {
            current = place;
        }
    }
    settings
}

/// A word that holds flags is a command of its own, as after `sh -c`.
fn words(command: &str) -> Vec<String> {
    let plainly = |text: &str| text.split_whitespace().map(String::from).collect();
    let mut all = Vec::new();
    for word in shlex::split(command).unwrap_or_else(|| plainly(command)) {
        if word.contains(" --") {
            all.pop_if(|last| last == "-c");
            all.extend(shlex::split(&word).unwrap_or_else(|| plainly(&word)));
        } else {
            all.push(word);
        }
    }
    all
}

pub fn is_flag(word: &str) -> bool {
    word.starts_with('-')
        && word
            .trim_start_matches('-')
            .starts_with(char::is_alphabetic)
}

pub fn is_variable(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    !name.is_empty() && name.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_and_variables_differ_and_their_order_and_ports_do_not() {
        let found = launch_differences(
            [
                "export THREADS=1; serve m 8000 -ngl -1 --dtype=half --port 8000",
                "sh -c 'THREADS=2 serve m 8001 --port 8001 --dtype half --eager -ngl 9'",
            ],
            ["8000", "8001"],
        );
        let found: Vec<_> = found
            .iter()
            .map(|own| {
                (
                    &*own.setting,
                    own.baseline.as_deref(),
                    own.candidate.as_deref(),
                )
            })
            .collect();
        assert_eq!(
            found,
            [
                (PROGRAM, Some("serve m"), Some("sh serve m")),
                ("THREADS", Some("1"), Some("2")),
                ("-ngl", Some("-1"), Some("9")),
                ("--eager", None, Some("")),
            ]
        );
    }

    #[test]
    fn a_port_is_no_setting_in_any_spelling() {
        let [a, b] =
            ["8000", "8001"].map(|port| format!("PORT={port} run -p {port}:80 --http-port={port}"));
        assert!(launch_differences([&a, &b], ["8000", "8001"]).is_empty());
    }
}
