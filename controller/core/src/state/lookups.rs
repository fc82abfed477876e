//! Finding the jobs and nodes that a verb is about.

use muster_model::{JobId, RunKey, Uid, hostlist};

use super::State;
use crate::Refusal;
use crate::domain::{BAD_NODE, Job, Member, Name, Node, NodeId, Rental, Run};

impl State {
    pub(crate) fn part_ids(&self, id: JobId) -> Vec<JobId> {
        self.job(id).map(|job| job.parts().collect()).unwrap_or_default()
    }

    /// The record that holds an array's task.
    pub(crate) fn task(&self, array: JobId, index: u32) -> Option<&Job> {
        let members = self.index.arrays.get(&array)?;
        let holds =
            |job: &&Job| matches!(&job.status.member, Member::Waiting { indices, .. } if indices.contains(index));
        let own = members.tasks.get(&index).and_then(|&id| self.job(id));
        own.or_else(|| members.spans.overlapping(index, index).into_iter().filter_map(|id| self.job(id)).find(holds))
    }

    pub(crate) fn has_all_started(&self, array: JobId) -> bool {
        self.index.arrays.get(&array).is_none_or(|members| members.pending == 0 && members.preparing == 0)
    }

    pub(crate) fn has_all_ended(&self, array: JobId) -> bool {
        self.array(array).is_some_and(|array| array.ended == array.count)
    }

    /// The first family with this owner and name that has not ended.
    pub(crate) fn first_namesake(&self, key: &(Uid, Name)) -> Option<JobId> {
        let (found, family, _) = self.index.namesakes.range((key.clone(), JobId(0), JobId(0))..).next()?;
        (found == key).then_some(*family)
    }

    /// Some of its tasks have ended and left memory.
    pub(crate) fn has_forgotten_tasks(&self, array: JobId) -> bool {
        self.index.arrays.get(&array).zip(self.array(array)).is_some_and(|(members, all)| members.in_memory < all.count)
    }

    /// A job that has not been told to stop.
    fn unended(&self, id: JobId) -> Result<&Job, Refusal> {
        let job = self.job(id).ok_or_else(Refusal::no_such_job)?;
        if job.life().outcome().is_some() { Err(Refusal::ended()) } else { Ok(job) }
    }

    /// A job that has not been told to stop, or will be pending again once it has.
    pub(crate) fn unfinished(&self, id: JobId) -> Result<&Job, Refusal> {
        match self.job(id) {
            Some(job) if job.life().is_requeueing() => Ok(job),
            _ => self.unended(id),
        }
    }

    pub fn running(&self, id: JobId) -> Result<(&Job, &Run), Refusal> {
        let job = self.unended(id)?;
        match job.life().run() {
            Some(run) if run.started.is_some() => Ok((job, run)),
            Some(_) => Err(Refusal::wrong_state("Job is pending execution: its nodes are still being prepared")),
            None => Err(Refusal::wrong_state("Job is pending execution")),
        }
    }

    pub(crate) fn may_requeue(&self, job: &Job) -> bool {
        self.parts_of(job).all(|part| part.shape.may_requeue() && !part.status.rerun.is_impossible)
    }

    pub(crate) fn jobs_on(&self, id: NodeId) -> Vec<JobId> {
        self.node(id).occupants.iter().map(|occupant| occupant.job).collect()
    }

    pub(crate) fn rental(&self, id: NodeId) -> Option<&Rental> {
        self.node(id).record.rental.as_ref()
    }

    pub(crate) fn node_ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub(crate) fn listed_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes().iter().filter(|node| node.offer.listed)
    }

    /// Each with the job's present attempt.
    pub(crate) fn nodes_held_by(&self, id: JobId) -> impl DoubleEndedIterator<Item = (NodeId, RunKey)> {
        let held = self.job(id).and_then(|job| Some((job.run_key(), job.life().active()?)));
        held.into_iter().flat_map(|(key, run)| run.nodes().map(move |node| (node, key)))
    }

    /// A host list or `ALL`, in order of id.
    pub(crate) fn nodes_in(&self, list: &str) -> Result<Vec<NodeId>, Refusal> {
        if list.eq_ignore_ascii_case("all") {
            return Ok(self.listed_nodes().map(|node| node.id).collect());
        }
        let mut nodes = self.nodes_named(list)?;
        nodes.sort_unstable();
        nodes.dedup();
        Ok(nodes)
    }

    /// In the order of the host list.
    pub fn nodes_named(&self, list: &str) -> Result<Vec<NodeId>, Refusal> {
        let names = hostlist::expand(list).map_err(|error| Refusal::invalid(BAD_NODE, error))?;
        let unknown = |name| Refusal::invalid(BAD_NODE, format!("there is no node {name:?}; sinfo lists them"));
        names.iter().map(|name| self.node_named(name).map(|node| node.id).ok_or_else(|| unknown(name))).collect()
    }
}
