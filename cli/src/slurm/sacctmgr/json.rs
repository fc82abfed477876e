//! `sacctmgr --json show`.

use std::collections::HashMap;

use muster_proto::pb::{self, LimitScope};
use muster_slurm::json::accounts::{self as json, Per, PerJob};
use muster_slurm::json::{AssociationId, Number, Tres};

use super::book::{AssociationKey, Book};
use super::fields::{Line, admin_level, preempt_mode};
use super::limits;
use super::query::Entity;
use crate::table::json::Notation;

pub fn print(notation: Notation, book: &Book, entity: Entity, lines: &[Line]) {
    let cluster = &book.cluster;
    let lines = lines.iter();
    let by_owner = associations_by_owner(book, entity);
    let associations = |name: &str| {
        let own = by_owner.get(name).into_iter().flatten();
        own.map(|(account, user)| AssociationId::new(cluster, account, user)).collect()
    };
    match entity {
        Entity::Account => notation.print(cluster, "accounts", lines.map(|line| account(line, associations))),
        Entity::Association => notation.print(cluster, "associations", lines.map(|line| association(book, line))),
        Entity::Cluster => notation.print(cluster, "clusters", lines.map(|_| json::Cluster { name: cluster.clone() })),
        Entity::Qos => notation.print(cluster, "qos", lines.map(qos)),
        Entity::Tres => {
            notation.print(cluster, "TRES", lines.map(|line| Tres::new(line.tres.as_deref().unwrap_or_default(), 0)))
        }
        Entity::User => notation.print(cluster, "users", lines.map(|line| user(line, associations))),
    }
}

/// By user if the entity is that, and otherwise by account.
pub fn associations_by_owner(book: &Book, entity: Entity) -> HashMap<&str, Vec<&AssociationKey>> {
    let mut by_owner: HashMap<&str, Vec<&AssociationKey>> = HashMap::new();
    for key @ (account, user) in book.associations.keys() {
        by_owner.entry(if entity == Entity::User { user } else { account }).or_default().push(key);
    }
    by_owner
}

fn count(line: &Line, scope: LimitScope, resource: &str) -> Number {
    Number::limit(limits::value(line.limits(), scope, resource))
}

fn amounts(line: &Line, scope: LimitScope) -> Vec<Tres> {
    Tres::list(limits::amounts(line.limits(), scope))
}

fn wall_clock(line: &Line) -> Number {
    Number::minutes(limits::value(line.limits(), LimitScope::Job, "wall").unwrap_or(0))
}

fn account(line: &Line, associations: impl Fn(&str) -> Vec<AssociationId>) -> json::Account {
    let pb::Account { name, description, organization, .. } = line.account.clone().unwrap_or_default();
    let associations = associations(&name);
    json::Account { name, description, organization, associations, ..Default::default() }
}

fn user(line: &Line, associations: impl Fn(&str) -> Vec<AssociationId>) -> json::User {
    let user = line.user.clone().unwrap_or_default();
    json::User {
        administrator_level: vec![admin_level(&user)],
        associations: associations(&user.name),
        name: user.name,
        default: json::UserDefaults { account: user.default_account },
        ..Default::default()
    }
}

fn association(book: &Book, line: &Line) -> json::Association {
    let account = line.account.clone().unwrap_or_default();
    let user = line.user.clone().unwrap_or_default();
    let association = line.association.clone().unwrap_or_default();
    let jobs = json::AssociationJobs {
        per: json::GroupJobs {
            count: count(line, LimitScope::Group, "jobs"),
            submitted: count(line, LimitScope::Group, "submitted"),
            wall_clock: wall_clock(line),
        },
        active: count(line, LimitScope::User, "jobs"),
        total: count(line, LimitScope::User, "submitted"),
    };
    let tres = json::AssociationTres {
        total: amounts(line, LimitScope::Group),
        per: PerJob { job: amounts(line, LimitScope::Job) },
        group: json::GroupTres { minutes: amounts(line, LimitScope::Quota) },
    };
    json::Association {
        id: AssociationId::new(&book.cluster, &account.name, &user.name),
        is_default: user.default_account == account.name,
        parent_account: if line.user.is_none() { account.parent } else { String::new() },
        shares_raw: association.shares,
        qos: association.qos,
        default: json::AssociationDefaults { qos: association.default_qos },
        max: json::AssociationLimits { jobs, tres },
    }
}

fn qos(line: &Line) -> json::Qos {
    let qos = line.qos.clone().unwrap_or_default();
    let jobs_per = |resource| json::JobsPer {
        account: count(line, LimitScope::Account, resource),
        user: count(line, LimitScope::User, resource),
    };
    let per = json::TresPer {
        account: amounts(line, LimitScope::Account),
        job: amounts(line, LimitScope::Job),
        user: amounts(line, LimitScope::User),
    };
    let max = json::QosMaximums {
        active_jobs: json::Count { count: count(line, LimitScope::Group, "jobs") },
        jobs: json::QosJobs {
            count: count(line, LimitScope::Group, "submitted"),
            active_jobs: Per { per: jobs_per("jobs") },
            per: jobs_per("submitted"),
        },
        tres: json::QosTres {
            total: amounts(line, LimitScope::Group),
            per,
            minutes: json::QosMinutes { total: amounts(line, LimitScope::Quota) },
        },
        wall_clock: Per { per: PerJob { job: wall_clock(line) } },
    };
    json::Qos {
        preempt: json::Preempt { mode: vec![preempt_mode(&qos).to_uppercase()], list: qos.preempt },
        name: qos.name,
        description: qos.description,
        priority: qos.priority.into(),
        flags: qos
            .deny_on_limit
            .then_some("DENY_LIMIT")
            .into_iter()
            .chain(qos.no_decay.then_some("NO_DECAY"))
            .collect(),
        usage_factor: qos.usage_factor.unwrap_or(1.0).into(),
        limits: json::QosLimits { grace_time: qos.grace_time, max },
    }
}
