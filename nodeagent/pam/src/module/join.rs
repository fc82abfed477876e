//! Moves the calling process into a job. What it starts afterwards is in there too.

use std::ffi::{c_int, c_ulong};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, chroot};
use std::path::Path;

use crate::messages::Entrance;

const CLONE_FS: c_int = 0x200;
const CLONE_NEWNS: c_int = 0x2_0000;
const MAX_CPUS: u32 = 1024;

unsafe extern "C" {
    safe fn unshare(flags: c_int) -> c_int;
    safe fn setns(namespace: c_int, kind: c_int) -> c_int;
    safe fn fchdir(folder: c_int) -> c_int;
    fn sched_setaffinity(pid: c_int, bytes: usize, mask: *const c_ulong) -> c_int;
}

pub fn job(entrance: &Entrance) -> io::Result<()> {
    cgroup(entrance)?;
    pin(&entrance.cpus)?;
    if entrance.namespace.is_empty() { Ok(()) } else { enter_namespace(entrance) }
}

pub fn cgroup(entrance: &Entrance) -> io::Result<()> {
    if entrance.cgroup.is_empty() { Ok(()) } else { fs::write(Path::new(&entrance.cgroup).join("cgroup.procs"), "0") }
}

fn pin(cpus: &[u32]) -> io::Result<()> {
    let mut mask = [c_ulong::MIN; (MAX_CPUS / c_ulong::BITS) as usize];
    for cpu in cpus {
        let word = mask.get_mut((cpu / c_ulong::BITS) as usize).ok_or(io::ErrorKind::InvalidInput)?;
        *word |= 1 << (cpu % c_ulong::BITS);
    }
    // SAFETY: the kernel reads as many bytes as the mask has.
    checked(unsafe { sched_setaffinity(0, size_of_val(&mask), mask.as_ptr()) })
}

fn enter_namespace(entrance: &Entrance) -> io::Result<()> {
    let namespace = File::open(&entrance.namespace)?;
    let root = File::open(&entrance.root)?;
    // Another module may have started a thread.
    checked(unshare(CLONE_FS))?;
    checked(setns(namespace.as_raw_fd(), CLONE_NEWNS))?;
    checked(fchdir(root.as_raw_fd()))?;
    chroot(".")?;
    // The supervisor withdraws this path before it looks for the processes to end.
    let is_still_offered = fs::metadata(&entrance.namespace)?.ino() == namespace.metadata()?.ino();
    if is_still_offered { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
}

fn checked(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
