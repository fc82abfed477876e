//! All accounts, users and QOS, with the indexes that keep an edit or a question from walking over them.

use std::fmt;

use super::nested::{Map, Nested, set};
use super::{Account, Association, NORMAL_QOS, Name, Qos, ROOT, Role, User};

/// A copy costs nothing, so an edit is tried on one, and a listing is made from one off the engine.
#[derive(Clone)]
pub struct Accounts {
    accounts: Map<Name, Account>,
    /// By account and user.
    members: Nested<Name, Association>,
    users: Map<Name, User>,
    /// By a number that keeps their order of creation.
    qos: Map<u32, Qos>,
    index: Index,
}

#[derive(Clone, Default, PartialEq)]
struct Index {
    children: Nested<Name, ()>,
    /// Each user and account, under the user's name in lower case.
    memberships: Nested<(Name, Name), ()>,
    qos_numbers: Map<Name, u32>,
    /// Each QOS's priority and number.
    priorities: Map<(u32, u32), ()>,
    /// The rows that name each QOS.
    mentions: Nested<AccountKey, ()>,
}

/// Names a row.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccountKey {
    Account(Name),
    /// An account and a user.
    Member(Name, Name),
    User(Name),
    Qos(u32),
}

/// One thing that changes by itself. With `None` it is gone.
#[derive(Debug, Clone, PartialEq)]
pub enum AccountRow {
    Account(Name, Option<Account>),
    /// An account and a user.
    Member(Name, Name, Option<Association>),
    User(Name, Option<User>),
    Qos(u32, Option<Qos>),
}

impl AccountRow {
    pub fn key(&self) -> AccountKey {
        match self {
            Self::Account(name, _) => AccountKey::Account(name.clone()),
            Self::Member(account, user, _) => AccountKey::Member(account.clone(), user.clone()),
            Self::User(name, _) => AccountKey::User(name.clone()),
            Self::Qos(number, _) => AccountKey::Qos(*number),
        }
    }

    pub fn named_qos(&self) -> impl Iterator<Item = &Name> {
        let (list, default) = match self {
            Self::Account(_, Some(Account { own: level, .. })) | Self::Member(_, _, Some(level)) => {
                (&level.qos[..], level.default_qos.as_ref())
            }
            Self::Qos(_, Some(qos)) => (&qos.preempt[..], None),
            _ => (&[][..], None),
        };
        list.iter().chain(default)
    }
}

impl Default for Accounts {
    fn default() -> Self {
        let root = Account {
            description: "default root account".into(),
            organization: ROOT.into(),
            parent: None,
            own: Association { qos: vec![NORMAL_QOS.into()], ..Association::default() },
        };
        let normal = Qos { name: NORMAL_QOS.into(), description: "Normal QOS default".into(), ..Qos::default() };
        Self::of([
            AccountRow::Account(ROOT.into(), Some(root)),
            AccountRow::Member(ROOT.into(), ROOT.into(), Some(Association::default())),
            AccountRow::User(ROOT.into(), Some(User { default_account: ROOT.into(), role: Role::Administrator })),
            AccountRow::Qos(0, Some(normal)),
        ])
    }
}

/// The numbers of the QOS do not count, only their order.
impl PartialEq for Accounts {
    fn eq(&self, other: &Self) -> bool {
        self.accounts == other.accounts
            && self.members == other.members
            && self.users == other.users
            && self.all_qos().eq(other.all_qos())
    }
}

impl fmt::Debug for Accounts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_list().entries(self.rows()).finish()
    }
}

impl Accounts {
    fn of(rows: impl IntoIterator<Item = AccountRow>) -> Self {
        let mut accounts = Self {
            accounts: Map::default(),
            members: Nested::default(),
            users: Map::default(),
            qos: Map::default(),
            index: Index::default(),
        };
        for row in rows {
            accounts.put(row);
        }
        accounts
    }

