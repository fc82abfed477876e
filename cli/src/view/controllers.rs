//! The controllers, as the one that this host reaches sees them.

use std::time::Duration;

use muster_proto::client::Client;
use muster_proto::pb::{self, ControllerRole};
use tonic::{Code, Status};

/// A controller answers this by itself and at once, so one that takes longer is frozen.
const PATIENCE: Duration = Duration::from_secs(10);

/// Asks once, and needs no leader.
pub async fn ask(client: &Client) -> Result<pb::ControllerList, Status> {
    let mut controllers = client.controllers();
    let reply = tokio::time::timeout(PATIENCE, controllers.list(pb::Empty {})).await;
    match reply.map_err(|_| Status::unavailable("the daemon on this host does not answer"))? {
        Ok(list) if list.get_ref().controllers.is_empty() => Err(Status::unavailable("the controller is starting")),
        Ok(list) => Ok(list.into_inner()),
        // A daemon that is older than this command knows of one controller.
        Err(status) if status.code() == Code::Unimplemented => {
            let pb::Pong { host, version, .. } = client.control().ping(pb::Empty {}).await?.into_inner();
            let role = ControllerRole::Leader.into();
            let only = pb::ControllerInfo { name: host.clone(), role, version, ..Default::default() };
            Ok(pb::ControllerList { controllers: vec![only], seen_from: host, why_no_leader: String::new() })
        }
        Err(status) => Err(status),
    }
}

/// Goes on asking while this host's daemon is away, as other calls do.
pub async fn list(client: &Client) -> Result<pb::ControllerList, Status> {
    client.retry(|| ask(client)).await
}

/// Who leads, and who could not take over now.
pub fn summary(list: &pb::ControllerList) -> String {
    let Some(leader) = list.leader() else { return list.why_no_leader.clone() };
    let remark = |info: &pb::ControllerInfo| match info.role() {
        ControllerRole::Down => Some(format!("{} does not answer", info.name)),
        _ if !info.problem.is_empty() => Some(format!("{}: {}", info.name, info.problem)),
        ControllerRole::Joining => Some(format!("{} has no vote yet", info.name)),
        _ => info.lags().then(|| format!("{} is {} commits behind", info.name, info.commits_behind)),
    };
    let remarks = list.controllers.iter().filter_map(remark);
    std::iter::once(format!("{} leads", leader.name)).chain(remarks).collect::<Vec<_>>().join("; ")
}
