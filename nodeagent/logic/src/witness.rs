//! This node as a witness of others: when it last answered the probe of each.

use std::collections::BTreeMap;

use muster_model::Timestamp;
use muster_proto::pb;

#[derive(Debug, Clone)]
pub(crate) struct Witness {
    /// An earlier agent may have answered anybody until then.
    started: Timestamp,
    answered: BTreeMap<String, Timestamp>,
}

impl Witness {
    pub fn new(now: Timestamp) -> Self {
        Self { started: now, answered: BTreeMap::new() }
    }

    pub fn answer(&mut self, now: Timestamp, node: String) {
        self.answered.insert(node, now);
    }

    pub fn testify(&self, now: Timestamp, inquiry: pb::Inquiry) -> pb::Testimony {
        let last = self.answered.get(&inquiry.node).copied();
        let silent_for = now - last.unwrap_or(self.started);
        pb::Testimony { inquiry: Some(inquiry), silent_millis: silent_for.0, has_heard: last.is_some() }
    }
}
