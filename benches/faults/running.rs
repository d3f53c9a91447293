//! A real engine that runs for as long as it is held.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::cases::Server;

pub const ENGINES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/engines/engines");

pub struct Running {
    pub address: String,
    process: Child,
}

impl Running {
    pub fn start(server: &Server, paribench: &Path, log: &Path) -> Result<Running> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        // These make the runs cheaper on a CPU.
        let usual = match server.engine {
            "llama.cpp" => "-np 2 --no-kv-unified -c 9216",
            "vllm" => "--block-size 32 --max-num-seqs 8",
            _ => "--max-running-requests 8 --enable-cache-report",
        };
        let line = format!(
            "{} '{ENGINES}' serve {} {port} {usual} {}",
            server.variables, server.engine, server.flags
        );
        let output = File::create(log)?;
        let process = Command::new("sh")
            .args(["-c", &line])
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()?;
        let mut running = Running {
            address: format!("127.0.0.1:{port}"),
            process,
        };
        while !running.answers(paribench)? {
            let has_ended = running.process.try_wait()?.is_some();
            ensure!(!has_ended, "the server ended; see {}", log.display());
            std::thread::sleep(Duration::from_secs(2));
        }
        Ok(running)
    }

    fn answers(&self, paribench: &Path) -> Result<bool> {
        let status = Command::new(paribench)
            .args(["probe", &self.address])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()?;
        Ok(status.success())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.process.id() as i32), Signal::SIGKILL);
        let _ = self.process.wait();
    }
}
