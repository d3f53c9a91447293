//! The flags that give a stored run's backends again.

use serde_json::{Map, Value};

use crate::backend::BackendSpec;
use crate::config::{Flags, parse};

#[derive(clap::Args)]
pub struct BackendsAgain {
    /// Where to read launch commands and credentials, which a run does not store [default: the
    /// suite that it came from]
    #[arg(long, value_name = "FILE", help_heading = "Servers")]
    pub suite: Option<String>,
    /// A backend's new address; repeatable
    #[arg(long, value_name = "NAME=URL[,KEY=VALUE...]", help_heading = "Servers")]
    backend: Vec<BackendSpec>,
    /// The run's --launch command
    #[arg(long, value_name = "COMMAND", help_heading = "Servers")]
    launch: Option<String>,
    /// The run's --extra-body, if it held a credential
    #[arg(long, value_name = "JSON", value_parser = parse::object, help_heading = "Servers")]
    extra_body: Option<Map<String, Value>>,
}

impl BackendsAgain {
    pub fn flags(&self) -> Flags {
        Flags {
            backend: self.backend.clone(),
            launch: self.launch.clone(),
            extra_body: self.extra_body.clone(),
            ..Flags::default()
        }
    }
}
