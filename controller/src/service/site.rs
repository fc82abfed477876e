//! Calls that read the cluster and the accounts. The engine hands over a copy of the accounts, and does no more.

use std::sync::Arc;

use muster_engine::requests::site::{GetAccounts, GetCluster, GetFairShares, GetTallies, ResetStatistics};
use muster_proto::{FULL_MESSAGE_BYTES, pb};
use muster_wire::accounts;
use prost::Message;
use tonic::Status;

use super::callers::Call;
use super::{Shared, Streamed, off_thread, stream};

pub async fn get_cluster(shared: &Arc<Shared>, _call: Call, filter: pb::ClusterFilter) -> Result<pb::Cluster, Status> {
    let mut rest = pb::ClusterFilter { reservations: filter.reservations.clone(), ..pb::ClusterFilter::nothing() };
    let mut cluster = shared.engine.query(GetCluster(filter)).await?;
    // The engine gives a turn's worth of reservations at a time.
    let mut bytes = if cluster.has_more_reservations { cluster.encoded_len() } else { 0 };
    while let Some(last) = cluster.reservations.last().filter(|_| cluster.has_more_reservations) {
        rest.reservations_after.clone_from(&last.name);
        let page = shared.engine.query(GetCluster(rest.clone())).await?;
        bytes += page.encoded_len();
        if bytes > FULL_MESSAGE_BYTES {
            break;
        }
        cluster.reservations.extend(page.reservations);
        cluster.has_more_reservations = page.has_more_reservations;
    }
    Ok(cluster)
}

pub async fn get_accounts(
    shared: &Arc<Shared>,
    call: Call,
    filter: pb::AccountsFilter,
) -> Result<Streamed<pb::Accounts>, Status> {
    let (cluster, all) = shared.engine.query(GetAccounts).await?;
    in_pages(call, move || accounts::accounts(&cluster, &all, &filter)).await
}

pub async fn get_fair_shares(
    shared: &Arc<Shared>,
    call: Call,
    _: pb::Empty,
) -> Result<Streamed<pb::FairShares>, Status> {
    let snapshot = shared.engine.query(GetFairShares).await?;
    in_pages(call, move || accounts::fair_shares(&snapshot)).await
}

pub async fn get_tallies(shared: &Arc<Shared>, call: Call, _: pb::Empty) -> Result<Streamed<pb::Tallies>, Status> {
    let snapshot = shared.engine.query(GetTallies).await?;
    in_pages(call, move || snapshot.pages()).await
}

pub async fn reset_statistics(shared: &Arc<Shared>, call: Call, _: pb::Empty) -> Result<pb::Empty, Status> {
    shared.engine.query(call.asks(ResetStatistics)).await?;
    shared.call_times.reset();
    Ok(pb::Empty {})
}

/// A reply of one page does not wait behind its user's listings. A longer one does, and is made again afterwards so
/// that it takes no memory meanwhile.
async fn in_pages<T: Send + 'static>(
    mut call: Call,
    make: impl Fn() -> Vec<T> + Send + 'static,
) -> Result<Streamed<T>, Status> {
    let (only_page, make) = off_thread(move || Ok((<[T; 1]>::try_from(make()).ok(), make))).await?;
    if let Some([page]) = only_page {
        return Ok(Box::pin(tokio_stream::once(Ok(page))));
    }
    call.begin_listing().await;
    let pages = off_thread(move || Ok(make())).await?;
    Ok(stream(|outlet| async move {
        let _held = call;
        for page in pages {
            outlet.send(page).await?;
        }
        Ok(())
    }))
}
