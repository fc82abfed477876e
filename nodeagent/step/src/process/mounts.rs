//! A mount namespace for a step's tasks, in which some of the host's paths show other files.
//!
//! All else stays as on the host: what is mounted there later appears in the step, and what the step mounts appears
//! there. The supervisor stays outside, so a child makes the namespace and hands it over as descriptors.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{chroot, fchdir, getegid, geteuid};

use super::sys;

/// `source` is to be seen at `target`.
pub struct Bind<'a> {
    pub source: &'a Path,
    pub target: &'a Path,
    /// Folders in the host's own `target` that stay in sight.
    pub kept: &'a [String],
}

pub struct Namespace {
    mounts: OwnedFd,
    /// Entering a namespace would otherwise undo a `chroot` that the agent runs in.
    root: OwnedFd,
    /// Without root, mounting takes a user namespace too.
    users: Option<OwnedFd>,
}

/// How the mount that holds a target stays in step with the host's.
#[derive(Clone, Copy)]
enum Propagation {
    /// Needs root, Linux 5.15, and a host that shares its mounts, as systemd does.
    BothWays,
    FromHost,
}

impl Namespace {
    pub fn create(binds: &[Bind<'_>]) -> io::Result<Self> {
        Self::from_child(binds, Propagation::BothWays).or_else(|_| Self::from_child(binds, Propagation::FromHost))
    }

    /// For a new task, before it becomes the user.
    pub fn enter(&self) -> nix::Result<()> {
        if let Some(users) = &self.users {
            setns(users, CloneFlags::CLONE_NEWUSER)?;
        }
        setns(&self.mounts, CloneFlags::CLONE_NEWNS)?;
        fchdir(&self.root)?;
        chroot(".")
    }

    /// The paths by which another process of root's can open the namespace and its root, for as long as this lasts.
    pub fn paths(&self) -> [String; 2] {
        [&self.mounts, &self.root].map(|file| format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()))
    }

    /// While it is open, no other namespace gets this one's inode number.
    pub fn file(&self) -> io::Result<File> {
        self.mounts.try_clone().map(File::from)
    }

    fn from_child(binds: &[Bind<'_>], propagation: Propagation) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = sys::fork(move || match set_up(binds, propagation).and_then(|()| hand_over(&theirs)) {
            Ok(()) => 0,
            Err(error) => error.raw_os_error().unwrap_or(libc::EIO),
        })?;
        if let WaitStatus::Exited(_, errno @ 1..) = waitpid(child, None)? {
            return Err(io::Error::from_raw_os_error(errno));
        }
        let receive = || sys::receive_descriptor(ours.as_fd())?.ok_or(io::Error::from(Errno::EIO));
        let mounts = receive()?;
        let root = receive()?;
        let users = if geteuid().is_root() { None } else { Some(receive()?) };
        Ok(Self { mounts, root, users })
    }
}

fn set_up(binds: &[Bind<'_>], propagation: Propagation) -> io::Result<()> {
    let host_root = File::open("/")?;
    let uid = geteuid();
    let gid = getegid();
    if !uid.is_root() {
        unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    unshare(CloneFlags::CLONE_NEWNS)?;
    // All of them first, since one bind may hide the source of another.
    let sources = binds.iter().map(|bind| Ok(open(bind.source, OFlag::O_PATH, Mode::empty())?));
    for (bind, source) in binds.iter().zip(sources.collect::<io::Result<Vec<_>>>()?) {
        let kept = bind.kept.iter().filter_map(|name| Some((name, open_folder(&bind.target.join(name)).ok()?)));
        let kept: Vec<(&String, OwnedFd)> = kept.collect();
        bind_unseen(&path_of(&source), bind.target, &host_root, propagation)?;
        for (name, folder) in kept {
            keep_in_sight(&folder, &bind.target.join(name))?;
        }
    }
    Ok(())
}

/// Users can write beside it, so a link is not followed.
fn open_folder(path: &Path) -> nix::Result<OwnedFd> {
    open(path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW, Mode::empty())
}

fn path_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn keep_in_sight(folder: &OwnedFd, place: &Path) -> io::Result<()> {
    let none: Option<&Path> = None;
    // An earlier step has made it, or the job has put something else there.
    let _ = fs::create_dir(place);
    let Ok(place) = open_folder(place) else { return Ok(()) };
    Ok(mount(Some(&path_of(folder)), &path_of(&place), none, MsFlags::MS_BIND | MsFlags::MS_REC, none)?)
}

/// The mount that holds the target is cut off from the host's meanwhile, or the host would get the bind too.
fn bind_unseen(source: &Path, target: &Path, host_root: &File, propagation: Propagation) -> io::Result<()> {
    let none: Option<&Path> = None;
    let target = target.canonicalize()?;
    let cut = match propagation {
        Propagation::BothWays => MsFlags::MS_PRIVATE,
        Propagation::FromHost => MsFlags::MS_SLAVE,
    };
    let mut holder = target.as_path();
    // Only a mount point takes the change.
    while let Err(errno) = mount(none, holder, none, cut, none) {
        holder = holder.parent().filter(|_| errno == Errno::EINVAL).ok_or(errno)?;
    }
    let ours = File::open(holder)?;
    mount(Some(source), &target, none, MsFlags::MS_BIND, none)?;
    // What is mounted inside must not appear in the source, which is deleted when the job ends.
    mount(none, &target, none, MsFlags::MS_PRIVATE, none)?;
    if let Propagation::BothWays = propagation {
        let relative = Path::new(".").join(holder.strip_prefix("/").unwrap_or(holder));
        let hosts = openat(host_root, &relative, OFlag::O_PATH, Mode::empty())?;
        sys::share_mount(hosts.as_fd(), ours.as_fd())?;
    }
    Ok(())
}

fn hand_over(socket: &UnixStream) -> io::Result<()> {
    for path in ["/proc/self/ns/mnt", "/", "/proc/self/ns/user"] {
        let file = File::open(path)?;
        let rights = [ControlMessage::ScmRights(&[file.as_raw_fd()])];
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(b"\0")], &rights, MsgFlags::empty(), None)?;
    }
    Ok(())
}
