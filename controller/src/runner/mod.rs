//! The one thread that owns the engine. It reads the clock, decides how much work makes a turn, and carries out what
//! the engine leaves to it.

mod clock;
mod handle;
mod purge;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

pub use clock::Clock;
pub use handle::Handle;
use handle::{Guard, Work};
use muster_engine::{Commit, Deposed, Engine, Input, Output};
use muster_model::Span;
use muster_web::Metrics;

use crate::hooks::Hooks;
use crate::providers::Providers;

/// A turn spends at most this long on requests before it commits.
const REQUEST_INTAKE: Duration = Duration::from_millis(3);
/// And this long on inputs, whose changes take several times as long to commit as to make.
const INPUT_INTAKE: Duration = Duration::from_millis(1);
const LONG_PASS: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Runner {
    engine: Engine,
    handle: Handle,
    clock: Clock,
    providers: Providers,
    hooks: Hooks,
    metrics: Metrics,
    inputs: VecDeque<(Option<Input>, Guard)>,
    /// A long pass and its commit are followed by as long a pause, so that requests get half of the time at least.
    next_pass: Instant,
}

impl Runner {
    pub fn new(
        engine: Engine,
        handle: Handle,
        clock: Clock,
        providers: Providers,
        hooks: Hooks,
        metrics: Metrics,
    ) -> Self {
        Self { engine, handle, clock, providers, hooks, metrics, inputs: VecDeque::new(), next_pass: Instant::now() }
    }

    /// Until it is stopped or deposed. After an error there is no state to go on with, and a restart may find the disk well.
    pub fn run(mut self, inbox: Receiver<Work>) -> Result<(), muster_store::Error> {
        loop {
            let pause = if self.inputs.is_empty() { self.pause() } else { Duration::ZERO };
            let first = match inbox.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                received => received.ok(),
            };
            self.read_clock(pause);

            let turn_began = Instant::now();
            let more =
                std::iter::from_fn(|| (turn_began.elapsed() < REQUEST_INTAKE).then(|| inbox.try_recv().ok()).flatten());
            for work in first.into_iter().chain(more) {
                match work {
                    Work::Request(hand_over) => hand_over(&mut self.engine),
                    Work::Input(input, guard) => self.inputs.push_back((input, guard)),
                    Work::Stop => return self.conclude().map(drop),
                }
            }
            self.take_inputs();

            let began = Instant::now();
            let pass = self.decide();
            if self.conclude()?.is_break() {
                return Ok(());
            }
            if pass > LONG_PASS {
                self.next_pass = Instant::now() + began.elapsed().min(3 * pass);
            }
            if let Some(output) = self.engine.tidy()? {
                self.carry_out(output);
            }
            self.metrics.turn(turn_began.elapsed());
        }
    }

    fn pause(&self) -> Duration {
        let until_due = Duration::from(self.engine.next_due() - self.engine.core().now());
        let pause = until_due.min(LONGEST_PAUSE).saturating_sub(self.clock.since_read());
        if self.engine.needs_pass() {
            pause.max(self.next_pass.saturating_duration_since(Instant::now()))
        } else {
            pause
        }
    }

    fn read_clock(&mut self, pause: Duration) {
        let reading = self.clock.read();
        match reading.leapt_from {
            Some(expected) => self.engine.follow_leap(expected, reading.now),
            None => self.engine.set_time(reading.now),
        }
        self.engine.note_lateness(Span(reading.since_last.saturating_sub(pause).as_millis() as u64));
    }

    fn take_inputs(&mut self) {
        let began = Instant::now();
        while began.elapsed() < INPUT_INTAKE
            && let Some((input, _guard)) = self.inputs.pop_front()
        {
            if let Some(input) = input {
                self.engine.take(input);
            }
        }
    }

    /// Returns the processor time of the scheduling pass, which on a busy host is much less than it took.
    fn decide(&mut self) -> Duration {
        self.engine.run_timers();
        let began = Instant::now();
        let mut took = Duration::ZERO;
        if self.engine.needs_pass() && began >= self.next_pass {
            let before = clock::processor_time();
            self.engine.run_pass();
            took = clock::processor_time().saturating_sub(before);
            self.metrics.pass(began.elapsed());
            self.engine.note_pass(began.elapsed());
        }
        self.engine.run_sweep();
        took
    }

    fn conclude(&mut self) -> Result<ControlFlow<Deposed>, muster_store::Error> {
        let began = Instant::now();
        let commit = self.engine.commit();
        if matches!(&commit, Commit::Done(changes) if !changes.is_empty()) {
            self.metrics.commit(began.elapsed());
        }
        let is_deposed = matches!(commit, Commit::Deposed);
        for output in self.engine.release(commit)? {
            self.carry_out(output);
        }
        Ok(if is_deposed { ControlFlow::Break(Deposed) } else { ControlFlow::Continue(()) })
    }

    fn carry_out(&self, output: Output) {
        let config = &self.engine.core().state().config;
        let hooks = &config.hooks;
        match output {
            Output::Launch(call) => self.providers.launch(&self.engine, call),
            Output::Release(group, instances) => self.providers.release(&self.engine, group, instances),
            Output::List(listing) => self.providers.list(&self.engine, listing),
            Output::PlanPurge(id, order) => {
                purge::plan(&self.handle, muster_store::path_in(&config.state_dir), id, order)
            }
            Output::Mail(mail) => self.hooks.mail(hooks.mail.as_deref(), mail),
            Output::Prolog(hook) => {
                let limit = config.jobs.prepare_timeout.into();
                self.hooks.of_jobs.prolog(hooks.controller_prolog.clone(), hook, limit, self.engine.generation());
            }
            Output::Epilog(hook) => {
                if let Some(program) = &hooks.controller_epilog {
                    self.hooks.of_jobs.epilog(program.clone(), hook, config.jobs.prepare_timeout.into());
                }
            }
            Output::Event(event) => {
                if let Some(program) = &hooks.events {
                    self.hooks.event(program, &event);
                }
            }
            Output::Waited { partition, span } => self.metrics.wait(&partition, span.into()),
        }
    }
}
