//! `/controllers.json`, which needs no leader.

use muster_proto::pb::{self, ControllerRole};
use serde_json::{Value, json};

pub fn leader(list: &pb::ControllerList) -> Option<&pb::ControllerInfo> {
    list.controllers.iter().find(|info| info.role() == ControllerRole::Leader)
}

/// `None` for one that is down, and for all while no leader keeps count.
pub fn commits_behind(list: &pb::ControllerList, info: &pb::ControllerInfo) -> Option<u64> {
    (info.role() != ControllerRole::Down && leader(list).is_some()).then_some(info.commits_behind)
}

pub fn role_name(role: ControllerRole) -> &'static str {
    match role {
        ControllerRole::Leader => "leader",
        ControllerRole::Standby => "standby",
        ControllerRole::Joining => "joining",
        ControllerRole::Down => "down",
    }
}

pub fn document(list: &pb::ControllerList) -> Value {
    let one = |info: &pb::ControllerInfo| {
        json!({
            "name": info.name,
            "role": role_name(info.role()),
            "may_lead": !info.never_leads,
            "commits_behind": commits_behind(list, info),
            "version": info.version,
            "file_differs": info.file_differs,
            "problem": info.problem,
        })
    };
    json!({
        "why_no_leader": list.why_no_leader,
        "seen_from": list.seen_from,
        "controllers": list.controllers.iter().map(one).collect::<Value>(),
    })
}
