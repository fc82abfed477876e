//! Which accounts, QOS, shares and partitions a user's jobs may use.

use std::collections::BTreeSet;

use muster_conf::PartitionState;

use super::{Applicant, listing};
use crate::domain::*;
use crate::sched::limits::is_bound_to_associations;
use crate::verbs::authorize::role;
use crate::{Refusal, State};

const BAD_ACCOUNT: &str = "Invalid account or account/partition combination specified";
const BAD_QOS: &str = "Invalid qos specification";

pub(super) fn fill_account(state: &State, who: &Applicant, ask: &mut Ask) -> Result<(), Refusal> {
    let accounts = &state.site.accounts;
    let user = &*who.owner.name;
    let given = ask.account.take().map(|name| Name::from(name.to_lowercase()));
    ask.account = given.or_else(|| accounts.user(user).map(|user| user.default_account.clone()));
    if accounts.belongs_to(ask.account.as_deref().unwrap_or_default(), user)
        || !is_bound_to_associations(state, who.owner)
    {
        return Ok(());
    }
    let own: BTreeSet<&str> = accounts.memberships_of(user).map(|membership| &*membership.account).collect();
    Err(Refusal::invalid(BAD_ACCOUNT, format!("of the accounts that {user} belongs to, {}", listing(own.into_iter()))))
}

/// The default is that of the first partition in which the user may use the account. Whether they may use the QOS is
/// asked for each partition.
pub(super) fn fill_qos(state: &State, who: &Applicant, ask: &mut Ask) -> Result<(), Refusal> {
    let accounts = &state.site.accounts;
    let user = &*who.owner.name;
    let account = ask.account.as_deref().unwrap_or_default();
    let qos = match &ask.qos {
        Some(name) => name.to_lowercase().into(),
        None => {
            let names = asked_partitions(state, ask);
            let first = items(&names).find(|partition| accounts.member_in(account, user, partition).is_some());
            accounts.default_qos(account, user, first.unwrap_or_default())
        }
    };
    if accounts.qos(&qos).is_none() {
        let known = listing(accounts.all_qos().map(|qos| &*qos.name));
        return Err(Refusal::invalid(BAD_QOS, format!("{qos:?} is unknown; {known}")));
    }
    ask.qos = Some(qos);
    Ok(())
}

fn check_association(state: &State, who: &Applicant, ask: &Ask, partition: &str) -> Result<(), Refusal> {
    if !is_bound_to_associations(state, who.owner) {
        return Ok(());
    }
    let accounts = &state.site.accounts;
    let user = &*who.owner.name;
    let account = ask.account.as_deref().unwrap_or_default();
    let Some((own_partition, _)) = accounts.member_in(account, user, partition) else {
        let own = listing(accounts.associations_of(account, user).filter_map(|(partition, _)| partition.as_deref()));
        return Err(Refusal::invalid(
            BAD_ACCOUNT,
            format!("of the partitions in which {user} may use account {account}, {own}"),
        ));
    };
    // A QOS that an operator has given a queued job stays through its owner's other changes, under one association.
    let is_under_it = |ask: &&Ask| {
        let mut names = items(ask.partition.as_deref().unwrap_or_default());
        names.any(|name| accounts.member_in(account, user, name).is_some_and(|(other, _)| other == own_partition))
    };
    let keeps_qos = who.earlier.filter(is_under_it).is_some_and(|old| old.qos == ask.qos && old.account == ask.account);
    let may_grant = role(state, who.caller) >= Role::Operator && !state.config.accounting.require_account;
    let allowed = accounts.allowed_qos(account, user, partition);
    if keeps_qos || who.earlier.is_some() && may_grant || ask.qos.as_ref().is_some_and(|qos| allowed.contains(qos)) {
        return Ok(());
    }
    let allowed = listing(allowed.iter().map(|name| &**name));
    Err(Refusal::invalid(BAD_QOS, format!("of those that {user} may use, {allowed}")))
}

/// Only the caller's groups are known. A job that is in the reservation may stay, and an operator may put another's in.
pub(super) fn is_in_groups(state: &State, who: &Applicant, reservation: &Reservation) -> bool {
    if reservation.groups.is_empty()
        || who.earlier.is_some_and(|old| old.reservation.as_ref() == Some(&reservation.name))
    {
        return true;
    }
    if who.caller.user.uid != who.owner.uid {
        return role(state, who.caller) >= Role::Operator;
    }
    who.caller.groups.iter().any(|own| reservation.groups.iter().any(|group| **own == **group))
}

