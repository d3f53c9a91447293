//! The backends of a run, and which of them are up. Launched servers usually share a GPU, so one runs at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::launch::{Launched, check_port_is_free};
use crate::backend::{Backend, BackendSpec, Sampling};
use crate::config::Settings;
use crate::model::{BackendInfo, Cache};
use crate::progress::Progress;
use crate::runtime;
use crate::task::tokenizer::Tokenizer;

const DEFAULT_CONNECT_TIMEOUT_S: f64 = 10.0;

pub struct Servers<'a> {
    specs: &'a [BackendSpec],
    settings: &'a Settings,
    up: BTreeMap<String, Arc<Backend>>,
    /// With its backend's name, and the round that it was started for.
    launched: Option<(String, u32, Launched)>,
    /// Why each of these was given up on.
    pub given_up: BTreeMap<String, String>,
    progress: &'a Progress,
}

pub fn sampling(settings: &Settings) -> Sampling {
    Sampling { temperature: settings.temperature.unwrap_or(0.0), top_p: settings.top_p.unwrap_or(1.0) }
}

impl<'a> Servers<'a> {
    pub fn new(specs: &'a [BackendSpec], settings: &'a Settings, progress: &'a Progress) -> Servers<'a> {
        Servers { specs, settings, up: BTreeMap::new(), launched: None, given_up: BTreeMap::new(), progress }
    }

    fn connect_timeout(&self) -> Duration {
        Duration::from_secs_f64(self.settings.connect_timeout.unwrap_or(DEFAULT_CONNECT_TIMEOUT_S))
    }

    /// Probes the servers that we do not launch.
    pub fn probe_running(&mut self) -> Result<()> {
        for spec in self.specs {
            match spec.launch {
                Some(_) => check_port_is_free(spec)?,
                None => self.admit(crate::backend::probe(spec, &sampling(self.settings), self.connect_timeout())?)?,
            }
        }
        Ok(())
    }

    fn admit(&mut self, backend: Backend) -> Result<()> {
        if self.settings.profile {
            backend.check_can_profile()?;
        }
        if self.settings.cache.contains(&Cache::Flush) {
            backend.check_can_flush()?;
        }

        self.up.insert(backend.name().into(), Arc::new(backend));
        Ok(())
    }

    /// Starts the first launched server that works, since preparing may need its tokenizer and window.
    pub fn start_first(&mut self, folder: &Path) -> Result<()> {
        for spec in self.specs.iter().filter(|spec| spec.launch.is_some()) {
            match self.start(&spec.name, 0, folder) {
                Ok(()) => return Ok(()),
                Err(error) if runtime::interrupted() || self.specs.len() == 1 => return Err(error),
                Err(error) => self.give_up(&spec.name, &format!("{error:#}")),
            }
        }
        if self.up.is_empty() {
            bail!("no backend could be started; correct their launch commands");
        }
        Ok(())
    }

    /// Whether `name` must be started, or started afresh, for this round.
    pub fn needs_start(&self, name: &str, round: u32) -> bool {
        let Some(launch) = self.specs.iter().find(|spec| spec.name == name).and_then(|spec| spec.launch.as_ref())
        else {
            return false;
        };
        let still_good = |(running, since, _): &(String, u32, Launched)| {
            running == name && (*since == round || launch.restart == Some(false))
        };
        !self.launched.as_ref().is_some_and(still_good)
    }

    pub fn start(&mut self, name: &str, round: u32, folder: &Path) -> Result<()> {
        self.stop_launched();
        let spec = self.specs.iter().find(|spec| spec.name == name).context("no such backend")?;
        let _stage = self.progress.stage(format!("starting {name}"), None);
        let (server, backend) = Launched::start(
            spec,
            spec.launch.as_ref().context("not a launched backend")?,
            folder,
            &sampling(self.settings),
            self.connect_timeout(),
        )?;
        self.admit(backend)?;
        self.launched = Some((name.into(), round, server));
        Ok(())
    }

    pub fn launched_name(&self) -> Option<&str> {
        self.launched.as_ref().map(|(name, ..)| name.as_str())
    }

    pub fn is_launched(&self, name: &str) -> bool {
        self.specs.iter().any(|spec| spec.name == name && spec.launch.is_some())
    }

    pub fn stop_launched(&mut self) {
        if let Some((name, ..)) = self.launched.take() {
            self.up.remove(&name);
        }
    }

    pub fn give_up(&mut self, name: &str, why: &str) {
        self.progress.note(format!("giving up on {name}: {why}"));
        // The rest is the server's log, which is in the run folder already.
        self.given_up.insert(name.into(), why.split(". The end of its log").next().unwrap_or(why).into());
        if self.launched_name() == Some(name) {
            self.stop_launched();
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Backend>> {
        self.up.get(name).cloned().filter(|_| !self.given_up.contains_key(name))
    }

    /// In the suite's order.
    pub fn running(&self) -> impl Iterator<Item = Arc<Backend>> {
        self.specs.iter().filter_map(|spec| self.get(&spec.name))
    }

    /// What the suite says of each backend that could not be probed yet.
    pub fn not_yet_started(&self) -> impl Iterator<Item = BackendInfo> {
        self.infos().into_iter().filter(|info| !self.up.contains_key(&info.name))
    }

    pub fn infos(&self) -> Vec<BackendInfo> {
        let stated = |spec: &BackendSpec| BackendInfo {
            name: spec.name.clone(),
            url: Some(crate::backend::without_secrets(&spec.url)),
            engine: spec.engine.clone(),
            context: spec.context,
            gave_up: self.given_up.get(&spec.name).cloned(),
            ..BackendInfo::default()
        };
        self.specs
            .iter()
            .map(|spec| self.up.get(&spec.name).map_or_else(|| stated(spec), |backend| backend.info().clone()))
            .collect()
    }

    pub fn find_tokenizer(&self) -> Result<Option<Tokenizer>> {
        let extra_body = self.specs.first().map(|spec| &spec.extra_body).or(self.settings.extra_body.as_ref());
        let chat_options =
            extra_body.and_then(|fields| fields.get("chat_template_kwargs")?.as_object().cloned()).unwrap_or_default();
        Tokenizer::find(
            self.settings.tokenizer.as_deref(),
            &Vec::from_iter(self.running()),
            &chat_options,
            self.progress,
        )
    }
}
