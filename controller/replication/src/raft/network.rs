//! openraft's calls to another controller.

use std::error::Error;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use muster_proto::pb::append_reply::Outcome;
use muster_proto::{pb, tls};
use muster_store::{FORMAT, Scratch};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{AnyError, BasicNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::types::*;
use crate::peers::{Client, Dialler};

const CHUNK_BYTES: usize = 1 << 20;
const VOTE_TIMEOUT: Duration = Duration::from_secs(2);
/// After a snapshot has failed, the next waits so many times as long as that one took. A follower whose disk is full
/// must not keep the leader's busy.
const REST_FACTOR: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(60);

pub struct Network {
    pub dialler: Dialler,
    pub lineage: Arc<OnceLock<pb::Lineage>>,
    pub store_path: PathBuf,
}

/// Each has a connection of its own, so a heartbeat never waits behind entries or a snapshot.
pub struct Connection {
    name: String,
    client: Result<Client, String>,
    to: Option<pb::Addressee>,
    store_path: PathBuf,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Connection;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Connection {
        Connection {
            name: node.addr.clone(),
            client: self.dialler.client(&node.addr),
            to: Some(pb::Addressee { id, lineage: self.lineage.get().copied(), format: FORMAT }),
            store_path: self.store_path.clone(),
        }
    }
}

fn unreachable(cause: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(cause))
}

fn failed(error: impl Error + 'static) -> Unreachable<Types> {
    unreachable(tls::explain(&error))
}

impl Connection {
    fn client(&self) -> Result<Client, Unreachable<Types>> {
        self.client.clone().map_err(unreachable)
    }

    async fn request_vote(
        &self,
        request: VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let VoteRequest { vote: own, last_log_id, leadership_transfer_from } = request;
        let request = pb::VoteRequest {
            to: self.to,
            vote: Some(vote_message(own)),
            last_entry: last_log_id.map(log_id_message),
            transfer_from: leadership_transfer_from.map(vote_message),
            is_pre_vote,
        };
        let reply = tokio::time::timeout(VOTE_TIMEOUT, self.client()?.request_vote(request)).await;
        let reply = reply.map_err(failed)?.map_err(failed)?.into_inner();
        Ok(VoteResponse::new(vote(reply.vote.unwrap_or_default()), reply.last_entry.map(log_id), reply.is_granted))
    }

    /// The store is copied first, since it cannot reuse its write-ahead log while it is frozen.
    async fn send_snapshot(&self, mut client: Client, own: Vote, frozen: SnapshotData) -> anyhow::Result<pb::Vote> {
        let copy = Scratch::beside(&self.store_path)?;
        let copy = tokio::task::spawn_blocking(move || frozen.store.copy_to(copy.path()).map(|()| copy)).await??;
        let mut file = tokio::fs::File::open(copy.path()).await?;
        drop(copy);
        let size = file.metadata().await?.len();
        tracing::info!("sending the store, {} MiB, to controller {}", size.div_ceil(1 << 20), self.name);

        let mut chunk = pb::SnapshotChunk { to: self.to, vote: Some(vote_message(own)), size, data: Vec::new() };
        let (chunks, stream) = mpsc::channel(2);
        let feed = async move {
            while chunks.send(std::mem::take(&mut chunk)).await.is_ok() {
                chunk.data.reserve(CHUNK_BYTES);
                if file.read_buf(&mut chunk.data).await? == 0 {
                    break;
                }
            }
            std::io::Result::Ok(())
        };
        let call = client.install_snapshot(ReceiverStream::new(stream));
        tokio::pin!(call);
        let reply = tokio::select! {
            reply = &mut call => reply,
            fed = feed => {
                fed?;
                call.await
            }
        };
        Ok(reply.map_err(|status| anyhow::anyhow!(tls::explain(&status)))?.into_inner())
    }
}

impl RaftNetworkV2<Types> for Connection {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let AppendEntriesRequest { vote: own, prev_log_id, entries, leader_commit } = request;
        let request = pb::AppendRequest {
            to: self.to,
            vote: Some(vote_message(own)),
            previous: prev_log_id.map(log_id_message),
            entries: entries.into_iter().map(entry_message).collect(),
            committed: leader_commit.map(log_id_message),
        };
        Ok(match self.client()?.append(request).await.map_err(failed)?.into_inner().outcome {
            None => Ok(None),
            Some(Outcome::Matched(id)) => Ok(Some(log_id(id))),
            Some(Outcome::Conflict(id)) => Err(AppendError::Conflict { log_id: log_id(id), hint: None }),
            Some(Outcome::HigherVote(higher)) => Err(AppendError::HigherVote(vote(higher))),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        own: Vote,
        snapshot: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            let mut client = self.client()?;
            let status = client.get_status(pb::Empty {}).await.map_err(failed)?.into_inner();
            if self.to.is_none_or(|to| to.id != status.id) {
                return Err(unreachable("it is another controller now"));
            }
            let began = Instant::now();
            match self.send_snapshot(client, own, snapshot.snapshot).await {
                Ok(theirs) => Ok(SnapshotResponse::new(vote(theirs))),
                Err(error) => {
                    tracing::warn!("cannot send the store to controller {}: {error}", self.name);
                    let rest = (began.elapsed() * REST_FACTOR).clamp(Duration::from_secs(2), LONGEST_REST);
                    tokio::time::sleep(rest).await;
                    Err(unreachable(error))
                }
            }
        };
        tokio::select! {
            sent = send => Ok(sent?),
            closed = cancelled => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = pb::TransferRequest {
            to: self.to,
            from: Some(vote_message(*request.from_leader())),
            successor: *request.to_node_id(),
            last_entry: request.last_log_id().copied().map(log_id_message),
        };
        self.client()?.transfer_leader(request).await.map_err(failed)?;
        Ok(Ok(()))
    }
}
