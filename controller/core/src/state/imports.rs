//! An imported job goes straight to history, and what is left of its usage counts for fair share and quotas.

use std::f64::consts::LN_2;

use muster_model::{Span, Timestamp};

use super::{Consumer, State};
use crate::domain::{Arrival, ImportedJob, Job, Run};

impl State {
    pub(super) fn import(&mut self, ImportedJob { mut job, steps, arrival, .. }: ImportedJob, now: Timestamp) {
        let Some(rank) = job.status.imported else { return };
        self.changes.imported_steps.extend(steps.into_iter().map(|(id, step)| ((job.id, rank), id, step)));
        if arrival == Arrival::MoreSteps {
            return;
        }
        let shape = job.shape.clone();
        if let Some(run) = job.status.life.run_mut() {
            // Slurm's own billing stands, whatever the weights are now.
            let billing = run.totals().billing;
            run.charge = self.charge_as(&shape, run, billing, billing as f64);
        }
        if let Some(run) = job.life().run().filter(|_| arrival == Arrival::First) {
            self.add_past_usage(&job, run, now);
        }
        self.changes.past_attempts.push(job);
    }

    /// Whether this turn has imported anything.
    pub fn has_unsaved_imports(&self) -> bool {
        self.changes.past_attempts.iter().any(|job| job.status.imported.is_some())
    }

    fn add_past_usage(&mut self, job: &Job, run: &Run, now: Timestamp) {
        let Some(end) = job.life().ended().map(|outcome| outcome.at) else { return };
        let start = end - job.life().elapsed(end);
        let cores = run.charge().millicores as f64 / 1000.0;
        let consumers: Vec<Consumer> =
            Consumer::of(&job.shape, run).chain(self.accounts_from(job.shape.account())).collect();
        for consumer in consumers {
            let reset = self.consumption.get(&consumer).and_then(|used| used.reset_at);
            let left = faded_length(start.max(reset.unwrap_or(start)), end, now, self.half_life_of(&consumer));
            if left == Span::ZERO {
                continue;
            }
            let spent = if matches!(consumer, Consumer::Share(_)) { Default::default() } else { run.used_in(left) };
            let has_fair_share = !matches!(consumer, Consumer::Account(_));
            let consumption = self.add_spending(consumer, &spent, now);
            if has_fair_share {
                consumption.used = consumption.used.saturating_add((cores * left.0 as f64).round() as u64);
            }
        }
    }
}

/// What the time from `start` to `end` still counts for. A half-life of zero means that nothing fades.
fn faded_length(start: Timestamp, end: Timestamp, now: Timestamp, half_life: Span) -> Span {
    let length = end - start;
    if half_life == Span::ZERO {
        return length;
    }
    let rate = LN_2 / half_life.0 as f64;
    let at_its_end = -(-rate * length.0 as f64).exp_m1() / rate;
    Span((at_its_end * (-rate * (now - end).0 as f64).exp()).round() as u64)
}
