//! The controller's prolog and epilog. Those of one job run in their order, and those of different jobs side by side.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use muster_engine::{Generation, Input, JobHook};
use muster_model::{JobId, RunKey};
use tokio::process::Command;
use tokio::runtime;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::{Gate, QUEUE};
use crate::program;

/// Of prologs, and of epilogs. Slow epilogs must keep no job from starting.
const MOST_AT_ONCE: usize = 64;

/// For each job that has any to run: the serial number and the task of its last.
type Latest = HashMap<JobId, (u64, JoinHandle<()>)>;

#[derive(Clone)]
pub struct JobHooks {
    gate: Gate,
    runtime: runtime::Handle,
    prologs: Arc<Semaphore>,
    epilogs: Arc<Semaphore>,
    waiting_epilogs: Arc<Semaphore>,
    latest: Arc<Mutex<(u64, Latest)>>,
}

impl JobHooks {
    /// On the runtime of the calling thread.
    pub(super) fn new(gate: Gate) -> Self {
        let [prologs, epilogs, waiting_epilogs] =
            [MOST_AT_ONCE, MOST_AT_ONCE, QUEUE].map(|count| Arc::new(Semaphore::new(count)));
        Self { gate, runtime: runtime::Handle::current(), prologs, epilogs, waiting_epilogs, latest: Arc::default() }
    }

    /// With no program, a reload has taken it away since the job was given its nodes.
    pub fn prolog(&self, program: Option<PathBuf>, hook: JobHook, limit: Duration, generation: Generation) {
        let own = self.clone();
        let run = hook.run;
        self.in_turn(run, async move {
            let result = match program {
                Some(program) => own.run(&own.prologs, program, hook, limit).await,
                None => Some(Ok(())),
            };
            if let Some(result) = result {
                own.gate.engine.tell(Input::Prolog(generation, run, result), ());
            }
        });
    }

    pub fn epilog(&self, program: PathBuf, hook: JobHook, limit: Duration) {
        let Ok(place) = self.waiting_epilogs.clone().try_acquire_owned() else {
            return tracing::warn!("the controller's epilog is {QUEUE} jobs behind, so job {} has none", hook.run.job);
        };
        let own = self.clone();
        self.in_turn(hook.run, async move {
            own.run(&own.epilogs, program, hook, limit).await;
            drop(place);
        });
    }

    fn in_turn(&self, run: RunKey, work: impl Future<Output = ()> + Send + 'static) {
        let mut guard = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let (last_serial, tasks) = &mut *guard;
        *last_serial += 1;
        let serial = *last_serial;
        let earlier = tasks.remove(&run.job);
        let latest = self.latest.clone();
        let task = self.runtime.spawn(async move {
            if let Some((_, earlier)) = earlier {
                let _ = earlier.await;
            }
            work.await;
            let (_, tasks) = &mut *latest.lock().unwrap_or_else(PoisonError::into_inner);
            if tasks.get(&run.job).is_some_and(|(last, _)| *last == serial) {
                tasks.remove(&run.job);
            }
        });
        tasks.insert(run.job, (serial, task));
    }

    /// `None` if this controller no longer leads.
    async fn run(
        &self,
        turns: &Semaphore,
        program: PathBuf,
        hook: JobHook,
        limit: Duration,
    ) -> Option<Result<(), String>> {
        let _turn = turns.acquire().await;
        if !self.gate.is_open().await {
            return None;
        }
        let mut command = Command::new(&program);
        let result = program::run(command.envs(hook.variables).stdout(Stdio::null()), &[], limit).await;
        if let Err(how) = &result {
            tracing::warn!("for job {}, {} {how}", hook.run.job, program.display());
        }
        Some(result.map(drop))
    }
}
