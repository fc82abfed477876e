//! Jobs, from the pages in which the controller sends them.

use std::rc::Rc;

use muster_model::StepId;
use muster_proto::pb;

use super::job::{Job, Spec};

/// Puts together a job whose steps fill more than one page.
#[derive(Default)]
pub struct Joiner {
    unfinished: Option<Job>,
    is_history: bool,
}

impl Joiner {
    pub fn of_history() -> Self {
        Self { unfinished: None, is_history: true }
    }

    pub fn whole_jobs(&mut self, page: pb::JobPage) -> Vec<Job> {
        let last_job_continues = page.last_job_continues;
        let mut jobs: Vec<Job> = unpack(page).collect();
        if let Some(earlier) = self.unfinished.take() {
            let is_same = |job: &&mut Job| job.info.id == earlier.info.id && job.info.restarts == earlier.info.restarts;
            match jobs.first_mut().filter(is_same).and_then(|job| job.info.run.as_mut()) {
                Some(run) => {
                    let mut steps = earlier.info.run.map(|run| run.steps).unwrap_or_default();
                    steps.append(&mut run.steps);
                    run.steps = steps;
                }
                None => jobs.insert(0, earlier),
            }
        }
        if last_job_continues {
            self.unfinished = jobs.pop();
        }
        for run in jobs.iter_mut().filter_map(|job| job.info.run.as_mut()).filter(|_| self.is_history) {
            // Those that have names come first: batch, extern, interactive.
            run.steps.sort_by_key(|step| if step.id >= StepId::INTERACTIVE.0 { (0, !step.id) } else { (1, step.id) });
        }
        jobs
    }
}

fn unpack(page: pb::JobPage) -> impl Iterator<Item = Job> {
    let share = |spec: pb::JobSpec| {
        let kind = spec.kind();
        let pb::JobSpec { request, uid, gid, user_name, requested, tasks, .. } = spec;
        let request = request.unwrap_or_default();
        Rc::new(Spec { request, uid, gid, user_name, kind, requested: requested.unwrap_or_default(), tasks })
    };
    let specs: Vec<_> = page.specs.into_iter().map(share).collect();
    page.jobs.into_iter().filter_map(move |info| Some(Job { spec: specs.get(info.spec as usize)?.clone(), info }))
}
