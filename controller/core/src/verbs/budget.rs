//! How much of a long piece of work is done in one turn, so that others' requests get theirs in between.

use crate::Core;

/// With their rows and their lines in the log, so many take the engine about ten milliseconds.
pub const JOBS_PER_TURN: usize = 500;
/// Changing a job costs as much as looking at so many jobs or conditions.
const LOOKS_PER_CHANGE: usize = 20;

pub(super) struct Budget {
    looks: usize,
}

impl Budget {
    pub fn is_spent(&self) -> bool {
        self.looks == 0
    }

    pub fn looks_left(&self) -> usize {
        self.looks
    }

    pub fn look_at(&mut self, count: usize) {
        self.looks = self.looks.saturating_sub(count);
    }

    pub fn change_job(&mut self) {
        self.look_at(LOOKS_PER_CHANGE);
    }
}

impl Core {
    /// With a small number, tests meet in a few jobs what otherwise takes thousands.
    pub fn set_jobs_per_turn(&mut self, count: usize) {
        self.jobs_per_turn = count.max(1);
    }

    pub(super) fn budget(&self) -> Budget {
        Budget { looks: self.jobs_per_turn * LOOKS_PER_CHANGE }
    }
}
