//! Accounts, users and QOS, in the words of `sacctmgr`.
//!
//! A change is made to a copy of the part of the controller's book that it is about, and the difference between the two
//! is sent back as one edit.

pub mod book;
pub mod change;
pub mod dump;
pub mod limits;
pub mod part;
pub mod query;

use muster_proto::pb::{self, AdminLevel};

pub fn flags(qos: &pb::Qos) -> Vec<String> {
    let all = [("DenyOnLimit", qos.deny_on_limit), ("NoDecay", qos.no_decay)];
    all.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.into()).collect()
}

pub fn admin_level(user: &pb::User) -> &'static str {
    match user.admin() {
        AdminLevel::None => "None",
        AdminLevel::Operator => "Operator",
        AdminLevel::Administrator => "Administrator",
    }
}

pub fn preempt_mode(qos: &pb::Qos) -> &str {
    if qos.preempt_mode.is_empty() { "cluster" } else { &qos.preempt_mode }
}
