//! The names of users and groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use muster_slurm::{Failure, Result};
use nix::unistd::{Gid, Group, Uid, User};

/// The controller lives long enough to see a name change.
const NAMES_LAST: Duration = Duration::from_secs(60);

static USERS: Known = Known(Mutex::new(BTreeMap::new()));
static GROUPS: Known = Known(Mutex::new(BTreeMap::new()));

/// By id, with when it was looked up.
struct Known(Mutex<BTreeMap<u32, (&'static str, Instant)>>);

impl Known {
    /// The number itself where it has no name.
    fn name(&self, id: u32, look_up: impl FnOnce() -> Option<String>) -> &'static str {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = known().get(&id).copied();
        if let Some((name, _)) = earlier.filter(|(_, at)| at.elapsed() < NAMES_LAST) {
            return name;
        }
        let name = match (look_up(), earlier) {
            (found, Some((name, _))) if found.as_deref().is_none_or(|found| found == name) => name,
            (found, _) => found.unwrap_or_else(|| id.to_string()).leak(),
        };
        known().insert(id, (name, Instant::now()));
        name
    }
}

/// As the cluster knows it: the root of a container with one uid is that user.
pub fn own_uid() -> u32 {
    static OWN: LazyLock<u32> = LazyLock::new(|| {
        let uid = Uid::current();
        let map =
            uid.is_root().then(|| std::fs::read_to_string("/proc/self/uid_map").ok()).flatten().unwrap_or_default();
        match map.split_whitespace().collect::<Vec<_>>()[..] {
            ["0", outside, "1"] => outside.parse().unwrap_or(0),
            _ => uid.as_raw(),
        }
    });
    *OWN
}

pub fn user(uid: u32) -> &'static str {
    USERS.name(uid, || Some(User::from_uid(Uid::from_raw(uid)).ok()??.name))
}

/// As [`user`], with the name that is on record for one whom this host does not know.
pub fn user_or(uid: u32, recorded: &str) -> &'static str {
    if uid == muster_model::Uid::UNKNOWN.0 {
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let name = names.get(recorded).copied().unwrap_or_else(|| String::from(recorded).leak());
        names.insert(name);
        return name;
    }
    let on_record = || (!recorded.is_empty()).then(|| recorded.into());
    USERS.name(uid, || User::from_uid(Uid::from_raw(uid)).ok().flatten().map(|user| user.name).or_else(on_record))
}

/// The first part of the comment in `passwd`.
pub fn full_name(user: &str) -> Option<String> {
    Some(User::from_name(user).ok()??.gecos.to_string_lossy().split(',').next()?.into())
}

pub fn group(gid: u32) -> &'static str {
    if gid == muster_model::Gid::UNKNOWN.0 {
        return "unknown";
    }
    GROUPS.name(gid, || Some(Group::from_gid(Gid::from_raw(gid)).ok()??.name))
}

/// The uid for a user's name or number.
pub fn uid_of(text: &str) -> Result<u32> {
    let named = User::from_name(text).ok().flatten().map(|user| user.uid.as_raw());
    named.or_else(|| text.parse().ok()).ok_or_else(|| Failure::new(format!("Invalid user: {text}")))
}

pub fn gid_of(text: &str) -> Result<u32> {
    let named = Group::from_name(text).ok().flatten().map(|group| group.gid.as_raw());
    named.or_else(|| text.parse().ok()).ok_or_else(|| Failure::new(format!("Invalid group: {text}")))
}

pub fn host() -> String {
    nix::unistd::gethostname().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}
