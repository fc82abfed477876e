//! The end of a step's container: whether it is saved, how long that may take, and what a failure means for the step.

use muster_model::Span;
use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::pb::{self, StepEnd};
use muster_proto::step::shell_status;

use super::timers::Timer;
use super::{Grace, KeeperEnd, LAST_WORDS_TIMEOUT, Phase, StepIo, Supervisor, lines};

impl<Io: StepIo> Supervisor<Io> {
    pub(super) fn close_container(&mut self) {
        if !self.io.close_container(self.is_worth_saving()) {
            return;
        }
        self.phase = Phase::ClosingContainer;
        self.processes_left = true;
        self.first_killed_at = None;
        if self.is_hurried {
            let grace =
                if self.early_end == Some(StepEnd::Lost) { Span::ZERO } else { Span(self.order.kill_wait_millis) };
            self.timers.set(Timer::Kill, self.io.now() + grace.max(LAST_WORDS_TIMEOUT));
        }
    }

    pub(super) fn on_keeper_ended(&mut self, end: KeeperEnd) {
        if self.is_working() {
            self.end_if_out_of_memory();
        }
        // Nothing would keep the container's files from being swept away under the tasks.
        if self.runs_undisturbed() && self.io.any_task_is_running() {
            self.tell_user(lines::keeper_killed(&self.order));
            self.exit.code = 1;
            return self.stop(StepEnd::Exited, Grace::None);
        }
        if self.phase == Phase::ClosingContainer && self.processes_left {
            self.kill();
        }
        if end != KeeperEnd::Done && self.is_worth_saving() {
            if end == KeeperEnd::Killed {
                self.tell_user(lines::keeper_killed(&self.order));
            }
            if shell_status(self.exit) == 0 {
                self.exit.code = 1;
            }
            self.io.tell_srun(ToSrun::Failed(pb::Empty {}));
        }
    }

    /// What a step leaves when it is cancelled or preempted is half done, and must not replace a good file.
    fn is_worth_saving(&self) -> bool {
        matches!(self.early_end, None | Some(StepEnd::TimeLimit)) && !self.is_preempted
    }
}
