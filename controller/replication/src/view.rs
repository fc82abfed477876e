//! All that one controller knows of itself and the others at one moment, and what follows from that.

use std::collections::BTreeMap;

use muster_proto::controllers::COMMITS_UNDER_WAY;
use muster_proto::pb;
use muster_store::FORMAT;

use crate::Roster;
use crate::membership::Live;
use crate::peers::{Answer, STARTING};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct View {
    pub own: pb::ReplicaStatus,
    pub roster: Roster,
    pub others: BTreeMap<String, Answer>,
    /// The leader that this controller has just heard from.
    pub followed: Option<String>,
    pub is_forming: bool,
    /// `others` has all of them.
    pub has_asked_all: bool,
    /// Others that were started together with this one would answer by now.
    pub has_run_a_while: bool,
    /// openraft has it as the leader, and a majority has just answered. That may be so of one that never leads.
    pub is_elected: bool,
    pub is_handing_over: bool,
}

impl View {
    pub fn alone(name: &str, lineage: Option<pb::Lineage>) -> Self {
        let roster = Roster { controllers: vec![name.into()], ..Roster::default() };
        let own = pb::ReplicaStatus { lineage, has_data: true, leads: true, ..status(name, &roster) };
        Self { own, roster, ..Self::default() }
    }

    pub fn membership(&self) -> pb::Membership {
        self.own.membership.clone().unwrap_or_default()
    }

    pub fn answering(&self) -> impl Iterator<Item = (&String, &pb::ReplicaStatus)> {
        self.others.iter().filter_map(|(name, answer)| Some((name, answer.as_ref().ok()?)))
    }

    /// Why a controller that answers cannot take part in this one's cluster.
    pub fn misfit(&self, other: &pb::ReplicaStatus) -> Option<String> {
        let have_both_data = other.has_data && other.problem.is_empty() && self.own.has_data;
        if have_both_data && (other.id == 0 || other.lineage != self.own.lineage) {
            Some("its store has another history than this controller's; stop the one that lacks the jobs, move its state_dir \
                  aside, and start it again".into())
        } else if other.format != self.own.format {
            Some("its release has another format of the store; upgrade all controllers".into())
        } else {
            None
        }
    }

    /// The latest leader that this controller or one of the others knows of, with its status.
    pub fn leading(&self) -> Option<(&String, &pb::ReplicaStatus)> {
        let others = self.answering().filter(|(_, other)| self.misfit(other).is_none());
        let all = others.chain([(&self.own.name, &self.own)]);
        all.filter(|(_, status)| status.leads && (status.term >= self.own.term || self.followed.is_none()))
            .max_by_key(|(_, status)| status.term)
    }

    pub fn leadership(&self) -> pb::Leadership {
        let followed = self.followed.as_ref().map(|name| (name, &self.own));
        let leader =
            self.leading().filter(|(_, status)| followed.is_none() || status.term > self.own.term).or(followed);
        let status = leader.map_or(&self.own, |(_, status)| status);
        pb::Leadership {
            term: Some(pb::Term { lineage: status.lineage, number: status.term }),
            leader: leader.map(|(name, _)| name.clone()).unwrap_or_default(),
            is_sender: leader.is_some_and(|(name, _)| *name == self.own.name),
            controllers: self.roster.controllers.clone(),
        }
    }

    /// For the leader: the controllers that could be members, by name.
    pub fn live(&self) -> BTreeMap<String, Live> {
        let is_caught_up = |id: u64| self.own.lags.iter().any(|lag| lag.id == id && lag.commits <= COMMITS_UNDER_WAY);
        let well = self
            .answering()
            .filter(|(_, other)| other.id != 0 && self.misfit(other).is_none() && other.problem.is_empty());
        let mut live: BTreeMap<String, Live> = well
            .map(|(name, other)| {
                (name.clone(), Live { id: other.id, is_caught_up: other.has_data && is_caught_up(other.id) })
            })
            .collect();
        live.insert(self.own.name.clone(), Live { id: self.own.id, is_caught_up: true });
        live
    }

    /// For the leader: those that could take over now, in the configuration's order.
    pub fn successors(&self) -> Vec<(String, u64)> {
        let live = self.live();
        let voters = &self.own.settled_voters;
        let others = self.roster.leaders().filter(|name| **name != self.own.name);
        let ready = others.filter_map(|name| Some((name.clone(), *live.get(name)?)));
        ready
            .filter(|(_, live)| live.is_caught_up && voters.contains(&live.id))
            .map(|(name, live)| (name, live.id))
            .collect()
    }

