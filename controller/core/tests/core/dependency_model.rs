//! Dependencies against a plain model of them, whatever the size of a turn and whenever the controller restarts.

use muster_core::domain::*;
use muster_core::verbs::*;
use muster_model::JobId;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::bench::*;
use crate::turns::restart;

/// Large enough that all that may start does.
const ROOMY: &str = r#"
    groups.all = { nodes = "n[1-12]", cpus = 4, memory = "8G" }
    partitions.all = { groups = ["all"], default = true }
    jobs.keep_ended = "1000d"
"#;
const TASKS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Running,
    Completed,
    Failed,
}

/// Of a submission, or of one of its tasks. A singleton names the submission that has it.
type Wait = (&'static str, usize, Option<usize>);

/// The plainest reading of the manual: each task has its own list, and all are looked at after each change.
#[derive(Debug, Clone)]
struct Task {
    stage: Stage,
    waits: Vec<Wait>,
    is_any: bool,
    gives_up: bool,
}

/// `None` while it may go either way.
fn is_met(model: &[Vec<Task>], own: (usize, usize), (kind, target, task): Wait) -> Option<bool> {
    let has_ended = |task: &Task| matches!(task.stage, Stage::Completed | Stage::Failed);
    let has_counterpart = kind == "aftercorr" && model[own.0].len() > 1 && model[target].len() > 1;
    let targets = task.or(has_counterpart.then_some(own.1)).map_or(&model[target][..], |at| &model[target][at..=at]);
    match kind {
        "singleton" => model[..own.0].iter().flatten().all(has_ended).then_some(true),
        "after" => targets.iter().all(|task| task.stage != Stage::Waiting).then_some(true),
        _ if !targets.iter().all(has_ended) => None,
        "afterany" => Some(true),
        _ => Some(targets.iter().all(|task| task.stage == Stage::Completed) != (kind == "afternotok")),
    }
}

fn settle_model(model: &mut [Vec<Task>]) {
    // Targets come before their dependents, so one sweep is enough.
    for own in (0..model.len()).flat_map(|job| (0..TASKS).map(move |task| (job, task))) {
        let Some(task) = model[own.0].get(own.1).filter(|task| task.stage == Stage::Waiting) else { continue };
        let mut task = task.clone();
        let verdicts: Vec<Option<bool>> = task.waits.iter().map(|&wait| is_met(model, own, wait)).collect();
        let is_fulfilled = task.is_any && verdicts.contains(&Some(true));
        task.waits.retain(|&wait| !is_fulfilled && is_met(model, own, wait) != Some(true));
        let failed = verdicts.iter().filter(|&&verdict| verdict == Some(false)).count();
        if task.waits.is_empty() {
            task.stage = Stage::Running;
        } else if task.gives_up && failed >= if task.is_any { verdicts.len() } else { 1 } {
            task.stage = Stage::Failed;
        }
        model[own.0][own.1] = task;
    }
}

#[derive(Debug, Clone)]
enum Deed {
    Submit { is_array: bool, waits: Vec<(&'static str, Index, Option<usize>)>, is_any: bool, gives_up: bool },
    Exit(Index, u32),
    Cancel(Index, usize, usize),
    Requeue(Index, bool),
}

fn deed() -> impl Strategy<Value = Deed> {
    let kinds = vec!["after", "afterany", "afterok", "afternotok", "aftercorr", "aftercorr", "aftercorr", "singleton"];
    let wait = (select(kinds), any::<Index>(), prop::option::weighted(0.2, 0..TASKS));
    let submit =
        (prop::bool::weighted(0.7), prop::collection::vec(wait, 0..4), prop::bool::weighted(0.2), any::<bool>());
    prop_oneof![
        3 => submit.prop_map(|(is_array, waits, is_any, gives_up)| Deed::Submit { is_array, waits, is_any, gives_up }),
        6 => (any::<Index>(), select(vec![0, 0, 0, 1])).prop_map(|(task, code)| Deed::Exit(task, code)),
        1 => (any::<Index>(), 0..TASKS, 0..TASKS).prop_map(|(job, a, b)| Deed::Cancel(job, a.min(b), a.max(b))),
        2 => (any::<Index>(), any::<bool>()).prop_map(|(task, is_range)| Deed::Requeue(task, is_range)),
    ]
}

struct Trial {
    bench: Bench,
    model: Vec<Vec<Task>>,
    ids: Vec<JobId>,
}

impl Trial {
    fn selector(&self, job: usize, first: usize, last: usize) -> Selector {
        if self.model[job].len() > 1 { tasks(self.ids[job], &format!("{first}-{last}")) } else { whole(self.ids[job]) }
    }

    fn record(&self, (job, task): (usize, usize)) -> JobId {
        self.bench.core.select_one(&self.selector(job, task, task)).unwrap().id
    }

    fn tasks_in(&self, stages: &[Stage]) -> Vec<(usize, usize)> {
        let all = self.model.iter().enumerate().flat_map(|(job, tasks)| (0..tasks.len()).map(move |task| (job, task)));
        all.filter(|&(job, task)| stages.contains(&self.model[job][task].stage)).collect()
    }

    fn submit(&mut self, is_array: bool, picks: &[(&'static str, Index, Option<usize>)], is_any: bool, gives_up: bool) {
        let mut waits: Vec<Wait> = Vec::new();
        for &(kind, target, task) in picks.iter().filter(|_| !self.ids.is_empty()) {
            let target = target.index(self.ids.len());
            waits.push((kind, target, task.filter(|_| self.model[target].len() > 1)));
        }
        let word = |&(kind, target, task): &Wait| match task {
            _ if kind == "singleton" => kind.to_owned(),
            Some(task) => format!("{kind}:{}_{task}", self.ids[target]),
            None => format!("{kind}:{}", self.ids[target]),
        };
        let request = JobRequest {
            dependency: Some(waits.iter().map(word).collect::<Vec<_>>().join(if is_any { "?" } else { "," })),
            array: is_array.then(|| format!("0-{}", TASKS - 1)),
            ..asking(Ask { kill_on_invalid_dependency: Some(gives_up), ..Ask::default() })
        };
        let parts = vec![request];
        let submission = Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: Default::default() };
        self.ids.push(self.bench.core.submit(&user(1), &submission).unwrap().job);
        self.model
            .push(vec![Task { stage: Stage::Waiting, waits, is_any, gives_up }; if is_array { TASKS } else { 1 }]);
    }

    fn act(&mut self, deed: &Deed) {
        let pick = |index: &Index, tasks: Vec<(usize, usize)>| (!tasks.is_empty()).then(|| *index.get(&tasks));
        match deed {
            Deed::Submit { is_array, waits, is_any, gives_up } if self.ids.len() < 10 => {
                self.submit(*is_array, waits, *is_any, *gives_up)
            }
            Deed::Exit(index, code) => {
                let Some(own) = pick(index, self.tasks_in(&[Stage::Running])) else { return };
                self.bench.end_script(self.record(own), *code);
                self.model[own.0][own.1].stage = if *code == 0 { Stage::Completed } else { Stage::Failed };
            }
            Deed::Cancel(index, first, last) if !self.ids.is_empty() => {
                let job = index.index(self.ids.len());
                self.bench.core.set_jobs_per_turn(JOBS_PER_TURN);
                self.bench.core.control(&user(1), naming(self.selector(job, *first, *last)), Action::Cancel, 0);
                let named = if self.model[job].len() > 1 { *first..=*last } else { 0..=0 };
                for task in self.model[job][named].iter_mut().filter(|task| task.stage != Stage::Completed) {
                    task.stage = Stage::Failed;
                }
            }
            Deed::Requeue(index, is_range) => {
                let ended = self.tasks_in(&[Stage::Completed, Stage::Failed]);
                let Some((job, first)) = pick(index, ended.clone()) else { return };
                let last = (first..)
                    .take_while(|&task| ended.contains(&(job, task)) && (*is_range || task == first))
                    .last()
                    .unwrap();
                self.bench.core.set_jobs_per_turn(JOBS_PER_TURN);
                self.bench.core.control(
                    &user(1),
                    naming(self.selector(job, first, last)),
                    Action::Requeue { hold: false },
                    0,
                );
                for task in &mut self.model[job][first..=last] {
                    task.stage = Stage::Waiting;
                }
            }
            Deed::Submit { .. } | Deed::Cancel(..) => {}
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn dependencies_come_to_what_a_plain_model_does(
        deeds in prop::collection::vec((deed(), prop::option::weighted(0.3, 0..4usize)), 1..50),
        jobs_per_turn in select(vec![1, 2, JOBS_PER_TURN]),
    ) {
        let mut trial = Trial { bench: Bench::new(ROOMY), model: Vec::new(), ids: Vec::new() };
        for (deed, turns_to_restart) in &deeds {
            trial.act(deed);
            trial.bench.core.set_jobs_per_turn(jobs_per_turn);
            if let Some(turns) = *turns_to_restart {
                for _ in 0..turns {
                    trial.bench.core.advance();
                }
                restart(&mut trial.bench, ROOMY, jobs_per_turn);
            }
            trial.bench.wait(MAX_REQUEUE_DELAY);
            settle_model(&mut trial.model);
            for own in trial.tasks_in(&[Stage::Waiting, Stage::Running, Stage::Completed, Stage::Failed]) {
                let stage = match trial.bench.state(trial.record(own)) {
                    JobState::Pending => Stage::Waiting,
                    JobState::Ended(EndState::Completed) => Stage::Completed,
                    JobState::Ended(_) => Stage::Failed,
                    _ => Stage::Running,
                };
                prop_assert_eq!(stage, trial.model[own.0][own.1].stage, "{:?} after {:?}", own, deed);
            }
        }
    }
}
