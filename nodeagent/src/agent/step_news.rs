//! What supervisors say of their steps.

use muster_agent_logic::{Entry, Input, outcome};
use muster_model::StepId;
use muster_proto::pb::{self, StepEnd};
use muster_spool::clock::monotonic;
use tracing::warn;

use super::Agent;
use crate::events::StepKey;
use crate::jobs::{self};
use crate::memory::{self};
use crate::supervisors::News;

impl Agent {
    pub(super) fn on_supervisor_news(&mut self, news: News) {
        let (run, ended) = match news {
            News::Listed(step, processes) => return self.queries.list(step, &processes),
            News::Measured(step, mut usage) => {
                self.add_gpu_usage(step, &mut usage);
                return self.queries.answer(step, Some(&usage));
            }
            News::Entrance(run, entrance) => return self.on_entrance(run, entrance),
            News::Stuck(step) => return self.unkillable(step, true),
            News::Resident(step, bytes) => {
                let limit = jobs::enforced(self.node.job(step.0).map_or(0, |job| job.memory));
                let orders = self.budgets.sampled(step, bytes, limit, self.jobs.settings.sample_interval, monotonic());
                return self.enforce(orders);
            }
            News::Weight(step, bytes) => {
                let orders = self.budgets.weighed(step, bytes, monotonic());
                return self.enforce(orders);
            }
            News::Footprint(step, footprint) => {
                let orders = self.supervisor_memory.reported(step, footprint, self.jobs.settings.max_supervisor_memory);
                return self.enforce(orders);
            }
            News::Died((run, step), cause) => {
                self.spool.records.distrust(run);
                (run, self.fail_step((run, step), cause))
            }
            News::Ended(run, ended) => {
                if !ended.spool_error.is_empty() {
                    self.spool.records.distrust(run);
                    self.spool_failed(&ended.spool_error);
                }
                (run, ended.outcome.unwrap_or_default())
            }
        };
        let step = (run, StepId(ended.result.as_ref().map_or(0, |result| result.step)));
        if step.1 == StepId::SESSIONS {
            self.on_sessions_ended(run, ended.fault.as_ref());
        }
        self.queries.answer(step, None);
        self.unkillable(step, false);
        self.supervisor_memory.ended(step);
        let orders = self.budgets.ended(step, monotonic());
        self.enforce(orders);
        self.feed(Input::StepEnded(run, ended));
    }

    fn enforce(&self, orders: memory::Orders) {
        for (step, order) in orders {
            self.supervisors.tell(step, order);
        }
    }

    pub(super) fn fail_step(&mut self, (run, step): StepKey, cause: pb::Fault) -> pb::StepOutcome {
        warn!("step {}.{step}: {}", run.job, cause.message);
        let lost = outcome(step, StepEnd::Lost, Some(cause), monotonic());
        self.record(run, Entry::StepEnded(lost.clone().into()));
        lost
    }
}