    /// For the leader. Controllers that are all new would form a cluster of their own, and with none that is ready to
    /// lead, no reload could undo this one.
    pub fn check_change_to(&self, roster: &Roster) -> Result<(), String> {
        let voters = &self.own.settled_voters;
        let live = self.live();
        let is_ready =
            |name: &&String| live.get(*name).is_some_and(|live| live.is_caught_up && voters.contains(&live.id));
        if roster.leaders().any(|name| is_ready(&name)) {
            return Ok(());
        }
        let ready: Vec<&str> = live.keys().filter(is_ready).map(String::as_str).collect();
        Err(format!(
            "one of the controllers that vote and are well now ({}) must stay, and not be in `never_lead`; change that one \
             in a later reload",
            ready.join(", ")
        ))
    }

    /// A new cluster is formed only when every controller is known to be empty, since one that is away may have the data.
    pub fn may_form(&self) -> bool {
        let is_empty = |name: &String| {
            let status = self.others.get(name).and_then(|answer| answer.as_ref().ok());
            status.is_some_and(|status| !status.has_data && status.controllers == self.roster.controllers)
        };
        let is_first = self.roster.leaders().next() == Some(&self.own.name);
        is_first
            && !self.own.has_data
            && self.roster.controllers.iter().all(|name| *name == self.own.name || is_empty(name))
    }

    /// A controller that has gone on without this one's store, or has voted this one out.
    pub fn successor_of_store(&self) -> Option<&pb::ReplicaStatus> {
        let own = self.own.lineage.filter(|_| self.own.has_data)?;
        self.answering().map(|(_, other)| other).find(|other| {
            let is_member = other.membership.iter().flat_map(|all| &all.members).any(|member| member.id == self.own.id);
            let is_voted_out =
                other.leads && other.term >= self.own.term && !is_member && !other.controllers.contains(&self.own.name);
            other.lineage.is_some_and(|theirs| theirs.supersedes(&own) || theirs == own && is_voted_out)
        })
    }

    pub fn check_going_on_alone(&self) -> Result<(), String> {
        let leader = self.leadership().leader;
        if !leader.is_empty() {
            return Err(format!("controller {leader} leads, so nothing has to be given up"));
        }
        if self.own.id == 0 || !self.has_asked_all {
            return Err("this controller is starting, or cannot use its disk; try again, or see its log".into());
        }
        if !self.own.has_data {
            return Err("this controller's store is empty; run this on the one that has the data".into());
        }
        if !self.has_run_a_while
            || self.others.values().any(|answer| answer.as_ref().is_err_and(|cause| cause == STARTING))
        {
            return Err("this controller or another has only just started; try again in a few seconds".into());
        }
        if self.roster.never_leads(&self.own.name) {
            return Err(
                "this controller is in `never_lead`; take `muster backup` here, and restore that on one that may lead"
                    .into(),
            );
        }
        let progress = |status: &pb::ReplicaStatus| status.last_entry.map(|last| (last.term, last.index));
        let kin = || self.answering().filter(|(_, other)| other.has_data && other.lineage == self.own.lineage);
        let is_present =
            |id: &&u64| **id == self.own.id || kin().any(|(_, other)| other.id == **id && other.problem.is_empty());
        let has_majority = |voters: &pb::Voters| 2 * voters.ids.iter().filter(is_present).count() > voters.ids.len();
        if !self.is_forming && self.membership().voters.iter().all(has_majority) {
            return Err(
                "a majority of the controllers answers, and will elect a leader; nothing has to be given up".into()
            );
        }
        match kin().find(|(_, other)| progress(other) > progress(&self.own)) {
            Some((name, _)) => Err(format!("controller {name} has later changes than this one; run this there")),
            None => Ok(()),
        }
    }
}

/// Of a controller that has nothing more to say.
pub fn status(name: &str, roster: &Roster) -> pb::ReplicaStatus {
    pb::ReplicaStatus {
        name: name.into(),
        version: env!("CARGO_PKG_VERSION").into(),
        format: FORMAT,
        controllers: roster.controllers.clone(),
        ..Default::default()
    }
}