pub(super) fn check_share(state: &State, owner: &Owner, ask: &Ask) -> Result<(), Refusal> {
    let user = &*owner.name;
    let Some(share) = ask.share.as_deref().filter(|&share| share != user) else { return Ok(()) };
    let granted = state.config.shares.iter().filter(|(_, share)| share.users.iter().any(|name| name == user));
    let granted: Vec<&str> = granted.map(|(name, _)| name.as_str()).collect();
    if granted.contains(&share) {
        return Ok(());
    }
    let cause = format!("of the shares granted to {user}, {}", listing(granted.into_iter()));
    Err(Refusal::invalid("Invalid share specified", cause))
}

/// With commas. Empty if the job names none and there is no default.
fn asked_partitions(state: &State, ask: &Ask) -> Name {
    let all = &state.partitions;
    let reserved = || ask.reservation.as_ref().and_then(|name| state.site.reservations.get(name)?.partition.clone());
    let default = || all.iter().find(|partition| partition.config.default).or(all.first().filter(|_| all.len() == 1));
    ask.partition.clone().or_else(reserved).or_else(|| Some(default()?.name.clone())).unwrap_or_default()
}

/// The partitions asked for that take this job, of which there is at least one.
pub(super) fn open_partitions<'a>(
    state: &'a State,
    who: &Applicant,
    ask: &Ask,
    warnings: &mut Vec<String>,
) -> Result<Vec<&'a Partition>, Refusal> {
    let all = &state.partitions;
    let known = || listing(all.iter().filter(|partition| !partition.config.hidden).map(|partition| &*partition.name));
    let names = asked_partitions(state, ask);
    let mut answers: Vec<(&Partition, Result<(), Refusal>)> = Vec::new();
    for name in items(&names) {
        let Some(partition) = state.partition(name) else {
            let cause = format!("invalid partition specified: {name}; {}", known());
            return Err(Refusal::invalid(BAD_PARTITION, cause));
        };
        if !answers.iter().any(|(other, _)| other.name == partition.name) {
            answers.push((partition, check_access(state, who, ask, partition)));
        }
    }
    if answers.is_empty() {
        let cause = format!("name one with -p; {}", known());
        return Err(Refusal::invalid("No partition specified or system default partition", cause));
    }
    who.keep_open(answers, warnings)
}

fn check_access(state: &State, who: &Applicant, ask: &Ask, partition: &Partition) -> Result<(), Refusal> {
    let config = &partition.config;
    let name = &partition.name;
    check_association(state, who, ask, name)?;
    let lists_it = |ask: &&Ask| items(ask.partition.as_deref().unwrap_or_default()).any(|own| own == &**name);
    let earlier = who.earlier.filter(lists_it);
    if earlier.is_none() {
        if matches!(config.state, PartitionState::Drain | PartitionState::Inactive) {
            let cause = format!("{name} takes no jobs for now");
            return Err(Refusal::invalid("Required partition not available (inactive or drain)", cause));
        }
        let in_group = who.caller.groups.iter().any(|own| config.allow_groups.iter().any(|group| **own == **group));
        if !config.allow_groups.is_empty() && !in_group && role(state, who.caller) < Role::Administrator {
            let cause = format!("{name} is for members of {}", config.allow_groups.join(", "));
            return Err(Refusal::invalid("User's group not permitted to use this partition", cause));
        }
    }
    let keeps_account = earlier.is_some_and(|earlier| earlier.account == ask.account);
    if !keeps_account && !lets_in(&config.allow_accounts, &config.deny_accounts, &accounts_of(state, ask)) {
        return Err(Refusal::invalid(BAD_ACCOUNT, format!("partition {name} is closed to this account")));
    }
    let keeps_qos = earlier.is_some_and(|earlier| earlier.qos == ask.qos);
    if !keeps_qos && !lets_in(&config.allow_qos, &config.deny_qos, ask.qos.as_slice()) {
        return Err(Refusal::invalid(BAD_QOS, format!("partition {name} is closed to this QOS")));
    }
    Ok(())
}

/// Those by which a list of accounts means this job: its own, and all above that but the root.
pub(super) fn accounts_of(state: &State, ask: &Ask) -> Vec<Name> {
    let above = |own: &Name| state.site.accounts.lineage(own).skip(1).map(|(name, _)| name.clone()).collect::<Vec<_>>();
    let above = ask.account.iter().flat_map(above).filter(|name| &**name != ROOT);
    ask.account.iter().cloned().chain(above).collect()
}

/// Names of accounts and QOS are kept in lower case, however the configuration spells them.
fn lets_in(allow: &[String], deny: &[String], names: &[Name]) -> bool {
    let lists = |list: &[String]| list.iter().any(|entry| names.iter().any(|name| **name == entry.to_lowercase()));
    (allow.is_empty() || lists(allow)) && !lists(deny)
}
