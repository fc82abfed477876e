//! System calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::io::{self, IoSliceMut};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use muster_proto::pb;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{ForkResult, Pid};

/// Runs `child` in a new process, which exits with the status that it returns.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: the fork server and its supervisors have one thread, so the child may do anything.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let status = catch_unwind(AssertUnwindSafe(child)).unwrap_or(1);
            // SAFETY: it takes no pointer, and runs none of the parent's exit handlers.
            unsafe { libc::_exit(status) }
        }
    }
}

/// Undoes whatever the agent inherited, so that a task need only unblock to get the default handling.
pub fn take_over_signals() -> io::Result<SignalFd> {
    let mut taken: SigSet = [Signal::SIGCHLD, Signal::SIGTERM].into_iter().collect();
    let descriptor = SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    taken.extend([Signal::SIGPIPE, Signal::SIGHUP, Signal::SIGINT, Signal::SIGXFSZ]);
    taken.thread_set_mask()?;
    // Straight to the kernel, because the C library refuses for the two signals that its own posix_spawn ignores.
    let default = [0u64; 4];
    let set_bytes = 8usize;
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: all zeros is the kernel's sigaction for the default handling, which runs no code of ours.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), std::ptr::null::<u8>(), set_bytes) };
    }
    Ok(descriptor)
}

/// Takes any number, since users may send real-time signals.
pub fn kill(pid: Pid, signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// All but the standard three. What is opened later is marked as it is opened.
pub fn close_others_on_exec() {
    let names = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for number in names.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()).filter(|&fd| fd > 2) {
        // SAFETY: it only sets a flag, and fails on a descriptor that is not open.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// In a child that is about to run a program: gives that program `source` as descriptor `number`.
pub fn hand_down(source: BorrowedFd<'_>, number: RawFd) -> nix::Result<()> {
    if source.as_raw_fd() == number {
        return fcntl(source, FcntlArg::F_SETFD(FdFlag::empty())).map(drop);
    }
    // SAFETY: it takes no pointer, and whatever owned `number` is not used again before the exec.
    Errno::result(unsafe { libc::dup2(source.as_raw_fd(), number) }).map(drop)
}

/// Makes standard input the session's controlling terminal.
pub fn adopt_terminal() {
    // SAFETY: this request takes an integer.
    unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) };
}

/// Allocates from these NUMA nodes only, or by preference from the first.
pub fn bind_memory(nodes: &[u32], prefer: bool) -> nix::Result<()> {
    let mut mask = [0u64; 16];
    for &node in nodes {
        *mask.get_mut(node as usize / 64).ok_or(Errno::EINVAL)? |= 1 << (node % 64);
    }
    let mode = if prefer { libc::MPOL_PREFERRED } else { libc::MPOL_BIND };
    // SAFETY: the kernel reads one bit fewer than it is told, which is the whole mask.
    Errno::result(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), mask.len() * 64 + 1) }).map(drop)
}

/// `None` when the sender has gone.
pub fn receive_descriptor(socket: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
    let mut byte = [0];
    let mut space = nix::cmsg_space!(RawFd);
    let mut pieces = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut pieces, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let Some(ControlMessageOwned::ScmRights(numbers)) = message.cmsgs()?.next() else { return Ok(None) };
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(numbers.first().map(|&number| unsafe { OwnedFd::from_raw_fd(number) }))
}

/// Makes the private mount `copy` a peer of `shared`, so that what is mounted under either appears under both.
pub fn share_mount(shared: BorrowedFd<'_>, copy: BorrowedFd<'_>) -> nix::Result<()> {
    let flags = libc::MOVE_MOUNT_SET_GROUP | libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    let empty = c"".as_ptr();
    // SAFETY: it reads two strings.
    let result =
        unsafe { libc::syscall(libc::SYS_move_mount, shared.as_raw_fd(), empty, copy.as_raw_fd(), empty, flags) };
    Errno::result(result).map(drop)
}

pub enum Waited {
    Child(Exited),
    NoneYet,
    NoChildren,
}

pub struct Exited {
    pub pid: Pid,
    pub status: pb::ExitStatus,
    pub core_dumped: bool,
    /// Includes the descendants that it waited for.
    pub usage: pb::Usage,
}

pub fn reap() -> Waited {
    let mut status = 0;
    // SAFETY: all zeros is a valid rusage, and wait4 writes only to it and to the status.
    let (pid, used) = unsafe {
        let mut used: libc::rusage = zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut used), used)
    };
    let micros = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec).unsigned_abs();
    match pid {
        0 => Waited::NoneYet,
        ..0 => Waited::NoChildren,
        _ => Waited::Child(Exited {
            pid: Pid::from_raw(pid),
            status: if libc::WIFSIGNALED(status) {
                pb::ExitStatus { code: 0, signal: libc::WTERMSIG(status).unsigned_abs() }
            } else {
                pb::ExitStatus { code: libc::WEXITSTATUS(status).unsigned_abs(), signal: 0 }
            },
            core_dumped: libc::WIFSIGNALED(status) && libc::WCOREDUMP(status),
            usage: pb::Usage {
                user_micros: micros(used.ru_utime),
                system_micros: micros(used.ru_stime),
                max_rss_bytes: used.ru_maxrss.unsigned_abs() << 10,
                read_bytes: used.ru_inblock.unsigned_abs() * 512,
                written_bytes: used.ru_oublock.unsigned_abs() * 512,
                ..Default::default()
            },
        }),
    }
}

pub fn resize_terminal(terminal: BorrowedFd<'_>, size: pb::WindowSize) {
    let size = libc::winsize { ws_row: size.rows as u16, ws_col: size.columns as u16, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request reads one winsize.
    unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) };
}

/// `2027-01-05T08:00:00`.
pub fn local_time() -> String {
    // SAFETY: all zeros is a valid tm, and localtime_r writes only to it.
    let time = unsafe {
        let mut time: libc::tm = zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut time);
        time
    };
    let date = format!("{}-{:02}-{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday);
    format!("{date}T{:02}:{:02}:{:02}", time.tm_hour, time.tm_min, time.tm_sec)
}

/// An error's text, without the "(os error 2)".
pub fn describe(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), |number| Errno::from_raw(number).desc().into())
}
