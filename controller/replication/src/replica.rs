//! The loop of a controller that is one of several. It runs openraft, keeps the [`View`] up to date, and stops openraft
//! when the files must change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_proto::pb;
use muster_store::StateDir;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::duties::Duties;
use crate::lineage::{self, Stored};
use crate::membership::settled_voters;
use crate::peers::Peers;
use crate::raft::{Instance, LEASE, LogFile, Metrics, membership_message};
use crate::{Roster, Shared, View, beginning, own_file, view};

const TICK: Duration = Duration::from_millis(50);
/// For this long after the last word between a leader and a majority, it is taken to lead. No election comes sooner.
const FRESH: Duration = LEASE.saturating_mul(2);
/// A request to go on alone that could not be taken up at once must not be taken up much later.
const REQUEST_LASTS: Duration = Duration::from_secs(5);
const TIME_TO_START: Duration = Duration::from_secs(5);
/// An answer may be from just before the reload that added this controller, so it leaves only on later ones too.
const TIME_TO_CONFIRM_REMOVAL: Duration = Duration::from_millis(1500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Why the controller is no longer one of several.
#[derive(Debug)]
pub enum Departure {
    /// The configuration, which is this text, names only this one.
    Alone(String),
    Removed,
}

/// Why a run of openraft has ended.
enum Interruption {
    Form,
    SetAside,
    Leave,
    GoOnAlone,
    Removed,
    Failed(String),
    Again,
}

pub struct Replica {
    shared: Arc<Shared>,
    name: String,
    /// That of the file at the start, which counts while the store is empty.
    first_roster: Roster,
    first_text: String,
    /// The list in which `name` was last looked for.
    named_in: Vec<String>,
    started: Instant,
    peers: Peers,
    file_digest: watch::Receiver<Vec<u8>>,
}

impl Replica {
    pub async fn new(shared: Arc<Shared>, roster: Roster, text: String) -> anyhow::Result<Self> {
        let name = beginning::begin(&shared, &roster, &text).await?;
        Ok(Self {
            name,
            named_in: Vec::new(),
            started: Instant::now(),
            first_roster: roster,
            first_text: text,
            peers: Peers::new(shared.dialler.clone()),
            file_digest: own_file::follow(shared.config_path.clone())?,
            shared,
        })
    }

    pub async fn run(mut self) -> Departure {
        loop {
            let next = self.run_instance().await.unwrap_or_else(|error| Interruption::Failed(format!("{error:#}")));
            match self.change_files(next).await {
                Ok(Some(outcome)) => return outcome,
                Ok(None) => {}
                Err(error) => self.rest(&format!("{error:#}")).await,
            }
        }
    }

    async fn change_files(&mut self, next: Interruption) -> anyhow::Result<Option<Departure>> {
        let name = self.name.clone();
        let shared = &self.shared;
        match next {
            Interruption::Again => {}
            Interruption::Failed(problem) => anyhow::bail!(problem),
            Interruption::Removed => return Ok(Some(Departure::Removed)),
            Interruption::Leave => {
                let text = shared.on_files(|state_dir| lineage::leave(state_dir, false)).await?;
                return Ok(Some(Departure::Alone(text)));
            }
            Interruption::SetAside => shared.on_files(lineage::set_aside).await?,
            Interruption::Form => {
                let text = self.first_text.clone();
                shared.on_files(move |state_dir| lineage::become_founder(state_dir, &name, &text, true)).await?;
                tracing::info!("all controllers are empty, so this one forms a new cluster");
            }
            Interruption::GoOnAlone => {
                let go_on = move |state_dir: &StateDir| {
                    lineage::become_founder(state_dir, &name, &lineage::leave(state_dir, true)?, false)
                };
                shared.on_files(go_on).await?;
                tracing::warn!("going on alone, from this controller's store");
            }
        }
        Ok(None)
    }

    /// A controller whose disk fails still passes its host's commands on to the leader.
    async fn rest(&mut self, problem: &str) {
        self.shared.report_problem(problem);
        let until = Instant::now() + PAUSE_AFTER_FAILURE;
        while Instant::now() < until {
            self.publish_without_instance();
            sleep(TICK).await;
        }
    }

    fn publish_without_instance(&mut self) {
        let last = self.shared.view.borrow().clone();
        // Until its store has been read, it must not be taken for empty.
        let (own, roster) = if last.own.id == 0 {
            (
                pb::ReplicaStatus { has_data: true, ..view::status(&self.name, &self.first_roster) },
                self.first_roster.clone(),
            )
        } else {
            (last.own, last.roster)
        };
        let own = pb::ReplicaStatus { leads: false, lags: Vec::new(), problem: self.shared.problem(), ..own };
        self.poll_peers(&own, &roster);
        self.shared.publish(View { own, roster, others: self.peers.answers(), ..View::default() });
    }

    fn poll_peers(&mut self, own: &pb::ReplicaStatus, roster: &Roster) {
        let members = own.membership.iter().flat_map(|all| &all.members).map(|member| &member.name);
        let mut names: BTreeSet<String> = members.chain(&roster.controllers).cloned().collect();
        // A store that is far behind may name only controllers that have been replaced.
        if self.shared.leadership.borrow().leader.is_empty() || !names.contains(&self.shared.leadership.borrow().leader)
        {
            names.extend(self.first_roster.controllers.iter().cloned());
        }
        names.remove(&self.name);
        self.peers.poll_only(names);
    }

    async fn run_instance(&mut self) -> anyhow::Result<Interruption> {
        let name = self.name.clone();
        let log = self
            .shared
            .on_files(move |state_dir| {
                let stored = lineage::examine_and_remove_stale_log(state_dir, &state_dir.open()?)?;
                anyhow::ensure!(
                    !matches!(stored, Stored::Alone(_)),
                    "the store is no longer replicated; restart musterctld"
                );
                Ok(LogFile::open(state_dir.path(), &name)?)
            })
            .await?;
        let instance = Arc::new(Instance::start(&self.shared.state_dir, log, self.shared.dialler.clone()).await?);
        self.shared.instance.send_replace(Some(instance.clone()));
        let next = self.follow(&instance).await;

        self.shared.instance.send_replace(None);
        if matches!(next, Interruption::Leave) {
            self.shared.view.send_modify(|view| view.is_handing_over = true);
        } else {
            self.publish_without_instance();
        }
        let _serving = self.shared.serving.clone().lock_owned().await;
        instance.stop().await;
        self.shared.view.send_modify(|view| {
            view.is_handing_over = false;
            view.own.leads = false;
        });
        Ok(next)
    }

    async fn follow(&mut self, instance: &Arc<Instance>) -> Interruption {
        let mut duties = Duties::new(self.shared.clone(), instance.clone());
        let mut changes = instance.raft.server_metrics();
        let mut may_serve = false;
        let mut seems_removed_since = None;
        loop {
            let metrics = instance.raft.metrics().borrow_watched().clone();
            if let Err(error) = &metrics.running_state {
                return Interruption::Failed(root_cause(&error.to_string()));
            }
            let roster = instance.machine.roster().unwrap_or_else(|| self.first_roster.clone());
            if self.rename(&roster).await {
                return Interruption::Again;
            }
            let mut view = self.view(instance, &metrics, roster);
            // It does not serve before it has looked for a store that supersedes its own.
            may_serve |= view.has_asked_all || view.membership().members.len() == 1;
            let next = self.next(&view);
            view.own.leads &= may_serve && (next.is_none() || matches!(next, Some(Interruption::Leave)));
            self.shared.publish(view.clone());
            match next {
                Some(Interruption::Removed) => {
                    if seems_removed_since.get_or_insert_with(Instant::now).elapsed() > TIME_TO_CONFIRM_REMOVAL {
                        return Interruption::Removed;
                    }
                }
                Some(next) => return next,
                None => {
                    seems_removed_since = None;
                    let has_leader = view.is_elected || is_following(&metrics) || metrics.state == ServerState::Leader;
                    duties.attend(&view, has_leader).await;
                }
            }
            tokio::select! {
                () = sleep(TICK) => {}
                Ok(()) = changes.changed() => {}
            }
        }
    }

    /// The configuration may have come to call this host by another name.
    async fn rename(&mut self, roster: &Roster) -> bool {
        if roster.has(&self.name) || self.named_in == roster.controllers {
            return false;
        }
        self.named_in.clone_from(&roster.controllers);
        let Ok(name) = self.shared.own_name(roster).await else { return false };
        self.name = name;
        true
    }

    fn view(&mut self, instance: &Instance, metrics: &Metrics, roster: Roster) -> View {
        let state = instance.machine.state();
        let membership = metrics.membership_config.membership();
        let is_only_voter = membership.voter_ids().eq([instance.id]);
        let is_confirmed =
            is_only_voter || metrics.last_quorum_acked.is_some_and(|at| at.into_inner().elapsed() < FRESH);
        let is_elected = metrics.state == ServerState::Leader && is_confirmed;
        let may_serve = |name: &str| !roster.never_leads(name) && !state.is_forming;
        let leader = metrics.current_leader.and_then(|id| membership.get_node(&id)).filter(|_| is_following(metrics));
        let last_entry = instance.log.last();
        let lag = |(&id, matched): (&u64, &Option<crate::raft::LogId>)| pb::Lag {
            id,
            commits: last_entry.unwrap_or_default().index.saturating_sub(matched.map_or(0, |matched| matched.index)),
        };
        let latest = membership_message(membership);
        // The leader goes by a membership before the others have it, and they would go by the last that was committed.
        let committed = state.membership.as_ref().filter(|_| is_elected);
        let own = pb::ReplicaStatus {
            id: instance.id,
            lineage: instance.lineage.get().copied(),
            has_data: state.applied.is_some(),
            file_digest: self.file_digest.borrow().clone(),
            problem: self.shared.problem(),
            term: metrics.current_term,
            leads: is_elected && may_serve(&self.name),
            last_entry,
            settled_voters: settled_voters(committed.into_iter().chain([&latest])),
            membership: Some(latest),
            lags: metrics.replication.iter().flatten().filter(|(id, _)| **id != instance.id).map(lag).collect(),
            ..view::status(&self.name, &roster)
        };
        self.poll_peers(&own, &roster);
        let followed = leader.map(|node| node.addr.clone()).filter(|name| may_serve(name));
        View {
            own,
            followed,
            others: self.peers.answers(),
            is_forming: state.is_forming,
            is_elected,
            roster,
            has_asked_all: self.peers.have_all_been_asked(),
            has_run_a_while: self.started.elapsed() > TIME_TO_START,
            is_handing_over: false,
        }
    }

    fn next(&self, view: &View) -> Option<Interruption> {
        if let Some(successor) = view.successor_of_store() {
            return Some(if successor.controllers.contains(&self.name) {
                Interruption::SetAside
            } else {
                Interruption::Removed
            });
        }
        let asked = self.shared.go_on_alone.send_replace(None);
        if asked.is_some_and(|at| at.elapsed() < REQUEST_LASTS) && view.check_going_on_alone().is_ok() {
            return Some(Interruption::GoOnAlone);
        }
        if view.may_form() {
            return Some(Interruption::Form);
        }
        // The leader that first called this empty controller has been replaced by one with another history.
        let is_other_leader =
            |other: &pb::ReplicaStatus| other.leads && other.id != 0 && other.lineage != view.own.lineage;
        if !view.own.has_data
            && view.own.lineage.is_some()
            && view.followed.is_none()
            && view.answering().any(|(_, other)| is_other_leader(other))
        {
            return Some(Interruption::Again);
        }
        let members = self.shared.instance()?.machine.state().membership?.members;
        let is_last_member = members.iter().map(|member| member.id).eq([view.own.id]);
        (view.is_elected && is_last_member && view.roster.controllers == [self.name.clone()])
            .then_some(Interruption::Leave)
    }
}

fn is_following(metrics: &Metrics) -> bool {
    metrics.last_leader_contact.is_some_and(|at| at.into_inner().elapsed() < FRESH)
}

/// openraft puts what it was doing before the error that it got.
fn root_cause(error: &str) -> String {
    error.rsplit_once("Error: ").map_or(error, |(_, cause)| cause).into()
}
