//! Notices as events and as mail.

use muster_core::domain::{EndState, Job, Member, items};
use muster_core::{Core, Notice};
use muster_model::{JobId, clock};
use muster_proto::pb;

/// Without its sequence number.
pub fn event(core: &Core, notice: &Notice) -> Option<pb::ClusterEvent> {
    let state = core.state();
    let job = |id: &JobId| state.job(*id).map_or(id.to_string(), Job::to_string);
    let (node, group) =
        (|id: &_| state.node(*id).name().to_string(), |id: &_| state.group(*id).record.name.to_string());
    let (kind, subject, detail) = match notice {
        Notice::JobSubmitted(id) => {
            ("job.submitted", id.to_string(), state.job(*id).map(|job| format!("by {}", job.shape.owner.name))?)
        }
        Notice::JobStarted { job: id, .. } => {
            let nodes = state
                .job(*id)
                .and_then(|job| job.life().run())
                .map(|run| state.hostlist(run.shares.iter().map(|share| share.node)));
            ("job.started", job(id), nodes.map(|nodes| format!("on {nodes}")).unwrap_or_default())
        }
        Notice::JobEnded(id) => (
            "job.ended",
            job(id),
            state.job(*id).and_then(|job| job.life().ended()).map(ToString::to_string).unwrap_or_default(),
        ),
        Notice::JobRequeued { job: id, cause } => ("job.requeued", job(id), cause.clone()),
        Notice::DependencyFailed(_) => return None,
        Notice::NodeUp(id) => ("node.up", node(id), String::new()),
        Notice::NodeDown(id, reason) => ("node.down", node(id), reason.clone()),
        Notice::NodeInDoubt(id, doubt) => {
            ("node.in_doubt", node(id), format!("its jobs wait: {}", doubt.advice(state.node(*id).name())))
        }
        Notice::NodeDrained(id, reason) => ("node.drained", node(id), reason.clone()),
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mail {
    /// One line, so that a job's name cannot add headers.
    pub subject: String,
    pub to: Vec<String>,
    pub job: JobId,
}

/// An array sends one mail for all its tasks, unless it asks for `ARRAY_TASKS`.
pub fn mail(core: &Core, notice: &Notice) -> Option<Mail> {
    let (Notice::JobStarted { job: id, .. }
    | Notice::JobEnded(id)
    | Notice::JobRequeued { job: id, .. }
    | Notice::DependencyFailed(id)) = notice
    else {
        return None;
    };
    let job = core.state().job(*id)?;
    let types = job.labels.mail_type.as_deref()?;
    let names = |word: &str| items(types).any(|item| item.eq_ignore_ascii_case(word));
    let wants = |word: &str| names(word) || names("ALL");
    let array = job.array().and_then(|array| core.state().array(array)).filter(|_| !names("ARRAY_TASKS"));
    let what = match notice {
        Notice::JobStarted { waited, .. } => {
            let is_first = array
                .is_none_or(|array| matches!(job.status.member, Member::Task { index, .. } if index == array.first));
            (wants("BEGIN") && is_first).then(|| format!("Began, Queued time {}", clock::long(waited.secs())))?
        }
        Notice::JobRequeued { .. } => wants("REQUEUE").then(|| "Requeued".to_string())?,
        Notice::DependencyFailed(_) => wants("INVALID_DEPEND").then(|| "Invalid dependency".to_string())?,
        _ => {
            let outcome = job.life().ended().filter(|_| array.is_none_or(|array| array.ended == array.count))?;
            let failed = array
                .map_or(!matches!(outcome.state, EndState::Completed | EndState::Cancelled), |array| array.failed > 0);
            let is_wanted =
                wants("END") || failed && wants("FAIL") || outcome.state == EndState::Timeout && names("TIME_LIMIT");
            let state = pb::JobState::try_from(crate::jobs::ending(outcome).state)
                .ok()?
                .as_str_name()
                .trim_start_matches("JOB_STATE_");
            let (word, time) =
                (if failed { "Failed" } else { "Ended" }, clock::long(job.life().elapsed(core.now()).secs()));
            let whole = array.map(|array| format!("{word}, {} of {} tasks failed", array.failed, array.count));
            is_wanted.then(|| {
                whole.unwrap_or_else(|| format!("{word}, Run time {time}, {state}, ExitCode {}", outcome.exit.code))
            })?
        }
    };
    let name = array.map_or_else(|| job.to_string(), |array| format!("{}_*", array.id));
    let subject = format!("Slurm Job_id={name} Name={} {what}", job.name()).replace(char::is_control, " ");
    // Anything else could be an option, a file or a command to a mail program.
    let is_address = |address: &&str| {
        !address.starts_with(['-', '+', '.']) && address.chars().all(|c| c.is_alphanumeric() || "@._+-=".contains(c))
    };
    let to: Vec<String> = items(job.labels.mail_user.as_deref().unwrap_or(&job.shape.owner.name))
        .filter(is_address)
        .map(String::from)
        .collect();
    (!to.is_empty()).then_some(Mail { subject, to, job: job.id })
}
