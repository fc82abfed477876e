//! The controller's accounts, users, associations and QOS, in a form that can be looked up and edited.

use std::collections::BTreeMap;
use std::fmt;

use muster_proto::pb::account_edit::Edit;
use muster_proto::pb::{self, LimitScope};

pub const ROOT: &str = "root";

/// An account's own has no user, and one for all partitions no partition.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AssociationKey {
    pub account: String,
    pub user: String,
    pub partition: String,
}

impl AssociationKey {
    pub fn new(account: &str, user: &str, partition: &str) -> Self {
        Self { account: account.to_lowercase(), user: user.into(), partition: partition.to_lowercase() }
    }

    pub fn of_account(account: &str) -> Self {
        Self { account: account.into(), ..Self::default() }
    }

    pub fn of(pb::Association { account, user, partition, .. }: &pb::Association) -> Self {
        Self { account: account.clone(), user: user.clone(), partition: partition.clone() }
    }

    /// With nothing set.
    pub fn association(&self) -> pb::Association {
        let Self { account, user, partition } = self.clone();
        pb::Association { account, user, partition, shares: 1, ..Default::default() }
    }
}

/// `A = physics U = ann P = gpu`.
impl fmt::Display for AssociationKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "A = {}", self.account)?;
        let rest = [("U", &self.user), ("P", &self.partition)];
        rest.iter()
            .filter(|(_, name)| !name.is_empty())
            .try_for_each(|(letter, name)| write!(out, " {letter} = {name}"))
    }
}

#[derive(Clone)]
pub struct Book {
    pub cluster: String,
    pub accounts: BTreeMap<String, pb::Account>,
    pub users: BTreeMap<String, pb::User>,
    pub associations: BTreeMap<AssociationKey, pb::Association>,
    /// In order of creation.
    pub qos: Vec<pb::Qos>,
    /// Of usage, which the book itself does not have.
    pub resets: Vec<Edit>,
}

impl Book {
    pub fn new(all: pb::Accounts) -> Self {
        Self {
            cluster: all.cluster,
            accounts: all.accounts.into_iter().map(|account| (account.name.clone(), account)).collect(),
            users: all.users.into_iter().map(|user| (user.name.clone(), user)).collect(),
            associations: all.associations.into_iter().map(|one| (AssociationKey::of(&one), one)).collect(),
            qos: all.qos,
            resets: Vec::new(),
        }
    }

