use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::console;
use super::exit::Exit;
use super::output::Output;
use crate::backend::BackendSpec;
use crate::check::{self, Allowed, Matrix, Options, Plan, RuleVerdict};
use crate::config::{self, Flags, Settings, parse};
use crate::report::{self, Format};
use crate::{lenient, text_file};
use std::fs::{File, TryLockError};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paribench check http://localhost:8000
  paribench check --backend \
                        vllm=http://localhost:8000 --backend sglang=http://localhost:30000 \
                        --only api,tools")]
pub struct CheckArgs {
    /// The server, with any of the keys that --backend takes
    #[arg(value_name = "URL[,KEY=VALUE...]")]
    url: Option<String>,
    /// A server with a name; repeatable
    #[arg(long, value_name = "NAME=URL[,KEY=VALUE...]", help_heading = "Servers")]
    backend: Vec<BackendSpec>,
    /// Take the backends of this suite file, and launch those that it launches
    #[arg(long, value_name = "FILE", help_heading = "Servers")]
    suite: Option<String>,
    /// Start the server with this shell command, and stop it afterwards
    #[arg(long, value_name = "COMMAND", help_heading = "Servers")]
    launch: Option<String>,
    /// The model's tokenizer [default: the served model's]
    #[arg(long, value_name = "DIR|REPO", help_heading = "Servers")]
    tokenizer: Option<String>,
    /// The chat template that the server was given in place of the model's
    #[arg(long, value_name = "FILE", help_heading = "Servers")]
    chat_template: Option<PathBuf>,
    /// For each request [default: from how fast the server has been, and at least 30]
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Servers")]
    timeout: Option<f64>,

    /// Only these groups or rules: api, sampling, prompt, tools, schema, routes, images, cache, lengths, stress
    #[arg(
        long,
        value_name = "GROUP",
        value_delimiter = ',',
        help_heading = "Rules"
    )]
    only: Vec<String>,
    /// Also load the server for this long; use it only on a server of your own
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Rules")]
    stress: Option<f64>,
    /// Known failures, a rule's id on each line, which do not fail the check
    #[arg(long, value_name = "FILE", help_heading = "Rules")]
    allow: Option<PathBuf>,
    /// The longest prompt of the groups cache and lengths
    #[arg(long, value_name = "TOKENS", value_parser = lenient::size, default_value = "2k", help_heading = "Rules")]
    longest: u64,
    /// For the draws, the codes in the prompts, and the stress mix
    #[arg(long, default_value_t = 0, help_heading = "Rules")]
    seed: u64,
    /// Print the rules, and send nothing
    #[arg(long, help_heading = "Rules")]
    list: bool,

    /// A new folder for check.json, report.html and launched servers' logs
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl CheckArgs {
    pub fn execute(self) -> Result<Exit> {
        if self.list {
            console::print(&report::rules())?;
            return Ok(Exit::Done);
        }
        self.output.check()?;
        // A format that a check lacks is refused before any work.
        report::matrix(&Matrix::default(), self.output.format)?;
        let plan = self.plan()?;
        let scratch = crate::store::scratch_folder()?;
        let _lock = self.out.as_deref().map(claim).transpose()?;
        let matrix = Matrix {
            command: Some(console::command_line()),
            ..check::run(
                &plan,
                self.out.as_deref().unwrap_or(scratch.path()),
                &console::progress(),
            )?
        };
        print(&matrix, self.output)?;
        if let Some(out) = &self.out {
            for (name, format) in [(check::FILE, Format::Json), ("report.html", Format::Html)] {
                let path = out.join(name);
                std::fs::write(&path, report::matrix(&matrix, format)?)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            console::say(&format!(
                "The result is in {}, with report.html.",
                report::quoted(&out.to_string_lossy())
            ));
        }
        Ok(match matrix.verdict {
            RuleVerdict::Pass => Exit::Done,
            RuleVerdict::Fail => Exit::GateFailed,
            _ => Exit::Inconclusive,
        })
    }

    fn plan(&self) -> Result<Plan> {
        let mut backend = self.backend.clone();
        if let Some(url) = &self.url {
            backend.insert(
                0,
                format!("server={url}")
                    .parse()
                    .map_err(|why: String| anyhow!(why))?,
            );
        }
        let flags = Flags {
            backend,
            launch: self.launch.clone(),
            tokenizer: self.tokenizer.clone(),
            chat_template: self.chat_template.clone(),
            ..Flags::default()
        };
        let flags = super::run::settings(self.suite.as_deref(), flags)?;
        let backends = config::backends(&flags)?;
        ensure!(
            !backends.is_empty(),
            "no server was given; add its URL, as in `paribench check http://localhost:8000`"
        );
        let names = Vec::from_iter(backends.iter().map(|spec| spec.name.as_str()));
        let seconds = |seconds: f64| Duration::from_secs_f64(seconds.min(1e8));
        Ok(Plan {
            allowed: match &self.allow {
                Some(path) => Allowed::read(path, &names)?,
                None => Allowed::default(),
            },
            settings: Settings::of(&Flags {
                tokenizer: flags.tokenizer,
                chat_template: flags.chat_template,
                ..Flags::default()
            }),

            rules: check::chosen(&self.only, self.stress.is_some())?,
            options: Options {
                seed: self.seed,
                longest: self.longest,
                stress: self.stress.map(seconds),
                timeout: self.timeout.map(seconds),
            },
            backends,
        })
    }
}

/// The result in a folder that `check --out` wrote, if it is one.
pub fn stored(folder: &Path) -> Result<Option<Matrix>> {
    let path = folder.join(check::FILE);
    if !path.is_file() {
        return Ok(None);
    }
    serde_json::from_str(&text_file::read(&path)?)
        .with_context(|| format!("cannot read {}; run the check again", path.display()))
}

pub fn print(matrix: &Matrix, output: Output) -> Result<()> {
    output.append_to_summary(|| report::matrix(matrix, Format::Markdown))?;
    console::print(&report::matrix(matrix, output.format)?)
}

/// Makes the folder ours for as long as the returned file is open.
fn claim(out: &Path) -> Result<File> {
    let made = std::fs::create_dir_all(out).and_then(|()| File::open(out));
    let folder = made.with_context(|| format!("cannot make {}", out.display()))?;
    ensure!(
        !matches!(folder.try_lock(), Err(TryLockError::WouldBlock)),
        "another check is writing to {}; give --out a new folder",
        out.display()
    );
    ensure!(
        std::fs::read_dir(out)?.next().is_none(),
        "{} is not empty; give --out a new folder",
        out.display()
    );
    Ok(folder)
}
