//! Standard output for results, standard error for the rest.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};

use super::time_left::TimeLeft;
use crate::progress::{Event, Progress};
use crate::report::quoted;
use crate::report::{visible, without_commands};
use crate::secret;

/// Without a terminal, progress is a line at most this often.
const PLAIN_INTERVAL: Duration = Duration::from_secs(15);

/// A reader that has gone is no error, and does not change the exit code.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout
        .write_all(without_commands(text).as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

pub fn say(text: &str) {
    let _ = writeln!(
        std::io::stderr(),
        "{}",
        without_commands(&visible(secret::scrub(text).trim_end()))
    );
}

pub fn progress() -> Progress {
    let is_terminal =
        std::io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
    if is_terminal {
        observing(None, draw_bar)
    } else {
        observing(
            PlainLines {
                label: String::new(),
                total: None,
                last_line: None,
            },
            PlainLines::take,
        )
    }
}

/// `take` is also given what to say of the time that is left.
fn observing<State: Send + 'static>(state: State, take: fn(&mut State, Event, String)) -> Progress {
    let shared = Mutex::new((state, TimeLeft::default()));
    Progress::new(move |event| {
        let (state, time_left) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        time_left.take(&event, now);
        take(state, event, time_left.phrase(now));
    })
}

fn draw_bar(bar: &mut Option<ProgressBar>, event: Event, time_left: String) {
    match (event, &*bar) {
        (
            Event::Begin {
                label,
                total,
                bytes,
            },
            _,
        ) => {
            clear(bar);
            let template = match (total, bytes) {
                (None, _) => "{wide_msg} {elapsed}",
                (Some(_), true) => "{wide_msg} [{bar:20}] {bytes}/{total_bytes}",
                (Some(_), false) => "{wide_msg} [{bar:20}] {pos}/{len} {elapsed}{prefix}",
            };
            let style = ProgressStyle::with_template(template)
                .expect("the template is valid")
                .progress_chars("=> ");
            bar.insert(
                ProgressBar::new(total.unwrap_or(0))
                    .with_style(style)
                    .with_message(visible(&label)),
            )
            .enable_steady_tick(Duration::from_millis(500));
        }
        (Event::At(done), Some(bar)) => {
            bar.set_prefix(time_left);
            bar.set_position(done);
        }
        (Event::At(_), None) | (Event::TokensAhead(_) | Event::TokensSpent(_), _) => {}
        (Event::End, _) => clear(bar),
        (Event::Note(note), Some(bar)) => bar.suspend(|| say(&note)),
        (Event::Note(note), None) => say(&note),
    }
}

fn clear(bar: &mut Option<ProgressBar>) {
    if let Some(bar) = bar.take() {
        bar.finish_and_clear();
    }
}

struct PlainLines {
    label: String,
    total: Option<u64>,
    last_line: Option<Instant>,
}

impl PlainLines {
    fn take(&mut self, event: Event, time_left: String) {
        let done = match event {
            Event::Begin { label, total, .. } => {
                (self.label, self.total) = (label, total);
                None
            }
            Event::At(done) => Some(done),
            Event::End | Event::TokensAhead(_) | Event::TokensSpent(_) => return,
            Event::Note(note) => return say(&note),
        };
        if self
            .last_line
            .is_none_or(|last| last.elapsed() >= PLAIN_INTERVAL)
        {
            self.last_line = Some(Instant::now());
            let of = self
                .total
                .map_or_else(String::new, |total| format!(" of {total}"));
            say(&done.map_or_else(
                || self.label.clone(),
                |done| format!("{}: {done}{of}{time_left}", self.label),
            ));
        }
    }
}

fn arguments() -> Vec<String> {
    std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect()
}

/// Before they are parsed, since the parser quotes what it refuses.
pub fn remember_secrets_in_arguments() {
    let arguments = arguments();
    secret::remember_in_command(&arguments.join(" "));
    for part in arguments.iter().flat_map(|word| word.split([',', ' '])) {
        if let Some(start) = part.find("http") {
            crate::backend::remember_secrets(&part[start..]);
        }
    }
}

/// This process's command line, to be stored without its secrets.
pub fn command_line() -> String {
    let mut line = String::from("paribench");
    let mut flag = String::new();
    for word in arguments() {
        let shown = match (flag.as_str(), word.split_once('=')) {
            ("--header", _) => secret::HIDDEN.into(),
            ("--launch", _) => secret::hide_in_command(&word),
            (_, Some(("--header", _))) => format!("--header={}", secret::HIDDEN),
            (_, Some(("--launch", command))) => {
                format!("--launch={}", secret::hide_in_command(command))
            }
            _ => secret::scrub(&word),
        };
        line += &format!(" {}", quoted(&shown));
        flag = word;
    }
    line
}
