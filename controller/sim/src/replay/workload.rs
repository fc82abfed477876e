//! The jobs to replay, from whatever source.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use muster_core::domain::{Ask, Name};
use muster_model::{Span, Timestamp, Uid};
use muster_proto::pb;

#[derive(Debug, Clone)]
pub(super) struct Arrival {
    pub at: Timestamp,
    pub runs_for: Span,
    pub user: (Name, Uid),
    pub ask: Arc<Ask>,
}

#[derive(Debug, Default)]
pub struct Workload {
    pub(super) arrivals: Vec<Arrival>,
    /// Records of the source that were left out.
    pub dropped: u64,
    /// A job that is requeued goes on from its last checkpoint. Without any it begins again.
    pub checkpoint_interval: Option<Span>,
    users: BTreeMap<Name, Uid>,
    asks: HashSet<Arc<Ask>>,
}

impl Workload {
    /// Adds a job that becomes eligible at `at`. What ties its request to particular nodes or dates is left out.
    pub fn add(&mut self, at: Timestamp, runs_for: Span, user: &str, request: pb::JobRequest) {
        let Ok(request) = muster_wire::request::job_request(request) else { return self.dropped += 1 };
        let (reservation, nodelist, exclude, deadline, priority, distribution, retries) = Default::default();
        let nice = request.ask.nice.filter(|&nice| nice > 0);
        let ask =
            Ask { reservation, nodelist, exclude, deadline, priority, distribution, retries, nice, ..request.ask };
        let ask = self.asks.get(&ask).cloned().unwrap_or_else(|| Arc::new(ask));
        self.asks.insert(ask.clone());
        let next = Uid(self.users.len() as u32 + 1);
        let user =
            self.users.get_key_value(user).map_or_else(|| (user.into(), next), |(name, uid)| (name.clone(), *uid));
        self.users.insert(user.0.clone(), user.1);
        self.arrivals.push(Arrival { at, runs_for, user, ask });
    }

    pub fn len(&self) -> usize {
        self.arrivals.len()
    }

    pub fn is_empty(&self) -> bool {
        self.arrivals.is_empty()
    }
}
