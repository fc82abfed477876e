//! The other controllers' calls to this one.

use std::fmt::Display;
use std::sync::Arc;

use muster_proto::pb;
use muster_proto::pb::append_reply::Outcome;
use muster_store::{FORMAT, Scratch, Store};
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use tokio::io::AsyncWriteExt;
use tonic::{Request, Response, Status, Streaming};

use super::types::*;
use super::{Instance, replica_state};
use crate::Shared;

pub struct Service(pub(crate) Arc<Shared>);

fn unavailable(error: impl Display) -> Status {
    Status::unavailable(error.to_string())
}

impl Service {
    /// A controller that has lost its disk has another id, and so never answers for the votes and entries that it had.
    fn instance(&self, to: Option<pb::Addressee>) -> Result<Arc<Instance>, Status> {
        let to = to.unwrap_or_default();
        let instance = self.0.instance().ok_or_else(|| unavailable("it is not replicating"))?;
        if to.format != FORMAT {
            return Err(unavailable(format!("its store has format {FORMAT}, and the caller's {}", to.format)));
        }
        if to.id != instance.id {
            return Err(unavailable("it is another controller now"));
        }
        if to.lineage.is_none_or(|lineage| *instance.lineage.get_or_init(|| lineage) != lineage) {
            return Err(unavailable("its store has another history"));
        }
        Ok(instance)
    }
}

async fn receive(chunks: &mut Streaming<pb::SnapshotChunk>, size: u64, copy: Scratch) -> anyhow::Result<Snapshot> {
    let mut file = tokio::fs::File::create(copy.path()).await?;
    let mut received = 0;
    while let Some(chunk) = chunks.message().await? {
        file.write_all(&chunk.data).await?;
        received += chunk.data.len() as u64;
    }
    file.flush().await?;
    anyhow::ensure!(received == size, "it broke off");
    drop(file);
    tokio::task::spawn_blocking(move || {
        let store = Store::open_copy(copy.path())?;
        let meta = snapshot_meta(&replica_state(&store)?)?;
        Ok(Snapshot { meta, snapshot: SnapshotData { store, _file: Some(copy) } })
    })
    .await?
}

#[tonic::async_trait]
impl pb::replication_server::Replication for Service {
    async fn get_status(&self, _: Request<pb::Empty>) -> Result<Response<pb::ReplicaStatus>, Status> {
        let own = self.0.view.borrow().own.clone();
        if own.name.is_empty() { Err(unavailable(crate::peers::STARTING)) } else { Ok(Response::new(own)) }
    }

    async fn append(&self, request: Request<pb::AppendRequest>) -> Result<Response<pb::AppendReply>, Status> {
        let pb::AppendRequest { to, vote: theirs, previous, entries, committed } = request.into_inner();
        let request = AppendEntriesRequest {
            vote: vote(theirs.unwrap_or_default()),
            prev_log_id: previous.map(log_id),
            entries: entries.into_iter().map(entry).collect::<Result<_, _>>()?,
            leader_commit: committed.map(log_id),
        };
        let outcome = match self.instance(to)?.raft.append_entries(request).await.map_err(unavailable)? {
            Ok(matched) => matched.map(log_id_message).map(Outcome::Matched),
            Err(AppendError::Conflict { log_id, hint: _ }) => Some(Outcome::Conflict(log_id_message(log_id))),
            Err(AppendError::HigherVote(own)) => Some(Outcome::HigherVote(vote_message(own))),
        };
        Ok(Response::new(pb::AppendReply { outcome }))
    }

    async fn request_vote(&self, request: Request<pb::VoteRequest>) -> Result<Response<pb::VoteReply>, Status> {
        let pb::VoteRequest { to, vote: theirs, last_entry, transfer_from, is_pre_vote } = request.into_inner();
        let raft = &self.instance(to)?.raft;
        let request = VoteRequest {
            vote: vote(theirs.unwrap_or_default()),
            last_log_id: last_entry.map(log_id),
            leadership_transfer_from: transfer_from.map(vote),
        };
        let reply =
            if is_pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await }.map_err(unavailable)?;
        Ok(Response::new(pb::VoteReply {
            vote: Some(vote_message(reply.vote)),
            is_granted: reply.vote_granted,
            last_entry: reply.last_log_id.map(log_id_message),
        }))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<pb::SnapshotChunk>>,
    ) -> Result<Response<pb::Vote>, Status> {
        let mut chunks = request.into_inner();
        let first = chunks.message().await?.unwrap_or_default();
        let instance = self.instance(first.to)?;
        let received = async { receive(&mut chunks, first.size, Scratch::beside(instance.machine.path())?).await };
        let snapshot = received.await.map_err(|error| {
            let problem = format!("cannot receive the leader's store: {error}");
            self.0.report_problem(&problem);
            unavailable(problem)
        })?;
        let installed = instance.raft.install_full_snapshot(vote(first.vote.unwrap_or_default()), snapshot).await;
        let own = installed.map_err(unavailable)?.vote;
        tracing::info!("received the leader's store");
        Ok(Response::new(vote_message(own)))
    }

    async fn transfer_leader(&self, request: Request<pb::TransferRequest>) -> Result<Response<pb::Empty>, Status> {
        let pb::TransferRequest { to, from, successor, last_entry } = request.into_inner();
        let request = TransferLeaderRequest::new(vote(from.unwrap_or_default()), successor, last_entry.map(log_id));
        self.instance(to)?.raft.handle_transfer_leader(request).await.map_err(unavailable)?.map_err(unavailable)?;
        Ok(Response::new(pb::Empty {}))
    }
}
