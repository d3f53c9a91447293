//! The backends of a run, and which of them are up. Launched servers usually share a GPU, so one
//! runs at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::launch::{LaunchFailure, Launched, check_port_is_free};
use crate::backend::{self, Backend, BackendSpec, Launch};
use crate::config::Settings;
use crate::model::template_options;
use crate::model::{BackendInfo, Cache};
use crate::progress::Progress;
use crate::task::tokenizer::Tokenizer;
use crate::{runtime, text_file};

pub struct Servers {
    specs: Vec<BackendSpec>,
    settings: Settings,
    up: BTreeMap<String, Arc<Backend>>,
    launched: Option<LaunchedFor>,
    /// Why each of these was given up on.
    given_up: BTreeMap<String, String>,
    progress: Progress,
}

/// A server did not start, cannot be reached or has too small a window. Its build may be at fault.
#[derive(Debug)]
pub struct CannotServe(pub String);

impl std::fmt::Display for CannotServe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

struct LaunchedFor {
    backend: String,
    round: u32,
    /// The server stops when this is dropped.
    _process: Launched,
}

impl Servers {
    pub fn new(settings: &Settings, progress: &Progress) -> Servers {
        Servers {
            specs: Vec::new(),
            settings: settings.clone(),
            up: BTreeMap::new(),
            launched: None,
            given_up: BTreeMap::new(),
            progress: progress.clone(),
        }
    }

    /// Replaces the backends, and probes those that we do not launch. A launched server stays up if
    /// it is among the new ones.
    pub fn connect(&mut self, specs: &[BackendSpec]) -> Result<()> {
        self.specs = specs.to_vec();
        self.given_up.clear();
        if self
            .launched_name()
            .is_some_and(|name| self.launch_of(name).is_none())
        {
            self.stop_launched();
        }
        for spec in specs {
            if spec.launch.is_none() {
                let (sampling, timeout) = (self.settings.sampling, self.settings.connect_timeout);
                self.admit(backend::probe(spec, &sampling, timeout)?)?;
            } else if self.launched.is_none() {
                check_port_is_free(spec)?;
            }
        }
        Ok(())
    }

    fn admit(&mut self, mut backend: Backend) -> Result<()> {
        if self.settings.equal_work {
            backend.try_forced_length(self.settings.timeouts)?;
        }
        if self.settings.profile {
            backend.check_can_profile()?;
        }
        if self.settings.caches.contains(&Cache::Flush) {
            backend.check_can_flush()?;
        }
        self.up.insert(backend.name().into(), Arc::new(backend));
        Ok(())
    }

    /// Starts the first launched server that works, since preparing may need its tokenizer and
    /// window.
    pub fn start_first(&mut self, folder: &Path) -> Result<()> {
        for spec in self.specs.clone() {
            if spec.launch.is_none() {
                continue;
            }
            if !self.needs_start(&spec.name, 0) {
                return Ok(());
            }
            match self.start(&spec.name, 0, folder) {
                Ok(()) => return Ok(()),
                Err(error) if runtime::interrupted() || self.specs.len() == 1 => return Err(error),
                Err(error) => self.give_up(&spec.name, &error),
            }
        }
        ensure!(
            !self.running().is_empty(),
            "no backend could be started; correct their launch commands"
        );
        Ok(())
    }

    fn spec_of(&self, name: &str) -> Option<&BackendSpec> {
        self.specs.iter().find(|spec| spec.name == name)
    }

    fn launch_of(&self, name: &str) -> Option<&Launch> {
        self.spec_of(name)?.launch.as_ref()
    }

    /// Whether `name` must be started, or started afresh, for this round.
    pub fn needs_start(&self, name: &str, round: u32) -> bool {
        let Some(launch) = self.launch_of(name) else {
            return false;
        };
        match &self.launched {
            Some(running) if running.backend == name => {
                running.round != round && launch.restart != Some(false)
            }
            _ => !self.given_up.contains_key(name),
        }
    }

    pub fn start(&mut self, name: &str, round: u32, folder: &Path) -> Result<()> {
        self.stop_launched();
        let spec = self.spec_of(name).context("no such backend")?;
        let launch = spec.launch.as_ref().context("not a launched backend")?;
        let stage = self.progress.stage(format!("starting {name}"), None);
        let (process, backend) = Launched::start(spec, launch, folder, &self.settings)?;
        drop(stage);
        self.admit(backend)?;
        self.launched = Some(LaunchedFor {
            backend: name.into(),
            round,
            _process: process,
        });
        Ok(())
    }

    fn launched_name(&self) -> Option<&str> {
        Some(&self.launched.as_ref()?.backend)
    }

    /// The launched server that is up.
    pub fn launched(&self) -> Option<Arc<Backend>> {
        self.get(self.launched_name()?)
    }

    pub fn launches_any(&self) -> bool {
        self.specs.iter().any(|spec| spec.launch.is_some())
    }

    pub fn stop_launched(&mut self) {
        if let Some(launched) = self.launched.take() {
            self.up.remove(&launched.backend);
        }
    }

    pub fn give_up(&mut self, name: &str, error: &anyhow::Error) {
        self.progress
            .note(format!("giving up on {name}: {error:#}"));
        let why = match error.downcast_ref::<LaunchFailure>() {
            // The server's log is in the run folder already.
            Some(failure) => failure.why.clone(),
            None => format!("{error:#}"),
        };
        self.given_up.insert(name.into(), why);
        if self.launched_name() == Some(name) {
            self.stop_launched();
        }
        self.up.remove(name);
    }

    pub fn why_given_up(&self, name: &str) -> Option<String> {
        self.given_up.get(name).cloned()
    }

    pub fn get(&self, name: &str) -> Option<Arc<Backend>> {
        self.up.get(name).cloned()
    }

    /// The backends that are up, in the suite's order.
    pub fn running(&self) -> Vec<Arc<Backend>> {
        self.specs
            .iter()
            .filter_map(|spec| self.get(&spec.name))
            .collect()
    }

    /// What each backend has said of itself, or if it is not up, what the suite says of it.
    pub fn infos(&self) -> Vec<BackendInfo> {
        let mut infos = Vec::new();
        for spec in &self.specs {
            infos.push(match self.up.get(&spec.name) {
                Some(backend) => backend.info().clone(),
                None => BackendInfo {
                    name: spec.name.clone(),
                    url: Some(backend::without_secrets(&spec.url)),
                    engine: spec.engine.clone(),
                    context: spec.context,
                    gave_up: self.why_given_up(&spec.name),
                    ..BackendInfo::default()
                },
            });
        }
        infos
    }

    pub fn find_tokenizer(&self) -> Result<Option<Tokenizer>> {
        self.tokenizer_of(&self.running())
    }

    pub fn tokenizer_of(&self, backends: &[Arc<Backend>]) -> Result<Option<Tokenizer>> {
        let own = backends
            .first()
            .and_then(|first| self.spec_of(first.name()));
        let extra_body = match own.or(self.specs.first()) {
            Some(spec) => &spec.extra_body,
            None => &self.settings.extra_body,
        };
        let chat_options = template_options(extra_body);
        let template = self.settings.chat_template.as_deref();
        let template = template.map(text_file::read).transpose()?;
        let named = self.settings.tokenizer.as_deref();
        let mut tokenizer = Tokenizer::find(named, backends, &chat_options, &self.progress)?;
        if let (Some(tokenizer), Some(source)) = (&mut tokenizer, template) {
            tokenizer.use_chat_template(&source);
        }
        Ok(tokenizer)
    }
}