    /// The account itself, then its parent, up to the root.
    pub fn lineage<'a>(&'a self, account: &str) -> impl Iterator<Item = &'a pb::Account> + use<'a> {
        std::iter::successors(self.accounts.get(account), |account| self.accounts.get(&account.parent))
            .take(self.accounts.len())
    }

    /// Each with whether this account names them, and not one above it.
    pub fn coordinators_of(&self, account: &str) -> BTreeMap<&str, bool> {
        let mut all = BTreeMap::new();
        for above in self.lineage(account) {
            for user in &above.coordinators {
                all.entry(user.as_str()).or_insert(above.name == account);
            }
        }
        all
    }

    /// For each coordinator: their accounts, each with whether it names them itself.
    pub fn coordinated_accounts(&self) -> BTreeMap<&str, BTreeMap<&str, bool>> {
        let mut all: BTreeMap<&str, BTreeMap<&str, bool>> = BTreeMap::new();
        for account in self.accounts.keys() {
            for (user, is_direct) in self.coordinators_of(account) {
                all.entry(user).or_default().insert(account, is_direct);
            }
        }
        all
    }

    /// Those that `other` lacks.
    fn coordinators_beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = pb::Coordinator> {
        let all =
            self.accounts.values().flat_map(|account| account.coordinators.iter().map(|user| (&account.name, user)));
        all.filter(|(account, user)| other.accounts.get(*account).is_none_or(|own| !own.coordinators.contains(user)))
            .map(|(account, user)| pb::Coordinator { account: account.clone(), user: user.clone() })
    }

    /// With what it inherits from the accounts above it.
    pub fn resolved(&self, own: &pb::Association) -> pb::Association {
        let mut resolved = own.clone();
        for above in self
            .lineage(&own.account)
            .filter_map(|account| self.associations.get(&AssociationKey::of_account(&account.name)))
        {
            if resolved.qos.is_empty() {
                resolved.qos.clone_from(&above.qos);
            }
            if resolved.default_qos.is_empty() {
                resolved.default_qos.clone_from(&above.default_qos);
            }
            for limit in
                above.limits.iter().filter(|limit| !matches!(limit.scope(), LimitScope::Group | LimitScope::Quota))
            {
                if !resolved.limits.iter().any(|set| set.scope == limit.scope && set.resource == limit.resource) {
                    resolved.limits.push(limit.clone());
                }
            }
        }
        if resolved.qos.is_empty() {
            resolved.qos.push("normal".into());
        }
        resolved.qos.sort();
        resolved
    }

    /// Every association with its depth: an account, its users, then its accounts.
    pub fn tree(&self) -> Vec<(usize, &pb::Association)> {
        let mut rows: Vec<_> = self.associations.values().collect();
        let path = |row: &pb::Association| self.lineage(&row.account).map(|account| &account.name).collect::<Vec<_>>();
        rows.sort_by_cached_key(|row| path(row).into_iter().rev().collect::<Vec<_>>());
        rows.into_iter().map(|row| (path(row).len().saturating_sub(usize::from(row.user.is_empty())), row)).collect()
    }

    /// What turns `before` into this, in an order in which nothing is named before it exists or after it has gone.
    pub fn edits_since(&self, before: &Self) -> Vec<Edit> {
        fn changed<'a, K: Ord, V: PartialEq + Clone>(
            now: &'a BTreeMap<K, V>,
            then: &'a BTreeMap<K, V>,
        ) -> impl Iterator<Item = V> {
            now.iter().filter(|(key, value)| then.get(key) != Some(value)).map(|(_, value)| value.clone())
        }
        let mut accounts: Vec<_> = changed(&self.accounts, &before.accounts).collect();
        accounts.retain(|new| {
            let with_the_same =
                |old: &pb::Account| pb::Account { coordinators: new.coordinators.clone(), ..old.clone() };
            before.accounts.get(&new.name).map(with_the_same).as_ref() != Some(new)
        });
        let lost_coordinators = before.coordinators_beyond(self).filter(|old| self.accounts.contains_key(&old.account));
        accounts.sort_by_cached_key(|account| self.lineage(&account.name).count());
        let mut lost_accounts: Vec<_> =
            before.accounts.keys().filter(|name| !self.accounts.contains_key(*name)).collect();
        lost_accounts.sort_by_cached_key(|name| std::cmp::Reverse(before.lineage(name).count()));
        let lost_associations = before.associations.iter().filter(|(key, _)| !self.associations.contains_key(key));
        let lost_associations = lost_associations.filter(|(at, _)| self.users.contains_key(&at.user));
        let lost_qos = before.qos.iter().filter(|old| !self.qos.iter().any(|qos| qos.name == old.name));

        let mut edits: Vec<_> =
            self.qos.iter().filter(|qos| !before.qos.contains(qos)).cloned().map(Edit::PutQos).collect();
        edits.extend(accounts.into_iter().map(Edit::PutAccount));
        edits.extend(changed(&self.users, &before.users).map(Edit::PutUser));
        edits.extend(changed(&self.associations, &before.associations).map(Edit::PutAssociation));
        edits.extend(self.coordinators_beyond(before).map(Edit::AddCoordinator));
        edits.extend(lost_coordinators.map(Edit::RemoveCoordinator));
        edits.extend(lost_associations.map(|(_, association)| Edit::DeleteAssociation(association.clone())));
        edits.extend(before.users.keys().filter(|name| !self.users.contains_key(*name)).cloned().map(Edit::DeleteUser));
        edits.extend(lost_accounts.into_iter().cloned().map(Edit::DeleteAccount));
        edits.extend(lost_qos.map(|qos| Edit::DeleteQos(qos.name.clone())));
        edits.extend(self.resets.iter().cloned());
        edits
    }

    /// A line that says what an edit does to this book.
    pub fn describe(&self, edit: &Edit) -> String {
        let put = |exists: bool| if exists { "Modified" } else { "Adding" };
        let pair = |one: &pb::Association| format!("association: {}", AssociationKey::of(one));
        match edit {
            Edit::PutAccount(new) => format!(" {} account: {}", put(self.accounts.contains_key(&new.name)), new.name),
            Edit::PutUser(new) => format!(" {} user: {}", put(self.users.contains_key(&new.name)), new.name),
            Edit::PutQos(new) => format!(" {} QOS: {}", put(self.qos.iter().any(|qos| qos.name == new.name)), new.name),
            Edit::PutAssociation(new) => {
                format!(" {} {}", put(self.associations.contains_key(&AssociationKey::of(new))), pair(new))
            }
            Edit::AddCoordinator(new) => format!(" Adding coordinator: A = {} U = {}", new.account, new.user),
            Edit::RemoveCoordinator(old) => format!(" Deleting coordinator: A = {} U = {}", old.account, old.user),
            Edit::DeleteAccount(name) => format!(" Deleting account: {name}"),
            Edit::DeleteUser(name) => format!(" Deleting user: {name}"),
            Edit::DeleteQos(name) => format!(" Deleting QOS: {name}"),
            Edit::ResetAssociationUsage(level) => format!(" Resetting the usage of {}", pair(level)),
            Edit::ResetQosUsage(name) => format!(" Resetting the usage of QOS: {name}"),
            Edit::DeleteAssociation(old) => format!(" Deleting {}", pair(old)),
        }
    }
}
