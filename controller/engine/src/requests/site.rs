//! Requests that read the cluster and the accounts, which anybody may make.

use muster_core::domain::Accounts;
use muster_proto::pb;
use muster_wire::accounts::SharesSnapshot;
use muster_wire::cluster;
use tonic::Status;

use super::Query;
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
