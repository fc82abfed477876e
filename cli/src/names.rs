//! The names of users and groups, each looked up at most once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use muster_slurm::{Failure, Result};
use nix::unistd::{Gid, Group, Uid, User};

thread_local! {
    static USERS: RefCell<BTreeMap<u32, &'static str>> = const { RefCell::new(BTreeMap::new()) };
    static GROUPS: RefCell<BTreeMap<u32, &'static str>> = const { RefCell::new(BTreeMap::new()) };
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

/// The number itself where it has no name.
pub fn user(uid: u32) -> &'static str {
    let look_up =
        || User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    USERS.with_borrow_mut(|known| *known.entry(uid).or_insert_with(|| look_up().leak()))
}

pub fn group(gid: u32) -> &'static str {
    let look_up =
        || Group::from_gid(Gid::from_raw(gid)).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name);
    GROUPS.with_borrow_mut(|known| *known.entry(gid).or_insert_with(|| look_up().leak()))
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
