//! `sacctmgr show`.

use std::collections::BTreeSet;

use muster_proto::pb::{self, LimitScope};
use serde_json::{Value, json};

use super::book::{Book, ROOT};
use super::fields::{FIELDS, Line, admin_level, preempt_mode};
use super::query::{Entity, Query};
use super::{Options, limits};
use crate::shared::failure::{Failure, Result};
use crate::shared::rpc::Controller;
use crate::table::columns::Columns;
use crate::table::json::{infinite, set};
use crate::view::{node, tres};

fn usual_format(entity: Entity, with_associations: bool) -> &'static str {
    match (entity, with_associations) {
        (Entity::Account, false) => "Account,Description,Organization",
        (Entity::Account, true) => {
            "Account,Description,Organization,Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,\
             GrpSubmit,GrpWall,GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS"
        }
        (Entity::User, false) => "User,DefaultAccount,Admin",
        (Entity::User, true) => {
            "User,DefaultAccount,Admin,Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,\
             MaxCPUMins,QOS,DefaultQOS"
        }
        (Entity::Association, _) => {
            "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,\
             MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins"
        }
        (Entity::Qos, _) => {
            "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags%40,UsageThreshold,UsageFactor,GrpTRES,\
             GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,\
             MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES"
        }
        (Entity::Cluster, _) => {
            "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS"
        }
        (Entity::Tres, _) => "Type,Name%15,ID",
    }
}

pub fn run(book: &Book, options: &Options, query: Query) -> Result {
    let with_associations = options.with_associations || query.has("WithAssoc");
    let format = if query.format.is_empty() {
        usual_format(query.entity, with_associations).into()
    } else {
        query.format.join(",")
    };
    let mut columns = Columns::parse(FIELDS, &format, &options.style)?;
    if query.has("Tree") {
        columns.align_left("Account", 20);
    }
    let lines = lines(book, &query, with_associations && options.notation.is_none())?;
    match options.notation {
        Some(notation) => {
            let key = match query.entity {
                Entity::Account => "accounts",
                Entity::Association => "associations",
                Entity::Cluster => "clusters",
                Entity::Qos => "qos",
                Entity::Tres => "TRES",
                Entity::User => "users",
            };
            notation.print(&book.cluster, key, lines.iter().map(|line| line_json(book, query.entity, line)));
        }
        None => columns.print(lines),
    }
    Ok(())
}

fn lines(book: &Book, query: &Query, with_associations: bool) -> Result<Vec<Line>> {
    if let (Entity::Qos | Entity::Tres, Some(term)) = (query.entity, query.terms.first()) {
        return Err(Failure::new(format!("Unknown condition: {}={}", term.key, term.value)));
    }
    let line = |(depth, one): (usize, &pb::Association)| Line {
        cluster: book.cluster.clone(),
        account: book.accounts.get(&one.account).cloned(),
        user: book.users.get(&one.user).cloned(),
        association: Some(if query.has("WOPLimits") { one.clone() } else { book.resolved(one) }),
        indent: if query.has("Tree") { depth } else { 0 },
        ..Default::default()
    };
    let mut rows = query.associations(book)?;
    Ok(match query.entity {
        Entity::Association => rows.into_iter().map(line).collect(),
        Entity::Cluster => {
            rows.into_iter().filter(|(_, one)| one.account == ROOT && one.user.is_empty()).map(line).collect()
        }
        Entity::Account | Entity::User if with_associations => {
            rows.sort_by_key(|(_, one)| if query.entity == Entity::User { &one.user } else { &one.account });
            rows.into_iter().map(line).collect()
        }
        Entity::Account => {
            let names: BTreeSet<_> = rows.iter().map(|(_, one)| &one.account).collect();
            names
                .into_iter()
                .map(|name| Line { account: book.accounts.get(name).cloned(), ..Default::default() })
                .collect()
        }
        Entity::User => {
            let names: BTreeSet<_> = rows.iter().map(|(_, one)| &one.user).collect();
            names.into_iter().map(|name| Line { user: book.users.get(name).cloned(), ..Default::default() }).collect()
        }
        Entity::Qos => {
            let named = book.qos.iter().filter(|qos| query.names_include(&qos.name));
            named.map(|qos| Line { qos: Some(qos.clone()), ..Default::default() }).collect()
        }
        Entity::Tres => {
            let cluster = node::cluster(&Controller::connect()?)?;
            let all = pb::Tres { cpus: 1, memory: 1, nodes: 1, ..node::tres(&cluster.nodes, false) };
            tres::amounts(&all)
                .into_iter()
                .map(|(name, _)| Line { tres: Some(name.into()), ..Default::default() })
                .collect()
        }
    })
}

