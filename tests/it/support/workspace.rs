//! A temporary folder to run the binary in.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::server::Server;

pub const BINARY: &str = env!("CARGO_BIN_EXE_paribench");
/// A few short prompts that `Server::solving` gets right.
pub const PASSKEY: &str = "--task passkey --lengths 200 --warmup 0";

pub struct Workspace {
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

pub fn reference(path: &str) -> String {
    format!(
        "{}/{path}",
        std::env::var("PARIBENCH_REFERENCE")
            .expect("PARIBENCH_REFERENCE names the reference folder")
    )
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.split('\n')
        .filter(|line| !line.is_empty())
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Indexing gives `null` for a key that is gone, too.
pub fn is_unknown(object: &Value, key: &str) -> bool {
    object.get(key) == Some(&Value::Null)
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

pub fn signal(child: &Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
}

impl Workspace {
    /// With no way to the hub.
    pub fn new() -> Workspace {
        let workspace = Workspace::online();
        let cache = workspace.path("hub-cache").display().to_string();
        workspace
            .with("HF_HOME", &cache)
            .with("HF_HUB_OFFLINE", "1")
    }

    pub fn online() -> Workspace {
        Workspace {
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        }
    }

    pub fn with(mut self, variable: &str, value: &str) -> Workspace {
        self.variables.push((variable.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn write_rows(&self, name: &str, rows: impl IntoIterator<Item = Value>) {
        self.write(
            name,
            rows.into_iter()
                .map(|row| format!("{row}\n"))
                .collect::<String>(),
        );
    }

    /// `echo.toml`, whose prompts are the numbers below `rows`, each its own right answer.
    pub fn write_echo_task(&self, rows: usize) {
        self.write(
            "echo.toml",
            "api = 'completions'\nscorers = ['exact']\ntemplate = '{{ question }}'\n[data]\nfile \
             = 'echo.jsonl'\n",
        );
        self.write_rows(
            "echo.jsonl",
            (0..rows).map(|row| json!({"id": row, "question": row, "answer": row})),
        );
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn timed_records(&self, run: &str) -> Vec<Value> {
        let text = self.read(&format!("{run}/records.jsonl"));
        json_lines(&text[..text.rfind('\n').unwrap_or(0)])
            .into_iter()
            .filter(|record| record["pass"] == "timed")
            .collect()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env_remove("OPENAI_API_KEY")
            .env_remove("GITHUB_STEP_SUMMARY")
            .envs(self.variables.clone());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn start(&self, line: &str) -> Child {
        self.command(BINARY)
            .args(shlex::split(line).unwrap())
            .spawn()
            .unwrap()
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(self.start(line))
    }

    /// After a shell command such as `ulimit`.
    pub fn run_after(&self, set_up: &str, line: &str) -> Ran {
        Ran::of(
            self.command("sh")
                .args(["-c", &format!("{set_up}; exec {BINARY} {line}")])
                .spawn()
                .unwrap(),
        )
    }

    /// `run` against one backend, `a`, printing JSON.
    pub fn run_on(&self, server: &Server, flags: &str) -> Ran {
        self.run(&format!(
            "run --backend a={} --format json {flags}",
            server.url
        ))
    }
}

impl Ran {
    pub fn of(child: Child) -> Ran {
        let output = child.wait_with_output().unwrap();
        Ran {
            code: output.status.code(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, Some(code), "{}\n{:.3000}", self.err, self.out);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|_| panic!("no JSON: {}\n{}", self.out, self.err))
    }

    /// The first cell's.
    #[track_caller]
    pub fn result(&self) -> Value {
        self.json()["results"][0].clone()
    }

    /// The value at `pointer` in each item of `list`. A key that is gone fails the test.
    #[track_caller]
    pub fn each(&self, list: &str, pointer: &str) -> Vec<Value> {
        let mut values = Vec::new();
        for item in self.json()[list].as_array().unwrap() {
            let Some(value) = item.pointer(pointer) else {
                panic!("no {pointer} in {item}");
            };
            values.push(value.clone());
        }
        values
    }

    #[track_caller]
    pub fn warns(self, kind: &str) -> Ran {
        assert!(
            self.each("warnings", "/kind").contains(&json!(kind)),
            "no {kind} in {}",
            self.json()["warnings"]
        );
        self
    }

    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Ran {
        let all = format!("{} {}", self.out, self.err)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        for part in parts {
            assert!(
                all.contains(part),
                "no `{part}` in:\n{}\n{}",
                self.out,
                self.err
            );
        }
        self
    }

    /// Exit 2, with these words, and nothing printed as a result.
    #[track_caller]
    pub fn refuses(self, parts: &[&str]) {
        assert_eq!(self.exits(2).says(parts).out, "");
    }
}
