//! What agents say, as the core takes it.

use std::net::SocketAddr;

use muster_core::domain::*;
use muster_core::verbs::{Fault, FaultKind, Hello, RunClock, RunPhase, RunReport};
use muster_model::text::shortened;
use muster_model::{Arch, Attempt, JobId, Memory, RunKey, Span, StepId, Timestamp};
use muster_proto::pb;

use crate::gpus;
use crate::request::exit_status;

const MAX_CORES: usize = 16_384;
const MAX_GPUS: usize = 1024;

/// `arch` is the cluster's, for an agent that names none that is known here.
pub fn hello(hello: &pb::Hello, node: NodeId, peer_address: Option<SocketAddr>, arch: Arch, now: Timestamp) -> Hello {
    let hardware = hello.hardware.clone().unwrap_or_default();
    let gpu = |gpu: &pb::Gpu| Gpu {
        kind: Some(Name::from(shortened(&gpu.r#type))).filter(|kind| !kind.is_empty()),
        numa: gpu.numa,
    };
    Hello {
        incarnation: shortened(&hello.incarnation).to_string(),
        hardware: Hardware {
            arch: hardware.arch.parse().unwrap_or(arch),
            cores: hardware
                .cores
                .iter()
                .take(MAX_CORES)
                .map(|core| Place { socket: core.socket, numa: core.numa })
                .collect(),
            gpus: hardware.gpus.iter().take(MAX_GPUS).map(gpu).collect(),
            memory: Memory(hardware.memory.min(1 << 43)),
            tmp_disk: Memory(hardware.tmp_disk.min(1 << 43)),
        },
        address: peer_address.map(|address| address.ip()),
        peer_address,
        problem: hello.health.as_ref().and_then(problem),
        runs: hello.runs.iter().map(|run| report(run, node, now)).collect(),
        receipts: Default::default(),
    }
}

pub fn problem(health: &pb::Health) -> Option<String> {
    (!health.problem.is_empty()).then(|| shortened(&health.problem).to_string())
}

pub fn report(report: &pb::RunReport, node: NodeId, now: Timestamp) -> RunReport {
    let run = report.run.unwrap_or_default();
    // An agent of release 0.1 gives the epilog's fault in the place of the run's.
    let mut faults = report.epilog_fault.iter().chain(&report.fault);
    let epilog_fault = faults.find(|fault| fault.kind() == pb::FaultKind::Epilog);
    RunReport {
        run: RunKey { job: JobId(run.job), attempt: Attempt(run.attempt) },
        phase: match report.phase() {
            pb::RunPhase::Preparing => RunPhase::Preparing,
            pb::RunPhase::Prepared => RunPhase::Prepared,
            pb::RunPhase::Started => RunPhase::Started,
            pb::RunPhase::Ending => RunPhase::Ending,
            pb::RunPhase::Gone => RunPhase::Gone,
        },
        fault: report.fault.as_ref().and_then(run_fault),
        epilog_error: epilog_fault.map(|fault| shortened(&fault.message).to_string()),
        clock: report.clock.map(|clock| RunClock {
            age: Span(clock.age_millis),
            time_left: clock.time_left_millis.map(Span),
            is_suspended: clock.suspended,
        }),
        gpus: report.gpus.as_deref().map(gpus::report),
        running_steps: report.running_steps.iter().copied().map(StepId).collect(),
        ended_steps: report
            .ended_steps
            .iter()
            .map(|result| (StepId(result.step), step_result(result, node, now)))
            .collect(),
    }
}

fn run_fault(fault: &pb::Fault) -> Option<Fault> {
    let kind = match fault.kind() {
        pb::FaultKind::Node => FaultKind::Node,
        pb::FaultKind::User => FaultKind::User,
        pb::FaultKind::Broken => FaultKind::Broken,
        pb::FaultKind::Unwell => FaultKind::Unwell,
        pb::FaultKind::Account => FaultKind::Account,
        pb::FaultKind::Lost => FaultKind::Lost,
        pb::FaultKind::TimeLimit => FaultKind::TimeLimit,
        pb::FaultKind::Epilog => return None,
    };
    Some(Fault { kind, message: shortened(&fault.message).to_string() })
}

fn step_result(result: &pb::StepResult, node: NodeId, now: Timestamp) -> StepResult {
    let end = match result.end() {
        pb::StepEnd::Exited => StepEnd::Exited,
        pb::StepEnd::Cancelled => StepEnd::Cancelled,
        pb::StepEnd::TimeLimit => StepEnd::TimeLimit,
        pb::StepEnd::OutOfMemory => StepEnd::OutOfMemory,
        pb::StepEnd::Preempted => StepEnd::Preempted,
        pb::StepEnd::Lost => StepEnd::Lost,
    };
    StepResult {
        exit: exit_status(result.exit),
        end,
        usage: usage(result, node),
        at: now - Span(result.ended_ago_millis),
    }
}

pub fn usage(result: &pb::StepResult, node: NodeId) -> Usage {
    let convert = |usage: &pb::Usage| Usage {
        user_micros: usage.user_micros,
        system_micros: usage.system_micros,
        max_rss_bytes: usage.max_rss_bytes,
        max_rss_task: usage.max_rss_task,
        max_rss_node: Some(node),
        total_rss_bytes: usage.total_rss_bytes,
        read_bytes: usage.read_bytes,
        written_bytes: usage.written_bytes,
        gpus: usage.gpus.as_deref().map(gpus::usage),
    };
    result.usage.as_ref().map(convert).unwrap_or_default()
}
