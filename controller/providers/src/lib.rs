//! Where on-demand nodes come from. A provider only carries out calls: the scheduler decides how many nodes to ask
//! for, when to try again and when to give them back.

mod command;
#[cfg(feature = "ec2")]
mod ec2;
mod ledger;
mod local;
mod program;
mod slurm_power;

use std::sync::Arc;

pub use ledger::Ledgers;
pub use local::Local;
use muster_conf::Config;
use serde::{Deserialize, Serialize};

#[async_trait::async_trait]
pub trait Provider: Send + Sync {
    /// Gives at least `min` of the nodes, or none. A token that is repeated launches nothing more.
    async fn launch(&self, request: &Launch) -> Result<Vec<Instance>, Error>;

    /// Instances that are already gone are no error.
    async fn release(&self, instances: &[Instance]) -> Result<(), Error>;

    /// The group's instances that are booting or running, whichever controller or run of one launched them, and perhaps
    /// those that have failed and have not been released.
    async fn list(&self) -> Result<Vec<Instance>, Error>;

    /// Before any call: the instances on record, which another controller may have launched.
    fn inherit(&self, _instances: Vec<Instance>) {}

    /// A trial cluster is ending: nothing may be left on this host.
    async fn shut_down(&self) {}
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Launch {
    pub token: String,
    /// As many as are wanted.
    pub nodes: Vec<NodeTicket>,
    pub min: u32,
    /// An earlier call with this token may have taken effect.
    pub is_repeat: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct NodeTicket {
    pub name: String,
    pub join_token: String,
    /// Its agent is connected already, as it may be after a restore.
    #[serde(skip)]
    pub is_up: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub node: String,
    /// The provider's own name for it.
    pub id: String,
    /// Of the launch that made it.
    #[serde(default)]
    pub token: Option<String>,
    /// The provider is about to take it back.
    #[serde(default)]
    pub interrupted: bool,
    /// Why it has stopped or died. It still has to be released.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The path of its leaf switch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topology: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// There is not enough capacity now. Nothing was launched.
    #[error("{0}")]
    Shortfall(String),
    #[error("{0}")]
    Failed(String),
    /// It may have happened; `list` will tell.
    #[error("{0}")]
    Unknown(String),
}

pub fn build(group: &str, config: &Config, ledgers: Arc<dyn Ledgers>) -> Result<Arc<dyn Provider>, Error> {
    use muster_conf::Provider as Kind;
    let Some(kind) = config.groups.get(group).and_then(|group| group.provider.as_ref()) else {
        return Err(Error::Failed(format!("the group {group} has no provider")));
    };
    let scope = Scope { cluster: config.cluster.clone(), group: group.into() };
    Ok(match kind {
        Kind::Local { .. } => {
            let own =
                std::env::current_exe().map_err(|error| Error::Failed(format!("cannot find musterd: {error}")))?;
            Arc::new(Local::new(group, config, own.with_file_name("musterd"), ledgers))
        }
        Kind::Command { program, args, timeout, .. } => Arc::new(command::Command::new(scope, program, args, *timeout)),
        Kind::SlurmPower { resume, suspend } => {
            Arc::new(slurm_power::SlurmPower::new(scope, config, resume, suspend, ledgers))
        }
        #[cfg(feature = "ec2")]
        Kind::Ec2(settings) => Arc::new(ec2::Ec2::new(scope, settings.as_ref().clone())),
        #[cfg(not(feature = "ec2"))]
        Kind::Ec2(_) => {
            let fix = "install the packages, or build with `--features musterctld/ec2`";
            return Err(Error::Failed(format!("this musterctld was built without the ec2 provider; {fix}")));
        }
    })
}

/// Whose instances a provider deals in.
#[derive(Debug, Clone)]
struct Scope {
    cluster: String,
    group: String,
}
