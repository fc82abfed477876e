//! `scontrol update JobId=...`.

use muster_model::{Memory, clock};
use muster_proto::pb;
use muster_proto::pb::control_jobs_request::Action;
use muster_proto::pb::job_request::Memory::{MemoryPerCpu, MemoryPerNode};

use super::{Session, jobs};
use crate::options::values;
use crate::shared::failure::{Failure, Result};
use crate::shared::getopt::set;
use crate::shared::keys::{Assignment, Key, Operator};
use crate::shared::moment::{self, Leaning};
use crate::table::FieldList;
use crate::view::{job, select};

#[derive(Default)]
struct Change {
    filter: pb::JobFilter,
    request: pb::JobRequest,
    time_limit_change: Option<i64>,
    array_throttle: Option<u32>,
    end_time: Option<i64>,
}

type K = Key<Change>;

const KEYS: &[K] = &[
    K::new("JobId", |c, a| set(&mut c.filter.jobs, select::jobs(&a.value)?)),
    K::new("JobName Name", |c, a| set(&mut c.request.name, a.text())),
    K::new("UserId", |c, a| set(&mut c.filter.uids, select::uids(&a.value)?)),
    K::new("Account", |c, a| set(&mut c.request.account, a.text())),
    K::new("Acquire", |c, a| set(&mut c.request.acquire, a.value.to_lowercase())),
    K::new("Arch", |c, a| set(&mut c.request.arch, a.text())),
    K::new("ArrayTaskThrottle", |c, a| set(&mut c.array_throttle, a.number::<u32>()?)),
    K::new("Comment", |c, a| set(&mut c.request.comment, a.text())),
    K::new("Contiguous", |c, a| set(&mut c.request.contiguous, a.flag()?)),
    K::new("CPUsPerTask", |c, a| set(&mut c.request.cpus_per_task, a.number::<u32>()?)),
    K::new("Deadline", |c, a| set(&mut c.request.deadline, time(a)?)),
    K::new("Dependency", |c, a| {
        set(&mut c.request.dependency, if a.value == "0" { Some(String::new()) } else { a.text() })
    }),
    K::new("EndTime", |c, a| set(&mut c.end_time, time(a)?)),
    K::new("ExcNodeList", |c, a| set(&mut c.request.exclude, a.text())),
    K::new("Features", |c, a| set(&mut c.request.constraint, a.text())),
    K::new("Gres TresPerNode", |c, a| set(&mut c.request.gres, a.value.replace("gres/", "").replace("gres:", ""))),
    K::new("Licenses", |c, a| set(&mut c.request.licenses, a.text())),
    K::new("MailType", |c, a| set(&mut c.request.mail_type, values::mail_types(&a.value)?)),
    K::new("MailUser", |c, a| set(&mut c.request.mail_user, a.text())),
    K::new("MinCPUsNode", |c, a| set(&mut c.request.min_cpus_per_node, a.number::<u32>()?)),
    K::new("MinMemoryNode", |c, a| set(&mut c.request.memory, MemoryPerNode(a.value.parse::<Memory>()?.0))),
    K::new("MinMemoryCPU", |c, a| set(&mut c.request.memory, MemoryPerCpu(a.value.parse::<Memory>()?.0))),
    K::new("MinTmpDiskNode", |c, a| set(&mut c.request.tmp_disk, a.value.parse::<Memory>()?.0)),
    K::new("Nice", |c, a| set(&mut c.request.nice, if a.value.is_empty() { 100 } else { a.number::<i32>()? })),
    K::new("NumNodes ReqNodes", |c, a| values::nodes(&mut c.request, &a.value)),
    K::new("NumTasks ReqProcs", |c, a| set(&mut c.request.tasks, a.number::<u32>()?)),
    K::new("OverSubscribe Shared", |c, a| {
        set(&mut c.request.exclusive, i32::from(if a.flag()? { pb::Exclusive::No } else { pb::Exclusive::Node }))
    }),
    K::new("Partition", |c, a| set(&mut c.request.partition, a.text())),
    K::new("Prefer", |c, a| set(&mut c.request.prefer, a.text())),
    K::new("Priority", |c, a| set(&mut c.request.priority, a.number::<u32>()?)),
    K::new("QOS", |c, a| set(&mut c.request.qos, a.text())),
    K::new("ReqCores", |c, a| set(&mut c.request.cores_per_socket, a.number::<u32>()?)),
    K::new("ReqNodeList NodeList", |c, a| set(&mut c.request.nodelist, a.text())),
    K::new("ReqSockets", |c, a| set(&mut c.request.sockets_per_node, a.number::<u32>()?)),
    K::new("Requeue", |c, a| set(&mut c.request.requeue, a.flag()?)),
    K::new("ReservationName", |c, a| set(&mut c.request.reservation, a.text())),
    K::new("Retries", |c, a| set(&mut c.request.retries, a.number::<u32>()?)),
    K::new("ShareId", |c, a| set(&mut c.request.share, a.text())),
    K::new("StartTime EligibleTime", |c, a| set(&mut c.request.begin, time(a)?)),
    K::new("StdErr", |c, a| set(&mut c.request.stderr, a.text())),
    K::new("StdIn", |c, a| set(&mut c.request.stdin, a.text())),
    K::new("StdOut", |c, a| set(&mut c.request.stdout, a.text())),
    K::new("TasksPerNode", |c, a| set(&mut c.request.tasks_per_node, a.number::<u32>()?)),
    K::new("TimeLimit", time_limit).relative(),
    K::new("TimeMin", |c, a| set(&mut c.request.time_min, clock::parse_time_limit(&a.value)?.secs_or_zero())),
    K::new("TresPerTask", |c, a| values::tres_per_task(&mut c.request, &a.value)),
    K::new("WCKey", |c, a| set(&mut c.request.wckey, a.text())),
    K::new("WorkDir", |c, a| set(&mut c.request.work_dir, a.text())),
];

