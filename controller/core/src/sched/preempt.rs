//! Clearing nodes for a more important job, and no more of them than it needs.

use std::borrow::Cow;
use std::cmp::Reverse;

use muster_conf::{Preempt, PreemptMode};
use muster_model::{JobId, Span};

use super::fit::nodes_of;
use super::pass::Pass;
use super::pools::Pool;
use super::search::{Gang, Reach, Search, in_order};
use crate::Core;
use crate::domain::{Eviction, Job, NodeId};

struct Victim {
    job: JobId,
    requeue: bool,
    grace: Span,
    /// The least important is taken first, and among equals the one that has run least.
    worth: (u32, u32, Span),
}

impl Core {
    /// True if jobs are on their way out for it.
    pub(super) fn preempt_for(&mut self, pass: &Pass, gang: &Gang) -> bool {
        if self.state.config.scheduling.preempt == Preempt::Off {
            return false;
        }
        let active = || self.state.index.active.iter().filter_map(|&id| self.state.job(id));
        pass.visits.set(pass.visits.get() + self.state.index.active.len() as u64);
        let is_leaving = |job: &Job| {
            job.life().alive().is_none_or(|run| run.eviction.as_ref().is_some_and(|eviction| !eviction.by_block))
        };
        let leaving: Vec<JobId> = active().filter(|job| is_leaving(job)).map(|job| job.id).collect();
        // The parts of a heterogeneous job go together, so one that may not be preempted protects the others.
        let is_exposed =
            |job: &Job| self.state.parts_of(job).all(|part| part.id == job.id || self.as_victim(part, gang).is_some());
        let mut victims: Vec<Victim> = active()
            .filter(|job| !is_leaving(job) && is_exposed(job))
            .filter_map(|job| self.as_victim(job, gang))
            .collect();

        let place = |gang: &Gang, victims: &[Victim], arrange: super::search::Arrange| {
            let mut without: Vec<JobId> =
                leaving.iter().copied().chain(victims.iter().map(|victim| victim.job)).collect();
            without.sort_unstable();
            Search { without: &without, ..self.search(&pass.visits, Reach::Ready) }.at(gang, self.now, arrange)
        };
        if !leaving.is_empty() && place(gang, &[], &in_order).is_some() {
            return true;
        }
        let cheapest_first = |pool: &Pool| {
            let mut nodes = pool.nodes.clone();
            nodes.sort_by_cached_key(|&id| {
                let occupants = self.state.node(id).occupants.iter();
                let here = occupants
                    .filter_map(|occupant| victims.binary_search_by_key(&occupant.job, |victim| victim.job).ok());
                here.fold((None, 0), |(worth, count), at| {
                    (worth.max(Some((victims[at].worth.0, victims[at].worth.1))), count + 1)
                })
            });
            nodes
        };
        if victims.is_empty() {
            return false;
        }
        // Nobody is preempted for a job that a limit would then keep from starting.
        let without_victims = |gang: &Gang| place(gang, &victims, &|pool| Cow::Owned(cheapest_first(pool)));
        let Some(Ok(placements)) = self.place_within_limits(gang, without_victims) else { return false };

        let nodes = nodes_of(&placements);
        let chosen = |pool: &Pool| nodes.iter().copied().filter(|&id| pool.contains(id)).collect::<Vec<NodeId>>();
        let is_in_the_way = |job: &Job| {
            !job.shape.needs.licenses.is_empty()
                || job.life().run().is_some_and(|run| nodes.iter().any(|&id| run.share(id).is_some()))
        };
        victims.retain(|victim| self.state.job(victim.job).is_some_and(is_in_the_way));
        victims.sort_by_key(|victim| Reverse(victim.worth));
        let mut at = 0;
        while at < victims.len() {
            let spared = victims.remove(at);
            if place(gang, &victims, &|pool| Cow::Owned(chosen(pool))).is_none() {
                victims.insert(at, spared);
                at += 1;
            }
        }
        for victim in victims {
            let cause = format!("preempted by job {}", gang.leader).into();
            self.preempt(
                victim.job,
                Eviction { at: self.now + victim.grace, requeue: victim.requeue, cause, by_block: false },
            );
        }
        true
    }

    fn as_victim(&self, job: &Job, gang: &Gang) -> Option<Victim> {
        let (scheduling, accounts) = (&self.state.config.scheduling, &self.state.site.accounts);
        let partition = &self.state.partition(&job.life().run()?.partition)?.config;
        let qos = accounts.qos(job.shape.qos());
        let (mode, grace) = if scheduling.preempt == Preempt::Qos {
            let may = accounts.qos(gang.shape().qos())?.preempt.iter().any(|name| &**name == job.shape.qos());
            may.then(|| {
                (
                    qos.and_then(|qos| qos.preempt_mode),
                    qos.map(|qos| qos.grace_time).filter(|&grace| grace > Span::ZERO),
                )
            })?
        } else {
            let may = partition.tier < self.state.partition(&gang.parts[0].partition)?.config.tier;
            may.then_some((partition.preempt_mode, partition.grace_time))?
        };
        let mode = Some(mode.unwrap_or(scheduling.preempt_mode)).filter(|&mode| mode != PreemptMode::Off)?;
        let worth = (partition.tier, qos.map_or(0, |qos| qos.priority), job.life().elapsed(self.now));
        Some(Victim {
            job: job.id,
            requeue: mode == PreemptMode::Requeue,
            grace: grace.unwrap_or(scheduling.grace_time),
            worth,
        })
    }
}
