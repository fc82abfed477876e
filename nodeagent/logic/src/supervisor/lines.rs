//! The lines that tell a user why a job or step was ended. Tools match on the words in capitals.

use muster_model::{Memory, StepId};
use muster_proto::pb::{self, Ending};
use muster_proto::step::run_key;

pub fn error(text: impl std::fmt::Display) -> String {
    format!("muster-step: error: {text}")
}

pub fn ended(order: &pb::Supervise, end: &pb::RunEnd, local_time: &str) -> String {
    let cause = match end.ending() {
        Ending::Finished | Ending::Cancelled => String::new(),
        Ending::TimeLimit => " DUE TO TIME LIMIT".into(),
        Ending::NodeFailure if end.detail.is_empty() => " DUE TO NODE FAILURE".into(),
        Ending::NodeFailure => format!(" DUE TO NODE FAILURE ({})", end.detail),
        Ending::Preempted => " DUE TO PREEMPTION".into(),
        Ending::Requeued => " DUE TO JOB REQUEUE".into(),
        Ending::Stale => format!(" ({})", end.detail),
    };
    let job = run_key(order.run).job;
    let subject = match StepId(order.step) {
        StepId::BATCH => format!("JOB {job}"),
        step => format!("STEP {job}.{step}"),
    };
    error(format_args!("*** {subject} ON {} CANCELLED AT {local_time}{cause} ***", order.node))
}

/// For the terminals of a job's SSH sessions.
pub fn sessions_ended(order: &pb::Supervise, ending: Ending) -> String {
    let what = match ending {
        Ending::Finished | Ending::Stale => "has ended",
        Ending::Cancelled => "has been cancelled",
        Ending::TimeLimit => "has reached its time limit",
        Ending::NodeFailure => "has lost a node",
        Ending::Preempted => "has been preempted",
        Ending::Requeued => "has been requeued",
    };
    format!("Job {} {what}, and this session ends with it.", run_key(order.run).job)
}

pub fn keeper_killed(order: &pb::Supervise) -> String {
    error(format_args!(
        "{}: the process that keeps the container has been killed, and has saved nothing; was the job short of memory or time?",
        order.node
    ))
}

pub fn over_footprint(order: &pb::Supervise, limit: Memory) -> String {
    error(format_args!(
        "step {}.{} was ended because the supervisors of your steps on {} held more than {limit} together \
         (jobs.max_supervisor_memory_per_user); run fewer steps or tasks there at once",
        run_key(order.run).job,
        StepId(order.step),
        order.node
    ))
}

pub fn out_of_memory(order: &pb::Supervise) -> String {
    let job = run_key(order.run).job;
    let step = StepId(order.step);
    let node = &order.node;
    let cause = match Memory(order.memory) {
        Memory::ZERO => format!("{node} ran out of memory"),
        limit => format!("Exceeded job memory limit of {limit} on {node}; ask for more with --mem"),
    };
    error(format_args!("Detected oom_kill event in StepId={job}.{step}. {cause}"))
}
