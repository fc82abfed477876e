//! The keeper's own user and mount namespaces, and what its capabilities there let its threads do.
//!
//! Those capabilities cover only the user's own files, such as a folder of an image that nobody may write.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use nix::mount::MsFlags;
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{chdir, chroot, getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities, configure_capability_in_ambient_set, set_capabilities};

/// Each setting that forbids user namespaces, its value if it does, and the fix.
const PROHIBITIONS: [(&str, &str, &str); 3] = [
    ("user.max_user_namespaces", "0", "raise it with sysctl"),
    ("kernel.unprivileged_userns_clone", "0", "set it to 1 with sysctl"),
    (
        "kernel.apparmor_restrict_unprivileged_userns",
        "1",
        "put the package's profile muster-step in /etc/apparmor.d, run `systemctl reload apparmor`, and restart musterd",
    ),
];

/// The process must have one thread.
pub fn create(as_root: bool) -> Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let map = |id: u32| format!("{} {id} 1", if as_root { 0 } else { id });
    let make = || -> io::Result<()> {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", map(uid))?;
        fs::write("/proc/self/gid_map", map(gid))?;
        change_mount(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_SLAVE)
    };
    // In the new namespace, the first of them has another value.
    let prohibition = prohibition();
    make().map_err(|error| match prohibition {
        Some((setting, value, fix)) => anyhow!("{setting} is {value}, which forbids user namespaces; {fix}"),
        None => anyhow!(
            "the kernel refuses a user namespace ({error}); run musterd outside any container, chroot or seccomp filter"
        ),
    })
}

fn prohibition() -> Option<(&'static str, &'static str, &'static str)> {
    let value_of = |setting: &str| fs::read_to_string(Path::new("/proc/sys").join(setting.replace('.', "/")));
    PROHIBITIONS.into_iter().find(|(setting, forbids, _)| value_of(setting).is_ok_and(|value| value.trim() == *forbids))
}

/// Those of another keeper. The process must have one thread.
pub fn join(keeper: u32) -> io::Result<()> {
    let [users, mounts] = ["user", "mnt"].map(|kind| File::open(format!("/proc/{keeper}/ns/{kind}")));
    setns(users?, CloneFlags::CLONE_NEWUSER)?;
    Ok(setns(mounts?, CloneFlags::CLONE_NEWNS)?)
}

/// Remounts, or changes how mounts propagate.
pub fn change_mount(target: &Path, flags: MsFlags) -> io::Result<()> {
    let none: Option<&Path> = None;
    Ok(nix::mount::mount(none, target, none, flags, none)?)
}

/// Whatever `work` does to its thread's root, namespace, capabilities or filter ends with it.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work).context("cannot start a thread")?;
        thread.join().map_err(|_| anyhow!("a thread has failed"))?
    })
}

/// With `root` as the root, so that the kernel keeps every path and link of an image inside it.
pub fn within<T: Send>(root: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_own_thread(|| {
        let confine = || unshare(CloneFlags::CLONE_FS).and_then(|()| chdir(root)).and_then(|()| chroot("."));
        confine().with_context(|| format!("cannot enter {}", root.display()))?;
        work()
    })
}

/// The programs that this thread starts may read and write all of the user's files, whatever their modes.
pub fn hand_down_file_access() -> io::Result<()> {
    let mut sets = capabilities(None)?;
    sets.inheritable |= CapabilitySet::DAC_OVERRIDE;
    set_capabilities(None, sets)?;
    Ok(configure_capability_in_ambient_set(CapabilitySet::DAC_OVERRIDE, true)?)
}
