//! Requests that read the cluster and the accounts, which anybody may make, and the one that resets the statistics.

use muster_core::domain::{Accounts, Name};
use muster_core::verbs::Right;
use muster_model::Timestamp;
use muster_proto::pb;
use muster_wire::accounts::SharesSnapshot;
use muster_wire::tallies::TalliesSnapshot;
use muster_wire::{cluster, status};
use tonic::Status;

use super::{By, Query};
use crate::Engine;

pub struct GetCluster(pub pb::ClusterFilter);

impl Query for GetCluster {
    type Answer = pb::Cluster;

    fn answer(self, engine: &mut Engine) -> Result<pb::Cluster, Status> {
        Ok(cluster::cluster(&engine.core, &self.0, &|node| engine.links.info(node)))
    }
}

pub struct GetAccounts;

impl Query for GetAccounts {
    /// With the cluster's name.
    type Answer = (String, Accounts);

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let state = engine.core.state();
        Ok((state.config.cluster.clone(), state.site.accounts.clone()))
    }
}

pub struct GetFairShares;

impl Query for GetFairShares {
    type Answer = SharesSnapshot;

    fn answer(self, engine: &mut Engine) -> Result<SharesSnapshot, Status> {
        Ok(SharesSnapshot::of(&engine.core))
    }
}

pub struct GetTallies;

impl Query for GetTallies {
    type Answer = TalliesSnapshot;

    fn answer(self, engine: &mut Engine) -> Result<TalliesSnapshot, Status> {
        Ok(TalliesSnapshot::of(&engine.core))
    }
}

/// All that a report from history needs of the engine.
pub struct ReportContext {
    pub now: Timestamp,
    /// What ended before this may have been purged.
    pub kept_from: Option<Timestamp>,
    /// By node id.
    pub node_names: Vec<Name>,
}

pub struct GetReportContext;

impl Query for GetReportContext {
    type Answer = ReportContext;

    fn answer(self, engine: &mut Engine) -> Result<ReportContext, Status> {
        let (state, now) = (engine.core.state(), engine.core.now());
        Ok(ReportContext {
            now,
            kept_from: state.config.accounting.keep_history.finite().map(|kept| now - kept),
            node_names: state.nodes().iter().map(|node| node.name().clone()).collect(),
        })
    }
}

pub struct ResetStatistics;

impl Query for By<ResetStatistics> {
    type Answer = ();

    fn answer(self, engine: &mut Engine) -> Result<(), Status> {
        engine.core.authorize(&self.0, Right::Operate).map_err(status)?;
        engine.reset_statistics();
        Ok(())
    }
}
