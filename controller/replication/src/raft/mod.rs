//! What openraft needs from its host: types, a log, a state machine and a network.

mod compaction;
mod log;
mod log_file;
mod network;
mod service;
mod state_machine;
#[cfg(test)]
mod tests;
mod types;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use muster_proto::pb;
use muster_store::StateDir;
use openraft::SnapshotPolicy;

pub use self::compaction::Compaction;
pub use self::log::Log;
pub use self::log_file::LogFile;
use self::network::Network;
pub use self::service::Service;
pub use self::state_machine::{StateMachine, apply, replica_state};
pub use self::types::*;
use crate::peers::Dialler;

const HEARTBEAT: Duration = Duration::from_millis(100);
/// A follower stands for election after the longest of these and then one at random: 1.0 to 1.2 s of silence.
const ELECTION_TIMEOUT: [Duration; 2] = [Duration::from_millis(400), Duration::from_millis(600)];
/// A leader that a majority has not answered for longer takes no writes.
pub const LEASE: Duration = ELECTION_TIMEOUT[1];

pub type Raft = openraft::Raft<Types, StateMachine>;

/// One run of openraft. A disk's error ends it, and the next one reads the files again.
pub struct Instance {
    pub id: u64,
    pub raft: Raft,
    pub log: Log,
    pub machine: StateMachine,
    /// A controller with an empty store takes that of the first leader to call it.
    pub lineage: Arc<OnceLock<pb::Lineage>>,
}

impl Instance {
    pub async fn start(state_dir: &StateDir, log: LogFile, dialler: Dialler) -> anyhow::Result<Self> {
        let state_dir = state_dir.clone();
        let open = move || anyhow::Ok((StateMachine::open(&state_dir)?, Log::start(log)?));
        let (machine, log) = tokio::task::spawn_blocking(open).await??;
        let lineage = Arc::new(machine.state().lineage.map(OnceLock::from).unwrap_or_default());
        let network = Network { dialler, lineage: lineage.clone(), store_path: machine.path().into() };
        let id = log.id();
        let raft = Raft::new(id, Arc::new(settings().validate()?), network, log.clone(), machine.clone()).await?;
        Ok(Self { id, raft, log, machine, lineage })
    }

    /// Afterwards nothing writes to its files.
    pub async fn stop(&self) {
        let _ = self.raft.shutdown().await;
        self.log.close().await;
        self.machine.close().await;
    }
}

fn settings() -> openraft::Config {
    let millis = |duration: Duration| duration.as_millis() as u64;
    openraft::Config {
        heartbeat_interval: millis(HEARTBEAT),
        election_timeout_min: millis(ELECTION_TIMEOUT[0]),
        election_timeout_max: millis(ELECTION_TIMEOUT[1]),
        // Or a controller that comes back from a cut would depose a leader that is well.
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // A leader that reaches its followers and cannot hear them must let them elect another.
        quorum_loss_probe_interval: Some(2 * millis(LEASE)),
        // Until the configuration is known to let this controller lead.
        enable_elect: false,
        // The leader's sync and its followers' go on side by side.
        broadcast_submitted_on_append: Some(true),
        // The alternative is a panic of the leader, when a follower's disk has been put back to an earlier state.
        allow_log_reversion: Some(true),
        backoff: Some("20ms 40ms 80ms ...200ms".into()),
        install_snapshot_timeout: millis(Duration::from_secs(24 * 3600)),
        // `Compaction` does this, by bytes and age.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..openraft::Config::default()
    }
}
