//! Slurm's `ResumeProgram` and `SuspendProgram`: each takes a host list, and neither can say what is running.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use muster_conf::Config;
use muster_model::hostlist;

use crate::ledger::{Ledger, Ledgers};
use crate::program::IfAbandoned;
use crate::{Error, Instance, Launch, NodeTicket, Provider, Scope, program};

/// Some programs return only when the nodes are up, so a launch waits just long enough to see one fail at once.
const EARLY_FAILURE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct SlurmPower {
    scope: Scope,
    resume: PathBuf,
    suspend: PathBuf,
    timeout: Duration,
    ledger: Ledger,
}

impl SlurmPower {
    pub(crate) fn new(scope: Scope, config: &Config, resume: &Path, suspend: &Path, ledgers: Arc<dyn Ledgers>) -> Self {
        let timeout = config.groups[&scope.group].boot_timeout.into();
        let ledger = Ledger::new(ledgers, "slurm-power", &scope.group);
        Self { scope, resume: resume.into(), suspend: suspend.into(), timeout, ledger }
    }

    /// If it fails, the nodes are suspended again and leave the list. In a repeat it may fail just because they are on,
    /// so they are left to the boot time-out.
    async fn resume(self, request: Launch, instances: Vec<Instance>) -> Result<(), Error> {
        let input = self.scope.launch_request(&request);
        let Err(error) =
            program::run(&self.resume, &[&hosts(&instances)], &input, self.timeout, IfAbandoned::GoesOn).await
        else {
            return Ok(());
        };
        tracing::warn!(group = self.scope.group, "{error}");
        if request.is_repeat {
            return Ok(());
        }
        self.release(&instances).await.map_err(|undo| Error::Unknown(format!("{error}; and then {undo}")))?;
        Err(error)
    }
}

fn hosts(instances: &[Instance]) -> String {
    hostlist::compress(instances.iter().map(|instance| &instance.node))
}

#[async_trait::async_trait]
impl Provider for SlurmPower {
    async fn launch(&self, request: &Launch) -> Result<Vec<Instance>, Error> {
        let token = &request.token;
        let instance = |node: &String| Instance {
            node: node.clone(),
            id: format!("{node}/{token}"),
            token: Some(token.clone()),
            ..Default::default()
        };
        let instances: Vec<_> = request.nodes.iter().map(|ticket| instance(&ticket.name)).collect();
        let launch = request.clone();
        let new = instances.clone();
        let record = self.ledger.edit(move |entries| {
            let earlier = entries.repeated(&launch);
            if earlier.is_none() {
                entries.instances.retain(|old| new.iter().all(|instance| instance.node != old.node));
                entries.add(&launch, &new);
            }
            earlier
        });
        if let Some(answer) = record.await? {
            return answer;
        }
        let is_off = |(ticket, instance): (&NodeTicket, &Instance)| (!ticket.is_up).then(|| instance.clone());
        let off: Vec<Instance> = request.nodes.iter().zip(&instances).filter_map(is_off).collect();
        if off.is_empty() {
            return Ok(instances);
        }
        let resuming = tokio::spawn(self.clone().resume(request.clone(), off));
        match tokio::time::timeout(EARLY_FAILURE, resuming).await {
            Ok(Ok(Err(error))) => Err(error),
            _ => Ok(instances),
        }
    }

    async fn release(&self, instances: &[Instance]) -> Result<(), Error> {
        // A name may have been launched again since, and that node must stay on.
        let mut own = self.list().await?;
        own.retain(|own| instances.iter().any(|instance| instance.id == own.id));
        if !own.is_empty() {
            let input = self.scope.release_request(&own);
            program::run(&self.suspend, &[&hosts(&own)], &input, self.timeout, IfAbandoned::IsKilled).await?;
        }
        self.ledger.edit(move |entries| entries.instances.retain(|instance| !own.contains(instance))).await
    }

    async fn list(&self) -> Result<Vec<Instance>, Error> {
        self.ledger.edit(|entries| entries.instances.clone()).await
    }
}
