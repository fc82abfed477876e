//! A supervisor's process: waits for events, hands them to the step's logic, and then takes another step.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use muster_agent_logic::supervisor::{Input, SrunRequest, Supervisor};
use muster_model::{Span, StepId, Timestamp};
use muster_proto::pb;
use muster_proto::pb::supervisor_order::Order;
use muster_spool::clock::monotonic;
use muster_spool::marker::{self, Role};
use nix::poll::PollFlags;
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;

use crate::agent::Agent;
use crate::channel::{Source, Watch};
use crate::process::family;
use crate::process::start_faults::StartFaults;
use crate::process::tasks::Tasks;
use crate::srun::Session;
use crate::step::Step;
use crate::{log, sessions};

/// From an event until the supervisor looks at its own memory.
const FOOTPRINT_DELAY: Span = Span(100);

/// Returns the process's exit status.
pub fn serve(link: OwnedFd, signals: &SignalFd) -> i32 {
    match serve_steps(link, signals) {
        Ok(()) => 0,
        Err(error) => {
            log(format_args!("a supervisor cannot start: {error}"));
            1
        }
    }
}

fn serve_steps(link: OwnedFd, signals: &SignalFd) -> io::Result<()> {
    marker::hold(Role::Supervisor)?;
    // Standard input was the fork server's socket, whose closing the agent must be able to see.
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    // Within one session, any user may send SIGCONT to any other's processes.
    nix::unistd::setsid()?;
    let start_faults = StartFaults::new()?;
    let mut agent = Agent::greet(link)?;
    while agent.is_needed() {
        match agent.next_order() {
            Some(Order::Supervise(order)) if StepId(order.step) == StepId::SESSIONS => {
                let outcome = sessions::supervise(*order, &mut agent, signals);
                agent.report(outcome);
            }
            Some(Order::Supervise(order)) => {
                let outcome = supervise(*order, Step::new(&mut agent, Tasks::new(&start_faults)), signals);
                agent.report(outcome);
            }
            Some(Order::Release(_)) => agent.release(),
            // Meant for the step that has just ended.
            Some(_) => {}
            None => {
                let mut watch = Watch::default();
                agent.watch(&mut watch);
                watch.wait(None);
                agent.on_ready();
            }
        }
    }
    Ok(())
}

fn supervise(order: pb::Supervise, step: Step<'_>, signals: &SignalFd) -> pb::StepOutcome {
    let uid = order.user.as_ref().map_or(0, |user| user.uid);
    // A script's supervisor holds no more than its job's context, and a node has at most one for each core.
    let can_grow = order.launch.is_some();
    let mut footprint_due: Option<Timestamp> = can_grow.then(|| monotonic() + FOOTPRINT_DELAY);
    let mut supervisor = Supervisor::start(order, step);
    loop {
        while let Some(order) = supervisor.io.agent.next_order() {
            supervisor.handle(Input::Order(order));
        }
        if footprint_due.take_if(|due| *due <= monotonic()).is_some() {
            let bytes = family::resident(Pid::this()).held_bytes;
            supervisor.io.agent.tell_footprint(pb::Footprint { uid, bytes });
        }
        if let Some(outcome) = supervisor.advance() {
            return outcome;
        }
        if let Some(Err(error)) = supervisor.io.session.as_mut().map(Session::flush) {
            supervisor.handle(Input::Srun(SrunRequest::Vanished(error.to_string())));
            continue;
        }
        if supervisor.io.session.as_ref().is_some_and(Session::has_more_to_tell) {
            continue;
        }
        let wake = supervisor.next_wake().into_iter().chain(footprint_due).min();
        for source in wait(&supervisor.io, signals, wake) {
            match source {
                Source::Signals => on_signal(&mut supervisor, signals),
                Source::Agent | Source::NewAgent => supervisor.io.agent.on_ready(),
                _ => on_session_ready(&mut supervisor, source),
            }
            if can_grow {
                footprint_due.get_or_insert_with(|| monotonic() + FOOTPRINT_DELAY);
            }
        }
    }
}

fn wait(step: &Step<'_>, signals: &SignalFd, until: Option<Timestamp>) -> Vec<Source> {
    let mut watch = Watch::default();
    watch.add(Source::Signals, signals, PollFlags::POLLIN);
    step.agent.watch(&mut watch);
    if let Some(session) = &step.session {
        session.watch(&mut watch);
    }
    watch.wait(until.map(|until| until - monotonic()))
}

fn on_signal(supervisor: &mut Supervisor<Step<'_>>, signals: &SignalFd) {
    if let Ok(Some(signal)) = signals.read_signal()
        && signal.ssi_signo == libc::SIGTERM.unsigned_abs()
    {
        supervisor.handle(Input::Terminated);
    }
    supervisor.handle(Input::ChildEnded);
}

fn on_session_ready(supervisor: &mut Supervisor<Step<'_>>, source: Source) {
    let Some(session) = &mut supervisor.io.session else { return };
    for request in session.on_ready(source, &mut supervisor.io.tasks) {
        let is_launch = matches!(request, SrunRequest::Launch(_));
        supervisor.handle(Input::Srun(request));
        if is_launch {
            // What came behind the launch is still in the inbox.
            on_session_ready(supervisor, Source::Srun);
        }
    }
}
