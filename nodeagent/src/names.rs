//! Works out the `/etc/hosts` that a job needs for the names of its nodes to resolve.
//!
//! A launched node's name always gets the controller's address for it. Any other is left to the site if that
//! resolves it, perhaps to a faster network.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Permissions};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use muster_model::hostlist;
use muster_proto::{addresses, pb};
use tokio::time::{Instant, timeout_at};

const HOSTS: &str = "/etc/hosts";
/// For all of a job's lookups together. They are made one at a time, so that a large job does not flood the DNS server.
const LOOKUP_TIME: Duration = Duration::from_secs(2);
const ANSWER_LIFE: Duration = Duration::from_secs(600);

#[derive(Debug, PartialEq)]
struct Entry {
    name: String,
    address: IpAddr,
    is_launched: bool,
}

/// Whether the site resolves each name, and when it was asked.
#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<HashMap<String, (bool, Instant)>>>);

impl Names {
    /// Writes nothing if the host's own file will do.
    pub async fn provide(&self, lists: &[pb::HostList], file: &Path) -> io::Result<()> {
        if lists.is_empty() {
            return Ok(());
        }
        let Some(text) = self.hosts_file(lists).await else { return Ok(()) };
        fs::write(file, text)?;
        fs::set_permissions(file, Permissions::from_mode(0o644))
    }

    async fn hosts_file(&self, lists: &[pb::HostList]) -> Option<String> {
        let entries = entries(lists);
        // Without root the job would need a user namespace, where `sudo` fails: too dear for one fixed node's name.
        if !nix::unistd::geteuid().is_root() && matches!(&entries[..], [only] if !only.is_launched) {
            return None;
        }
        let own = fs::read(HOSTS).unwrap_or_default();
        let own = String::from_utf8_lossy(&own);
        let listed = addresses_by_name(&own);
        let listed_for = |entry: &Entry| listed.get(&entry.name.to_ascii_lowercase());
        let (mut needed, mut fixed): (Vec<Entry>, Vec<Entry>) =
            entries.into_iter().partition(|entry| entry.is_launched);
        needed.retain(|entry| listed_for(entry) != Some(&HashSet::from([entry.address])));
        fixed.retain(|entry| listed_for(entry).is_none());
        needed.extend(self.unresolved(fixed).await);
        (!needed.is_empty()).then(|| merge(&own, &needed))
    }

    /// Names that there is no time to look up are taken to be like most of the others.
    async fn unresolved(&self, entries: Vec<Entry>) -> Vec<Entry> {
        let deadline = Instant::now() + LOOKUP_TIME;
        let mut resolved = 0;
        let mut unresolved = Vec::new();
        let mut unasked = Vec::new();
        for entry in entries {
            match self.resolves(&entry.name, deadline).await {
                Some(true) => resolved += 1,
                Some(false) => unresolved.push(entry),
                None => unasked.push(entry),
            }
        }
        if resolved <= unresolved.len() {
            unresolved.append(&mut unasked);
        }
        unresolved
    }

    async fn resolves(&self, name: &str, deadline: Instant) -> Option<bool> {
        let answers = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = answers().get(name).copied();
        if let Some((resolves, _)) = known.filter(|(_, asked)| asked.elapsed() < ANSWER_LIFE) {
            return Some(resolves);
        }
        let asked = Instant::now();
        if asked >= deadline {
            return None;
        }
        let resolves = match timeout_at(deadline, tokio::net::lookup_host((name, 0))).await {
            Ok(answer) => answer.is_ok(),
            // The deadline has cut short a lookup that began late.
            Err(_) if asked.elapsed() < LOOKUP_TIME / 2 => return None,
            Err(_) => false,
        };
        let mut answers = answers();
        // The host names of launched nodes are new each time.
        if answers.len() == answers.capacity() {
            answers.retain(|_, (_, asked)| asked.elapsed() < ANSWER_LIFE);
        }
        answers.insert(name.into(), (resolves, asked));
        Some(resolves)
    }
}

fn entries(lists: &[pb::HostList]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for list in lists {
        let names = hostlist::expand(&list.names).unwrap_or_default();
        for (name, address) in names.into_iter().zip(addresses::unpack(&list.addresses)) {
            entries.push(Entry { name, address, is_launched: list.launched });
        }
    }
    entries
}

/// The words of a line of a hosts file: an address, and then names.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split('#').next().unwrap_or_default().split_whitespace()
}

fn names_on(line: &str) -> impl Iterator<Item = &str> {
    words(line).skip(1)
}

/// The names are in lower case.
fn addresses_by_name(hosts: &str) -> HashMap<String, HashSet<IpAddr>> {
    let mut listed: HashMap<String, HashSet<IpAddr>> = HashMap::new();
    for line in hosts.lines() {
        let Some(Ok(address)) = words(line).next().map(str::parse) else { continue };
        for name in names_on(line) {
            listed.entry(name.to_ascii_lowercase()).or_default().insert(address);
        }
    }
    listed
}

/// The host's own lines come first, so that its addresses keep their names. They lose the names that are added.
fn merge(own: &str, added: &[Entry]) -> String {
    let names: HashSet<String> = added.iter().map(|entry| entry.name.to_ascii_lowercase()).collect();
    let is_added = |name: &str| names.contains(&name.to_ascii_lowercase());
    let mut text = String::new();
    for line in own.lines() {
        if !names_on(line).any(is_added) {
            text += &format!("{line}\n");
            continue;
        }
        let kept: Vec<&str> = words(line).filter(|word| !is_added(word)).collect();
        if kept.len() > 1 {
            text += &format!("{}\n", kept.join(" "));
        }
    }
    text += "# This job's nodes, from Muster\n";
    for entry in added {
        text += &format!("{} {}\n", entry.address, entry.name);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(names: &str, addresses: &str, launched: bool) -> pb::HostList {
        let addresses = addresses::pack(addresses.split(' ').map(|address| address.parse().unwrap()));
        pb::HostList { names: names.into(), addresses, launched }
    }

    #[test]
    fn an_added_name_leaves_the_hosts_own_lines() {
        let own = "127.0.0.1 localhost # a-1\r\n127.0.1.1\tA-1\n10.0.0.9 old a-2 # stale\n::1 ip6-localhost";
        let merged = merge(own, &entries(&[list("a-[1-2]", "10.0.0.1 fd00::2", true)]));
        let lines: Vec<&str> = merged.lines().filter(|line| !line.starts_with('#')).collect();
        let expected =
            ["127.0.0.1 localhost # a-1", "10.0.0.9 old", "::1 ip6-localhost", "10.0.0.1 a-1", "fd00::2 a-2"];
        assert_eq!(lines, expected);
    }

    #[tokio::test]
    async fn a_name_that_the_site_resolves_is_left_to_it() {
        let names = Names::default();
        let answers = [("n1", true), ("n2", false)].map(|(name, resolves)| (name.into(), (resolves, Instant::now())));
        names.0.lock().unwrap().extend(answers);
        let unresolved = names.unresolved(entries(&[list("n[1-2]", "10.0.0.1 10.0.0.2", false)])).await;
        assert_eq!(unresolved, entries(&[list("n2", "10.0.0.2", false)]));
    }
}
