//! Taking a job into the queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::limits::MAX_HET_PARTS;
use muster_model::{ArraySpec, JobId, Timestamp, Uid};

use super::admit::defaults::with_template;
use super::admit::limits::check_limits;
use super::admit::{Applicant, admit, check_favours};
use super::authorize::authorize;
use super::clients::await_client;
use super::dependencies::admit::admit_gates;
use super::dependencies::with_eligibility;
use super::{Caller, Right};
use crate::domain::*;
use crate::sched::pools::Pools;
use crate::state::{Event, Scope};
use crate::{Core, Notice, Refusal, RefusalKind, State};

const BAD_ARRAY: &str = "Invalid job array specification";
const BAD_PARTS: &str = "Invalid heterogeneous job";
/// Leaves ids for the tasks of arrays that are in the queue.
const LAST_ID: u32 = u32::MAX - (1 << 28);

#[derive(Debug, Clone, PartialEq)]
pub struct Submission {
    /// The same in each retry; 0 is none.
    pub key: u64,
    pub kind: JobKind,
    /// More than one makes a heterogeneous job.
    pub parts: Vec<JobRequest>,
    pub session: u32,
    /// For the [`Core::forgotten_targets`] of its dependencies.
    pub history: BTreeMap<Target, Past>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Accepted {
    pub job: JobId,
    pub warnings: Vec<String>,
}

/// A submission that has passed every check.
pub(super) struct Checked {
    pub parts: Vec<(Arc<Shape>, Labels)>,
    array: Option<ArraySpec>,
    /// One for each part. The job starts when all are open.
    pub gates: Vec<Gates>,
    pub warnings: Vec<String>,
}

impl Core {
    pub fn submit(&mut self, caller: &Caller, submission: &Submission) -> Result<Accepted, Refusal> {
        if let Some(&job) = self.state.index.submissions.get(&(caller.user.uid, submission.key)) {
            return Ok(Accepted { job, warnings: Vec::new() });
        }
        if submission.parts.iter().any(|part| part.labels.cron_times.is_some()) {
            return Err(Refusal::invalid("Requested operation not supported", "only scrontab makes a job recur"));
        }
        let checked = check_submission(&self.state, &mut self.schedule.pools, self.now, caller, submission, 1)?;
        Ok(self.enqueue(submission, checked))
    }