    pub fn account(&self, name: &str) -> Option<&Account> {
        self.accounts.get(name)
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name)
    }

    pub fn member(&self, account: &str, user: &str) -> Option<&Association> {
        self.members.get(account)?.get(user)
    }

    pub fn qos(&self, name: &str) -> Option<&Qos> {
        self.qos.get(&self.qos_number(name)?)
    }

    pub fn qos_number(&self, name: &str) -> Option<u32> {
        self.index.qos_numbers.get(name).copied()
    }

    pub fn last_qos_number(&self) -> u32 {
        self.qos.last().map_or(0, |(&number, _)| number)
    }

    pub fn highest_qos_priority(&self) -> u32 {
        self.index.priorities.last().map_or(0, |(&(priority, _), _)| priority)
    }

    /// In order of name, as are the users, an account's members and its children.
    pub fn all_accounts(&self) -> impl Iterator<Item = (&Name, &Account)> {
        self.accounts.iter()
    }

    pub fn all_users(&self) -> impl Iterator<Item = (&Name, &User)> {
        self.users.iter()
    }

    /// In order of creation.
    pub fn all_qos(&self) -> impl Iterator<Item = &Qos> {
        self.qos.values()
    }

    pub fn members_of(&self, account: &str) -> impl Iterator<Item = (&Name, &Association)> + use<'_> {
        self.members.under(account)
    }

    pub fn children_of(&self, account: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.index.children.under(account).map(|(child, _)| child)
    }

    /// Each account and user, for the users who have this name in capitals or small letters.
    pub fn memberships_like(&self, user: &str) -> impl Iterator<Item = (&Name, &Name)> + use<'_> {
        self.index.memberships.under(&user.to_lowercase()).map(|((user, account), _)| (account, user))
    }

    pub fn accounts_of<'a>(&'a self, user: &'a str) -> impl Iterator<Item = &'a Name> {
        self.memberships_like(user).filter(move |(_, member)| ***member == *user).map(|(account, _)| account)
    }

    /// The rows that name a QOS.
    pub fn mentions_of(&self, qos: &str) -> impl Iterator<Item = &AccountKey> + use<'_> {
        self.index.mentions.under(qos).map(|(key, _)| key)
    }

    /// The account and those above it, nearest first.
    pub fn lineage(&self, account: &str) -> impl Iterator<Item = (&Name, &Account)> + use<'_> {
        let parent = |(_, account): &(&Name, &Account)| self.accounts.get_key_value(account.parent.as_deref()?);
        // The bound matters only while an edit that makes a loop is being checked.
        std::iter::successors(self.accounts.get_key_value(account), parent).take(self.accounts.size() + 1)
    }

    /// Where a user's settings in an account come from, nearest first.
    pub fn inheritance(&self, account: &str, user: &str) -> impl Iterator<Item = &Association> + use<'_> {
        self.member(account, user).into_iter().chain(self.lineage(account).map(|(_, account)| &account.own))
    }

    pub fn allowed_qos(&self, account: &str, user: &str) -> &[Name] {
        self.inheritance(account, user).map(|level| &level.qos[..]).find(|qos| !qos.is_empty()).unwrap_or_default()
    }

    pub fn default_qos(&self, account: &str, user: &str) -> Name {
        let chosen = self.inheritance(account, user).find_map(|level| level.default_qos.clone());
        let only = if let [only] = self.allowed_qos(account, user) { Some(only.clone()) } else { None };
        chosen.or(only).unwrap_or_else(|| NORMAL_QOS.into())
    }

    pub fn row(&self, key: &AccountKey) -> AccountRow {
        match key {
            AccountKey::Account(name) => AccountRow::Account(name.clone(), self.account(name).cloned()),
            AccountKey::Member(account, user) => {
                AccountRow::Member(account.clone(), user.clone(), self.member(account, user).cloned())
            }
            AccountKey::User(name) => AccountRow::User(name.clone(), self.user(name).cloned()),
            AccountKey::Qos(number) => AccountRow::Qos(*number, self.qos.get(number).cloned()),
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = AccountRow> {
        let accounts = self.accounts.keys().cloned().map(AccountKey::Account);
        let members = self.members.iter().map(|(account, user, _)| AccountKey::Member(account.clone(), user.clone()));
        let users = self.users.keys().cloned().map(AccountKey::User);
        let qos = self.qos.keys().copied().map(AccountKey::Qos);
        accounts.chain(members).chain(users).chain(qos).map(|key| self.row(&key))
    }

    /// It checks nothing, and changes no other row.
    pub fn put(&mut self, row: AccountRow) {
        let earlier = self.row(&row.key());
        self.index.mark(&earlier, None);
        self.index.mark(&row, Some(()));
        match row {
            AccountRow::Account(name, account) => set(&mut self.accounts, name, account),
            AccountRow::Member(account, user, association) => self.members.set(&account, user, association),
            AccountRow::User(name, user) => set(&mut self.users, name, user),
            AccountRow::Qos(number, qos) => set(&mut self.qos, number, qos),
        }
    }

    pub(crate) fn check_index(&self) -> Result<(), String> {
        let is_right = self.index == Self::of(self.rows()).index;
        if is_right { Ok(()) } else { Err(format!("the accounts' index is not that of {self:?}")) }
    }
}

impl Index {
    /// `Some` adds the row's entries, and `None` removes them.
    fn mark(&mut self, row: &AccountRow, mark: Option<()>) {
        for qos in row.named_qos() {
            self.mentions.set(qos, row.key(), mark);
        }
        match row {
            AccountRow::Account(name, Some(Account { parent: Some(parent), .. })) => {
                self.children.set(parent, name.clone(), mark)
            }
            AccountRow::Member(account, user, Some(_)) => {
                self.memberships.set(&user.to_lowercase().into(), (user.clone(), account.clone()), mark)
            }
            AccountRow::Qos(number, Some(qos)) => {
                set(&mut self.qos_numbers, qos.name.clone(), mark.map(|()| *number));
                set(&mut self.priorities, (qos.priority, *number), mark);
            }
            _ => {}
        }
    }
}
