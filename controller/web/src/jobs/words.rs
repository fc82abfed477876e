//! Slurm's codes, in plain words.

use muster_frontend::names;
use muster_proto::pb::{self, JobState};

pub const STATES: [(JobState, &str); 14] = [
    (JobState::Pending, "pending"),
    (JobState::Configuring, "configuring"),
    (JobState::Running, "running"),
    (JobState::Suspended, "suspended"),
    (JobState::Completing, "completing"),
    (JobState::Completed, "completed"),
    (JobState::Failed, "failed"),
    (JobState::Cancelled, "cancelled"),
    (JobState::Timeout, "timed out"),
    (JobState::NodeFail, "node failed"),
    (JobState::Preempted, "preempted"),
    (JobState::OutOfMemory, "out of memory"),
    (JobState::Deadline, "past deadline"),
    (JobState::Requeued, "requeued"),
];

/// A job that is held after a special exit is pending like any other.
pub fn plain_state(state: JobState) -> JobState {
    if state == JobState::SpecialExit { JobState::Pending } else { state }
}

pub fn state(state: JobState) -> &'static str {
    STATES.iter().find(|(own, _)| *own == plain_state(state)).map_or("unknown", |(_, word)| word)
}

/// It has ended badly, and not because somebody wanted it to.
pub fn is_failure(state: JobState) -> bool {
    use JobState::*;
    matches!(state, Failed | Timeout | NodeFail | Preempted | OutOfMemory | Deadline)
}

/// Why a job waits. `muster why` has the particulars.
pub fn reason(code: &str) -> &'static str {
    match code {
        "" | "None" => "Not yet considered",
        "Resources" => "Waiting for nodes to fall free",
        "Priority" => "Other jobs are ahead of it",
        "Dependency" => "Waiting for another job",
        "DependencyNeverSatisfied" => "Depends on a job that did not end as required",
        "JobHeldUser" => "Held until its owner releases it",
        "JobHeldAdmin" => "Held by an administrator",
        "HeldAfterRestore" => "Held since the controller was restored from a backup",
        "launch failed requeued held" => "Held, because it could not be started",
        "job requeued in held state" => "Requeued and held",
        "BeginTime" => "Its begin time has not come",
        "Licenses" => "Waiting for licences",
        "Reservation" => "Waiting for its reservation",
        "PartitionDown" | "PartitionInactive" => "Its partition starts no jobs",
        "PartitionConfig" => "Its partition no longer exists",
        "PartitionTimeLimit" => "Asks for more time than its partition allows",
        "PartitionNodeLimit" => "Asks for a node count that its partition does not allow",
        "MaxMemPerLimit" => "Asks for more memory than its partition allows",
        "InvalidAccount" => "Its owner does not belong to its account",
        "JobArrayTaskLimit" => "Its array is at its limit of running tasks",
        "ShareReserve" => "What is free is kept for others' shares",
        "ReplacingNode" => "Waiting to replace a node that has failed",
        "ReqNodeNotAvail" => "Nodes that it needs are out of service",
        "ReqNodeNotAvail, Reserved for maintenance" => "It would run into maintenance",
        "NodeNotResponding" => "One of its nodes does not answer",
        _ if code.contains("Minutes") && code.starts_with("QOS") => "Its QOS has used up its budget",
        _ if code.contains("Minutes") => "Its account has used up its budget",
        _ if code.starts_with("QOSMin") => "Asks for less than its QOS requires",
        _ if code.starts_with("QOS") || code.ends_with("PerAccount") => "Stopped by a limit of its QOS",
        _ if code.starts_with("Assoc") => "Stopped by a limit of its account",
        _ if code.starts_with("PartitionMax") => "Its owner is at a limit of its partition",
        _ => "Waiting",
    }
}

/// How a job has ended, where its state does not say all.
pub fn ending(job: &pb::JobInfo) -> String {
    let pb::ExitStatus { code, signal } = job.exit.unwrap_or_default();
    match job.state() {
        _ if !job.detail.is_empty() => sentence(&job.detail),
        JobState::Requeued => "This attempt was put back in the queue".into(),
        JobState::Failed if signal > 0 => format!("It was killed by signal {signal}"),
        JobState::Failed if code > 0 => format!("It exited with code {code}"),
        JobState::Cancelled => {
            job.cancelled_by.map(|uid| format!("Cancelled by {}", names::user(uid))).unwrap_or_default()
        }
        JobState::Timeout => "It reached its time limit".into(),
        JobState::OutOfMemory => "It used more memory than it had asked for".into(),
        JobState::Deadline => "It could no longer end before its deadline".into(),
        _ => String::new(),
    }
}

/// One of the controller's, for the page. It may name a user's file, which may have spaces, before the system's last word.
pub fn sentence(text: &str) -> String {
    let is_path =
        |&(at, _): &(usize, &str)| text[..at].trim_end_matches('.').ends_with([' ', '"', '\'', '`', '=']) || at == 0;
    let text = match text.match_indices('/').find(is_path) {
        Some((at, _)) => {
            let cause = text[at..].rsplit_once(": ").map(|(_, cause)| cause).filter(|cause| !cause.contains('/'));
            format!(
                "{}…{}",
                text[..at].trim_end_matches('.'),
                cause.map(|cause| format!(": {cause}")).unwrap_or_default()
            )
        }
        None => text.into(),
    };
    let mut rest = text.chars();
    rest.next().map(|first| first.to_uppercase().chain(rest).collect()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sentence_names_no_path() {
        for (text, shown) in [
            ("cannot open /home/a/my file: No such file", "Cannot open …: No such file"),
            ("cannot run \"./a/b\" in /home/a", "Cannot run \"…"),
            ("it needs 2 of gres/gpu", "It needs 2 of gres/gpu"),
        ] {
            assert_eq!(super::sentence(text), shown);
        }
    }
}
