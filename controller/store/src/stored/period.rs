//! A node's condition during one of its periods.

use muster_core::domain::{self, Name};
use muster_model::Uid;

use super::stored_struct;

stored_struct! {
    NodeCondition = domain::NodeCondition {
        "capacity" => capacity: super::run::Totals,
    }
    optional {
        "off" => is_off: bool,
        "outage" => outage: Option<NodeOutage>,
    }
}

stored_struct! {
    NodeOutage = domain::NodeOutage {
        "reason" => reason: Name,
        "by" => by: Uid,
    }
    optional {
        "down" => is_down: bool,
        "drained" => is_drained: bool,
        "silent" => is_silent: bool,
    }
}