pub fn keys() -> FieldList {
    Key::list("Keys of a job", KEYS)
}

pub fn time(assignment: &Assignment) -> Result<i64> {
    Ok(moment::parse(&assignment.value, Leaning::Future)?)
}

/// `=20`, or a change: `=+15`, `+=15`, `=-15`, `-=15`.
fn time_limit(change: &mut Change, assignment: &Assignment) -> Result {
    let seconds = clock::parse_time_limit(assignment.value.trim_start_matches(['+', '-']))?.secs_or_zero();
    match (assignment.operator, assignment.value.chars().next()) {
        (Operator::Add, _) | (_, Some('+')) => set(&mut change.time_limit_change, seconds as i64),
        (Operator::Remove, _) | (_, Some('-')) => set(&mut change.time_limit_change, -(seconds as i64)),
        _ => set(&mut change.request.time_limit, seconds),
    }
}

pub fn run(session: &Session, assignments: &[Assignment]) -> Result {
    let mut change = Change::default();
    for assignment in assignments {
        Key::apply(KEYS, &mut change, assignment).map_err(|failure| failure.with_status(1))?;
    }
    let Change { mut filter, mut request, time_limit_change, array_throttle, end_time } = change;
    if filter.jobs.is_empty() {
        filter.names.extend(request.name.take());
    }
    if let Some(end) = end_time {
        request.time_limit = Some(limit_until(session, &filter, end)?);
    }
    let update = pb::JobUpdate { request: Some(request), time_limit_change, array_throttle };
    if update == (pb::JobUpdate { request: Some(pb::JobRequest::default()), ..Default::default() }) {
        return Err(Failure::new("No changes specified"));
    }
    jobs::send(session, filter, Action::Update(Box::new(update)))
}

fn limit_until(session: &Session, filter: &pb::JobFilter, end: i64) -> Result<u64> {
    let request = pb::ListJobsRequest { filter: Some(filter.clone()), ..Default::default() };
    match &job::list(session.controller()?, &request)?[..] {
        [job] if job.run().is_some() && end > moment::now() => Ok(job.info.elapsed + end.abs_diff(moment::now())),
        _ => Err(Failure::new("EndTime needs one running job, and a time that is still to come")),
    }
}
