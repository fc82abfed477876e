//! `sacctmgr show`.

use std::collections::BTreeSet;

use muster_frontend::accounts::book::{Book, ROOT};
use muster_frontend::accounts::query::{Entity, Query};
use muster_proto::pb;
use muster_slurm::{Failure, Result};

use super::fields::{FIELDS, Line};
use super::{Options, json};
use crate::rpc::Controller;
use crate::table::columns::Columns;
use crate::view::node;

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
        (Entity::Association | Entity::Coordinator, _) => {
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
        let coordinators = if query.has("WithCoord") && query.entity != Entity::Qos { ",Coordinators" } else { "" };
        format!("{}{coordinators}", usual_format(query.entity, with_associations))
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
            json::print(notation, book, &query, &lines)?;
        }
        None => columns.print(lines),
    }
    Ok(())
}

pub fn lines(book: &Book, query: &Query, with_associations: bool) -> Result<Vec<Line>> {
    let mut lines = plain_lines(book, query, with_associations)?;
    if query.has("WithCoord") {
        let coordinated = book.coordinated_accounts();
        for line in &mut lines {
            let all = match (query.entity, &line.user, &line.account) {
                (Entity::User, Some(user), _) => coordinated.get(user.name.as_str()).cloned().unwrap_or_default(),
                (_, _, Some(account)) => book.coordinators_of(&account.name),
                _ => continue,
            };
            line.coordinations = all.into_keys().collect::<Vec<_>>().join(",");
        }
    }
    Ok(lines)
}

fn plain_lines(book: &Book, query: &Query, with_associations: bool) -> Result<Vec<Line>> {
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
        Entity::Coordinator => return Err(Failure::new("to list coordinators, write show account WithCoord")),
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
            let known = node::known_tres(&Controller::connect()?.cluster()?);
            known.into_iter().map(|name| Line { tres: Some(name), ..Default::default() }).collect()
        }
    })
}
