//! The tasks' exit statuses: the highest, and the lines that report failures.

use std::collections::BTreeMap;

use muster_model::Indices;
use muster_proto::pb;
use muster_proto::step::shell_status;
use nix::sys::signal::Signal;

use super::plan::Plan;

#[derive(Default)]
pub struct Exits {
    pub highest: pb::ExitStatus,
    ended: BTreeMap<u32, pb::ExitStatus>,
    /// By supervisor and cause, so that tasks which fail together share a line.
    unreported: BTreeMap<(usize, String), Vec<u32>>,
}

impl Exits {
    pub fn note(&mut self, supervisor: usize, exit: &pb::TaskExit) {
        let status = exit.status.unwrap_or_default();
        self.ended.insert(exit.rank, status);
        self.raise(status);
        if shell_status(status) != 0 {
            self.unreported.entry((supervisor, cause(exit))).or_default().push(exit.rank);
        }
    }

    pub fn raise(&mut self, status: pb::ExitStatus) {
        if shell_status(status) > shell_status(self.highest) {
            self.highest = status;
        }
    }

    pub fn of(&self, rank: u32) -> Option<pb::ExitStatus> {
        self.ended.get(&rank).copied()
    }

    pub fn count(&self) -> usize {
        self.ended.len()
    }

    pub fn report(&mut self, plan: &Plan) -> Vec<String> {
        let line = |((supervisor, cause), ranks): ((usize, String), Vec<u32>)| {
            format!("srun: error: {}: {}: {cause}", plan.supervisors[supervisor].node, tasks(ranks))
        };
        std::mem::take(&mut self.unreported).into_iter().map(line).collect()
    }

    /// The lines with which Ctrl-C shows the tasks' states.
    pub fn survey(&self, plan: &Plan) -> Vec<String> {
        let mut states: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        for rank in 0..plan.tasks.len() as u32 {
            let state = self
                .of(rank)
                .map_or("running", |status| if shell_status(status) == 0 { "exited" } else { "exited abnormally" });
            states.entry(state).or_default().push(rank);
        }
        states
            .into_iter()
            .map(|(state, ranks)| format!("srun: StepId={} {}: {state}", plan.name, tasks(ranks)))
            .collect()
    }
}

/// `task 3`, or `tasks 0-2,7`.
pub fn tasks(ranks: Vec<u32>) -> String {
    format!("task{} {}", if ranks.len() == 1 { "" } else { "s" }, ranks.into_iter().collect::<Indices>())
}

fn cause(exit: &pb::TaskExit) -> String {
    let status = exit.status.unwrap_or_default();
    let name = match Signal::try_from(status.signal.cast_signed()) {
        _ if exit.out_of_memory => return "Out Of Memory".into(),
        _ if status.signal == 0 => return format!("Exited with exit code {}", status.code),
        Ok(Signal::SIGHUP) => "Hangup",
        Ok(Signal::SIGINT) => "Interrupt",
        Ok(Signal::SIGQUIT) => "Quit",
        Ok(Signal::SIGILL) => "Illegal instruction",
        Ok(Signal::SIGTRAP) => "Trace/breakpoint trap",
        Ok(Signal::SIGABRT) => "Aborted",
        Ok(Signal::SIGBUS) => "Bus error",
        Ok(Signal::SIGFPE) => "Floating point exception",
        Ok(Signal::SIGKILL) => "Killed",
        Ok(Signal::SIGUSR1) => "User defined signal 1",
        Ok(Signal::SIGSEGV) => "Segmentation fault",
        Ok(Signal::SIGUSR2) => "User defined signal 2",
        Ok(Signal::SIGPIPE) => "Broken pipe",
        Ok(Signal::SIGALRM) => "Alarm clock",
        Ok(Signal::SIGTERM) => "Terminated",
        Ok(Signal::SIGXCPU) => "CPU time limit exceeded",
        Ok(Signal::SIGXFSZ) => "File size limit exceeded",
        _ => &format!("Signal {}", status.signal),
    };
    format!("{name}{}", if exit.core_dumped { " (core dumped)" } else { "" })
}
