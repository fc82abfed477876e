//! Requests that anybody may make, and that only read.

use std::collections::VecDeque;

use muster_core::domain::Name;
use muster_model::{Span, Timestamp};
use muster_proto::pb;
use muster_wire::jobs::{CommandLines, Detail};
use muster_wire::request::Filter;
use tokio::sync::broadcast;
use tonic::Status;

use super::{By, Query};
use crate::{Engine, overrides, settings};

/// All that reading history off the engine needs from it.
pub struct HistoryListing {
    pub query: muster_store::Query,
    pub config: std::sync::Arc<muster_conf::Config>,
    /// By node id.
    pub node_names: Vec<Name>,
    pub detail: Detail,
    pub now: Timestamp,
}

/// With the filter that has been taken out of the request.
pub struct ListHistory(pub pb::ListHistoryRequest, pub Filter);

impl Query for By<ListHistory> {
    type Answer = HistoryListing;

    fn answer(self, engine: &mut Engine) -> Result<HistoryListing, Status> {
        let By(caller, ListHistory(request, filter)) = self;
        let state = engine.core.state();
        let (filter, selection) = filter.resolve(state);
        let query = muster_store::Query {
            filter,
            selection,
            from: (request.from > 0).then(|| Timestamp::from_secs(request.from)),
            // To the end of that second.
            until: (request.until > 0).then(|| Timestamp::from_secs(request.until) + Span(999)),
            earlier_attempts: request.duplicates,
            steps: !request.skip_steps,
        };
        let command_lines = CommandLines::for_caller(&engine.core, &caller);
        Ok(HistoryListing {
            detail: Detail { allocations: false, command_lines },
            query,
            config: state.config.clone(),
            node_names: state.nodes().iter().map(|node| node.name().clone()).collect(),
            now: engine.core.now(),
        })
    }
}

pub struct FollowEvents;

impl Query for FollowEvents {
    /// The recent events, and where the later ones will come.
    type Answer = (VecDeque<pb::ClusterEvent>, broadcast::Receiver<pb::ClusterEvent>);

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        Ok(engine.recent_events.follow())
    }
}

pub struct Ping;

impl Query for Ping {
    type Answer = pb::Pong;

    fn answer(self, engine: &mut Engine) -> Result<pb::Pong, Status> {
        Ok(pb::Pong {
            cluster: engine.setup.config.cluster.clone(),
            host: engine.setup.host.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            time_millis: engine.core.now().0,
            start_time: engine.started.secs(),
        })
    }
}

pub struct GetSettings;

impl Query for GetSettings {
    type Answer = pb::Settings;

    fn answer(self, engine: &mut Engine) -> Result<pb::Settings, Status> {
        let state = engine.core.state();
        let text = engine.setup.text.clone();
        Ok(pb::Settings {
            settings: settings::settings(state, engine.started),
            text,
            overrides: overrides::in_force(state),
        })
    }
}

pub struct GetStatistics;

impl Query for GetStatistics {
    type Answer = pb::Statistics;

    fn answer(self, engine: &mut Engine) -> Result<pb::Statistics, Status> {
        Ok(engine.statistics())
    }
}
