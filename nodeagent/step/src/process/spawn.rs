//! The two ways in which a supervisor starts a process of the user's.

use std::io;

use muster_model::Span;
use muster_proto::pb;
use nix::poll::PollFlags;
use nix::unistd::Pid;

use super::mounts::Namespace;
use super::spec::{LaunchSpec, StepSetup};
use super::start_faults::StartFaults;
use super::{child, sys};
use crate::channel::{Source, Watch};

pub fn spawn(spec: LaunchSpec<'_>, faults: &StartFaults) -> io::Result<Pid> {
    sys::fork(|| child::run(spec, faults))
}

/// Does something with the user's files, in a child. One that hangs is left to be killed with the step.
pub fn as_user(user: &pb::Identity, timeout: Span, work: impl FnOnce()) {
    as_user_in(None, user, timeout, work);
}

/// The same, with files as the step's tasks see them.
pub fn as_task(setup: &StepSetup, timeout: Span, work: impl FnOnce()) {
    as_user_in(setup.private_namespace().as_deref(), &setup.user, timeout, work);
}

fn as_user_in(namespace: Option<&Namespace>, user: &pb::Identity, timeout: Span, work: impl FnOnce()) {
    let Ok((ended, alive)) = io::pipe() else { return };
    let _ = sys::fork(|| {
        if namespace.map_or(Ok(()), Namespace::enter).and_then(|()| child::become_user(user)).is_err() {
            return 1;
        }
        work();
        0
    });
    drop(alive);
    let mut watch = Watch::default();
    watch.add(Source::Signals, &ended, PollFlags::POLLIN);
    watch.wait(Some(timeout));
}