fn line_json(book: &Book, entity: Entity, line: &Line) -> Value {
    let (account, user) = (line.account.clone().unwrap_or_default(), line.user.clone().unwrap_or_default());
    let (association, qos) = (line.association.clone().unwrap_or_default(), line.qos.clone().unwrap_or_default());
    let count = |scope, resource| limits::value(line.limits(), scope, resource).map_or_else(infinite, set);
    let amounts = |scope| tres::json(limits::amounts(line.limits(), scope));
    let wall = crate::table::json::minutes(limits::value(line.limits(), LimitScope::Job, "wall").unwrap_or(0));
    let members = |wanted: &dyn Fn(&pb::Association) -> bool| -> Vec<Value> {
        let short = |one: &pb::Association| json!({"account": one.account, "cluster": book.cluster, "partition": "", "user": one.user});
        book.associations.values().filter(|one| wanted(one)).map(short).collect()
    };
    match entity {
        Entity::Account => json!({
            "name": account.name, "description": account.description, "organization": account.organization,
            "associations": members(&|one| one.account == account.name), "coordinators": [], "flags": [],
        }),
        Entity::User => json!({
            "name": user.name, "administrator_level": [admin_level(&user)], "default": {"account": user.default_account},
            "associations": members(&|one| one.user == user.name), "coordinators": [], "flags": [],
        }),
        Entity::Association => json!({
            "account": account.name, "cluster": book.cluster, "partition": "", "user": user.name,
            "parent_account": if line.user.is_none() { account.parent.as_str() } else { "" },
            "is_default": user.default_account == account.name,
            "shares_raw": association.shares, "qos": association.qos, "default": {"qos": association.default_qos},
            "max": {
                "jobs": {
                    "per": {"count": count(LimitScope::Group, "jobs"), "submitted": count(LimitScope::Group, "submitted"), "wall_clock": wall},
                    "active": count(LimitScope::User, "jobs"),
                    "total": count(LimitScope::User, "submitted"),
                },
                "tres": {"total": amounts(LimitScope::Group), "per": {"job": amounts(LimitScope::Job)}},
            },
        }),
        Entity::Qos => json!({
            "name": qos.name, "description": qos.description, "priority": set(qos.priority),
            "flags": if qos.deny_on_limit { json!(["DENY_LIMIT"]) } else { json!([]) },
            "preempt": {"list": qos.preempt, "mode": [preempt_mode(&qos).to_uppercase()]},
            "limits": {"grace_time": qos.grace_time, "max": {
                "active_jobs": {"count": count(LimitScope::Group, "jobs")},
                "jobs": {
                    "count": count(LimitScope::Group, "submitted"),
                    "active_jobs": {"per": {"account": count(LimitScope::Account, "jobs"), "user": count(LimitScope::User, "jobs")}},
                    "per": {"account": count(LimitScope::Account, "submitted"), "user": count(LimitScope::User, "submitted")},
                },
                "tres": {
                    "total": amounts(LimitScope::Group),
                    "per": {"account": amounts(LimitScope::Account), "job": amounts(LimitScope::Job), "user": amounts(LimitScope::User)},
                },
                "wall_clock": {"per": {"job": wall}},
            }},
        }),
        Entity::Cluster => json!({"name": book.cluster}),
        Entity::Tres => tres::json([(line.tres.as_deref().unwrap_or_default(), 0)])[0].clone(),
    }
}
