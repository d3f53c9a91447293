use std::path::PathBuf;

use anyhow::Result;

use super::exit::Exit;
use super::output::Output;
use super::{console, output};
use crate::backend::BackendSpec;
use crate::config::{Flags, ResolvedSuite};
use crate::model::{KlLimit, ScoreDrop};
use crate::progress::Progress;
use crate::report::{Focus, Format, Report};
use crate::{config, drivers, report};

const NEXT: &str = "That was a 135M-parameter model on a few samples. Now try your own servers:
  paribench \
                    run quick-parity --gate \\
    --backend vllm=http://localhost:8000 --backend sglang=http://localhost:30000\
                    ";
const PLANTED: &str = "The fault is planted: bad-rope is the same model as f32, with a RoPE base \
                       of 50,000 for 100,000.";

#[derive(clap::Args)]
#[command(
    after_help = "The first run downloads SmolLM2-135M-Instruct, about 270 MB.\n\nExample:\n  \
                  paribench demo"
)]
pub struct Demo {
    /// The run folder [default: a new one under reports/]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Demo {
    pub fn execute(self) -> Result<Exit> {
        self.output.check()?;
        let progress = console::progress();
        let mut flags = Flags {
            backend: variants(&progress)?,
            out: self.out,
            kl: true,
            one_pass: true,
            gate: true,
            ..Flags::default()
        };

        flags.options.limits.max_kl = Some(KlLimit::Auto);
        flags.options.limits.max_score_drop = Some(ScoreDrop::Significant);
        let suite = ResolvedSuite::resolve(config::built_in("demo", &flags)?)?;
        let outcome = drivers::run(&suite, None, Some(console::command_line()), &progress)?;
        let findings = &outcome.findings;
        let exit = if self.output.format == Format::Table && findings.subject.is_complete() {
            self.output
                .add_to_summary(&Report::new(findings, Focus::Results))?;
            console::print(&report::demo(&findings.compared, PLANTED))?;
            let found = drivers::explain_launched(findings, &suite, &progress)?;
            console::print(&report::demo_finding(&found))?;
            output::sign_off(&outcome)
        } else {
            console::say(PLANTED);
            self.output.print_outcome(&outcome)?
        };
        console::say(NEXT);
        Ok(exit)
    }
}

#[cfg(not(feature = "engine"))]
fn variants(_: &Progress) -> Result<Vec<BackendSpec>> {
    anyhow::bail!(
        "this build has no embedded engine; build it with the default features, or point \
         `paribench run` at a server"
    )
}

#[cfg(feature = "engine")]
fn variants(progress: &Progress) -> Result<Vec<BackendSpec>> {
    crate::demo_server::download(progress)?;
    let program = report::quoted(&std::env::current_exe()?.to_string_lossy());
    // One runs at a time, so they can share a port.
    let port = std::net::TcpListener::bind("127.0.0.1:0")?
        .local_addr()?
        .port();
    let variant = |(name, flag): (&str, &str)| BackendSpec {
        launch: Some(crate::backend::Launch {
            command: format!("exec {program} embedded-server --port {port} {flag}"),
            ..Default::default()
        }),
        ..BackendSpec::new(name, &format!("http://127.0.0.1:{port}"))
    };
    Ok([("f32", ""), ("bad-rope", "--rope-base 50000")]
        .map(variant)
        .into())
}

#[cfg(feature = "engine")]
#[derive(clap::Args)]
pub struct EmbeddedServer {
    #[arg(long)]
    port: u16,
    #[arg(long)]
    rope_base: Option<f32>,
}

#[cfg(feature = "engine")]
impl EmbeddedServer {
    pub fn execute(self) -> Result<Exit> {
        crate::demo_server::serve(self.port, self.rope_base, &console::progress())
            .map(|()| Exit::Done)
    }
}
