//! What stays the same for as long as the process lives.

use std::path::PathBuf;
use std::sync::Arc;

use muster_conf::Config;
use muster_proto::tls::{ClusterKey, Credentials};
use muster_replication::Replication;
use muster_rest::KeyState;
use muster_web::Metrics;
use tokio::sync::watch;

pub struct Daemon {
    pub config_path: PathBuf,
    /// This controller's own file as it was at the start.
    pub initial: Config,
    pub key: Arc<ClusterKey>,
    /// Always awaited, if this controller has no `[rest]`.
    pub token_key: watch::Sender<KeyState>,
    pub credentials: Credentials,
    pub replication: Replication,
    pub metrics: Metrics,
    pub is_trial: bool,
}
