//! Reads the cluster from the controller, no more often for many viewers than for one.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use muster_proto::client::Client;
use muster_proto::{pb, site};
use tonic::Status;

use crate::history::History;
use crate::queue::Queue;

const FRESH_FOR: Duration = Duration::from_millis(500);
/// A long queue is read for at most one part in this many of the time.
const REST_FACTOR: u32 = 10;

pub struct Snapshot {
    /// By the controller's clock.
    pub time: i64,
    pub version: String,
    pub cluster: pb::Cluster,
    pub queue: Queue,
}

pub struct Source {
    client: Client,
    /// With the time at which it goes stale. The lock also makes viewers take turns.
    latest: tokio::sync::Mutex<Option<(Arc<Snapshot>, Instant)>>,
    history: Mutex<History>,
}

impl Source {
    pub fn new(socket: &Path) -> Self {
        Self { client: Client::at(socket), latest: tokio::sync::Mutex::default(), history: Mutex::default() }
    }

    pub async fn controllers(&self) -> Result<pb::ControllerList, Status> {
        Ok(self.client.controllers().list(pb::Empty {}).await?.into_inner())
    }

    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, Status> {
        let mut latest = self.latest.lock().await;
        // A call would wait for an election, and each viewer would take a turn at that.
        let list = self.controllers().await?;
        if list.leader().is_none() {
            return Err(Status::unavailable(list.why_no_leader));
        }
        if let Some((snapshot, _)) = latest.as_ref().filter(|(_, stale_at)| Instant::now() < *stale_at) {
            return Ok(Arc::clone(snapshot));
        }
        let mut control = self.client.control();
        let pong = control.ping(pb::Empty {}).await?.into_inner();
        // The ping may have waited for a new leader, which is no reason to rest.
        let started = Instant::now();
        let mut cluster = site::read_cluster(control.clone(), pb::ClusterFilter::default()).await?.into_inner();
        // The page shows each group together, in the order of the configuration.
        cluster.nodes.sort_by_cached_key(|node| cluster.groups.iter().position(|group| group.name == node.group));
        for partition in &mut cluster.partitions {
            partition.nodes.clear();
        }
        let queue = Queue::read(&mut control, &cluster).await?;
        let snapshot = Arc::new(Snapshot { time: pong.time_millis / 1000, version: pong.version, cluster, queue });
        *latest = Some((Arc::clone(&snapshot), Instant::now() + FRESH_FOR.max(started.elapsed() * REST_FACTOR)));
        Ok(snapshot)
    }

    pub async fn explain(&self, job: u32) -> Result<Vec<String>, Status> {
        let _turn = self.latest.lock().await;
        let explanation = self.client.control().explain(pb::JobSelector { id: job, ..Default::default() }).await?;
        Ok(explanation.into_inner().causes.into_iter().map(|cause| cause.text).collect())
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn keep_history(self: Arc<Self>) {
        loop {
            if let Ok(cluster) = self.client.control().get_cluster(pb::ClusterFilter::without_reservations()).await {
                let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
                self.history().record(now, cluster.get_ref());
            }
            let interval = self.history().interval();
            tokio::time::sleep(interval).await;
        }
    }
}
