//! `srun` asks for a step in its job.

use muster_model::{RunKey, StepId};

use super::{Caller, Right};
use crate::domain::{Launcher, Life, Step};
use crate::sched::steps::{StepRequest, busy, place_step};
use crate::state::JobChange;
use crate::{Core, Order, Refusal};

const MAX_RUNNING_STEPS: usize = 10_000;

impl Core {
    /// There is one request for each part of a heterogeneous step. A refusal of kind `Busy` means that other steps hold
    /// what it needs.
    pub fn create_step(
        &mut self,
        caller: &Caller,
        requests: &[StepRequest],
        launcher: &Launcher,
    ) -> Result<Vec<(RunKey, StepId)>, Refusal> {
        let mut steps = Vec::new();
        let mut id = StepId(0);
        for request in requests {
            self.authorize_job(caller, self.state.job(request.job).ok_or_else(Refusal::no_such_job)?, Right::Enter)?;
            let (job, run) = self.state.running(request.job)?;
            if let Some(id) = run.steps.with_key(launcher.key) {
                let jobs = requests.iter().filter_map(|request| self.state.job(request.job));
                return Ok(jobs.map(|job| (job.run_key(), id)).collect());
            }
            if steps.iter().any(|(key, _)| *key == job.run_key()) {
                return Err(Refusal::invalid("Invalid heterogeneous step", "it names one part of the job twice"));
            }
            if matches!(job.life(), Life::Suspended(..)) || run.steps.len() >= MAX_RUNNING_STEPS {
                return Err(busy());
            }
            id = id.max(StepId(run.next_step));
            let step = Step {
                name: request.name.clone(),
                allocations: place_step(&self.state, job, run, request)?,
                started: self.now,
                launcher: Some(launcher.clone()),
                overlap: request.overlap || request.external_launcher,
                inherits_gpus: request.gpus.is_none() && request.shards.is_none() && job.shape.needs.gpus.per_task == 0,
                limit: request.limit,
                ..Step::default()
            };
            steps.push((job.run_key(), step));
        }
        let created = steps.iter().map(|(key, _)| (*key, id)).collect();
        for (key, step) in steps {
            for allocation in &step.allocations {
                self.outbox.order(&self.state, allocation.node, Order::LaunchStep(key, id));
            }
            self.state.change(key.job, JobChange::StepStarted(id, Box::new(step)));
        }
        Ok(created)
    }
}
