//! Who may do what. Every verb that a user can reach asks here.

use muster_model::Uid;

use crate::domain::{Name, Owner, Role};
use crate::{Core, Refusal};

/// A user, as the kernel of their host vouches for them.
#[derive(Debug, Clone, PartialEq)]
pub struct Caller {
    pub user: Owner,
    /// The names of their Unix groups.
    pub groups: Vec<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// To change, signal or end a job of this user's.
    Manage(Uid),
    /// To read its script and environment, or run steps in it.
    Enter(Uid),
    /// To favour any job, and to change reservations and accounts.
    Operate,
    Administer,
}

impl Core {
    pub fn role(&self, caller: &Caller) -> Role {
        let Owner { uid, name, .. } = &caller.user;
        if *uid == Uid::ROOT || *uid == self.operator || self.state.config.admins.iter().any(|admin| **admin == **name)
        {
            return Role::Administrator;
        }
        self.state.site.accounts.users.get(name).map_or(Role::User, |user| user.role)
    }

    pub fn authorize(&self, caller: &Caller, right: Right) -> Result<(), Refusal> {
        let (needed, who) = match right {
            Right::Manage(owner) | Right::Enter(owner) if owner == caller.user.uid => return Ok(()),
            Right::Manage(_) => (Role::Operator, "the job's owner or an operator"),
            Right::Enter(_) => (Role::Administrator, "the job's owner or an administrator"),
            Right::Operate => (Role::Operator, "an operator"),
            Right::Administer => (Role::Administrator, "an administrator"),
        };
        if self.role(caller) >= needed { Ok(()) } else { Err(Refusal::denied(format!("only {who} may do that"))) }
    }
}