    pub(super) fn enqueue(&mut self, submission: &Submission, checked: Checked) -> Accepted {
        let Checked { parts, array, gates, warnings } = checked;
        let leader = self.state.next_job_id();
        let size = parts.len() as u32;
        let mut member = if size > 1 { Member::Part { leader, size } } else { Member::Alone };
        if let Some(ArraySpec { indices, throttle }) = array {
            self.state.emit(Event::ArrayPut(Array {
                id: leader,
                count: indices.len(),
                first: indices.first().unwrap_or(0),
                last: indices.last().unwrap_or(0),
                step: indices.step(),
                throttle,
                ended: 0,
                failed: 0,
                highest_exit: ExitStatus::default(),
                latest_start: None,
                images: Vec::new(),
                lowest_exit: None,
                first_started: None,
                last_ended: None,
                has_timed_out: false,
            }));
            member = Member::Waiting { array: leader, indices };
        }
        for (offset, ((shape, labels), gates)) in parts.into_iter().zip(gates).enumerate() {
            let is_leader = offset == 0;
            let status = Status {
                submitted: self.now,
                place: leader.0.into(),
                submit_key: if is_leader { submission.key } else { 0 },
                session: submission.session,
                member: member.clone(),
                gates: with_eligibility(self.now, gates),
                ..Status::default()
            };
            self.state.emit(Event::Submitted(Box::new(Job {
                id: JobId(leader.0 + offset as u32),
                shape,
                labels: Arc::new(labels),
                status,
            })));
        }
        self.outbox.announce(Notice::JobSubmitted(leader));
        await_client(&self.state, &mut self.volatile, self.now, leader);
        for id in self.state.part_ids(leader) {
            self.review_dependency(id, &submission.history);
        }
        Accepted { job: leader, warnings }
    }
}

/// For limits on submissions, it adds `count` jobs to the queue, unless it is an array.
pub(super) fn check_submission(
    state: &State,
    pools: &mut Pools,
    now: Timestamp,
    caller: &Caller,
    submission: &Submission,
    count: u32,
) -> Result<Checked, Refusal> {
    authorize(state, caller, Right::Submit)?;
    if !(1..=MAX_HET_PARTS).contains(&submission.parts.len()) {
        let cause = format!("a job has from 1 to {MAX_HET_PARTS} parts");
        return Err(Refusal::invalid(BAD_PARTS, cause));
    }
    check_room(state, caller.user.uid)?;
    let array = check_array(state, submission)?;
    let who = Applicant { caller, owner: &caller.user, kind: submission.kind, earlier: None };
    let mut parts: Vec<(Arc<Shape>, Labels)> = Vec::new();
    let mut warnings = Vec::new();
    let requests = submission.parts.iter().map(|request| with_template(state, request));
    let (mut asks, labels): (Vec<Ask>, Vec<Labels>) = requests.collect::<Result<_, _>>()?;
    unify(&mut asks, "--requeue", |ask| &mut ask.requeue)?;
    unify(&mut asks, "--retries", |ask| &mut ask.retries)?;
    unify(&mut asks, "--retry-on", |ask| &mut ask.retry_exit_codes)?;
    // Only the first part has the script's files.
    let append = submission.parts.iter().find_map(|request| request.labels.append);
    for (mut ask, mut labels) in asks.into_iter().zip(labels) {
        check_favours(state, caller, &ask)?;
        if labels.admin_comment.is_some() {
            let named =
                |refusal: Refusal| Refusal::new(refusal.kind, format!("{refusal} (give a job an admin comment)"));
            authorize(state, caller, Right::Operate).map_err(named)?;
        }
        labels.append = labels.append.or(append);
        labels
            .name
            .get_or_insert_with(|| if submission.kind == JobKind::Batch { "sbatch" } else { "interactive" }.into());
        if let Some((leader, _)) = parts.first() {
            // The parts start and end together, and are of one architecture unless they say otherwise.
            ask.time_limit = ask.time_limit.or(leader.ask.time_limit);
            if let Some(ArchChoice::Only(arch)) = leader.ask.arch {
                labels.submit_arch = Some(arch);
            }
        }
        let shape = admit(state, pools, now, &who, ask, &labels, &mut warnings)?;
        if !parts.is_empty() && shape.partitions().count() > 1 {
            let part = parts.len();
            warnings.push(format!("part {part} uses the first of its partitions; only part 0 has a choice"));
        }
        parts.push((shape, labels));
    }
    let (mut shapes, labels): (Vec<Arc<Shape>>, Vec<Labels>) = parts.into_iter().unzip();
    let jobs = array.as_ref().map_or(count, |array| array.indices.len());
    check_limits(state, now, &who, state.next_job_id(), &mut shapes, jobs, &mut warnings)?;
    let parts = shapes.into_iter().zip(labels).collect();
    let hold = submission.parts.iter().any(|part| part.hold == Some(true)).then_some(Hold::User);
    let mut gates = Vec::new();
    for request in &submission.parts {
        gates.push(Gates { hold, ..admit_gates(state, now, request, &submission.history)? });
    }
    Ok(Checked { parts, array, gates, warnings })
}

pub(super) fn check_room(state: &State, owner: Uid) -> Result<(), Refusal> {
    let jobs = &state.config.jobs;
    let index = &state.index;
    if index.tally(&Scope::User(owner)).records >= jobs.max_count_per_user.into() {
        full(format!(
            "you have {} jobs in the queue, the most for one user (jobs.max_count_per_user)",
            jobs.max_count_per_user
        ))
    } else if index.tally(&Scope::Cluster).records >= jobs.max_count.into() {
        full(format!("the queue has {} jobs, the most there may be (jobs.max_count)", jobs.max_count))
    } else if state.next_job_id().0 >= LAST_ID {
        full("the job ids are used up".into())
    } else {
        check_queue_memory(state, owner)
    }
}

pub(super) fn check_queue_memory(state: &State, owner: Uid) -> Result<(), Refusal> {
    let most = state.config.jobs.max_queue_memory_per_user;
    if state.index.bytes_of(owner) as u64 <= most.bytes() {
        return Ok(());
    }
    full(format!(
        "the texts and lists of this user's jobs take {most}, the most for one user \
         (jobs.max_queue_memory_per_user); cancel whole jobs or wait, until some have left the queue"
    ))
}

fn check_array(state: &State, submission: &Submission) -> Result<Option<ArraySpec>, Refusal> {
    let Some(text) = submission.parts.iter().find_map(|part| part.array.as_deref()) else { return Ok(None) };
    if submission.parts.len() > 1 || submission.kind != JobKind::Batch {
        return Err(Refusal::invalid(BAD_ARRAY, "only a batch job that is not heterogeneous can be an array"));
    }
    let array: ArraySpec = text.parse().map_err(|error| Refusal::invalid(BAD_ARRAY, error))?;
    let size = state.config.jobs.max_array_size;
    match array.indices.last() {
        Some(last) if last >= size => {
            Err(Refusal::invalid(BAD_ARRAY, format!("index {last} is not below {size} (jobs.max_array_size)")))
        }
        _ => Ok(Some(array)),
    }
}

fn full(cause: String) -> Result<(), Refusal> {
    Err(Refusal::new(RefusalKind::Busy, format!("Resource temporarily unavailable: {cause}")))
}

/// The parts of a job are requeued together, so what one says about that holds for all.
fn unify<T: Clone + PartialEq>(
    asks: &mut [Ask],
    option: &str,
    field: impl Fn(&mut Ask) -> &mut Option<T>,
) -> Result<(), Refusal> {
    let given: Vec<T> = asks.iter_mut().filter_map(|ask| field(ask).clone()).collect();
    if given.iter().any(|value| *value != given[0]) {
        return Err(Refusal::invalid(BAD_PARTS, format!("its parts are requeued together, and differ in {option}")));
    }
    for ask in asks {
        *field(ask) = given.first().cloned();
    }
    Ok(())
}
