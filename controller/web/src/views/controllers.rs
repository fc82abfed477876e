//! `/controllers.json`, which needs no leader.

use muster_proto::pb;
use serde_json::{Value, json};

pub fn document(list: &pb::ControllerList) -> Value {
    let one = |info: &pb::ControllerInfo| {
        json!({
            "name": info.name,
            "role": info.role().name(),
            "may_lead": !info.never_leads,
            "commits_behind": list.commits_behind(info),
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
