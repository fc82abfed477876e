//! Edits, made to a copy of the accounts.

use std::collections::BTreeSet;

use crate::domain::*;
use crate::verbs::usage::UsageOf;
use crate::{Refusal, RefusalKind};

#[derive(Debug, Clone, PartialEq)]
pub enum AccountEdit {
    PutAccount {
        name: Name,
        description: String,
        organization: String,
        parent: Option<Name>,
    },
    DeleteAccount(Name),
    PutUser(Name, User),
    DeleteUser(Name),
    /// Without a user, the account's own.
    PutAssociation {
        account: Name,
        user: Option<Name>,
        /// Only a user's can have one.
        partition: Option<Name>,
        association: Association,
    },
    DeleteAssociation(Membership),
    AddCoordinator {
        account: Name,
        user: Name,
    },
    RemoveCoordinator {
        account: Name,
        user: Name,
    },
    PutQos(Qos),
    DeleteQos(Name),
    ResetUsage(UsageOf),
}

pub(super) struct Draft<'a> {
    before: &'a Accounts,
    accounts: Accounts,
    touched: BTreeSet<AccountKey>,
    /// Within one request no number of a QOS passes to another name.
    last_qos_number: u32,
    pub resets: Vec<UsageOf>,
}

impl<'a> Draft<'a> {
    pub fn new(before: &'a Accounts) -> Self {
        Self {
            before,
            accounts: before.clone(),
            touched: BTreeSet::new(),
            last_qos_number: before.last_qos_number(),
            resets: Vec::new(),
        }
    }

    fn put(&mut self, row: AccountRow) {
        self.touched.insert(row.key());
        self.accounts.put(row);
    }

    fn existing(&self, account: &Name) -> Result<&Account, Refusal> {
        let unknown = || Refusal::new(RefusalKind::Invalid, format!("This account '{account}' doesn't exist"));
        self.accounts.account(account).ok_or_else(unknown)
    }

    fn edit_account(&mut self, name: Name, edit: impl FnOnce(&mut Account)) -> Result<(), Refusal> {
        let mut account = self.existing(&name)?.clone();
        edit(&mut account);
        self.put(AccountRow::Account(name, Some(account)));
        Ok(())
    }

    pub fn apply(&mut self, edit: AccountEdit) -> Result<(), Refusal> {
        match edit {
            AccountEdit::ResetUsage(whose) => self.resets.push(whose),
            AccountEdit::PutAccount { name, description, organization, parent } => {
                let parent = (&*name != ROOT).then(|| parent.unwrap_or_else(|| ROOT.into()));
                let earlier = self.accounts.account(&name).cloned().unwrap_or_default();
                self.put(AccountRow::Account(name, Some(Account { description, organization, parent, ..earlier })));
            }
            AccountEdit::DeleteAccount(name) => {
                for membership in self.accounts.members_of(&name).map(|(key, _)| key).collect::<Vec<_>>() {
                    self.put(AccountRow::Member(membership, None));
                }
                self.put(AccountRow::Account(name, None));
            }
            AccountEdit::PutUser(name, user) => self.put(AccountRow::User(name, Some(user))),
            AccountEdit::DeleteUser(name) => {
                for membership in self.accounts.memberships_of(&name).cloned().collect::<Vec<_>>() {
                    self.put(AccountRow::Member(membership, None));
                }
            }
            AccountEdit::PutAssociation { account, user: Some(user), partition, association } => {
                self.existing(&account)?;
                self.put(AccountRow::Member(Membership { account, user, partition }, Some(association)));
            }
            AccountEdit::PutAssociation { account, user: None, partition: None, association } => {
                self.edit_account(account, |account| account.own = association)?
            }
            AccountEdit::PutAssociation { user: None, partition: Some(_), .. } => {
                return Err(Refusal::invalid("Invalid association", "only a user's can be for one partition"));
            }
            AccountEdit::DeleteAssociation(membership) => {
                self.existing(&membership.account)?;
                self.put(AccountRow::Member(membership, None));
            }
            AccountEdit::AddCoordinator { account, user } => {
                if self.accounts.memberships_of(&user).next().is_none() {
                    let message = format!("This user '{user}' doesn't exist: add them to an account first");
                    return Err(Refusal::new(RefusalKind::Invalid, message));
                }
                self.edit_account(account, |account| _ = account.coordinators.insert(user))?
            }
            AccountEdit::RemoveCoordinator { account, user } => {
                self.edit_account(account, |account| _ = account.coordinators.remove(&user))?
            }
            AccountEdit::PutQos(qos) => {
                let known = self.accounts.qos_number(&qos.name).or(self.before.qos_number(&qos.name));
                self.last_qos_number = self.last_qos_number.saturating_add(known.is_none().into());
                self.put(AccountRow::Qos(known.unwrap_or(self.last_qos_number), Some(qos)));
            }
            AccountEdit::DeleteQos(name) => self.delete_qos(&name),
        }
        Ok(())
    }

