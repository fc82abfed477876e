//! The controller's decisions, as a deterministic state machine: no I/O, no clock, no locks.
//!
//! Its owner tells a [`Core`] the time, calls verbs on it, lets it [`schedule`](Core::schedule), and then takes
//! the [`Changes`] and [`Effect`]s. The changes must be durable before any effect or reply leaves.

pub mod addresses;
pub mod domain;
mod effect;
pub mod explain;
mod outbox;
mod refusal;
pub mod sched;
pub mod state;
pub mod verbs;

use std::sync::Arc;

pub use effect::{Controlled, Effect, LaunchCall, Listing, Notice, Order};
use muster_conf::Config;
use muster_model::{Timestamp, Uid};
pub use refusal::{Refusal, RefusalKind};
pub use state::{Changes, Event, Record, State};

pub struct Core {
    state: state::StateWriter,
    now: Timestamp,
    outbox: outbox::Outbox,
    schedule: sched::Schedule,
    volatile: verbs::Volatile,
    reviews: verbs::Reviews,
    controls: verbs::Controls,
    jobs_per_turn: usize,
    time_zone: jiff::tz::TimeZone,
}

impl Core {
    /// Starts from what a store holds; from no records, a new cluster. `controller_uid` may do what root may.
    pub fn recover(
        config: Arc<Config>,
        records: impl IntoIterator<Item = Record>,
        controller_uid: Uid,
        now: Timestamp,
    ) -> Self {
        let mut core = Self {
            state: state::StateWriter::recover(records, controller_uid),
            now,
            outbox: Default::default(),
            schedule: Default::default(),
            volatile: Default::default(),
            reviews: Default::default(),
            controls: Default::default(),
            jobs_per_turn: verbs::JOBS_PER_TURN,
            time_zone: jiff::tz::TimeZone::UTC,
        };
        core.configure(config);
        core.start_timeouts();
        core.resume_controls();
        core.repeat_prologs();
        core
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Time runs backwards only through [`Self::on_clock_leap`].
    pub fn set_time(&mut self, now: Timestamp) {
        self.now = self.now.max(now);
    }

    pub fn take_changes(&mut self) -> Changes {
        self.state.take_changes()
    }

    /// The assertions that have failed since the last call, for the log.
    pub fn take_bugs(&mut self) -> Vec<String> {
        self.state.take_bugs()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.outbox.take()
    }

    /// Keeps the events from here on, for [`Self::events`].
    pub fn keep_events(&mut self) {
        self.state.keep_events();
    }

    pub fn events(&self) -> &[Event] {
        self.state.events()
    }
}
