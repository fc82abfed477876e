//! A process's descendants, found through `/proc`. Under a subreaper, none can leave the family.

use std::fs;

use nix::unistd::{Pid, SysconfVar, sysconf};

use super::sys;

pub fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: Vec<String> =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    if lists.is_empty() && fs::metadata("/proc/thread-self/children").is_err() {
        return children_by_search(parent);
    }
    lists
        .iter()
        .flat_map(|list| list.split_whitespace())
        .filter_map(|pid| pid.parse().ok())
        .map(Pid::from_raw)
        .collect()
}

/// For kernels built without the lists of children.
fn children_by_search(parent: Pid) -> Vec<Pid> {
    all().filter(|&pid| stat(pid).is_some_and(|stat| stat.parent == parent)).collect()
}

/// Every process of the host.
pub fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// These processes and all that descend from them, parents first.
pub fn with_descendants(mut family: Vec<Pid>) -> Vec<Pid> {
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        family.extend(children(parent));
        next += 1;
    }
    family
}

/// One pass, which a process that is forking can escape. Returns whether it found any.
pub fn kill_descendants(ancestor: Pid, spared: &dyn Fn(Pid) -> bool) -> bool {
    let mut living: Vec<Pid> = children(ancestor).into_iter().filter(|&pid| !spared(pid)).collect();
    let found = !living.is_empty();
    while let Some(pid) = living.pop() {
        living.extend(children(pid));
        sys::kill(pid, libc::SIGKILL);
    }
    found
}

pub struct Stat {
    parent: Pid,
    /// Both include the children that it has waited for.
    pub user_micros: u64,
    pub system_micros: u64,
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before the last parenthesis is the process's own choice, and may hold anything.
    let after_name = str::from_utf8(bytes.rsplit(|&byte| byte == b')').next()?).ok()?;
    let fields: Vec<u64> = after_name.split_whitespace().map(|field| field.parse().unwrap_or(0)).collect();
    let field = |number: usize| fields.get(number - 3).copied();
    let setting = |name| Some(sysconf(name).ok()??.unsigned_abs());
    let tick = 1_000_000 / setting(SysconfVar::CLK_TCK)?;
    Some(Stat {
        parent: Pid::from_raw(field(4)? as i32),
        user_micros: (field(14)? + field(16)?) * tick,
        system_micros: (field(15)? + field(17)?) * tick,
    })
}

pub struct Resident {
    /// Anonymous and shared memory.
    pub held_bytes: u64,
    /// Of files, in the page cache.
    pub mapped_bytes: u64,
}

pub fn resident(pid: Pid) -> Resident {
    let status = read(pid, "status");
    let held_bytes = size(&status, "RssAnon:") + size(&status, "RssShmem:");
    Resident { held_bytes, mapped_bytes: size(&status, "RssFile:") }
}

/// The memory that only ending the process would free, with shared pages divided among their sharers. Slow to read.
pub fn own_bytes(pid: Pid) -> u64 {
    let sizes = read(pid, "smaps_rollup");
    size(&sizes, "Pss:").saturating_sub(size(&sizes, "Pss_File:")) + size(&sizes, "SwapPss:")
}

/// A process's name need not be UTF-8.
fn read(pid: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
}

/// In bytes, from a line like `Pss:  12 kB`.
fn size(text: &str, key: &str) -> u64 {
    let kib = text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok());
    kib.unwrap_or(0) << 10
}
