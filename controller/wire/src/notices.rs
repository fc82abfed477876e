//! Notices as events.

use muster_core::domain::Job;
use muster_core::{Core, Notice};
use muster_model::JobId;
use muster_proto::pb;

/// Without its sequence number.
pub fn event(core: &Core, notice: &Notice) -> Option<pb::ClusterEvent> {
    let state = core.state();
    let job = |id: &JobId| state.job(*id).map_or(id.to_string(), Job::to_string);
    let node = |id: &_| state.node(*id).name().to_string();
    let group = |id: &_| state.group(*id).record.name.to_string();
    let (kind, subject, detail) = match notice {
        Notice::JobSubmitted(id) => {
            ("job.submitted", id.to_string(), state.job(*id).map(|job| format!("by {}", job.shape.owner.name))?)
        }
        Notice::JobStarted { job: id, .. } => {
            let nodes = state.job(*id).and_then(|job| job.life().run()).map(|run| state.hostlist(run.all_nodes()));
            ("job.started", job(id), nodes.map(|nodes| format!("on {nodes}")).unwrap_or_default())
        }
        Notice::JobEnded(id) => (
            "job.ended",
            job(id),
            state.job(*id).and_then(|job| job.life().ended()).map(ToString::to_string).unwrap_or_default(),
        ),
        Notice::JobRequeued { job: id, cause, .. } => ("job.requeued", job(id), cause.clone()),
        Notice::DependencyFailed(_) | Notice::TimeUsed { .. } => return None,
        Notice::GpusIdle { job: id, warning } => {
            let owner = &state.job(*id)?.shape.owner.name;
            ("job.idle_gpus", job(id), format!("of {owner}: its GPUs have been idle for {}", warning.idle_for))
        }
        Notice::NodeUp(id) => ("node.up", node(id), String::new()),
        Notice::NodeDown(id, reason) => ("node.down", node(id), reason.clone()),
        Notice::NodeInDoubt(id, doubt) => {
            ("node.in_doubt", node(id), format!("its jobs wait: {}", doubt.advice(state.node(*id).name())))
        }
        Notice::NodeDrained(id, reason) => ("node.drained", node(id), reason.clone()),
        Notice::NodeRebooting(id) => ("node.rebooting", node(id), String::new()),
        Notice::NodeLaunched(id) => ("node.launched", node(id), String::new()),
        Notice::NodeReleased(id) => ("node.released", node(id), String::new()),
        Notice::BlockOpened(id) => ("block.opened", group(id), String::new()),
        Notice::BlockClosing(id) => ("block.closing", group(id), String::new()),
        Notice::BlockClosed(id) => ("block.closed", group(id), String::new()),
        Notice::MissingQos { partition, qos } => {
            ("partition.missing_qos", partition.to_string(), format!("it names QOS {qos}, which does not exist"))
        }
        Notice::QueueBlocked { partition, job: id, cause } => {
            ("queue.blocked", partition.to_string(), format!("by job {}: {cause}", job(id)))
        }
    };
    Some(pb::ClusterEvent { time_millis: core.now().0, kind: kind.into(), subject, detail, ..Default::default() })
}
