use std::path::PathBuf;

use anyhow::Result;

use super::console;
use super::exit::Exit;
use super::output::Output;
use crate::backend::BackendSpec;
use crate::config::{self, Flags, Suite};
use crate::drivers;
use crate::progress::Progress;

const NEXT: &str = "
That was a 135M-parameter model on a few samples. Now try your own servers:

  paribench run --backend vllm=http://localhost:8000 --backend sglang=http://localhost:30000 \\
    --task passkey --task kv-retrieval --lengths 4k --task instructcoder --task zeta --data bundled";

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
        let flags = Flags {
            backend: variants(&progress)?,
            out: self.out,
            ..Flags::default()
        };
        let suite = Suite::resolve(config::built_in("demo", &flags)?)?;
        let exit = self.output.print_outcome(&drivers::run(
            &suite,
            None,
            Some(console::command_line()),
            &progress,
        )?)?;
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
    let program = console::quoted(&std::env::current_exe()?.to_string_lossy());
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
    Ok([("f32", ""), ("q8_0", "--quantized")].map(variant).into())
}

#[cfg(feature = "engine")]
#[derive(clap::Args)]
pub struct EmbeddedServer {
    #[arg(long)]
    port: u16,
    #[arg(long)]
    quantized: bool,
}

#[cfg(feature = "engine")]
impl EmbeddedServer {
    pub fn execute(self) -> Result<Exit> {
        crate::demo_server::serve(self.port, self.quantized, &console::progress())
            .map(|()| Exit::Done)
    }
}
