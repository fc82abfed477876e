//! What administrators have set with commands. Each thing in it changes by an event of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_conf::{License, Partition as PartitionConfig};
use muster_model::{Arch, JobId, Timestamp};

use super::{Reservations, State};
use crate::domain::{AccountKey, AccountRow, Accounts, Name, PartitionEdits, Reservation};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Site {
    pub accounts: Accounts,
    pub reservations: Reservations,
    pub partitions: BTreeMap<Name, PartitionEdits>,
    /// Licence counts that override the configuration's.
    pub license_totals: BTreeMap<Name, u32>,
    /// The configuration that `partitions` and `license_totals` were set over. `None` in a store from before it was kept.
    pub last_configured: Option<Arc<LastConfigured>>,
    pub restore: Option<Restore>,
    /// The ids of join tokens that have been on a command line, and when each expires.
    pub spent_tokens: BTreeMap<Name, Timestamp>,
    /// See [`State::arch`].
    pub arch: Option<Arch>,
}

/// The partitions and licences of the configuration that was last taken on. It is stored, so that an edit made while
/// the controller was stopped is seen too. Groups keep theirs in their own records.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LastConfigured {
    pub partitions: BTreeMap<String, PartitionConfig>,
    pub licenses: BTreeMap<String, License>,
}

/// A restore from a backup, until every node has said what it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Restore {
    pub at: Timestamp,
    /// Jobs with ids between these two may exist, though the backup lacks them.
    pub last_known: JobId,
    pub last_skipped: JobId,
}

/// With `None` the thing is gone.
#[derive(Debug, Clone, PartialEq)]
pub enum SiteChange {
    Account(Box<AccountRow>),
    Reservation(Name, Option<Box<Reservation>>),
    Partition(Name, Option<Box<PartitionEdits>>),
    LicenseTotal(Name, Option<u32>),
    SpentToken(Name, Option<Timestamp>),
    Restore(Option<Restore>),
    Arch(Arch),
}

/// Names a thing that has changed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum SiteKey {
    Account(AccountKey),
    Reservation(Name),
    Partition(Name),
    LicenseTotal(Name),
    SpentToken(Name),
    Restore,
    LastConfigured,
    Arch,
}

impl State {
    /// The cluster's architecture, for nodes that have neither declared nor reported one. It is that of the first
    /// controller to run on the store. A core without a store, as in a simulation, has this host's.
    pub fn arch(&self) -> Arch {
        self.site.arch.unwrap_or(Arch::NATIVE)
    }

    pub(super) fn change_site(&mut self, change: SiteChange) {
        let key = match change {
            SiteChange::Account(row) => {
                if let AccountRow::Account(name, account) = &*row {
                    let parent = account.as_ref().and_then(|account| account.parent.as_ref());
                    self.index.tallies.move_account(name, parent, &mut self.bugs);
                }
                let key = row.key();
                self.site.accounts.put(*row);
                SiteKey::Account(key)
            }
            SiteChange::Reservation(name, reservation) => {
                let earlier_nodes = self.site.reservations.get(&name).map(|earlier| &earlier.nodes);
                self.layout_version += u64::from(earlier_nodes != reservation.as_ref().map(|new| &new.nodes));
                match reservation {
                    Some(reservation) => self.site.reservations.insert(*reservation),
                    None => self.site.reservations.remove(&name),
                }
                SiteKey::Reservation(name)
            }
            SiteChange::Partition(name, edits) => {
                set(&mut self.site.partitions, &name, edits.map(|edits| *edits));
                self.lay_out_partition(&name);
                SiteKey::Partition(name)
            }
            SiteChange::LicenseTotal(name, total) => {
                set(&mut self.site.license_totals, &name, total);
                SiteKey::LicenseTotal(name)
            }
            SiteChange::SpentToken(id, expires) => {
                set(&mut self.site.spent_tokens, &id, expires);
                SiteKey::SpentToken(id)
            }
            SiteChange::Restore(restore) => {
                self.site.restore = restore;
                SiteKey::Restore
            }
            SiteChange::Arch(arch) => {
                self.site.arch = Some(arch);
                self.layout_version += 1;
                SiteKey::Arch
            }
        };
        self.changes.site.insert(key);
    }
}

fn set<T>(map: &mut BTreeMap<Name, T>, name: &Name, value: Option<T>) {
    match value {
        Some(value) => map.insert(name.clone(), value),
        None => map.remove(name),
    };
}

/// The names that only one of the two has, or under which they have different values.
pub(crate) fn differing<'a, T: PartialEq>(
    before: &'a BTreeMap<Name, T>,
    now: &'a BTreeMap<Name, T>,
) -> impl Iterator<Item = &'a Name> {
    let gone = before.keys().filter(|name| !now.contains_key(*name));
    gone.chain(now.iter().filter(|(name, value)| before.get(*name) != Some(value)).map(|(name, _)| name))
}
