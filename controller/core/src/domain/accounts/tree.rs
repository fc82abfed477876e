//! All accounts, users and QOS, with the indexes that keep an edit or a question from walking over them.

use std::fmt;

use super::nested::{Map, Nested, set};
use super::{Account, Association, Membership, NORMAL_QOS, Name, Qos, ROOT, Role, User};

/// A copy costs nothing, so an edit is tried on one, and a listing is made from one off the engine.
#[derive(Clone)]
pub struct Accounts {
    accounts: Map<Name, Account>,
    /// By account, user and partition.
    members: Nested<Name, Map<Option<Name>, Association>>,
    users: Map<Name, User>,
    /// By a number that keeps their order of creation.
    qos: Map<u32, Qos>,
    index: Index,
}

#[derive(Clone, Default, PartialEq)]
struct Index {
    children: Nested<Name, ()>,
    /// Under the user's name in lower case.
    memberships: Nested<Membership, ()>,
    /// The accounts that name each user as a coordinator.
    coordinated: Nested<Name, ()>,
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
    Member(Membership),
    User(Name),
    Qos(u32),
}

/// One thing that changes by itself. With `None` it is gone.
#[derive(Debug, Clone, PartialEq)]
pub enum AccountRow {
    Account(Name, Option<Account>),
    Member(Membership, Option<Association>),
    User(Name, Option<User>),
    Qos(u32, Option<Qos>),
}

impl AccountRow {
    pub fn key(&self) -> AccountKey {
        match self {
            Self::Account(name, _) => AccountKey::Account(name.clone()),
            Self::Member(membership, _) => AccountKey::Member(membership.clone()),
            Self::User(name, _) => AccountKey::User(name.clone()),
            Self::Qos(number, _) => AccountKey::Qos(*number),
        }
    }

    pub fn named_qos(&self) -> impl Iterator<Item = &Name> {
        let (list, default) = match self {
            Self::Account(_, Some(Account { own: level, .. })) | Self::Member(_, Some(level)) => {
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
            coordinators: Default::default(),
        };
        let normal = Qos { name: NORMAL_QOS.into(), description: "Normal QOS default".into(), ..Qos::default() };
        Self::of([
            AccountRow::Account(ROOT.into(), Some(root)),
            AccountRow::Member(
                Membership { account: ROOT.into(), user: ROOT.into(), partition: None },
                Some(Association::default()),
            ),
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

    pub fn member(&self, membership: &Membership) -> Option<&Association> {
        self.members.get(&membership.account)?.get(&membership.user)?.get(&membership.partition)
    }

    /// The user's associations in the account, each with its partition. One that has none comes first.
    pub fn associations_of<'a>(
        &'a self,
        account: &str,
        user: &str,
    ) -> impl DoubleEndedIterator<Item = (&'a Option<Name>, &'a Association)> + use<'a> {
        self.members.get(account).and_then(|members| members.get(user)).into_iter().flat_map(Map::iter)
    }

    pub fn belongs_to(&self, account: &str, user: &str) -> bool {
        self.members.get(account).is_some_and(|members| members.contains_key(user))
    }

    /// The association under which the user's jobs run in a partition, with the partition that it names.
    pub fn member_in(&self, account: &str, user: &str, partition: &str) -> Option<(&Option<Name>, &Association)> {
        let applies = |own: &Option<Name>| own.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(partition));
        self.associations_of(account, user).rfind(|(own, _)| applies(own))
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

    pub fn members_of<'a>(&'a self, account: &'a Name) -> impl Iterator<Item = (Membership, &'a Association)> {
        self.members.under(account).flat_map(move |(user, all)| {
            all.iter().map(move |(partition, association)| {
                (Membership { account: account.clone(), user: user.clone(), partition: partition.clone() }, association)
            })
        })
    }

    pub fn children_of(&self, account: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.index.children.under(account).map(|(child, _)| child)
    }

    /// In order of account, for the users who have this name in capitals or small letters.
    pub fn memberships_like(&self, user: &str) -> impl Iterator<Item = &Membership> + use<'_> {
        self.index.memberships.under(&user.to_lowercase()).map(|(membership, _)| membership)
    }

    pub fn memberships_of<'a>(&'a self, user: &'a str) -> impl Iterator<Item = &'a Membership> {
        self.memberships_like(user).filter(move |membership| *membership.user == *user)
    }

    /// The accounts that name the user as a coordinator, without those below them.
    pub fn coordinated_by(&self, user: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.index.coordinated.under(user).map(|(account, _)| account)
    }

    /// The highest account that the user coordinates, of this one and those above it.
    pub fn highest_coordinated(&self, account: &str, user: &str) -> Option<&Name> {
        self.lineage(account).filter(|(_, above)| above.coordinators.contains(user)).last().map(|(name, _)| name)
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

    /// Where a user's settings in an account and a partition come from, nearest first.
    pub fn inheritance(
        &self,
        account: &str,
        user: &str,
        partition: &str,
    ) -> impl Iterator<Item = &Association> + use<'_> {
        let own = self.member_in(account, user, partition).map(|(_, association)| association);
        own.into_iter().chain(self.lineage(account).map(|(_, account)| &account.own))
    }

    pub fn allowed_qos(&self, account: &str, user: &str, partition: &str) -> &[Name] {
        let mut lists = self.inheritance(account, user, partition).map(|level| &level.qos[..]);
        lists.find(|qos| !qos.is_empty()).unwrap_or_default()
    }

    pub fn default_qos(&self, account: &str, user: &str, partition: &str) -> Name {
        let chosen = self.inheritance(account, user, partition).find_map(|level| level.default_qos.clone());
        let only = if let [only] = self.allowed_qos(account, user, partition) { Some(only.clone()) } else { None };
        chosen.or(only).unwrap_or_else(|| NORMAL_QOS.into())
    }

    pub fn row(&self, key: &AccountKey) -> AccountRow {
        match key {
            AccountKey::Account(name) => AccountRow::Account(name.clone(), self.account(name).cloned()),
            AccountKey::Member(membership) => AccountRow::Member(membership.clone(), self.member(membership).cloned()),
            AccountKey::User(name) => AccountRow::User(name.clone(), self.user(name).cloned()),
            AccountKey::Qos(number) => AccountRow::Qos(*number, self.qos.get(number).cloned()),
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = AccountRow> {
        let accounts = self.accounts.keys().cloned().map(AccountKey::Account);
        let members =
            self.members.names().flat_map(|name| self.members_of(name)).map(|(key, _)| AccountKey::Member(key));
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
            AccountRow::Member(Membership { account, user, partition }, association) => {
                let mut all =
                    self.members.get(&account).and_then(|members| members.get(&user)).cloned().unwrap_or_default();
                set(&mut all, partition, association);
                self.members.set(&account, user, Some(all).filter(|all| !all.is_empty()));
            }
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
            AccountRow::Account(name, Some(account)) => {
                if let Some(parent) = &account.parent {
                    self.children.set(parent, name.clone(), mark);
                }
                for user in &account.coordinators {
                    self.coordinated.set(user, name.clone(), mark);
                }
            }
            AccountRow::Member(membership, Some(_)) => {
                self.memberships.set(&membership.user.to_lowercase().into(), membership.clone(), mark)
            }
            AccountRow::Qos(number, Some(qos)) => {
                set(&mut self.qos_numbers, qos.name.clone(), mark.map(|()| *number));
                set(&mut self.priorities, (qos.priority, *number), mark);
            }
            _ => {}
        }
    }
}
