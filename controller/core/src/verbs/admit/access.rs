//! Which accounts, QOS, shares and partitions a user's jobs may use.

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
    let is_own = accounts.member(ask.account.as_deref().unwrap_or_default(), user).is_some();
    if is_own || !is_bound_to_associations(state, who.owner) {
        return Ok(());
    }
    let own = listing(accounts.accounts_of(user).map(|name| &**name));
    Err(Refusal::invalid(BAD_ACCOUNT, format!("of the accounts that {user} belongs to, {own}")))
}

pub(super) fn fill_qos(state: &State, who: &Applicant, ask: &mut Ask) -> Result<(), Refusal> {
    let accounts = &state.site.accounts;
    let user = &*who.owner.name;
    let account = ask.account.as_deref().unwrap_or_default();
    let qos = match &ask.qos {
        Some(name) => name.to_lowercase().into(),
        None => accounts.default_qos(account, user),
    };
    if accounts.qos(&qos).is_none() {
        let known = listing(accounts.all_qos().map(|qos| &*qos.name));
        return Err(Refusal::invalid(BAD_QOS, format!("{qos:?} is unknown; {known}")));
    }
    // A QOS that an operator has given a queued job stays through its owner's other changes.
    let may_grant = role(state, who.caller) >= Role::Operator && !state.config.accounting.require_account;
    let is_granted = who
        .earlier
        .is_some_and(|earlier| may_grant || earlier.qos.as_ref() == Some(&qos) && earlier.account == ask.account);
    let allowed = accounts.allowed_qos(account, user);
    if is_bound_to_associations(state, who.owner) && !is_granted && !allowed.contains(&qos) {
        let allowed = listing(allowed.iter().map(|name| &**name));
        return Err(Refusal::invalid(BAD_QOS, format!("of those that {user} may use, {allowed}")));
    }
    ask.qos = Some(qos);
    Ok(())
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

/// The partitions asked for that take this job, of which there is at least one.
pub(super) fn open_partitions<'a>(
    state: &'a State,
    who: &Applicant,
    ask: &Ask,
    warnings: &mut Vec<String>,
) -> Result<Vec<&'a Partition>, Refusal> {
    let all = &state.partitions;
    let known = || listing(all.iter().filter(|partition| !partition.config.hidden).map(|partition| &*partition.name));
    let reserved = ask.reservation.as_ref().and_then(|name| state.site.reservations.get(name)?.partition.clone());
    let default = all.iter().find(|partition| partition.config.default).or(all.first().filter(|_| all.len() == 1));
    let names =
        ask.partition.clone().or(reserved).or(default.map(|partition| partition.name.clone())).unwrap_or_default();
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
    if !keeps_account && !lets_in(&config.allow_accounts, &config.deny_accounts, ask.account.as_deref()) {
        return Err(Refusal::invalid(BAD_ACCOUNT, format!("partition {name} is closed to this account")));
    }
    let keeps_qos = earlier.is_some_and(|earlier| earlier.qos == ask.qos);
    if !keeps_qos && !lets_in(&config.allow_qos, &config.deny_qos, ask.qos.as_deref()) {
        return Err(Refusal::invalid(BAD_QOS, format!("partition {name} is closed to this QOS")));
    }
    Ok(())
}

/// Names of accounts and QOS are kept in lower case, however the configuration spells them.
fn lets_in(allow: &[String], deny: &[String], name: Option<&str>) -> bool {
    let lists = |list: &[String]| list.iter().any(|entry| Some(entry.to_lowercase().as_str()) == name);
    (allow.is_empty() || lists(allow)) && !lists(deny)
}
