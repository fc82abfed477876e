//! Who may do what. Every verb that a user can reach asks here.

use muster_model::Uid;

use crate::domain::{Caller, Job, Owner, Role};
use crate::{Core, Refusal, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// To signal or end a job of this user's, and to change when and where it runs.
    Manage(Uid),
    /// To read its script and environment, run steps in it, and change what it reads and writes.
    Enter(Uid),
    Submit,
    /// To favour any job, and to change reservations and accounts.
    Operate,
    Administer,
}

impl Core {
    pub fn authorize(&self, caller: &Caller, right: Right) -> Result<(), Refusal> {
        authorize(&self.state, caller, right)
    }

    /// As [`Self::authorize`], but root's own job on a launched node may start its steps and end itself from there, and
    /// a coordinator may manage the jobs of their accounts.
    pub fn authorize_job(&self, caller: &Caller, job: &Job, right: fn(Uid) -> Right) -> Result<(), Refusal> {
        let owner = job.shape.owner.uid;
        if let Some(node) = caller.root_of()
            && owner == Uid::ROOT
            && self.state.node(node).occupants.iter().any(|occupant| job.parts().any(|part| part == occupant.job))
        {
            return Ok(());
        }
        authorize_on_job(&self.state, caller, job, right(owner))
    }
}

pub(super) fn authorize_on_job(state: &State, caller: &Caller, job: &Job, right: Right) -> Result<(), Refusal> {
    match authorize(state, caller, right) {
        Err(_) if matches!(right, Right::Manage(_)) && coordinates(state, caller, job) => Ok(()),
        answer => answer,
    }
}

/// Over their own jobs a coordinator has only an owner's rights.
pub(super) fn coordinates(state: &State, caller: &Caller, job: &Job) -> bool {
    caller.launched_node.is_none()
        && job.shape.owner.uid != caller.user.uid
        && state.site.accounts.highest_coordinated(job.shape.account(), &caller.user.name).is_some()
}

pub(super) fn is_any_coordinator(state: &State, caller: &Caller) -> bool {
    caller.launched_node.is_none() && state.site.accounts.coordinated_by(&caller.user.name).next().is_some()
}

pub(super) fn role(state: &State, caller: &Caller) -> Role {
    if caller.launched_node.is_some() {
        return Role::User;
    }
    let Owner { uid, name, .. } = &caller.user;
    if *uid == Uid::ROOT || *uid == state.controller_uid || state.config.admins.iter().any(|admin| **admin == **name) {
        return Role::Administrator;
    }
    state.site.accounts.user(name).map_or(Role::User, |user| user.role)
}

pub(super) fn authorize(state: &State, caller: &Caller, right: Right) -> Result<(), Refusal> {
    if caller.root_of().is_some() {
        return Err(Refusal::denied("root on a launched node may read, and change only that node"));
    }
    let (needed, who) = match right {
        Right::Submit => return Ok(()),
        Right::Manage(owner) | Right::Enter(owner) if owner == caller.user.uid => return Ok(()),
        Right::Manage(_) => (Role::Operator, "the job's owner or an operator"),
        Right::Enter(_) => (Role::Administrator, "the job's owner or an administrator"),
        Right::Operate => (Role::Operator, "an operator"),
        Right::Administer => (Role::Administrator, "an administrator"),
    };
    if role(state, caller) >= needed {
        return Ok(());
    }
    let place = if caller.launched_node.is_some() { ", and on a launched node nobody is one" } else { "" };
    Err(Refusal::denied(format!("only {who} may do that{place}")))
}
