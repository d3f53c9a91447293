use anyhow::Result;

use super::console;
use super::exit::Exit;
use super::output::PlainFormat;
use crate::config::{Flags, parse};
use crate::drivers::{LengthSearch, LoadSearch};
use crate::model::LatencyLimits;
use crate::store::pretty_json;
use crate::{lenient, report};

#[derive(clap::Subcommand)]
pub enum Search {
    /// Find the highest rate or concurrency at which each backend holds the limits of --goodput
    #[command(
        after_help = "Example:\n  paribench search load --backend a=http://localhost:8000 --task \
                      random --goodput ttft:500,tpot:50"
    )]
    Load {
        /// What to raise
        #[arg(long, value_enum, default_value_t, help_heading = "Search")]
        over: Over,
        /// The first load to try
        #[arg(long, default_value = "1", value_parser = parse::rate, help_heading = "Search")]
        from: f64,
        /// The highest load to try
        #[arg(long, default_value = "1024", value_parser = parse::rate, help_heading = "Search")]
        to: f64,
        /// The percentage of requests that must stay within the limits
        #[arg(long, value_name = "PERCENT", default_value = "99", value_parser = parse::percent, help_heading = "Search")]
        attainment: f64,
        #[command(flatten)]
        common: Common,
    },
    /// Find the length at which accuracy falls below --min-score, or below the first backend's
    #[command(after_help = "Example:\n  paribench search length --backend \
                            a=http://localhost:8000 --task passkey --min-score 90")]
    Length {
        /// The first length to try
        #[arg(long, default_value = "1k", value_parser = lenient::size, help_heading = "Search")]
        from: u64,
        /// The greatest length to try [default: the backend's window]
        #[arg(long, value_parser = lenient::size, help_heading = "Search")]
        to: Option<u64>,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Over {
    #[default]
    Concurrency,
    Rate,
}

#[derive(clap::Args)]
pub struct Common {
    /// A suite file; flags override it
    suite: Option<String>,
    /// Stop when what holds and what breaks are within this share of each other
    #[arg(long, value_name = "SHARE", default_value = "0.1", value_parser = parse::share, help_heading = "Search")]
    precision: f64,
    /// What to print
    #[arg(long, value_enum, default_value_t, help_heading = "Search")]
    format: PlainFormat,
    #[command(flatten)]
    settings: Flags,
}

impl Search {
    pub fn execute(self) -> Result<Exit> {
        let (Search::Load { common, .. } | Search::Length { common, .. }) = &self;
        let (settings, precision) = (
            super::run::settings(common.suite.as_deref(), common.settings.clone())?,
            common.precision,
        );
        let progress = console::progress();
        let (found, folder) = match self {
            Search::Load {
                over,
                from,
                to,
                attainment,
                ..
            } => {
                let limits = settings
                    .goodput
                    .filter(|limits| *limits != LatencyLimits::default());
                let limits = limits.ok_or_else(|| {
                    anyhow::anyhow!(
                        "say which latencies must hold, as in --goodput ttft:500,tpot:50"
                    )
                })?;
                let search = LoadSearch {
                    limits,
                    attainment: attainment / 100.0,
                    by_rate: over == Over::Rate,
                    range: [from, to],
                    precision,
                };
                crate::drivers::search_load(&settings, &search, &progress)?
            }
            Search::Length { from, to, .. } => crate::drivers::search_length(
                &settings,
                &LengthSearch {
                    from,
                    to,
                    precision,
                },
                &progress,
            )?,
        };
        console::print(&if common.format == PlainFormat::Json {
            pretty_json(&found)?
        } else {
            report::search(&found)
        })?;
        console::say(&format!("Each trial is a run in {}.", folder.display()));
        Ok(
            if found
                .backends
                .iter()
                .any(|boundary| boundary.stopped.is_some())
            {
                Exit::Incomplete
            } else {
                Exit::Done
            },
        )
    }
}
