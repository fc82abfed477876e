//! Who a job's user is on this node. The directory may be slow, so it is asked off the agent's thread, and not often.
//!
//! A directory that is away mostly answers "no such user". That is told from one missing account by asking for the
//! users whom the node has known before.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::time::Duration;

use muster_model::{Span, Timestamp};
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::fault;
use muster_spool::clock::monotonic;
use nix::unistd::{Gid, Uid, User, getgrouplist};

const REMEMBERED_FOR: Span = Span::from_secs(10);
const MAX_KNOWN: usize = 16;
const LOOKUP_TIMEOUT: Span = Span::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
/// The node then takes jobs again, since the one user whom it misses may be gone for good.
const LONGEST_DRAIN: Span = Span::from_secs(60);
/// The sources in `nsswitch.conf` that cannot be away.
const LOCAL_SOURCES: [&str; 5] = ["files", "systemd", "compat", "db", "altfiles"];

#[derive(Default)]
pub struct Users {
    recent: HashMap<(u32, u32), (pb::Identity, Timestamp)>,
    /// The uids of the last users who were new to the node, oldest first.
    pub known: Vec<u32>,
    /// Uids that the node has waited for in vain.
    awaited: HashSet<u32>,
}

impl Users {
    pub fn new(known: Vec<u32>) -> Self {
        Self { known, ..Self::default() }
    }

    pub fn recall(&self, uid: u32, gid: u32) -> Option<pb::Identity> {
        self.recent.get(&(uid, gid)).filter(|(_, until)| monotonic() < *until).map(|(user, _)| user.clone())
    }

    /// Returns whether `known` has changed.
    pub fn remember(&mut self, user: &pb::Identity) -> bool {
        let now = monotonic();
        self.recent.retain(|_, (_, until)| now < *until);
        self.recent.entry((user.uid, user.gid)).or_insert_with(|| (user.clone(), now + REMEMBERED_FOR));
        if user.uid == 0 || self.known.contains(&user.uid) {
            return false;
        }
        if self.known.len() >= MAX_KNOWN {
            self.known.remove(0);
        }
        self.known.push(user.uid);
        true
    }

    pub fn give_up_on(&mut self, uid: u32) {
        self.awaited.insert(uid);
    }

    pub fn lookup(&self, uid: u32, gid: u32, node: &str) -> Lookup {
        Lookup { uid, gid, node: node.into(), known: self.known.clone(), was_awaited: self.awaited.contains(&uid) }
    }
}

/// The question for one user, with what it takes to judge a "no".
#[derive(Clone)]
pub struct Lookup {
    pub uid: u32,
    gid: u32,
    node: String,
    known: Vec<u32>,
    was_awaited: bool,
}

impl Lookup {
    /// An outage of the directory is a fault of the kind `Unwell`.
    pub async fn run(&self, limit: Span) -> Result<pb::Identity, pb::Fault> {
        let lookup = self.clone();
        let limit = limit.min(LOOKUP_TIMEOUT);
        match tokio::time::timeout(limit.into(), tokio::task::spawn_blocking(move || lookup.ask())).await {
            Ok(Ok(result)) => result,
            _ => Err(outage(format!("looking up uid {} took more than {limit}", self.uid))),
        }
    }

    /// Returns whether the directory has come back.
    pub async fn await_directory(&self) -> bool {
        let deadline = monotonic() + LONGEST_DRAIN;
        while monotonic() < deadline {
            tokio::time::sleep(RETRY).await;
            if !self.run(LOOKUP_TIMEOUT).await.is_err_and(|fault| fault.kind() == FaultKind::Unwell) {
                return true;
            }
        }
        false
    }

    fn ask(&self) -> Result<pb::Identity, pb::Fault> {
        let Self { uid, gid, ref node, .. } = *self;
        let own = Uid::effective();
        if !own.is_root() && own.as_raw() != uid {
            let cause = format!("the agent on {node} is not root, so it runs only the jobs of uid {own}");
            return Err(fault(FaultKind::User, cause));
        }
        let broken = |errno: nix::Error| outage(format!("cannot look up uid {uid}: {}", errno.desc()));
        let Some(user) = User::from_uid(Uid::from_raw(uid)).map_err(broken)? else {
            if !own.is_root() {
                // Containers often run as a uid that has no name.
                return Ok(pb::Identity { uid, gid, name: uid.to_string(), home: "/".into(), ..Default::default() });
            }
            let read = |path| std::fs::read_to_string(path).unwrap_or_default();
            let exists = |uid| matches!(User::from_uid(Uid::from_raw(uid)), Ok(Some(_)));
            if self.is_outage(&read("/etc/nsswitch.conf"), &read("/etc/passwd"), exists) {
                return Err(outage(format!("it does not know uid {uid}")));
            }
            return Err(fault(FaultKind::Account, format!("uid {uid} has no account on {node}")));
        };
        let groups = getgrouplist(&CString::new(user.name.clone()).unwrap_or_default(), user.gid).map_err(broken)?;
        Ok(pb::Identity {
            uid,
            gid,
            groups: groups.into_iter().map(Gid::as_raw).collect(),
            name: user.name,
            home: user.dir.to_string_lossy().into(),
            shell: user.shell.to_string_lossy().into(),
        })
    }

    fn is_outage(&self, nsswitch: &str, passwd: &str, exists: impl Fn(u32) -> bool) -> bool {
        let has_directory = names_directory(nsswitch);
        let is_local = |uid: u32| passwd.lines().any(|line| line.split(':').nth(2) == Some(&uid.to_string()));
        let others: Vec<u32> = self.known.iter().copied().filter(|&uid| !has_directory || !is_local(uid)).collect();
        if others.is_empty() {
            // A new node's files may still be being filled, so it waits once for each user.
            return has_directory || !self.was_awaited;
        }
        !others.into_iter().any(exists)
    }
}

fn names_directory(nsswitch: &str) -> bool {
    let Some(line) = nsswitch.lines().find_map(|line| line.trim_start().strip_prefix("passwd:")) else { return false };
    let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
    // A word with `=` is an action, such as [NOTFOUND=return].
    words.any(|word| !word.contains('=') && !LOCAL_SOURCES.contains(&word))
}

fn outage(how: String) -> pb::Fault {
    fault(FaultKind::Unwell, format!("the user directory is not working: {how}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: &str = "passwd: files [SUCCESS=return] systemd # not sss\n";
    const LDAP: &str = "group: files\npasswd:  files sss\n";

    /// When uid 5000 is not found, on a node where 1000 is a local user.
    fn is_outage(nsswitch: &str, known: &[u32], found: &[u32], was_awaited: bool) -> bool {
        let lookup = Lookup { uid: 5000, gid: 0, node: "n1".into(), known: known.into(), was_awaited };
        lookup.is_outage(nsswitch, "admin:x:1000:1000::/home/admin:/bin/sh\n", |uid| found.contains(&uid))
    }

    #[test]
    fn another_user_of_the_directory_shows_that_it_works() {
        assert!(!is_outage(LDAP, &[5000, 5001], &[5001], false));
        assert!(is_outage(LDAP, &[5000, 5001], &[], true));
        assert!(is_outage(LDAP, &[1000, 5000], &[1000], true));
        assert!(!is_outage(FILES, &[1000], &[1000], false));
    }

    #[test]
    fn a_node_that_has_known_nobody_waits_for_a_directory_and_once_for_its_files() {
        assert!(is_outage(LDAP, &[], &[], true));
        assert!(is_outage(FILES, &[], &[], false));
        assert!(!is_outage(FILES, &[], &[], true));
    }
}
