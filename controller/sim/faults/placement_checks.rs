//! The promises of spares and of the topology.

use std::collections::BTreeMap;

use muster_conf::{Preempt, TopologyKind};
use muster_core::domain::{Job, Run};
use muster_model::{Attempt, RunKey, Span, hostlist};

use crate::configuration::LEAF_SIZE;
use crate::world::World;

impl World {
    /// Just before the script starts.
    pub fn check_placement(&mut self, job: &Job, key: RunKey, nodes: &str) {
        let is_as_placed = job.run_key() == key && job.present_failures().is_empty();
        let Some(run) = job.life().run().filter(|_| is_as_placed) else { return };
        // A launched node has no number.
        let number = |name: &String| name.strip_prefix('n')?.parse::<u32>().ok();
        let numbers: Vec<Option<u32>> = hostlist::expand(nodes).unwrap().iter().map(number).collect();
        let has_spare = self.scenario.spare_of.is_some() && numbers.contains(&Some(self.scenario.fixed_nodes));
        let last_failure = job.status.failures.last().filter(|failure| failure.attempt.0 + 1 == key.attempt.0);
        if let Some(failure) = last_failure.filter(|_| job.is_gang()) {
            self.summary.replacements += 1;
            self.summary.sick_nodes += u64::from(failure.was_sick);
            self.summary.spares_used += u64::from(has_spare);
        }
        // A gang that counts only its tasks may come back on one node.
        let may_be_replacing = key.attempt > Attempt(0) && (job.is_gang() || job.shape.ask.tasks > Some(1));
        let may_have_spare = may_be_replacing || self.is_preemptible_at_once(job, run);
        self.require(!has_spare || may_have_spare, || format!("{key} has the spare"));
        if self.scenario.topology.is_some() && run.allocations.len() > 1 {
            self.summary.gangs_placed += 1;
            self.check_leaves(job, run, &numbers);
        }
    }

    fn is_preemptible_at_once(&self, job: &Job, run: &Run) -> bool {
        let scheduling = &self.config.scheduling;
        let is_lower = self.scenario.spare_of == Some("urgent") && &*run.partition != "urgent";
        job.shape.needs.filter.interruptible
            || is_lower && scheduling.preempt == Preempt::Partition && scheduling.grace_time == Span::ZERO
    }

    fn check_leaves(&mut self, job: &Job, run: &Run, numbers: &[Option<u32>]) {
        // The launched nodes count as one leaf.
        let mut on_leaf: BTreeMap<Option<u32>, u32> = BTreeMap::new();
        for number in numbers {
            *on_leaf.entry(number.map(|number| (number - 1) / LEAF_SIZE)).or_default() += 1;
        }
        let (ask, leaves) = (&job.shape.ask, on_leaf.len() as u32);
        let keeps_to_blocks = match ask.segment {
            Some(size) => on_leaf.values().all(|count| count % size == 0),
            None if self.scenario.topology == Some(TopologyKind::Block) => {
                leaves <= (run.allocations.len() as u32).div_ceil(LEAF_SIZE)
            }
            None => true,
        };
        let eligible = job.status.gates.eligible.unwrap_or(job.status.submitted);
        // A leap moves the run's times afterwards, and a restore makes an adopted job eligible anew.
        let are_times_true = !self.truth.has_clock_leapt && eligible <= run.allocated;
        let is_waiting = are_times_true && ask.switch_wait.is_some_and(|wait| run.allocated < eligible + wait);
        let has_its_switches = !is_waiting || ask.switches.is_none_or(|most| leaves <= most);
        self.require(keeps_to_blocks && has_its_switches, || format!("{job} is on the leaves {on_leaf:?}"));
    }
}
