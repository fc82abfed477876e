//! `muster why`.

use muster_core::domain::Doubt;
use muster_core::explain::{Explanation, Finding};
use muster_core::sched::Blocker;
use muster_core::verbs::JobState;
use muster_model::JobId;
use muster_proto::pb;

use crate::{jobs, seconds};

pub fn explanation(job: JobId, state: JobState, explanation: &Explanation) -> pb::Explanation {
    let reason = match explanation.causes.first() {
        Some(Finding::Blocked(blocker)) => blocker.reason(),
        Some(Finding::InDoubt(..)) => Doubt::REASON,
        Some(Finding::Ended(outcome)) => jobs::end_reason(outcome),
        _ => "",
    };
    pb::Explanation {
        job: job.0,
        state: jobs::state(state),
        reason: reason.into(),
        causes: explanation.causes.iter().map(cause).collect(),
        expected_start: seconds(explanation.expected_start),
        alternatives: explanation.alternatives.iter().map(ToString::to_string).collect(),
    }
}

fn cause(finding: &Finding) -> pb::Cause {
    let figures = |figures: &[(&str, u64)]| {
        figures.iter().map(|&(name, count)| pb::Amount { name: name.into(), count }).collect::<Vec<_>>()
    };
    let time = |time: muster_model::Timestamp| time.secs().unsigned_abs();
    let mut jobs = Vec::new();
    let (kind, figures) = match finding {
        Finding::Blocked(Blocker::Limit(hit)) => {
            ("limit", figures(&[("limit", hit.limit.value), ("used", hit.used), ("asked", hit.asked)]))
        }
        Finding::Blocked(Blocker::Licenses { wanted, free, .. }) => {
            ("licenses", figures(&[("wanted", (*wanted).into()), ("free", (*free).into())]))
        }
        Finding::Blocked(Blocker::Begin(begin)) => ("begin", figures(&[("begin", time(*begin))])),
        Finding::Blocked(blocker) => (blocker_kind(blocker), Vec::new()),
        Finding::Condition(condition, _) => {
            jobs.extend(condition.target.id().map(|id| id.0));
            ("dependency", Vec::new())
        }
        Finding::QuickRequeues(count) => ("begin", figures(&[("requeues", (*count).into())])),
        Finding::FailedLaunch(_) => ("failed_launch", Vec::new()),
        Finding::JobsAhead(ahead) => {
            jobs.extend(ahead.iter().map(|id| id.0));
            ("jobs_ahead", Vec::new())
        }
        Finding::Preempting(victims) => {
            jobs.extend(victims.iter().map(|id| id.0));
            ("preempting", Vec::new())
        }
        Finding::Nodes { needed, fit, ruled_out, unfit, .. } => {
            let mut all =
                figures(&[("needed", (*needed).into()), ("fit", (*fit).into()), ("ruled out", (*ruled_out).into())]);
            all.extend(unfit.iter().map(|(why, &nodes)| pb::Amount { name: why.to_string(), count: nodes.into() }));
            ("nodes", all)
        }
        Finding::Scattered(_) => ("topology", Vec::new()),
        Finding::CheckingNodes => ("checking_nodes", Vec::new()),
        Finding::NodeFailed(_, failure) => {
            ("node_failed", figures(&[("attempt", u64::from(failure.attempt.0) + 1), ("time", time(failure.at))]))
        }
        Finding::Gathering(holding) => {
            ("gathering", figures(&[("held", holding.held.len() as u64), ("needed", holding.needed.into())]))
        }
        Finding::Provider { next_try, .. } => {
            ("provider", next_try.map(|at| figures(&[("next try", time(at))])).unwrap_or_default())
        }
        Finding::Block { start, reclaim, .. } => {
            ("block", figures(&[("start", time(*start)), ("reclaim", time(*reclaim))]))
        }
        Finding::InDoubt(..) => ("in_doubt", Vec::new()),
        Finding::Underway(..) => ("underway", Vec::new()),
        Finding::Ended(outcome) => {
            ("ended", figures(&[("exit code", outcome.exit.code.into()), ("signal", outcome.exit.signal.into())]))
        }
    };
    pb::Cause { kind: kind.into(), text: finding.to_string(), figures, jobs }
}

fn blocker_kind(blocker: &Blocker) -> &'static str {
    match blocker {
        Blocker::Held(_) => "held",
        Blocker::Dependency { .. } => "dependency",
        Blocker::ArrayThrottle(_) | Blocker::ForeignAccount(_) | Blocker::ShareReserve { .. } => "limit",
        Blocker::PartitionGone
        | Blocker::PartitionClosed(..)
        | Blocker::PartitionTime(..)
        | Blocker::PartitionMemory { .. }
        | Blocker::PartitionNodes { .. } => "partition",
        Blocker::Reservation(_) | Blocker::Maintenance(_) => "reservation",
        Blocker::Priority => "priority",
        Blocker::Replacing(_) => "replacing",
        _ => "resources",
    }
}
