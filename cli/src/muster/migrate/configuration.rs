//! `slurm.conf`, and a controller that runs with what it is converted to.

use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_conf::{Config, Imported};
use muster_model::TimeLimit;
use muster_proto::client::{self, Client};
use muster_slurm::{Failure, Result};

use super::Section;
use super::slurm::Slurm;
use crate::rpc::Controller;
use crate::setup::{head_node, services};

const START_PATIENCE: Duration = Duration::from_secs(60);

pub struct Configuration {
    source: PathBuf,
    path: PathBuf,
    stage: Stage,
}

enum Stage {
    Converted(Imported),
    /// It may have been edited since, so it is never replaced.
    InPlace {
        config: Config,
        differences: Vec<String>,
    },
}

fn failure(error: impl std::fmt::Display) -> Failure {
    Failure::new(format!("{error:#}"))
}

impl Configuration {
    pub fn read(slurm: &Slurm) -> Result<Self> {
        let source = PathBuf::from(slurm.setting("SLURM_CONF"));
        let path = std::path::absolute(muster_conf::default_path()).map_err(failure)?;
        let converted = muster_conf::import_slurm(&source);
        let stage = if path.exists() {
            let config = muster_conf::load(&path).map_err(failure)?.config;
            let differences = match converted {
                Ok(converted) => differences(&config, converted.config),
                Err(error) => vec![format!("it cannot be compared with Slurm's: {error}")],
            };
            Stage::InPlace { config, differences }
        } else {
            let hint = |error| format!("{error}. With a {} of your own, the rest can be moved", path.display());
            Stage::Converted(converted.map_err(|error| Failure::new(hint(error)))?)
        };
        Ok(Self { source, path, stage })
    }

    pub fn is_in_place(&self) -> bool {
        matches!(self.stage, Stage::InPlace { .. })
    }

    fn config(&self) -> &Config {
        match &self.stage {
            Stage::Converted(Imported { config, .. }) | Stage::InPlace { config, .. } => config,
        }
    }

    pub fn keep_history(&self) -> TimeLimit {
        self.config().accounting.keep_history
    }

    pub fn section(&self) -> Section {
        let (source, path) = (self.source.display(), self.path.display());
        let (summary, notes) = match &self.stage {
            Stage::Converted(imported) => (
                format!(
                    "{source} becomes {path}, and the controller is started, or without systemd left for you to start."
                ),
                imported.notes.clone(),
            ),
            Stage::InPlace { differences, .. } => (format!("{path} exists, and stays as it is."), differences.clone()),
        };
        Section { title: "Configuration", summary, notes }
    }

    /// No agent is started: the nodes are still Slurm's.
    pub fn install(&self) -> Result<Controller> {
        let config = self.config();
        if let Stage::Converted(imported) = &self.stage {
            head_node::write_files(&self.path, &imported.text, config).map_err(failure)?;
        }
        refuse_shared_power(config, &self.path)?;
        if !services::start(&["musterctld"], true).map_err(failure)? {
            return Err(Failure::new("the rest needs the controller; run this again once it is up"));
        }
        let runtime = client::runtime().map_err(failure)?;
        let client = runtime.block_on(async { Client::at(&config.run_dir.join("controller.sock")) });
        let controller = Controller { client, runtime }.with_patience(START_PATIENCE);
        controller.ping().map_err(|failure| failure.within("see `journalctl -u musterctld`"))?;
        Ok(controller)
    }
}

/// What a new conversion would change, but for the folders, which Slurm's file has no say in.
fn differences(own: &Config, converted: Config) -> Vec<String> {
    let Config { state_dir, spool_dir, run_dir, key_file, web, .. } = own.clone();
    let converted = Config { state_dir, spool_dir, run_dir, key_file, web, ..converted };
    muster_conf::changes(own, &converted)
        .iter()
        .map(|change| format!("to be as in Slurm, it would need: {change}"))
        .collect()
}

/// The controller would start nodes that are always on, find no agent there, and power them off under Slurm's jobs.
fn refuse_shared_power(config: &Config, path: &Path) -> Result {
    match config.groups.iter().find(|(_, group)| group.provider.is_some() && group.min > 0) {
        Some((name, _)) => Err(Failure::new(format!(
            "the controller was not started, because it would power the nodes of groups.{name} on and off while Slurm uses \
             them; take `min` out of {} until the switch, and run this again",
            path.display()
        ))),
        None => Ok(()),
    }
}
