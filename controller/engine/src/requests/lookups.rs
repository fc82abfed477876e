//! Requests with a dependency on jobs that have left memory. The engine says which, its owner reads them from history on
//! another thread, and the request comes again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use muster_core::Changes;
use muster_core::domain::{Member, Past, Target};
use muster_model::JobId;
use muster_store::{self as store, History};
use tonic::Status;

use super::{By, Command};
use crate::{Engine, Generation};

pub trait Depending: Send + 'static {
    /// As they were written.
    fn dependencies(&self) -> BTreeSet<&str>;
    fn set_history(&mut self, history: BTreeMap<Target, Past>);
}

pub struct WithHistory<T> {
    request: T,
    wanted: Vec<Target>,
    found: BTreeMap<Target, Option<Past>>,
    /// For the arrays among them that were still in memory.
    departures: BTreeMap<JobId, Arc<Departures>>,
    generation: Option<Generation>,
}

pub enum Looked<T, A> {
    Done(A),
    /// To be handed in again after [`WithHistory::read`].
    NeedsHistory(Box<WithHistory<T>>),
}

/// The tasks of an array that have left memory since its history was asked for, each with whether it completed.
type Departures = Mutex<Vec<(Member, bool)>>;

/// The departures that requests are collecting, by array.
#[derive(Default)]
pub(crate) struct HistoryReads(Vec<(JobId, Weak<Departures>)>);

impl HistoryReads {
    pub fn update(&mut self, changes: &Changes) {
        self.0.retain(|(array, departures)| {
            let Some(departures) = departures.upgrade() else { return false };
            let own = changes.forgotten_tasks.iter().filter(|(member, _)| member.array() == Some(*array));
            departures.lock().unwrap_or_else(PoisonError::into_inner).extend(own.cloned());
            true
        });
    }
}

impl<T: Depending> WithHistory<T> {
    pub fn new(request: T) -> Self {
        Self { request, wanted: Vec::new(), found: BTreeMap::new(), departures: BTreeMap::new(), generation: None }
    }

    pub fn read(&mut self, history: &History) -> Result<(), store::Error> {
        for target in std::mem::take(&mut self.wanted) {
            self.found.insert(target, history.past(target)?);
        }
        Ok(())
    }

    /// Drops what no longer holds, notes the targets that are lacking, and begins to collect their departures.
    fn find_what_is_wanted(&mut self, engine: &mut Engine) {
        if self.generation.replace(engine.generation) != Some(engine.generation) {
            self.found.clear();
            self.departures.clear();
        }
        let state = engine.core.state();
        // Of an array that has now left altogether, more is needed than which tasks completed.
        for array in self.departures.keys().copied().filter(|&array| state.array(array).is_none()).collect::<Vec<_>>() {
            self.departures.remove(&array);
            self.found.remove(&Target::Job(array));
        }
        let needed: BTreeSet<Target> =
            self.request.dependencies().into_iter().flat_map(|text| engine.core.forgotten_targets(text)).collect();
        self.wanted = needed.into_iter().filter(|target| !self.found.contains_key(target)).collect();
        for &target in &self.wanted {
            if let Target::Job(array) = target
                && state.array(array).is_some()
            {
                engine.history_reads.0.push((array, Arc::downgrade(self.departures.entry(array).or_default())));
            }
        }
    }

    fn into_request(mut self) -> T {
        for (array, departures) in self.departures {
            let departures = departures.lock().unwrap_or_else(PoisonError::into_inner);
            let past = self.found.entry(Target::Job(array)).or_default().get_or_insert_default();
            for (tasks, completed) in [(&mut past.completed_tasks, true), (&mut past.failed_tasks, false)] {
                let later: Vec<_> =
                    departures.iter().filter(|task| task.1 == completed).map(|(member, _)| member.indices()).collect();
                if !later.is_empty() {
                    *tasks = tasks.iter().chain(later.iter().flat_map(|indices| indices.iter())).collect();
                }
            }
        }
        self.request.set_history(self.found.into_iter().filter_map(|(target, past)| Some((target, past?))).collect());
        self.request
    }
}

impl<T: Depending> Command for By<WithHistory<T>>
where
    By<T>: Command,
{
    type Answer = Looked<T, <By<T> as Command>::Answer>;

    fn act(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let By(caller, mut request) = self;
        request.find_what_is_wanted(engine);
        if !request.wanted.is_empty() {
            return Ok(Looked::NeedsHistory(Box::new(request)));
        }
        By(caller, request.into_request()).act(engine).map(Looked::Done)
    }

    fn complete(answer: Self::Answer, engine: &Engine) -> Result<Self::Answer, Status> {
        match answer {
            Looked::Done(answer) => By::<T>::complete(answer, engine).map(Looked::Done),
            again => Ok(again),
        }
    }
}
