//! Job requests, selections and actions. Their sizes have been checked by `muster_proto::limits`.

use std::collections::BTreeSet;

use muster_core::domain::*;
use muster_core::verbs::{Action, JobFilter, JobState, JobUpdate, Selector};
use muster_core::{Refusal, RefusalKind, State};
use muster_model::limits::MAX_ARRAY_SIZE;
use muster_model::{JobId, StepId, Uid, hostlist};
use muster_proto::pb;
use muster_slurm::Failure;
use muster_slurm::container::{RegistryImage, is_digest};
use muster_slurm::job::MAX_SECONDS;
use muster_slurm::job::values::checked_signal;

pub fn job_request(request: pb::JobRequest) -> Result<JobRequest, Refusal> {
    JobRequest::decode(request).map_err(refusal)
}

fn refusal(failure: Failure) -> Refusal {
    Refusal::new(RefusalKind::Invalid, failure.message)
}

/// The image's name in its one spelling, and the digest that is proposed.
pub fn image_pin(request: &pb::PinImageRequest) -> Result<(Name, Option<Name>), Refusal> {
    let invalid = |cause: String| Refusal::invalid("Invalid container image", cause);
    let image: RegistryImage = request.image.parse().map_err(invalid)?;
    if request.digest.as_deref().is_some_and(|digest| !is_digest(digest)) {
        return Err(invalid("its digest is not one of SHA-256".into()));
    }
    Ok((image.to_string().into(), image.digest.as_deref().or(request.digest.as_deref()).map(Name::from)))
}

pub fn kind(kind: pb::JobKind) -> JobKind {
    match kind {
        pb::JobKind::Batch => JobKind::Batch,
        pb::JobKind::Attached => JobKind::Attached,
        pb::JobKind::Detached => JobKind::Detached,
    }
}

pub fn selector(selector: &pb::JobSelector) -> Result<Selector, Refusal> {
    let indices = selector.indices.as_deref().map(|text| {
        text.parse::<muster_model::ArraySpec>().map_err(|error| Refusal::invalid("Invalid job id specified", error))
    });
    let indices = indices.transpose()?.map(|array| array.indices);
    Ok(Selector { id: JobId(selector.id), indices, offset: selector.het_offset, step: selector.step.map(StepId) })
}

pub(crate) const STATES: [(JobState, pb::JobState); 15] = [
    (JobState::SpecialExit, pb::JobState::SpecialExit),
    (JobState::Pending, pb::JobState::Pending),
    (JobState::Configuring, pb::JobState::Configuring),
    (JobState::Running, pb::JobState::Running),
    (JobState::Suspended, pb::JobState::Suspended),
    (JobState::Completing, pb::JobState::Completing),
    (JobState::Ended(EndState::Completed), pb::JobState::Completed),
    (JobState::Ended(EndState::Failed), pb::JobState::Failed),
    (JobState::Ended(EndState::Cancelled), pb::JobState::Cancelled),
    (JobState::Ended(EndState::Timeout), pb::JobState::Timeout),
    (JobState::Ended(EndState::NodeFail), pb::JobState::NodeFail),
    (JobState::Ended(EndState::Preempted), pb::JobState::Preempted),
    (JobState::Ended(EndState::OutOfMemory), pb::JobState::OutOfMemory),
    (JobState::Ended(EndState::Deadline), pb::JobState::Deadline),
    (JobState::Ended(EndState::Requeued), pb::JobState::Requeued),
];

/// A filter whose lists have been read. That may take long, and so is not for the engine's thread.
#[derive(Clone)]
pub struct Filter {
    filter: JobFilter,
    selection: Selection,
    hosts: Option<Vec<String>>,
}

impl Filter {
    pub fn resolve(self, state: &State) -> (JobFilter, Selection) {
        // History may name nodes that are gone.
        let nodes = self.hosts.map(|names| names.iter().filter_map(|name| state.node_ever_named(name)).collect());
        (JobFilter { nodes, ..self.filter }, self.selection)
    }
}

pub fn filter(filter: pb::JobFilter) -> Result<Filter, Refusal> {
    let own = |number: &i32| {
        STATES
            .iter()
            .find(|(_, wire)| *wire as i32 == *number)
            .map(|&(own, _)| own)
            .ok_or_else(|| Refusal::invalid("Invalid job state specified", number))
    };
    let hosts = (!filter.nodes.is_empty())
        .then(|| hostlist::expand(&filter.nodes).map_err(|error| Refusal::invalid(BAD_NODE, error)))
        .transpose()?;
    let mut jobs = Vec::new();
    let mut named = 0;
    for wanted in &filter.jobs {
        let selector = selector(wanted)?;
        named += selector.indices.as_ref().map_or(0, |indices| indices.len());
        if named > MAX_ARRAY_SIZE {
            let cause = format!("one command names at most {MAX_ARRAY_SIZE} array indices");
            return Err(Refusal::invalid("Invalid job id specified", cause));
        }
        jobs.push(selector);
    }
    let selection = Selection::of(&jobs);
    let filter = JobFilter {
        jobs,
        uids: filter.uids.into_iter().map(Uid).collect(),
        user_names: filter.user_names.into_iter().collect(),
        states: BTreeSet::from_iter(filter.states).iter().map(own).collect::<Result<_, _>>()?,
        names: filter.names.into_iter().collect(),
        partitions: filter.partitions.into_iter().collect(),
        accounts: filter.accounts.into_iter().collect(),
        qos: filter.qos.into_iter().collect(),
        reservations: filter.reservations.into_iter().collect(),
        wckeys: filter.wckeys.into_iter().collect(),
        held_by_restore: filter.held_by_restore,
        includes_cron: filter.includes_cron,
        nodes: None,
    };
    Ok(Filter { filter, selection, hosts })
}

pub fn action(action: Option<pb::control_jobs_request::Action>) -> Result<Action, Refusal> {
    use pb::control_jobs_request::Action as Wire;
    Ok(
        match action
            .ok_or_else(|| Refusal::invalid("Invalid request", "it has no action that this controller knows"))?
        {
            Wire::Cancel(_) => Action::Cancel,
            Wire::Signal(signal) => Action::Signal(
                checked_signal(signal.signal).map_err(refusal)?,
                match signal.target() {
                    pb::SignalTarget::Steps => SignalTarget::Steps,
                    pb::SignalTarget::Batch => SignalTarget::Batch,
                    pb::SignalTarget::Full => SignalTarget::Full,
                },
            ),
            Wire::Hold(for_owner) => Action::Hold { for_owner },
            Wire::Release(_) => Action::Release,
            Wire::Requeue(hold) => Action::Requeue { hold },
            Wire::SpecialExit(_) => Action::SpecialExit,
            Wire::Suspend(_) => Action::Suspend,
            Wire::Resume(_) => Action::Resume,
            Wire::Notify(line) => Action::Notify(line),
            Wire::Top(_) => Action::Top,
            Wire::Update(update) => Action::Update(Box::new(JobUpdate {
                request: job_request(update.request.unwrap_or_default())?,
                time_change: update.time_limit_change.map(|seconds| seconds.min(MAX_SECONDS as i64)),
                throttle: update.array_throttle,
                cpus: update.cpus,
                history: Default::default(),
            })),
        },
    )
}

pub fn exit_status(exit: Option<pb::ExitStatus>) -> ExitStatus {
    exit.map(|exit| ExitStatus { code: exit.code, signal: exit.signal }).unwrap_or_default()
}
