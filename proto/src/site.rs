//! Asking for a part of the cluster or of the accounts, and putting together a reply that comes in pages.

use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::codegen::StdError;
use tonic::{Response, Status};

use crate::pb;
use crate::pb::control_client::ControlClient;

/// A socket's channel, or the service itself within the controller.
pub trait Transport: GrpcService<Body, ResponseBody = Body, Error: Into<StdError>> + Clone {}

impl<T: GrpcService<Body, ResponseBody = Body, Error: Into<StdError>> + Clone> Transport for T {}

impl pb::Selection {
    pub fn of(names: impl IntoIterator<Item = impl Into<String>>) -> Option<Self> {
        Some(Self { names: names.into_iter().map(Into::into).collect() })
    }
}

impl pb::ClusterFilter {
    /// Only the cluster's name. A part that is then set to `None` comes whole.
    pub fn nothing() -> Self {
        let none = || Some(pb::Selection::default());
        Self { nodes: none(), partitions: none(), groups: none(), licenses: none(), ..Self::without_reservations() }
    }

    pub fn without_reservations() -> Self {
        Self { reservations: Some(pb::Selection::default()), ..Self::default() }
    }
}

impl pb::AccountsFilter {
    pub fn all_qos() -> Self {
        Self { reach: pb::Reach::Named.into(), all_qos: true, ..Self::default() }
    }
}

pub async fn read_cluster<T: Transport>(
    mut control: ControlClient<T>,
    filter: pb::ClusterFilter,
) -> Result<Response<pb::Cluster>, Status> {
    let mut rest = pb::ClusterFilter { reservations: filter.reservations.clone(), ..pb::ClusterFilter::nothing() };
    let mut cluster = control.get_cluster(filter).await?.into_inner();
    while let Some(last) = cluster.reservations.last().filter(|_| cluster.has_more_reservations) {
        rest.reservations_after.clone_from(&last.name);
        let page = control.get_cluster(rest.clone()).await?.into_inner();
        cluster.reservations.extend(page.reservations);
        cluster.has_more_reservations = page.has_more_reservations;
    }
    Ok(Response::new(cluster))
}

pub async fn read_accounts<T: Transport>(
    mut control: ControlClient<T>,
    filter: pb::AccountsFilter,
) -> Result<Response<pb::Accounts>, Status> {
    let mut pages = control.get_accounts(filter).await?.into_inner();
    let mut all = pages.message().await?.unwrap_or_default();
    while let Some(pb::Accounts { cluster: _, accounts, users, associations, qos }) = pages.message().await? {
        all.accounts.extend(accounts);
        all.users.extend(users);
        all.associations.extend(associations);
        all.qos.extend(qos);
    }
    Ok(Response::new(all))
}

impl pb::NodeInfo {
    /// How many are in use, whole or in shards, and how many it has.
    pub fn gpus(&self) -> (u64, u64) {
        let whole = || self.gres.iter().filter(|gres| gres.name == "gpu");
        let shared = self.gres.iter().flat_map(|gres| &gres.shards).filter(|gpu| gpu.used > 0).count() as u64;
        (whole().map(|gres| gres.used).sum::<u64>() + shared, whole().map(|gres| gres.count).sum())
    }
}