    /// It leaves every list. Where it is the default it stays, and the check refuses that.
    fn delete_qos(&mut self, name: &Name) {
        if let Some(number) = self.accounts.qos_number(name) {
            self.put(AccountRow::Qos(number, None));
        }
        for mut row in self.accounts.mentions_of(name).map(|key| self.accounts.row(key)).collect::<Vec<_>>() {
            match &mut row {
                AccountRow::Account(_, Some(Account { own: level, .. })) | AccountRow::Member(_, Some(level)) => {
                    level.qos.retain(|other| other != name)
                }
                AccountRow::Qos(_, Some(qos)) => qos.preempt.retain(|other| other != name),
                _ => {}
            }
            self.put(row);
        }
    }

    /// The users are those who belong somewhere, and each has a default account that they belong to.
    fn settle_users(&mut self) -> Result<(), Refusal> {
        let user = |key: &AccountKey| match key {
            AccountKey::Member(Membership { user, .. }) | AccountKey::User(user) => Some(user.clone()),
            _ => None,
        };
        for name in self.touched.iter().filter_map(user).collect::<BTreeSet<_>>() {
            let mut user = self.accounts.user(&name).cloned().unwrap_or_default();
            if !self.accounts.belongs_to(&user.default_account, &name) {
                let Some(first) = self.accounts.memberships_of(&name).next().map(|key| key.account.clone()) else {
                    self.remove_user(name);
                    continue;
                };
                let asked = std::mem::replace(&mut user.default_account, first);
                if !asked.is_empty() && self.before.user(&name).is_none_or(|old| old.default_account != asked) {
                    return Err(Refusal::invalid(
                        "Invalid default account",
                        format!("add {name} to account {asked} first"),
                    ));
                }
            } else if self.accounts.user(&name).is_some() {
                continue;
            }
            self.put(AccountRow::User(name, Some(user)));
        }
        Ok(())
    }

    /// They stop being a coordinator, or whoever is added under that name later would be one.
    fn remove_user(&mut self, user: Name) {
        for name in self.accounts.coordinated_by(&user).cloned().collect::<Vec<_>>() {
            let mut account = self.accounts.account(&name).cloned().unwrap_or_default();
            account.coordinators.remove(&user);
            self.put(AccountRow::Account(name, Some(account)));
        }
        self.put(AccountRow::User(user, None));
    }

    /// The accounts as they would be, and the rows in which they differ.
    pub fn finish(mut self) -> Result<(Accounts, Vec<AccountRow>), Refusal> {
        self.settle_users()?;
        let changed = |key| Some(self.accounts.row(key)).filter(|row| *row != self.before.row(key));
        let rows = self.touched.iter().filter_map(changed).collect();
        Ok((self.accounts, rows))
    }
}

/// In this order the tree has no loop at any point, even where an account and its parent change places.
pub(super) fn sort_parents_first(after: &Accounts, rows: &mut [AccountRow]) {
    rows.sort_by_cached_key(|row| match row {
        AccountRow::Account(name, Some(_)) => after.lineage(name).count(),
        _ => usize::MAX,
    });
}
