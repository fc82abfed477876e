//! Requests that anybody may make, and that only read. A long list takes a turn for each page.

use std::collections::{BTreeSet, VecDeque};

use muster_core::Refusal;
use muster_core::domain::{Job, Name, NodeId};
use muster_core::verbs::JobFilter;
use muster_model::{JobId, Span, Timestamp};
use muster_proto::pb;
use muster_wire::jobs::{CommandLines, Detail, Page};
use muster_wire::{accounts, cluster, request, status};
use tokio::sync::broadcast;
use tonic::Status;

use super::{By, Query};
use crate::{Engine, overrides, settings};

/// How many jobs the engine looks at for one page, whether or not they match.
const MAX_SCANNED: usize = 50_000;

/// A page of the jobs in memory, and the request for the next if there is one.
pub type Paged = (pb::JobPage, Option<NextPage>);

pub struct NextPage {
    filter: JobFilter,
    detail: Detail,
    /// The records that the filter's ids name, if it has any.
    selected: Option<Vec<JobId>>,
    first: JobId,
}

impl Query for By<pb::ListJobsRequest> {
    type Answer = Paged;

    fn answer(self, engine: &mut Engine) -> Result<Paged, Status> {
        let By(caller, request) = self;
        let filter = request::filter(engine.core.state(), request.filter.unwrap_or_default()).map_err(status)?;
        let mut selected: BTreeSet<JobId> = BTreeSet::new();
        // One by one, since many selectors may name the same large array.
        for selector in &filter.jobs {
            selected.extend(engine.core.select(selector).iter().map(|job| job.id));
        }
        if filter.jobs.len() == 1 && selected.is_empty() {
            return Err(status(Refusal::no_such_job()));
        }
        let selected = (!filter.jobs.is_empty()).then(|| selected.into_iter().collect());
        let command_lines = CommandLines::for_caller(&engine.core, &caller);
        let detail = Detail { steps: request.steps, allocations: request.details, command_lines };
        NextPage { filter, detail, selected, first: JobId(0) }.answer(engine)
    }
}

impl Query for NextPage {
    type Answer = Paged;

    fn answer(self, engine: &mut Engine) -> Result<Paged, Status> {
        let core = &engine.core;
        let name = |node: NodeId| core.state().node(node).name().clone();
        let mut page = Page::new(&name, core.now(), self.detail);
        let jobs: Box<dyn Iterator<Item = &Job>> = match &self.selected {
            Some(ids) => {
                let rest = &ids[ids.partition_point(|&id| id < self.first)..];
                Box::new(rest.iter().filter_map(|&id| core.state().job(id)))
            }
            None => Box::new(core.state().jobs_from(self.first)),
        };
        let mut next = None;
        for (scanned, job) in jobs.enumerate() {
            if page.is_full() || scanned == MAX_SCANNED {
                next = Some(job.id);
                break;
            }
            if core.passes(&self.filter, job) {
                page.add_live(core, job, &self.filter.jobs);
            }
        }
        Ok((page.finish(), next.map(|first| Self { first, ..self })))
    }
}

/// All that reading history off the engine needs from it.
pub struct HistoryListing {
    pub query: muster_store::Query,
    /// By node id.
    pub node_names: Vec<Name>,
    pub detail: Detail,
    pub now: Timestamp,
}

impl Query for By<pb::ListHistoryRequest> {
    type Answer = HistoryListing;

    fn answer(self, engine: &mut Engine) -> Result<HistoryListing, Status> {
        let By(caller, request) = self;
        let state = engine.core.state();
        let query = muster_store::Query {
            filter: request::filter(state, request.filter.unwrap_or_default()).map_err(status)?,
            from: (request.from > 0).then(|| Timestamp::from_secs(request.from)),
            // To the end of that second.
            until: (request.until > 0).then(|| Timestamp::from_secs(request.until) + Span(999)),
            earlier_attempts: request.duplicates,
            steps: !request.skip_steps,
        };
        let command_lines = CommandLines::for_caller(&engine.core, &caller);
        Ok(HistoryListing {
            detail: Detail { steps: query.steps, allocations: false, command_lines },
            query,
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
            host: engine.setup.config.controller.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            time_millis: engine.core.now().0,
            start_time: engine.started.secs(),
        })
    }
}

pub struct GetCluster;

impl Query for GetCluster {
    type Answer = pb::Cluster;

    fn answer(self, engine: &mut Engine) -> Result<pb::Cluster, Status> {
        Ok(cluster::cluster(&engine.core, &|node| engine.links.info(node)))
    }
}

pub struct GetSettings;

impl Query for GetSettings {
    type Answer = pb::Settings;

    fn answer(self, engine: &mut Engine) -> Result<pb::Settings, Status> {
        let state = engine.core.state();
        let text = engine.setup.text.clone();
        Ok(pb::Settings { settings: settings::settings(state), text, overrides: overrides::in_force(state) })
    }
}

pub struct GetAccounts;

impl Query for GetAccounts {
    type Answer = pb::Accounts;

    fn answer(self, engine: &mut Engine) -> Result<pb::Accounts, Status> {
        Ok(accounts::accounts(engine.core.state()))
    }
}

pub struct GetFairShares;

impl Query for GetFairShares {
    type Answer = pb::FairShares;

    fn answer(self, engine: &mut Engine) -> Result<pb::FairShares, Status> {
        Ok(accounts::fair_shares(&engine.core))
    }
}

pub struct GetPriorities(pub pb::JobFilter);

impl Query for GetPriorities {
    type Answer = pb::Priorities;

    fn answer(self, engine: &mut Engine) -> Result<pb::Priorities, Status> {
        let filter = request::filter(engine.core.state(), self.0).map_err(status)?;
        Ok(accounts::priorities(&engine.core, &filter))
    }
}
