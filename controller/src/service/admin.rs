//! Calls for operators and administrators.

use std::sync::Arc;

use muster_engine::requests::admin::{RequireAdministrator, SetLicenseTotal};
use muster_engine::requests::hosts::{DeleteNodes, ListHosts, RevokeHosts};
use muster_engine::requests::import::ImportHistory;
use muster_model::JobId;
use muster_proto::pb;
use muster_wire::{accounts, admin, import, status};
use tokio::io::AsyncReadExt;
use tonic::Status;

use super::callers::Call;
use super::{Shared, Streamed, off_thread, stream};

const CHUNK_BYTES: usize = 1 << 20;

pub async fn update_nodes(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::UpdateNodesRequest,
) -> Result<pb::Empty, Status> {
    shared.engine.command(call.asks(admin::node_update(request))).await.map(|()| pb::Empty {})
}

pub async fn delete_nodes(shared: &Arc<Shared>, call: Call, nodes: pb::Name) -> Result<pb::Empty, Status> {
    shared.engine.command(call.asks(DeleteNodes(nodes.name))).await.map(|()| pb::Empty {})
}

pub async fn list_hosts(shared: &Arc<Shared>, call: Call, _: pb::Empty) -> Result<pb::Hosts, Status> {
    shared.engine.query(call.asks(ListHosts)).await
}

pub async fn revoke_hosts(shared: &Arc<Shared>, call: Call, hosts: pb::Name) -> Result<pb::Warnings, Status> {
    shared.engine.command(call.asks(RevokeHosts(hosts.name))).await.map(|warnings| pb::Warnings { warnings })
}

pub async fn update_partition(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::UpdatePartitionRequest,
) -> Result<pb::Empty, Status> {
    shared.engine.command(call.asks(request)).await.map(|()| pb::Empty {})
}

pub async fn update_reservation(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::UpdateReservationRequest,
) -> Result<pb::Name, Status> {
    let change = admin::change(request.change());
    shared.engine.command(call.asks((change, admin::reservation_update(request)))).await.map(|name| pb::Name { name })
}

pub async fn update_license(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::UpdateLicenseRequest,
) -> Result<pb::Empty, Status> {
    let total = u32::try_from(request.total)
        .map_err(|_| Status::invalid_argument(format!("a licence's count is at most {}", u32::MAX)))?;
    shared.engine.command(call.asks(SetLicenseTotal { name: request.name, total })).await.map(|()| pb::Empty {})
}

pub async fn edit_accounts(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::EditAccountsRequest,
) -> Result<pb::Empty, Status> {
    let edits: Vec<_> = request.edits.into_iter().map(accounts::edit).collect::<Result<_, _>>().map_err(status)?;
    shared.engine.command(call.asks(edits)).await.map(|()| pb::Empty {})
}

pub async fn import_history(
    shared: &Arc<Shared>,
    call: Call,
    pb::ImportHistoryRequest { jobs, last_id }: pb::ImportHistoryRequest,
) -> Result<pb::ImportHistoryReply, Status> {
    // Their host lists may take far more room than the request did.
    let now = shared.engine.query(call.asks(RequireAdministrator)).await?;
    let jobs = off_thread(move || Ok(import::read(jobs, now))).await?;
    shared.engine.command(call.asks(ImportHistory { jobs, last_id: JobId(last_id) })).await
}

pub async fn backup(shared: &Arc<Shared>, mut call: Call, _: pb::Empty) -> Result<Streamed<pb::Chunk>, Status> {
    let now = shared.engine.query(call.asks(RequireAdministrator)).await?;
    call.begin_listing().await;
    let store = shared.store_path.clone();
    Ok(stream_backup(off_thread(move || muster_store::back_up(&store, now)).await?, call))
}

/// `held` is kept until the caller has the last piece.
pub fn stream_backup(copy: std::fs::File, held: impl Send + 'static) -> Streamed<pb::Chunk> {
    let mut copy = tokio::fs::File::from_std(copy);
    stream(|outlet| async move {
        let _held = held;
        loop {
            let mut data = Vec::with_capacity(CHUNK_BYTES);
            if copy.read_buf(&mut data).await? == 0 {
                return Ok(());
            }
            outlet.send(pb::Chunk { data }).await?;
        }
    })
}
