//! Parses the command line, and hands it to its command.

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use super::exit::{BISECT_SKIP, Exit};
use super::{
    baseline, bench, check, compare, console, demo, explain, history, merge, probe, report, resume,
    run, score, search, show, tasks,
};
use crate::runtime;
use crate::servers::CannotServe;

const EPILOGUE: &str = "\
Example:
  paribench run --backend vllm=http://localhost:8000 --backend sglang=http://localhost:30000 \
                        --task passkey --lengths 4k

Exit codes:
  0 done, or the gate passed   1 the gate failed          2 bad input; nothing was measured
  3 requests failed or missing 4 the gate is inconclusive 130 interrupted";

#[derive(Parser)]
#[command(name = "paribench", version, about, after_help = EPILOGUE, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Catch a planted fault in the embedded model; no server is needed
    Demo(demo::Demo),
    /// Run tasks against servers, write the run folder and print the table
    Run(Box<run::RunArgs>),
    /// Find a server's bugs by rules that hold for any model; no data or second server is needed
    Check(Box<check::CheckArgs>),
    /// Find the cause of a gate that did not pass, and write a bug report
    Explain(explain::Explain),
    /// Send what an interrupted run has left
    Resume(resume::Resume),
    /// Render a run again, in any format
    Report(report::ReportArgs),
    /// Turn other tools' prediction files into a run, or score a run again
    Score(score::ScoreArgs),
    /// Show parity, score change and speed ratio, within one run or between two
    Compare(compare::Compare),
    /// Compare, and give a verdict against limits
    Gate(compare::GateArgs),
    /// Follow scores, KL and speed over many runs, and name the run at which one shifted
    History(history::HistoryArgs),
    /// Show one sample's prompt, reference and answers, and where they part
    Show(show::Show),
    /// Export a run with only what a gate needs, small enough to commit
    Baseline(baseline::Baseline),
    /// Find the highest load within latency limits, or the length at which accuracy breaks
    #[command(
        subcommand,
        after_help = "Example:\n  paribench search length --backend a=http://localhost:8000 \
                      --task passkey --min-score 90"
    )]
    Search(Box<search::Search>),
    /// Take the flags of `vllm bench`, and write its result JSON
    #[command(
        subcommand,
        after_help = "Example:\n  paribench bench serve --port 8000 --num-prompts 200 \
                      --max-concurrency 16"
    )]
    Bench(Box<bench::Bench>),
    /// Join the shards of a run
    Merge(merge::Merge),
    /// List the built-in tasks and suites, or print one
    Tasks(tasks::Tasks),
    /// Say what a server is and can do
    Probe(probe::Probe),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  paribench completions bash > \
                            ~/.local/share/bash-completion/completions/paribench")]
    Completions { shell: clap_complete::Shell },
    #[cfg(feature = "engine")]
    #[command(hide = true)]
    EmbeddedServer(demo::EmbeddedServer),
}

pub fn main() -> ExitCode {
    console::remember_secrets_in_arguments();
    // The Parquet reader's panics on damaged files are caught and turned into errors, so their
    // traces are only noise.
    let usual_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !crate::task::dataset::is_reading_parquet() {
            usual_hook(panic);
        }
    }));
    let parsed = Cli::try_parse_from(bench::as_clap_takes_them(std::env::args_os().collect()));
    let bisects = match parsed.as_ref().map(|cli| &cli.command) {
        Ok(Command::Run(run)) => run.exit.bisect,
        Ok(Command::Gate(gate)) => gate.exit.bisect,
        Ok(_) => false,
        Err(_) => std::env::args_os().any(|word| word == "--bisect"),
    };
    let outcome = match parsed {
        Ok(cli) => execute(cli.command),
        Err(error) if error.use_stderr() => {
            console::say(&bench::explain_engine_flag(&error).unwrap_or_else(|| error.to_string()));
            Ok(Exit::BadInput)
        }
        Err(help) => console::print(&help.to_string()).map(|()| Exit::Done),
    };
    if runtime::interrupted() {
        return runtime::INTERRUPTED_EXIT.into();
    }
    let exit = match outcome {
        Ok(exit) => exit,
        Err(error) => {
            console::say(&format!("error: {error:#}"));
            if bisects && error.is::<CannotServe>() {
                return BISECT_SKIP.into();
            }
            Exit::BadInput
        }
    };
    if bisects {
        exit.for_bisect().into()
    } else {
        (exit as u8).into()
    }
}

fn execute(command: Command) -> Result<Exit> {
    // Others have nothing to save, and may simply die.
    if matches!(
        command,
        Command::Demo(_)
            | Command::Run(_)
            | Command::Check(_)
            | Command::Explain(_)
            | Command::Resume(_)
            | Command::Score(_)
            | Command::Search(_)
            | Command::Bench(_)
    ) {
        runtime::catch_signals()?;
    }
    match command {
        Command::Demo(demo) => demo.execute(),
        Command::Run(run) => run.execute(),
        Command::Check(check) => check.execute(),
        Command::Explain(explain) => explain.execute(),
        Command::Resume(resume) => resume.execute(),
        Command::Report(report) => report.execute(),
        Command::Score(score) => score.execute(),
        Command::Compare(compare) => compare.execute(),
        Command::Gate(gate) => gate.execute(),
        Command::History(history) => history.execute(),
        Command::Show(show) => show.execute(),
        Command::Baseline(baseline) => baseline.execute(),
        Command::Search(search) => search.execute(),
        Command::Bench(bench) => bench.execute(),
        Command::Merge(merge) => merge.execute(),
        Command::Tasks(tasks) => tasks.execute(),
        Command::Probe(probe) => probe.execute(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "paribench", &mut script);
            console::print(&String::from_utf8(script)?).map(|()| Exit::Done)
        }
        #[cfg(feature = "engine")]
        Command::EmbeddedServer(server) => server.execute(),
    }
}
