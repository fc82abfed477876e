//! Reads the cluster from the controller, no more often for many viewers than for one.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use muster_model::hostlist;
use muster_proto::client::{Client, Control};
use muster_proto::{pb, site};
use tonic::Status;

use crate::jobs::queue::Queue;

const FRESH_FOR: Duration = Duration::from_millis(500);
/// A long queue is read for at most one part in this many of the time.
const REST_FACTOR: u32 = 10;
/// A reading that took longer has waited for a controller that was stuck.
const LONGEST_REST: Duration = Duration::from_secs(30);

pub struct Snapshot {
    /// By the controller's clock.
    pub time: i64,
    pub cluster: pb::Cluster,
    pub queue: Queue,
    /// What is the same for all viewers, as JSON.
    pub overview: OnceLock<String>,
}

impl Snapshot {
    /// As a host list.
    pub fn nodes_of(&self, group: &pb::GroupInfo) -> String {
        hostlist::compress_sorted(
            self.cluster.nodes.iter().filter(|node| node.group == group.name).map(|node| &node.name),
        )
    }
}

pub struct Source {
    client: Client,
    /// With the time at which it goes stale. The lock also makes viewers take turns.
    latest: tokio::sync::Mutex<Option<(Arc<Snapshot>, Instant)>>,
}

impl Source {
    pub fn new(socket: &Path) -> Self {
        Self { client: Client::at(socket), latest: tokio::sync::Mutex::default() }
    }

    pub fn control(&self) -> Control {
        self.client.control()
    }

    pub async fn controllers(&self) -> Result<pb::ControllerList, Status> {
        Ok(self.client.controllers().list(pb::Empty {}).await?.into_inner())
    }

    /// It comes from the engine, so it shows that the controller still works.
    pub async fn ping(&self) -> Result<pb::Pong, Status> {
        // A call would wait for an election.
        let list = self.controllers().await?;
        if list.leader().is_none() {
            return Err(Status::unavailable(list.why_no_leader));
        }
        Ok(self.control().ping(pb::Empty {}).await?.into_inner())
    }

    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, Status> {
        Ok(self.ping_and_snapshot().await?.1)
    }

    pub async fn ping_and_snapshot(&self) -> Result<(pb::Pong, Arc<Snapshot>), Status> {
        let pong = self.ping().await?;
        let mut latest = self.latest.lock().await;
        if let Some((snapshot, _)) = latest.as_ref().filter(|(_, stale_at)| Instant::now() < *stale_at) {
            return Ok((pong, Arc::clone(snapshot)));
        }
        let started = Instant::now();
        let mut control = self.control();
        let mut cluster = site::read_cluster(control.clone(), pb::ClusterFilter::default()).await?.into_inner();
        // The page shows each group together, in the order of the configuration.
        cluster.nodes.sort_by_cached_key(|node| cluster.groups.iter().position(|group| group.name == node.group));
        for partition in &mut cluster.partitions {
            partition.nodes.clear();
        }
        let queue = Queue::read(&mut control, &cluster).await?;
        let snapshot = Arc::new(Snapshot { time: pong.time_millis / 1000, cluster, queue, overview: OnceLock::new() });
        let rest = (started.elapsed() * REST_FACTOR).clamp(FRESH_FOR, LONGEST_REST);
        *latest = Some((Arc::clone(&snapshot), Instant::now() + rest));
        Ok((pong, snapshot))
    }
}
