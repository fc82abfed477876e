//! Which accounts, users, associations and QOS a filter asks for.

use std::collections::BTreeSet;

use muster_core::domain::{AccountKey, AccountRow, Accounts, Membership, Name, ROOT};
use muster_proto::pb::{self, Reach};

/// Some may not exist. It takes time only for what the filter reaches.
pub fn rows<'a>(all: &'a Accounts, filter: &pb::AccountsFilter) -> Box<dyn Iterator<Item = AccountRow> + 'a> {
    let reach = filter.reach();
    if reach == Reach::All {
        return Box::new(all.rows());
    }
    let mut accounts: BTreeSet<Name> = filter.accounts.iter().map(|name| name.as_str().into()).collect();
    let mut users: BTreeSet<String> = filter.users.iter().map(|name| name.to_lowercase()).collect();
    let mut keys = BTreeSet::new();
    let mut qos: BTreeSet<&str> = filter.qos.iter().map(String::as_str).collect();
    if filter.all_qos {
        qos.extend(all.all_qos().map(|qos| &*qos.name));
    }
    keys.extend(qos.iter().filter_map(|name| all.qos_number(name)).map(AccountKey::Qos));
    if reach == Reach::Dependent {
        keys.extend(qos.iter().flat_map(|name| all.mentions_of(name)).cloned());
        add_descendants(all, &mut accounts);
        users.extend(accounts.iter().flat_map(|name| all.members_of(name)).map(|(key, _)| key.user.to_lowercase()));
    }
    for membership in users.iter().flat_map(|name| all.memberships_like(name)) {
        keys.insert(AccountKey::User(membership.user.clone()));
        if reach != Reach::Named || accounts.contains(&membership.account) {
            keys.insert(AccountKey::Member(membership.clone()));
        }
    }
    for account in accounts {
        if reach == Reach::Associated {
            keys.extend(all.members_of(&account).map(|(key, _)| AccountKey::Member(key)));
        }
        keys.insert(AccountKey::Account(account));
    }
    add_context(all, &mut keys);
    Box::new(keys.into_iter().map(|key| all.row(&key)))
}

fn add_descendants(all: &Accounts, accounts: &mut BTreeSet<Name>) {
    let mut unvisited: Vec<Name> = accounts.iter().cloned().collect();
    while let Some(account) = unvisited.pop() {
        unvisited.extend(all.children_of(&account).filter(|&child| accounts.insert(child.clone())).cloned());
    }
}

/// Each association's user and account, and the accounts from which they inherit.
fn add_context(all: &Accounts, keys: &mut BTreeSet<AccountKey>) {
    let mut context = BTreeSet::from([AccountKey::Account(ROOT.into())]);
    for key in keys.iter() {
        if let AccountKey::Member(Membership { user, .. }) = key {
            context.insert(AccountKey::User(user.clone()));
        }
        if let AccountKey::Member(Membership { account, .. }) | AccountKey::Account(account) = key {
            context.extend(all.lineage(account).map(|(name, _)| AccountKey::Account(name.clone())));
        }
    }
    keys.append(&mut context);
}
