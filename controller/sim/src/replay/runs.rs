//! What stands in for the jobs' programs, and keeps the books of their runs.

use muster_core::domain::{Action, Allocation, JobFilter, Selector};
use muster_model::{JobId, Span};

use super::outcome::Execution;
use super::site::root;
use super::world::{Happening, World};

/// A job that is too long and wide ever to get between two failures would be run for ever.
const MAX_FRUITLESS_RUNS: u32 = 100;

impl World {
    pub fn started(&mut self, id: JobId) {
        let (now, state) = (self.core.now(), self.core.state());
        let run = state.job(id).and_then(|job| Some((job.run_key(), job.life().run()?)));
        let (Some((key, run)), Some(job)) = (run, self.jobs.get_mut(&id)) else { return };
        let part_of_node = |allocation: &Allocation| {
            f64::from(allocation.cores.len()) / f64::from(state.node(allocation.node).offer.capacity.cpus.max(1))
        };
        let cpus = run.cpus();
        job.running = Some(Execution {
            share: job.share.clone(),
            submitted: job.submitted,
            started: now,
            ended: now,
            earlier: job.earlier,
            saved: job.saved,
            cpus,
            nodes: run.allocations.iter().map(part_of_node).sum(),
            gpus: run.allocations.iter().fold(0.0, |sum, allocation| sum + allocation.gpus_held()),
            charge: run.charge().millicores as f64 / 1000.0,
        });
        let lost_node = job.lost_node.take();
        if run.allocations.len() > 1 {
            self.result.waits_after_failure.extend(lost_node.map(|at| now - at));
            self.result.spreads.extend(self.leaves.as_ref().map(|leaves| leaves.spread_of(run)));
        }
        let rest = job.runs_for - job.saved;
        self.load.busy_cpus += cpus;
        self.load.waiting_jobs -= 1;
        self.plan(rest, Happening::Exit(key));
    }

    /// The job is waiting again. Returns the run that it had, if any.
    fn stopped(&mut self, id: JobId) -> Option<Execution> {
        let run = self.jobs.get_mut(&id)?.running.take()?;
        self.load.busy_cpus -= run.cpus;
        self.load.waiting_jobs += 1;
        self.last_progress = self.core.now();
        Some(Execution { ended: self.core.now(), ..run })
    }

    pub fn requeued(&mut self, id: JobId) {
        let (Some(run), Some(job)) = (self.stopped(id), self.jobs.get_mut(&id)) else { return };
        let length = run.ended - run.started;
        let saved = self.checkpoint_interval.map_or(Span::ZERO, |every| Span(length.0 - length.0 % every.0));
        (job.earlier, job.saved) = (job.earlier + length, job.saved + saved);
        job.fruitless_runs =
            if saved == Span::ZERO { job.fruitless_runs + u32::from(job.lost_node.is_some()) } else { 0 };
        self.result.lost_node_hours += run.nodes * (length - saved).secs_f64() / 3600.0;
        if job.fruitless_runs == MAX_FRUITLESS_RUNS {
            let filter = JobFilter { jobs: vec![Selector { id, ..Selector::default() }], ..JobFilter::default() };
            self.core.control(&root(), filter, Action::Cancel, 0);
        }
    }

    pub fn ended(&mut self, id: JobId) {
        let run = self.stopped(id);
        let Some(job) = self.jobs.remove(&id) else { return };
        self.load.waiting_jobs -= 1;
        match run {
            Some(run) if job.lost_node.is_none() => self.result.executions.push(run),
            Some(run) => {
                self.result.lost_node_hours += run.nodes * run.length() / 3600.0;
                self.result.unfinished += 1;
            }
            None => self.write_off(&job),
        }
    }
}
