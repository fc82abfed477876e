//! What a controller does for one run of openraft, beside answering it: elections, members and compaction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::{BasicNode, ChangeMembers};
use tokio::task::JoinSet;

use crate::membership::{self, Step, voters};
use crate::raft::{Compaction, Instance};
use crate::{Shared, View, handover};

/// One that never leads stands only when the others have failed to. It may have entries that they lack, which keeps it
/// from voting for them; it then leads until one has caught up.
const LEADERLESS_BEFORE_STANDING: Duration = Duration::from_millis(600);

pub struct Duties {
    shared: Arc<Shared>,
    instance: Arc<Instance>,
    leaderless_since: Instant,
    compaction: Compaction,
    /// A change of members or of the leader; one at a time.
    change: JoinSet<()>,
    purge: JoinSet<()>,
}

impl Duties {
    pub fn new(shared: Arc<Shared>, instance: Arc<Instance>) -> Self {
        let leaderless_since = Instant::now();
        Self {
            shared,
            instance,
            leaderless_since,
            compaction: Compaction::default(),
            change: JoinSet::new(),
            purge: JoinSet::new(),
        }
    }

    /// `has_leader` counts one that never leads.
    pub async fn attend(&mut self, view: &View, has_leader: bool) {
        self.stand_if_due(view, has_leader).await;
        while self.change.try_join_next().is_some() {}
        if view.is_elected && self.change.is_empty() {
            self.change_members(view);
        }
        self.compact(view);
    }

    async fn stand_if_due(&mut self, view: &View, has_leader: bool) {
        let raft = &self.instance.raft;
        let never_leads = view.roster.never_leads(&view.own.name);
        raft.runtime_config().elect(!never_leads);
        let is_only_voter = voters(&view.membership()) == BTreeSet::from([view.own.id]);
        if has_leader {
            self.leaderless_since = Instant::now();
        } else if is_only_voter || never_leads && self.leaderless_since.elapsed() > LEADERLESS_BEFORE_STANDING {
            self.leaderless_since = Instant::now();
            let _ = raft.trigger().elect(!is_only_voter).await;
        }
    }

    fn change_members(&mut self, view: &View) {
        let may_lead = view.roster.leaders().any(|name| *name == view.own.name);
        if !may_lead && !view.successors().is_empty() {
            // On a task of its own, which is never aborted half-way.
            let handover = tokio::spawn(handover::hand_over(self.shared.clone(), None));
            self.change.spawn(async move { drop(handover.await) });
            return;
        }
        let Some(step) = membership::next_step(&view.roster.controllers, &view.membership(), &view.live()) else {
            return;
        };
        let name_of =
            |id: &u64| view.membership().members.into_iter().find(|member| member.id == *id).unwrap_or_default().name;
        let one = |id, name: &str| BTreeMap::from([(id, BasicNode::new(name))]);
        let (change, news) = match step {
            Step::AddLearner(id, name) => {
                (ChangeMembers::AddNodes(one(id, &name)), format!("controller {name} is catching up"))
            }
            Step::Rename(id, name) => {
                (ChangeMembers::SetNodes(one(id, &name)), format!("controller {} is now {name}", name_of(&id)))
            }
            Step::RemoveLearner(id) => (
                ChangeMembers::RemoveNodes([id].into()),
                format!("controller {} has stopped catching up", name_of(&id)),
            ),
            Step::SetVoters(ids) => {
                let names: BTreeSet<String> = ids.iter().map(name_of).collect();
                let news = format!("the controllers that vote are now {}", Vec::from_iter(names).join(", "));
                (ChangeMembers::ReplaceAllVoters(ids), news)
            }
        };
        let instance = self.instance.clone();
        self.change.spawn(async move {
            match instance.raft.change_membership(change, false).await {
                Ok(_) => tracing::info!("{news}"),
                Err(error) => tracing::debug!("the controllers stay as they are for now: {error}"),
            }
        });
    }

    fn compact(&mut self, view: &View) {
        while self.purge.try_join_next().is_some() {}
        let Some(applied) = self.instance.machine.state().applied.filter(|_| self.purge.is_empty()) else { return };
        let live = view.live();
        let lags = view.own.lags.iter().filter(|lag| live.values().any(|live| live.id == lag.id));
        let last = view.own.last_entry.unwrap_or_default().index;
        let needed_after = lags.map(|lag| last.saturating_sub(lag.commits)).min();
        let appended_bytes = self.instance.log.appended_bytes();
        let Some(index) = self.compaction.advance(Instant::now(), applied.index, appended_bytes, needed_after) else {
            return;
        };
        let raft = self.instance.raft.clone();
        self.purge.spawn(async move {
            let is_covered = |metrics: &crate::raft::Metrics| metrics.snapshot.is_some_and(|last| last.index >= index);
            let _ = raft.trigger().snapshot().await;
            if raft.wait(Some(Duration::from_secs(60))).metrics(is_covered, "a snapshot").await.is_ok() {
                let _ = raft.trigger().purge_log(index).await;
            }
        });
    }
}
