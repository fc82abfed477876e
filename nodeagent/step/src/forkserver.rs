//! Forks a supervisor for each socket that the agent sends, which is quicker than starting a program.
//!
//! It stays until its agent and its last supervisor have gone, because it also inherits, and kills, the
//! processes of a supervisor that dies.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;

use muster_model::Span;
use muster_spool::journal::SUPERVISORS;
use muster_spool::marker::{self, Role};
use nix::poll::PollFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::{Pid, setsid};

use crate::channel::{Source, Watch};
use crate::process::{family, sys};
use crate::{log, pmix, supervisor};

/// The working directory is the spool, standard input the socket from the agent, and standard output the [`marker`].
pub fn serve() -> io::Result<()> {
    // Keeps keys and users' environments out of core files. Another user's daemon holds only that user's.
    if nix::unistd::geteuid().is_root() {
        nix::sys::prctl::set_dumpable(false)?;
    }
    marker::hold(Role::ForkServer)?;
    let _ = setsid();
    sys::close_others_on_exec();
    pmix::find_version();
    let signals = sys::take_over_signals()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    // A task takes up to four descriptors of its supervisor's.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let mut agent = Some(io::stdin());
    let mut supervisors = HashSet::new();
    let mut orphans = false;
    while agent.is_some() || !supervisors.is_empty() || orphans {
        let mut watch = Watch::default();
        watch.add(Source::Signals, &signals, PollFlags::POLLIN);
        if let Some(agent) = &agent {
            watch.add(Source::Agent, agent, PollFlags::POLLIN);
        }
        let ready = watch.wait(orphans.then_some(Span(100)));
        if ready.contains(&Source::Signals) {
            while let Ok(Some(signal)) = signals.read_signal() {
                if signal.ssi_signo == libc::SIGTERM.unsigned_abs() && agent.take().is_some() {
                    let _ = shutdown(0, Shutdown::Both);
                }
            }
            while let sys::Waited::Child(child) = sys::reap() {
                if supervisors.remove(&child.pid) && child.status != Default::default() {
                    let _ = std::fs::remove_file(format!("{SUPERVISORS}/{}", child.pid));
                    orphans = true;
                }
            }
        }
        if orphans {
            orphans = family::kill_descendants(Pid::this(), &|pid| supervisors.contains(&pid));
        }
        if let Some(socket) = agent.as_ref().filter(|_| ready.contains(&Source::Agent)) {
            match sys::receive_descriptor(socket.as_fd()) {
                Ok(Some(link)) => match sys::fork(|| supervisor::serve(link, &signals)) {
                    Ok(pid) => drop(supervisors.insert(pid)),
                    Err(error) => log(format_args!("cannot fork a supervisor: {error}")),
                },
                Ok(None) | Err(_) => agent = None,
            }
        }
    }
    Ok(())
}
