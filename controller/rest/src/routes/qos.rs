//! Qualities of service.

use muster_frontend::accounts::change;
use muster_frontend::accounts::query::Entity;
use muster_frontend::json::accounts as json;
use muster_frontend::json::documents::QosList;
use muster_frontend::objects;
use muster_proto::pb;
use muster_proto::pb::account_edit::Edit;
use muster_slurm::errors;
use muster_slurm::keys::{Assignment, Operator};

use super::{Done, book};
use crate::call::Call;
use crate::input::Kind::{Limit, List, Objects, Real, Text, Tres, Whole};
use crate::input::{Given, Table};
use crate::problem::{Problem, Result};

pub const LIST: Table = &[&[List.at("name"), List.at("description")]];

const QOS: Table = &[&[
    Text.at("name"),
    Text.at("description").key("Description"),
    Limit.at("priority").key("Priority"),
    List.at("flags"),
    List.at("preempt/list").key("Preempt"),
    List.at("preempt/mode"),
    Real.at("usage_factor").key("UsageFactor"),
    Whole.at("limits/grace_time").key("GraceTime"),
    Limit.at("limits/max/active_jobs/count").key("GrpJobs"),
    Limit.at("limits/max/jobs/count").key("GrpSubmitJobs"),
    Limit.at("limits/max/jobs/active_jobs/per/account").key("MaxJobsPerAccount"),
    Limit.at("limits/max/jobs/active_jobs/per/user").key("MaxJobsPerUser"),
    Limit.at("limits/max/jobs/per/account").key("MaxSubmitJobsPerAccount"),
    Limit.at("limits/max/jobs/per/user").key("MaxSubmitJobsPerUser"),
    Limit.at("limits/max/wall_clock/per/job").key("MaxWallDurationPerJob"),
    Tres.at("limits/max/tres/total").key("GrpTRES"),
    Tres.at("limits/max/tres/minutes/total").key("GrpTRESMins"),
    Tres.at("limits/max/tres/per/account").key("MaxTRESPerAccount"),
    Tres.at("limits/max/tres/per/job").key("MaxTRESPerJob"),
    Tres.at("limits/max/tres/per/user").key("MaxTRESPerUser"),
    Tres.at("limits/min/tres/per/job").key("MinTRESPerJob"),
]];
pub const PUT: Table = &[&[Objects(QOS).at("qos")]];

objects! {
    QosRemoved { removed_qos: Vec<String> }
}

fn described(call: &Call, names: &[String], descriptions: &[String]) -> Result<Vec<json::Qos>> {
    let is_among =
        |wanted: &[String], own: &str| wanted.is_empty() || wanted.iter().any(|one| one.eq_ignore_ascii_case(own));
    let all = book::fetch(call, &pb::AccountsFilter::all_qos())?.qos;
    Ok(all
        .iter()
        .filter(|qos| is_among(names, &qos.name) && is_among(descriptions, &qos.description))
        .map(json::qos)
        .collect())
}

pub fn list(call: &Call) -> Result<QosList<'static>> {
    described(call, &call.query.words("name"), &call.query.words("description")).map(QosList::of)
}

pub fn show(call: &Call) -> Result<QosList<'static>> {
    let found = described(call, std::slice::from_ref(&call.name), &[])?;
    book::warn_unless_found(call, !found.is_empty());
    Ok(QosList::of(found))
}

pub fn put(call: &Call) -> Result<Done> {
    let all = call.body.required_objects("qos")?;
    book::edit(call, &pb::AccountsFilter::all_qos(), |book| {
        for given in all {
            let qos = change::ensure_qos(book, &given.required("name")?.to_lowercase());
            for assignment in assignments(given, qos)? {
                change::set_on_qos(qos, &assignment)
                    .map_err(|failure| Problem::from(failure).at(&given.path_of("")))?;
            }
        }
        Ok(())
    })?;
    Ok(Done {})
}

fn assignments(given: &Given, qos: &pb::Qos) -> Result<Vec<Assignment>> {
    let mut assignments = given.assignments();
    if given.list("flags").is_some() {
        let mut operator = Operator::Set;
        let mut flags = Vec::new();
        for flag in given.words("flags") {
            match flag.to_ascii_uppercase().as_str() {
                "ADD" => operator = Operator::Add,
                "REMOVE" => operator = Operator::Remove,
                "NOT_SET" => operator = Operator::Add,
                "DENY_LIMIT" => flags.push("DenyOnLimit"),
                "NO_DECAY" => flags.push("NoDecay"),
                _ => {
                    let cause = format!("the flag {flag} is not supported; there are DENY_LIMIT and NO_DECAY");
                    return Err(Problem::refused(errors::NOT_SUPPORTED, cause).at(&given.path_of("flags")));
                }
            }
        }
        assignments.push(Assignment { operator, ..Assignment::new("Flags", &flags.join(",")) });
    }
    // Both `off` and the cluster's mode read DISABLED, so that word changes neither into the other.
    let is_disabled = |mode: &String| mode.eq_ignore_ascii_case("DISABLED");
    match given.filled("preempt/mode") {
        Some(mode) if is_disabled(&mode) && qos.preempt_mode == "off" => {}
        Some(mode) => {
            assignments.push(Assignment::new("PreemptMode", if is_disabled(&mode) { "cluster" } else { &mode }))
        }
        None => {}
    }
    Ok(assignments)
}

pub fn delete(call: &Call) -> Result<QosRemoved> {
    let name = |edit| if let Edit::DeleteQos(name) = edit { Some(name) } else { None };
    Ok(QosRemoved { removed_qos: book::delete(call, Entity::Qos)?.into_iter().filter_map(name).collect() })
}
