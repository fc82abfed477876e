//! Which limits apply to a job in a partition, and which jobs count against each.

use super::Source;
use crate::State;
use crate::domain::{Ask, Limit, LimitScope, Limited, Name, Owner, Partition, ROOT};
use crate::state::{Scope, qos_of};

#[derive(PartialEq)]
pub(super) struct Rule {
    pub source: Source,
    pub limit: Limit,
    /// The jobs that count against it. Empty for a limit on each job.
    pub scopes: Vec<Scope>,
}

pub(super) fn rules(state: &State, owner: &Owner, ask: &Ask, partition: &Partition) -> Vec<Rule> {
    let mut rules = Vec::new();
    let partition_qos = qos_of(&partition.config).filter(|name| Some(name) != ask.qos.as_ref());
    for name in partition_qos.iter().chain(&ask.qos) {
        add_qos(&mut rules, state, owner, ask, name);
    }
    add_partition(&mut rules, owner, partition);
    add_associations(&mut rules, state, owner, ask, partition);
    rules
}

fn add_qos(rules: &mut Vec<Rule>, state: &State, owner: &Owner, ask: &Ask, name: &Name) {
    let Some(qos) = state.site.accounts.qos(name) else { return };
    for limit in qos.limits.iter().cloned() {
        let scopes = match limit.scope {
            LimitScope::Job | LimitScope::Minimum => Vec::new(),
            LimitScope::User => vec![Scope::QosUser(name.clone(), owner.uid)],
            LimitScope::Account => vec![Scope::QosAccount(name.clone(), ask.account.clone().unwrap_or_default())],
            LimitScope::Group | LimitScope::Quota => vec![Scope::Qos(name.clone())],
        };
        rules.push(Rule { source: Source::Qos(name.clone()), limit, scopes });
    }
}

fn add_partition(rules: &mut Vec<Rule>, owner: &Owner, partition: &Partition) {
    let config = &partition.config;
    let keys = [
        (Limited::Jobs, config.max_jobs_per_user),
        (Limited::Cpus, config.max_cpus_per_user),
        (Limited::Gpus, config.max_gpus_per_user),
    ];
    for (resource, value) in keys {
        let Some(value) = value else { continue };
        rules.push(Rule {
            source: Source::Partition(partition.name.clone()),
            limit: Limit { scope: LimitScope::User, resource, value: value.into() },
            scopes: vec![Scope::PartitionUser(partition.name.clone(), owner.uid)],
        });
    }
}

fn add_associations(rules: &mut Vec<Rule>, state: &State, owner: &Owner, ask: &Ask, partition: &Partition) {
    let accounts = &state.site.accounts;
    let named = ask.account.as_deref().unwrap_or_default();
    // The root account's limits are the cluster's, so naming no account or an unknown one does not escape them.
    let account = if accounts.account(named).is_some() { named } else { ROOT };
    let member = accounts.member_in(named, &owner.name, &partition.name);
    let own_partition = member.and_then(|(partition, _)| partition.clone());
    let own_scopes = |limit: &Limit| match (limit.scope, member) {
        (LimitScope::Job, _) => Vec::new(),
        (_, Some(_)) => member_scopes(state, account, owner, &own_partition),
        (_, None) => vec![Scope::User(owner.uid)],
    };

    // A limit on each job or each user comes from the nearest association that sets it.
    let mut own: Vec<Limit> = Vec::new();
    if let Some((_, member)) = member {
        own.extend(member.limits.iter().filter(|limit| limit.scope.is_joint()).cloned());
    }
    for limit in accounts.inheritance(account, &owner.name, &partition.name).flat_map(|level| &level.limits) {
        let is_overridden = own.iter().any(|near| near.scope == limit.scope && near.resource == limit.resource);
        if !limit.scope.is_joint() && !is_overridden {
            own.push(limit.clone());
        }
    }
    for limit in own {
        rules.push(Rule {
            source: Source::Member(account.into(), own_partition.clone()),
            scopes: own_scopes(&limit),
            limit,
        });
    }

    for (name, level) in accounts.lineage(account) {
        for limit in level.own.limits.iter().filter(|limit| limit.scope.is_joint()).cloned() {
            rules.push(Rule { source: Source::Account(name.clone()), limit, scopes: with_those_below(name) });
        }
    }
}

/// The jobs under one of a user's associations: those in the partitions to which it applies.
fn member_scopes(state: &State, account: &str, owner: &Owner, own_partition: &Option<Name>) -> Vec<Scope> {
    let accounts = &state.site.accounts;
    if accounts.associations_of(account, &owner.name).all(|(partition, _)| partition.is_none()) {
        return vec![Scope::Member(account.into(), owner.uid)];
    }
    let applies = |partition: &&Partition| {
        accounts.member_in(account, &owner.name, &partition.name).is_some_and(|(other, _)| other == own_partition)
    };
    let scope = |partition: &Partition| Scope::PartitionMember(account.into(), owner.uid, partition.name.clone());
    state.partitions.iter().filter(applies).map(scope).collect()
}

fn with_those_below(account: &Name) -> Vec<Scope> {
    if &**account == ROOT {
        return vec![Scope::Cluster];
    }
    vec![Scope::Account(account.clone()), Scope::Below(account.clone())]
}
