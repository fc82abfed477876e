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
        association: Association,
    },
    DeleteAssociation {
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

    pub fn apply(&mut self, edit: AccountEdit) -> Result<(), Refusal> {
        match edit {
            AccountEdit::ResetUsage(whose) => self.resets.push(whose),
            AccountEdit::PutAccount { name, description, organization, parent } => {
                let parent = (&*name != ROOT).then(|| parent.unwrap_or_else(|| ROOT.into()));
                let own = self.accounts.account(&name).map(|earlier| earlier.own.clone()).unwrap_or_default();
                self.put(AccountRow::Account(name, Some(Account { description, organization, parent, own })));
            }
            AccountEdit::DeleteAccount(name) => {
                for user in self.accounts.members_of(&name).map(|(user, _)| user.clone()).collect::<Vec<_>>() {
                    self.put(AccountRow::Member(name.clone(), user, None));
                }
                self.put(AccountRow::Account(name, None));
            }
            AccountEdit::PutUser(name, user) => self.put(AccountRow::User(name, Some(user))),
            AccountEdit::DeleteUser(name) => {
                for account in self.accounts.accounts_of(&name).cloned().collect::<Vec<_>>() {
                    self.put(AccountRow::Member(account, name.clone(), None));
                }
            }
            AccountEdit::PutAssociation { account, user: Some(user), association } => {
                self.existing(&account)?;
                self.put(AccountRow::Member(account, user, Some(association)));
            }
            AccountEdit::PutAssociation { account, user: None, association } => {
                let changed = Account { own: association, ..self.existing(&account)?.clone() };
                self.put(AccountRow::Account(account, Some(changed)));
            }
            AccountEdit::DeleteAssociation { account, user } => {
                self.existing(&account)?;
                self.put(AccountRow::Member(account, user, None));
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
                AccountRow::Account(_, Some(Account { own: level, .. })) | AccountRow::Member(_, _, Some(level)) => {
                    level.qos.retain(|other| other != name)
                }
                AccountRow::Qos(_, Some(qos)) => qos.preempt.retain(|other| other != name),
                _ => {}
            }
            self.put(row);
        }
    }

    /// The users are those who belong somewhere, and each has a default account that they belong to.
    fn settle_users(&mut self) {
        let user = |key: &AccountKey| match key {
            AccountKey::Member(_, user) | AccountKey::User(user) => Some(user.clone()),
            _ => None,
        };
        for name in self.touched.iter().filter_map(user).collect::<BTreeSet<_>>() {
            let mut user = self.accounts.user(&name).cloned().unwrap_or_default();
            if self.accounts.member(&user.default_account, &name).is_none() {
                let Some(first) = self.accounts.accounts_of(&name).next().cloned() else {
                    self.put(AccountRow::User(name, None));
                    continue;
                };
                user.default_account = first;
            } else if self.accounts.user(&name).is_some() {
                continue;
            }
            self.put(AccountRow::User(name, Some(user)));
        }
    }

    /// The accounts as they would be, and the rows in which they differ.
    pub fn finish(mut self) -> (Accounts, Vec<AccountRow>) {
        self.settle_users();
        let changed = |key| Some(self.accounts.row(key)).filter(|row| *row != self.before.row(key));
        let rows = self.touched.iter().filter_map(changed).collect();
        (self.accounts, rows)
    }
}

/// In this order the tree has no loop at any point, even where an account and its parent change places.
pub(super) fn sort_parents_first(after: &Accounts, rows: &mut [AccountRow]) {
    rows.sort_by_cached_key(|row| match row {
        AccountRow::Account(name, Some(_)) => after.lineage(name).count(),
        _ => usize::MAX,
    });
}
