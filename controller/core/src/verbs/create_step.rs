//! `srun` asks for a step in its job.

use muster_model::{RunKey, StepId};

use super::{Caller, Right};
use crate::domain::{Launcher, Life, Step};
use crate::sched::step_parts::place_parts;
use crate::sched::steps::{StepRequest, busy};
use crate::state::JobChange;
use crate::{Core, Order, Refusal, State};

const MAX_RUNNING_STEPS: usize = 10_000;

impl Core {
    /// There is one request for each part of a heterogeneous step, and one answer. A refusal of kind `Busy` means that
    /// other steps hold what it needs.
    pub fn create_step(
        &mut self,
        caller: &Caller,
        requests: &[StepRequest],
        launcher: &Launcher,
    ) -> Result<Vec<(RunKey, StepId)>, Refusal> {
        let mut steps: Vec<(RunKey, Step)> = Vec::new();
        let mut id = StepId(0);
        let keys = |state: &State, id: StepId| {
            requests.iter().filter_map(|request| Some((state.job(request.job)?.run_key(), id))).collect()
        };
        for request in requests {
            self.authorize_job(caller, self.state.job(request.job).ok_or_else(Refusal::no_such_job)?, Right::Enter)?;
            let (job, run) = self.state.running(request.job)?;
            if let Some(id) = run.steps.with_key(launcher.key) {
                return Ok(keys(&self.state, id));
            }
            if steps.iter().any(|(key, _)| *key == job.run_key()) {
                continue;
            }
            if matches!(job.life(), Life::Suspended(..)) || run.steps.len() >= MAX_RUNNING_STEPS {
                return Err(busy());
            }
            id = id.max(StepId(run.next_step));
            let parts: Vec<&StepRequest> = requests.iter().filter(|part| part.job == request.job).collect();
            let step = Step {
                name: request.name.clone(),
                allocations: place_parts(&self.state, job, run, &parts)?,
                started: self.now,
                launcher: Some(launcher.clone()),
                overlap: request.overlaps(),
                inherits_gpus: parts.iter().all(|part| part.inherits_gpus(job)),
                limit: parts.iter().filter_map(|part| part.limit).min(),
                ..Step::default()
            };
            steps.push((job.run_key(), step));
        }
        for (key, step) in steps {
            for allocation in &step.allocations {
                self.outbox.order(&self.state, allocation.node, Order::LaunchStep(key, id));
            }
            self.state.change(key.job, JobChange::StepStarted(id, Box::new(step)));
        }
        Ok(keys(&self.state, id))
    }
}
