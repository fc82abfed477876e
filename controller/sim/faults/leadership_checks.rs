//! The promises that a change of leader puts at risk.

use muster_core::verbs::Selector;
use muster_model::JobId;

use crate::term::TermId;
use crate::world::World;

/// The engine whose orders and answers are being let out.
#[derive(Debug, Clone, Copy)]
pub struct Speaker {
    pub term: TermId,
    is_deposed: bool,
}

impl World {
    pub fn speaking_for(&mut self, term: TermId, is_deposed: bool, let_out: impl FnOnce(&mut Self)) {
        let outer = self.speaker.replace(Speaker { term, is_deposed });
        let_out(self);
        self.speaker = outer;
    }

    /// A plant has to be found by the harm that it does, so this says nothing of one.
    pub fn check_may_leave(&mut self, what: &str) {
        let deposed = self.speaker.filter(|speaker| speaker.is_deposed && self.plant.is_none());
        self.require(deposed.is_none(), || format!("{what} has left a deposed engine: {deposed:?}"));
    }

    /// The engine has just marked the node down for its silence.
    pub fn check_silence_was_seen(&mut self, id: TermId, node: &str) {
        let Some(term) = self.term(id) else { return };
        let seen = self.now - term.listening_since;
        let is_enough = seen >= term.engine.core().state().config.node_timeout;
        self.require(is_enough, || format!("{} has listened for {seen}, and takes {node} for silent", id.controller));
    }

    /// Just before `sbatch` prints it.
    pub fn check_id_is_new(&mut self, key: u64, job: JobId) {
        let other = self.truth.printed.insert(job, key).filter(|&other| other != key);
        self.require(other.is_none(), || format!("the submissions {key} and {other:?} both got the id {job}"));
    }

    /// At the start of a term.
    pub fn check_acknowledged_are_kept(&mut self) {
        let Some(state) = self.core().map(|core| core.state()) else { return };
        let is_kept = |key: u64, id: JobId| {
            let in_history = || self.disk.history().jobs_of(Selector { id, ..Selector::default() }).unwrap();
            let is_there = state.jobs().any(|job| job.family() == id && job.status.submit_key == key)
                || in_history().iter().any(|job| job.status.submit_key == key);
            is_there && id.0 <= state.counters.last_job
        };
        let lost = self.users.acknowledged.iter().find(|&(&key, &(id, _))| !is_kept(key, id)).map(|(_, &(id, _))| id);
        self.require(lost.is_none(), || format!("{lost:?} was acknowledged, and a new engine does not know it"));
    }
}
