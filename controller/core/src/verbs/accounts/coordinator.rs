//! What a coordinator may change: what is below their account, within what that account has been given.

use crate::Refusal;
use crate::domain::*;

struct Coordinator<'a> {
    name: &'a str,
    before: &'a Accounts,
    after: &'a Accounts,
}

pub(super) fn check_rights(
    before: &Accounts,
    after: &Accounts,
    name: &str,
    rows: &[AccountRow],
) -> Result<(), Refusal> {
    let coordinator = Coordinator { name, before, after };
    rows.iter().try_for_each(|row| coordinator.check_row(row))
}

impl<'a> Coordinator<'a> {
    fn check_row(&self, row: &AccountRow) -> Result<(), Refusal> {
        match row {
            AccountRow::Qos(..) => Err(Refusal::denied("only an operator may change a QOS")),
            AccountRow::Account(name, account) => self.check_account(name, account.as_ref()),
            AccountRow::Member(membership, association) => {
                let top = self.top_of(&membership.account)?;
                let earlier = self.before.member(membership);
                association.iter().try_for_each(|association| self.check_bounds(top, earlier, association))
            }
            // The default account of somebody who works elsewhere is not theirs to change.
            AccountRow::User(name, _) => {
                self.before.user(name).map_or(Ok(()), |user| self.top_of(&user.default_account).map(drop))
            }
        }
    }

    fn check_account(&self, name: &Name, account: Option<&Account>) -> Result<(), Refusal> {
        let top = self.top_of(name)?;
        let earlier = self.before.account(name);
        if top == name {
            let keeps_the_rest = |(new, old): (&Account, &Account)| {
                *new == Account { coordinators: new.coordinators.clone(), ..old.clone() }
            };
            if account.zip(earlier).is_some_and(keeps_the_rest) {
                return Ok(());
            }
            return Err(Refusal::denied(format!("only an operator may change account {name} itself")));
        }
        let Some(account) = account else { return Ok(()) };
        if !self.after.lineage(name).any(|(above, _)| above == top) {
            return Err(Refusal::denied(format!("only an operator may move account {name} out of {top}")));
        }
        self.check_bounds(top, earlier.map(|earlier| &earlier.own), &account.own)
    }

    /// The account that makes them this one's coordinator. Rights that the same request gives do not count.
    fn top_of(&self, account: &Name) -> Result<&'a Name, Refusal> {
        let mut lineage = std::iter::once(account).chain(self.after.lineage(account).map(|(above, _)| above));
        let nearest_known = lineage.find(|name| self.before.account(name).is_some());
        nearest_known.and_then(|name| self.before.highest_coordinated(name, self.name)).ok_or_else(|| {
            Refusal::denied(format!("only an operator or a coordinator of account {account} may do that"))
        })
    }

    /// What is set below an account takes the place of its limits and QOS. What an operator has set there may stay.
    fn check_bounds(&self, top: &Name, earlier: Option<&Association>, new: &Association) -> Result<(), Refusal> {
        let levels = || self.before.lineage(top).map(|(_, account)| &account.own);
        let is_kept = |limit: &Limit| earlier.is_some_and(|earlier| earlier.limits.contains(limit));
        for limit in new.limits.iter().filter(|limit| !limit.scope.is_joint() && !is_kept(limit)) {
            let is_alike = |other: &&Limit| other.scope == limit.scope && other.resource == limit.resource;
            if let Some(bound) = levels().flat_map(|level| &level.limits).find(is_alike)
                && limit.value > bound.value
            {
                let Limit { resource, value, .. } = bound;
                return Err(Refusal::denied(format!(
                    "only an operator may set a limit above that of account {top}, which is {resource}={value}"
                )));
            }
        }
        let granted = levels().map(|level| &level.qos[..]).find(|qos| !qos.is_empty()).unwrap_or_default();
        let was_granted = |name: &Name| granted.contains(name) || earlier.is_some_and(|old| old.qos.contains(name));
        let new_default =
            new.default_qos.iter().filter(|_| earlier.is_none_or(|old| old.default_qos != new.default_qos));
        match new.qos.iter().chain(new_default).find(|name| !was_granted(name)) {
            Some(qos) => {
                Err(Refusal::denied(format!("only an operator may give QOS {qos}, which account {top} lacks")))
            }
            None => Ok(()),
        }
    }
}
