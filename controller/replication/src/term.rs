//! One controller's time as the leader, in which it has an engine.

use std::sync::Arc;
use std::time::Duration;

use muster_engine::{Deposed, SharedLog};
use muster_model::Timestamp;
use muster_proto::pb;
use muster_store::WriteSet;
use openraft::impls::ProgressResponder;
use openraft::{Instant, ReadPolicy};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{sleep, timeout};

use crate::raft::{EncodedWriteSet, Instance, LEASE, log_id, log_id_message};
use crate::{Shared, handover};

/// A leader whose own disk takes longer than this, and a second for each `BYTES_PER_SECOND`, hands over.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
const BYTES_PER_SECOND: usize = 2 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// No other term of this controller begins, and it does not hand over, until this and its clones have been dropped.
#[derive(Clone)]
pub struct Term {
    shared: Arc<Shared>,
    instance: Arc<Instance>,
    number: u64,
    runtime: tokio::runtime::Handle,
    _serving: Arc<OwnedMutexGuard<()>>,
}

impl Term {
    /// When it returns, the store has all that any earlier leader may have committed.
    pub(crate) async fn next(shared: Arc<Shared>) -> Self {
        loop {
            let mut views = shared.view.subscribe();
            let leading =
                views.wait_for(|view| view.own.leads && !view.is_handing_over).await.map(|view| view.own.term);
            if let (Ok(number), Some(instance)) = (leading, shared.instance()) {
                let _serving = Arc::new(shared.serving.clone().lock_owned().await);
                let runtime = tokio::runtime::Handle::current();
                let term = Self { shared: shared.clone(), instance, number, runtime, _serving };
                // It comes after any write of unknown fate from this controller's last engine.
                if term.append(&WriteSet::new(Timestamp(0))).await.is_ok() {
                    return term;
                }
            }
            sleep(5 * RETRY_PAUSE).await;
        }
    }

    pub fn message(&self) -> pb::Term {
        pb::Term { lineage: self.instance.lineage.get().copied(), number: self.number }
    }

    /// Resolves when the engine should stop. If this controller is handing over, the turn under way can still commit.
    pub async fn ending(&self) -> Ending {
        let is_over = |view: &crate::View| !view.own.leads || view.own.term != self.number || view.is_handing_over;
        match self.shared.view.subscribe().wait_for(is_over).await {
            Ok(view) if view.is_elected && view.own.term == self.number => Ending::Voluntary,
            _ => Ending::Deposed,
        }
    }

    async fn unless_lost(&self, work: impl Future<Output = Result<(), Deposed>>) -> Result<(), Deposed> {
        let mut views = self.shared.view.subscribe();
        tokio::select! {
            biased;
            result = work => result,
            _ = views.wait_for(|view| !view.is_elected || view.own.term != self.number) => Err(Deposed),
        }
    }

    async fn append(&self, write_set: &WriteSet) -> Result<(), Deposed> {
        let encoded = write_set.encode().map_err(|_| Deposed)?;
        let patience = COMMIT_TIMEOUT + Duration::from_secs((encoded.len() / BYTES_PER_SECOND) as u64);
        let raft = &self.instance.raft;
        let write = async {
            // openraft would refuse the write, and that would cost the engine.
            let acknowledged = raft.as_leader().map_err(|_| Deposed)?.last_quorum_acked();
            if acknowledged.is_none_or(|at| at.elapsed() > LEASE / 2) {
                self.confirm().await?;
            }
            let (responder, outcome) = ProgressResponder::complete_only();
            let leader = log_id(pb::LogId { term: self.number, index: 0 }).leader_id;
            raft.write(EncodedWriteSet(encoded)).with_leader(leader).responder(responder).await.map_err(|_| Deposed)?;
            outcome.await.map_err(|_| Deposed)?.map(drop).map_err(|_| Deposed)
        };
        timeout(patience, self.unless_lost(write)).await.unwrap_or_else(|_| {
            tracing::error!(
                "a commit has taken {} s, so this controller hands over; is its disk well?",
                patience.as_secs()
            );
            self.runtime.spawn(handover::hand_over(self.shared.clone(), None));
            Err(Deposed)
        })
    }

    /// It asks a majority and trusts no clock, so it holds even if this host has been suspended.
    async fn confirm(&self) -> Result<(), Deposed> {
        loop {
            match self.instance.raft.get_read_log_id(ReadPolicy::ReadIndex).await {
                Ok((latest, _)) if log_id_message(*latest.log_id()).term == self.number => return Ok(()),
                Ok(_) => return Err(Deposed),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Voluntary,
    Deposed,
}

impl SharedLog for Term {
    fn commit(&mut self, write_set: &WriteSet) -> Result<(), Deposed> {
        if write_set.is_empty() {
            self.runtime.block_on(self.unless_lost(self.confirm()))
        } else {
            self.runtime.block_on(self.append(write_set))
        }
    }
}
