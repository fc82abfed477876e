//! The keeper's process: from its set-up, through answering the tasks, to its end.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_proto::pb;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, getpgrp};

use crate::cache::Cache;
use crate::container::Container;
use crate::image::authorities;
use crate::link::{self, Link, Word};
use crate::root::Entrance;
use crate::{SWEEP_MODE, named, namespaces, printable, tell};

/// Between two tries for a named container that another keeper is making or saving.
const TURN_PAUSE_MILLIS: u16 = 10;

/// Standard input is a file with the `ContainerSetup`, and standard output the link. The status says whether the container
/// was saved and removed as asked.
///
/// # Safety
/// The process must have one thread.
#[allow(unsafe_code)]
pub unsafe fn keep() -> io::Result<ExitCode> {
    // SAFETY: this has started no thread yet.
    unsafe { authorities::set_folders_aside() };
    let setup: pb::ContainerSetup = link::open(io::stdin().as_fd().try_clone_to_owned()?)?;
    let link = Arc::new(Link::new(io::stdout().as_fd().try_clone_to_owned()?));
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let jobs_umask = umask(Mode::from_bits_truncate(0o022));

    let Some((Word::Enter, descriptors)) = link.receive()? else { return Ok(ExitCode::SUCCESS) };
    for errors in descriptors {
        dup2_stderr(errors)?;
    }
    let describe = |error: anyhow::Error| format!("{}: {}", setup.node, printable(&format!("{error:#}")));
    let mut container = match Container::new(&setup) {
        Ok(container) => container,
        Err(error) => return serve(&link, Err(describe(error))).map(|_| ExitCode::SUCCESS),
    };
    let entrance = start(&mut container, &link).map_err(describe);
    let saves = serve(&link, entrance)?;
    let finished =
        container.finish(saves, jobs_umask).map_err(|error| tell(format_args!("error: {}", describe(error))));
    Ok(ExitCode::from(u8::from(finished.is_err())))
}

fn start(container: &mut Container<'_>, link: &Arc<Link>) -> Result<Entrance> {
    container.enter_namespaces(|| {
        ensure!(!is_closed(link, TURN_PAUSE_MILLIS.into()), "the step has ended");
        Ok(())
    })?;
    let is_cancellable = Arc::new(Mutex::new(true));
    watch_for_cancellation(link.clone(), container.cache.path().into(), is_cancellable.clone())?;
    let entrance = container.start();
    *is_cancellable.lock().unwrap_or_else(PoisonError::into_inner) = false;
    entrance
}

/// Whether the supervisor has said that the tasks are over.
fn is_closed(link: &Link, timeout: PollTimeout) -> bool {
    let mut watched = [PollFd::new(link.as_fd(), PollFlags::from_bits_retain(libc::POLLRDHUP))];
    poll(&mut watched, timeout).is_ok_and(|ready| ready > 0)
}

/// A step that ends during a pull must not wait for it. Becoming another program ends all threads, whatever they wait for,
/// and gives up the locks, so that what is half made can be swept away.
fn watch_for_cancellation(link: Arc<Link>, cache: PathBuf, is_cancellable: Arc<Mutex<bool>>) -> Result<()> {
    let watch = move || {
        while !is_closed(&link, PollTimeout::NONE) {}
        let is_cancellable = is_cancellable.lock().unwrap_or_else(PoisonError::into_inner);
        if *is_cancellable {
            let _ = Command::new("/proc/self/exe").arg0("muster-step").arg(SWEEP_MODE).arg(cache).exec();
            std::process::exit(0);
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop).context("cannot start a thread")
}

/// Answers the task that has asked, and each further one. Returns whether the container is to be saved.
fn serve(link: &Link, entrance: Result<Entrance, String>) -> io::Result<bool> {
    let failure = |cause: String| link::enclose(&pb::ContainerEntry { failure: Some(cause), ..Default::default() });
    let (mut first, entry, namespaces) = match entrance {
        Ok(Entrance { entry, users, mounts }) => (None, link::enclose(&entry)?, vec![users, mounts]),
        Err(cause) => (Some(failure(cause)?), failure(String::new())?, Vec::new()),
    };
    let mut request = Some(Word::Enter);
    while request == Some(Word::Enter) {
        // Tasks that were killed while they waited read no answers, and the socket may be full of those.
        if !is_closed_before_there_is_room(link) {
            let first = first.take();
            let entry = first.as_ref().unwrap_or(&entry).as_fd();
            link.send(Word::Enter, &[entry].into_iter().chain(namespaces.iter().map(AsFd::as_fd)).collect::<Vec<_>>())?;
        }
        request = link.receive()?.map(|(word, _)| word);
    }
    Ok(request == Some(Word::Save))
}

fn is_closed_before_there_is_room(link: &Link) -> bool {
    let mut watched = [PollFd::new(link.as_fd(), PollFlags::POLLOUT | PollFlags::from_bits_retain(libc::POLLRDHUP))];
    let _ = poll(&mut watched, PollTimeout::NONE);
    is_closed(link, PollTimeout::ZERO)
}

/// What a keeper becomes when its step ends before the container is ready, and what follows one that is killed.
pub fn sweep(cache: &Path) -> io::Result<()> {
    // Its children, such as unsquashfs and an entrypoint, are in its process group.
    SigSet::from(Signal::SIGTERM).thread_block()?;
    if getpgrp() == nix::unistd::getpid() {
        killpg(getpgrp(), Signal::SIGTERM)?;
    }
    while nix::sys::wait::wait().is_ok() {}
    namespaces::create(false).map_err(io::Error::other)?;
    let cache = Cache::open(cache).map_err(io::Error::other)?;
    cache.sweep();
    named::sweep(&cache);
    Ok(())
}

/// Evicts the layers that the cache's owner has not used for so long, for the sake of the node's other users.
pub fn evict_unused(cache: &Path, unused_for: Duration) -> io::Result<()> {
    namespaces::create(false).map_err(io::Error::other)?;
    let cache = Cache::open(cache).map_err(io::Error::other)?;
    cache.sweep();
    cache.trim(0, |key| cache.was_used_within(key, unused_for) || named::needs_layer(&cache, key));
    Ok(())
}
