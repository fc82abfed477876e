//! Follows a running step until its last node has finished.

mod losses;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::to_node::Message as Down;
use muster_proto::pb::to_srun::Message as Up;
use muster_proto::pb::{self, RankStage, StepEnd};
use muster_proto::step::{FOR_INDEPENDENT_TASKS, NO_CONTAINERS_YET, shell_status};
use muster_slurm::Result;
use muster_slurm::job::JobOptions;
use nix::sys::signal::Signal;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::event::{Event, Events};
use super::exits::Exits;
use super::fences::{Complete, Fences};
use super::fetches::Fetches;
use super::input::Input;
use super::nodes::{Connection, Outbox};
use super::output::Output;
use super::plan::Plan;
use super::waiting;
use crate::allocation::job::{Job, has_stopped};
use crate::allocation::signals::Signals;
use crate::steps::link::{self, NO_CALL};
use crate::steps::terminal::{self, RawTerminal};

const LAUNCH_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a node has to say that it has finished, beyond the time that its tasks have to die.
const LAST_WORD: Duration = Duration::from_secs(3);
const SECOND_INTERRUPT: Duration = Duration::from_secs(1);
/// Tasks that fail within this time share a line.
const REPORT_DELAY: Duration = Duration::from_millis(50);
/// After a node has fenced itself. Were the batch script to go on at once, it would fail instead of being requeued.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(60);
/// Between two looks at the timers and the signals.
const EVENTS_AT_ONCE: usize = 256;
const FAILURE: pb::ExitStatus = pb::ExitStatus { code: 1, signal: 0 };

#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    pub exit: pb::ExitStatus,
    pub cancelled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Report,
    /// Gives up on the nodes that have not called.
    Launch,
    /// `--wait`.
    Stragglers,
    /// The tasks have had their time to act on Ctrl-C.
    Kill,
    /// Gives up on the nodes that have not finished.
    GiveUp,
    Verdict,
}

pub async fn run(
    plan: &Arc<Plan>,
    options: &JobOptions,
    listener: TcpListener,
    kill_wait: Duration,
    job: &mut Job,
    signals: &mut Signals,
) -> Result<Outcome> {
    let (sender, mut events) = mpsc::unbounded_channel();
    let sender = Events(sender);
    let open = {
        let plan = plan.clone();
        let label = options.label;
        let events = sender.clone();
        move || Ok((Input::open(&plan, events.clone())?, Output::open(&plan, label, events)?))
    };
    let (input, output) = waiting::interruptibly(waiting::on_a_thread(open), job, signals).await?;
    let mut step = Step::new(plan, options, kill_wait, sender.clone(), input, output);
    let _terminal = plan.terminal.then(|| signals.follow_window().map(|()| RawTerminal::enter())).transpose()?;
    let door = tokio::spawn(link::accept(listener, move |knock, stream| sender.send(Event::Knocked(knock, stream))));
    let mut arrived = Vec::new();
    while !step.unfinished.is_empty() || step.timers.contains_key(&Timer::Verdict) {
        let next = step.timers.iter().min_by_key(|(_, at)| **at).map(|(&timer, &at)| (timer, at));
        tokio::select! {
            _ = events.recv_many(&mut arrived, EVENTS_AT_ONCE) => for event in arrived.drain(..) { step.happen(event) },
            signal = signals.next() => if !options.ignored_signals.contains(&(signal as i32)) { step.signalled(signal) },
            news = job.over_or_smaller(&step.lost_nodes), if !step.job_is_over => {
                if has_stopped(&news) { step.job_ended(&news) } else { step.job_shrank(news.lost_nodes) }
            }
            Some(timer) = async { let (timer, at) = next?; sleep_until(at).await; Some(timer) } => step.ring(timer),
        }
        while let Some((piece, supervisors)) = step.input.next_typed() {
            step.send(supervisors, Down::Input(piece));
        }
    }
    door.abort();
    step.ring(Timer::Report);
    step.output.close();
    // Whoever has asked srun to stop does not want it to wait for a reader.
    let mut patience = std::pin::pin!(tokio::time::sleep(LAST_WORD));
    loop {
        tokio::select! {
            event = events.recv() => match event {
                Some(Event::Flushed) | None => break,
                Some(Event::OutputFailed(cause)) => step.output_failed(&cause),
                Some(_) => {}
            },
            _ = signals.interruption() => break,
            () = &mut patience, if step.cancelled => break,
        }
    }
    let exit = step.verdict.unwrap_or(step.exits.highest);
    let _ = tokio::time::timeout(LAST_WORD, step.output.attached.close(exit)).await;
    Ok(Outcome { exit, cancelled: step.cancelled })
}

struct Step<'a> {
    plan: &'a Plan,
    options: &'a JobOptions,
    kill_wait: Duration,
    events: Events,
    output: Output,
    input: Input,
    /// The supervisors that have not called yet, by job and node.
    expected: HashMap<(u32, String), (usize, Outbox)>,
    unfinished: BTreeMap<usize, mpsc::UnboundedSender<Arc<pb::ToNode>>>,
    on_node: HashMap<&'a str, Vec<usize>>,
    timers: BTreeMap<Timer, Instant>,
    exits: Exits,
    fences: Fences,
    fetches: Fetches,
    /// The status of the failure that ended the step, which those of the tasks killed for it do not replace.
    verdict: Option<pb::ExitStatus>,
    stopping: bool,
    /// Each node may give a reason to stop, and all are told only of the first, and of the first that cannot wait.
    sent_stop: Option<pb::StopStep>,
    /// A node has said that the step is being ended from outside.
    aborted: bool,
    cancelled: bool,
    job_is_over: bool,
    /// Those that the job has gone on without, as a host list.
    lost_nodes: String,
    last_interrupt: Option<Instant>,
}

impl<'a> Step<'a> {
    fn new(
        plan: &'a Plan,
        options: &'a JobOptions,
        kill_wait: Duration,
        events: Events,
        input: Input,
        output: Output,
    ) -> Self {
        let mut expected = HashMap::new();
        let mut unfinished = BTreeMap::new();
        let mut on_node: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, supervisor) in plan.supervisors.iter().enumerate() {
            let (sender, outbox) = mpsc::unbounded_channel();
            expected.insert((supervisor.job, supervisor.node.clone()), (index, outbox));
            unfinished.insert(index, sender);
            on_node.entry(&supervisor.node).or_default().push(index);
        }
        Self {
            plan,
            options,
            kill_wait,
            input,
            output,
            events,
            expected,
            unfinished,
            on_node,
            timers: [(Timer::Launch, Instant::now() + LAUNCH_TIMEOUT)].into(),
            exits: Exits::default(),
            fences: Fences::default(),
            fetches: Fetches::default(),
            verdict: None,
            stopping: false,
            sent_stop: None,
            aborted: false,
            cancelled: false,
            job_is_over: false,
            lost_nodes: String::new(),
            last_interrupt: None,
        }
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Knocked(knock, stream) if knock.node.is_empty() => {
                self.output.attached.admit(self.plan, &knock, stream, self.events.clone());
            }
            Event::Knocked(knock, stream) => self.admit(&knock, stream),
            // A lost node may still say how its tasks died, which must not end those of a step with `--no-kill`.
            Event::Heard(supervisor, Up::Exit(_)) if !self.unfinished.contains_key(&supervisor) && !self.stopping => {}
            Event::Heard(supervisor, message) => self.hear(supervisor, message),
            Event::Closed(supervisor, Ok(end)) if self.unfinished.contains_key(&supervisor) => {
                let silent = self.plan.supervisors[supervisor].ranks.iter().any(|&rank| self.exits.of(rank).is_none());
                self.finish(supervisor);
                if silent || ![StepEnd::Exited, StepEnd::Cancelled].contains(&end) {
                    self.exits.raise(FAILURE);
                    self.stop(false, true);
                }
            }
            Event::Closed(supervisor, Err(cause)) if self.unfinished.contains_key(&supervisor) => {
                let cause = if cause.kind() == io::ErrorKind::UnexpectedEof {
                    "its supervisor has gone".into()
                } else {
                    cause.to_string()
                };
                self.lose(&[supervisor], &cause);
            }
            Event::Input(piece) => {
                let supervisors = self.input.distribute(&piece);
                self.send(supervisors, Down::Input(piece));
            }
            Event::Typed(piece, token) => self.input.queue_typed(piece, token),
            Event::Resized(size) => self.send_all(Down::Resize(size)),
            Event::InputFailed(cause) => self.give_up(&format!("cannot read the tasks' input: {cause}")),
            Event::OutputFailed(cause) => self.output_failed(&cause),
            Event::Closed(..) | Event::Flushed => {}
        }
    }

    fn admit(&mut self, knock: &pb::Knock, stream: TcpStream) {
        let caller = self.plan.secret.admits(knock).then(|| self.expected.remove(&(knock.job, knock.node.clone())));
        let Some((supervisor, outbox)) = caller.flatten() else { return };
        if self.plan.has_container(supervisor) && !knock.runs_containers && !self.stopping {
            self.give_up(&format!("{}: {NO_CONTAINERS_YET}", knock.node));
        }
        let launch = (!self.stopping).then(|| self.plan.launch(supervisor));
        let connection =
            Connection { supervisor, stream, launch, outbox, output: self.output.clone(), events: self.events.clone() };
        if let Err(cause) = connection.serve(&self.plan.secret, knock) {
            self.lose(&[supervisor], &cause.to_string());
        }
    }

    fn hear(&mut self, supervisor: usize, message: Up) {
        match message {
            Up::InputTaken(_) => return self.input.taken(supervisor),
            Up::Line(line) => self.output.line(&line),
            Up::Exit(exit) => self.task_ended(supervisor, &exit),
            Up::Ending(end) => self.ending(supervisor, &end),
            Up::Abort(abort) => self.fail(abort.rank, &abort.cause, pb::ExitStatus { code: abort.code, signal: 0 }),
            Up::Failed(_) => self.exits.raise(FAILURE),
            Up::Waiting(_) => self.fences.note_waiting(),
            Up::Joined(_) => self.fences.note_joined(),
            Up::Fence(fence) => match self.fences.enter(self.plan, supervisor, fence) {
                Ok(Some(Complete { fence, supervisors })) => self.send(supervisors, Down::Fence(fence)),
                Ok(None) => {}
                Err(cause) => self.give_up(&cause),
            },
            Up::Lookup(lookup) => {
                if let Some(answer) = self.fences.pairs.answer(supervisor, lookup) {
                    self.send_shared([supervisor], &answer);
                }
            }
            Up::Fetch(fetch) => self.route(supervisor, fetch),
            Up::Output(_) | Up::Done(_) => {}
        }
        self.fail_if_rank_is_missed();
    }

    fn fail_if_rank_is_missed(&mut self) {
        if let Some(rank) = self.fences.missing_rank().filter(|_| self.exits.count() < self.plan.tasks.len()) {
            let status = self.exits.of(rank).filter(|&status| shell_status(status) != 0).unwrap_or(FAILURE);
            self.fail(rank, &format!("ended while the other ranks wait for it; {FOR_INDEPENDENT_TASKS}"), status);
        }
    }

    fn route(&mut self, from: usize, fetch: pb::Fetch) {
        self.fences.note_fetch();
        let owner = self
            .plan
            .tasks
            .get(fetch.rank as usize)
            .map(|task| task.supervisor)
            .filter(|owner| self.unfinished.contains_key(owner));
        let (to, fetch) = self.fetches.route(from, owner, fetch);
        self.send([to], Down::Fetch(fetch));
    }

    fn task_ended(&mut self, supervisor: usize, exit: &pb::TaskExit) {
        let status = exit.status.unwrap_or_default();
        self.exits.note(supervisor, exit);
        self.fences.note_exit(exit);
        if let Some(wait) = self.options.wait_after_first {
            self.set_timer(Timer::Stragglers, wait);
        }
        if shell_status(status) == 0 {
            return;
        }
        self.set_timer(Timer::Report, REPORT_DELAY);
        if exit.stage() == RankStage::Initialised {
            self.fail(exit.rank, "failed before MPI_Finalize", status);
        } else if (self.options.kill_on_bad_exit || exit.out_of_memory) && !self.stopping {
            self.stop(false, true);
        }
    }

    fn signalled(&mut self, signal: Signal) {
        let name = &self.plan.name;
        match signal {
            Signal::SIGWINCH => self.send_all(Down::Resize(terminal::window_size())),
            Signal::SIGINT if self.options.disable_status => self.send_all(Down::Signal(signal as i32)),
            Signal::SIGINT if !self.cancelled => {
                let last = self.last_interrupt.replace(Instant::now());
                if self.options.quit_on_interrupt || last.is_some_and(|last| last.elapsed() < SECOND_INTERRUPT) {
                    self.note(&format!("sending Ctrl-C to StepId={name}"));
                    self.cancelled = true;
                    self.send_all(Down::Signal(signal as i32));
                    self.set_timer(Timer::Kill, self.kill_wait);
                } else {
                    self.output.line("srun: interrupt (one more within 1 sec to abort)");
                    for line in self.exits.survey(self.plan) {
                        self.output.line(&line);
                    }
                }
            }
            Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT => {
                self.note("forcing job termination");
                self.timers.remove(&Timer::Verdict);
                self.exits.raise(FAILURE);
                let again = std::mem::replace(&mut self.cancelled, true);
                self.stop(again, false);
            }
            _ => self.send_all(Down::Signal(signal as i32)),
        }
    }

    fn ring(&mut self, timer: Timer) {
        self.timers.remove(&timer);
        match timer {
            Timer::Report => {
                for line in self.exits.report(self.plan) {
                    self.output.line(&line);
                }
            }
            Timer::Launch => {
                let mut silent: Vec<usize> = self.expected.drain().map(|(_, (supervisor, _))| supervisor).collect();
                silent.sort_unstable();
                self.lose(&silent, NO_CALL);
            }
            Timer::Stragglers => {
                self.error(&format!(
                    "First task exited {}s ago",
                    self.options.wait_after_first.unwrap_or_default().as_secs()
                ));
                self.stop(false, false);
            }
            Timer::Kill => self.stop(true, false),
            Timer::GiveUp => self.lose(
                &self.unfinished.keys().copied().collect::<Vec<_>>(),
                "Timed out waiting for job step to complete",
            ),
            Timer::Verdict => {}
        }
    }

    fn output_failed(&mut self, cause: &io::Error) {
        let status = match cause.kind() {
            io::ErrorKind::BrokenPipe => pb::ExitStatus { code: 0, signal: Signal::SIGPIPE as u32 },
            _ => {
                crate::output::error(format_args!("cannot write the tasks' output: {cause}"));
                FAILURE
            }
        };
        self.verdict.get_or_insert(status);
        self.stop(false, false);
    }

    /// Ends the step for a cause that is no one rank's.
    fn give_up(&mut self, cause: &str) {
        self.error(cause);
        self.verdict.get_or_insert(FAILURE);
        self.stop(false, true);
    }

    /// Ends the step because of one rank.
    fn fail(&mut self, rank: u32, cause: &str, status: pb::ExitStatus) {
        if !self.stopping && !self.cancelled {
            self.ring(Timer::Report);
            self.error(&format!("{}: task {rank}: {cause}", self.plan.node_of(rank)));
            self.verdict = Some(status);
            self.stop(false, true);
        }
    }

    fn finish(&mut self, supervisor: usize) {
        self.unfinished.remove(&supervisor);
        self.input.leave_out(supervisor);
        for answer in self.fetches.left_by(supervisor) {
            self.send([answer.asker as usize], Down::Fetch(answer));
        }
    }

    fn stop(&mut self, at_once: bool, failed: bool) {
        if !self.stopping && self.exits.count() < self.plan.tasks.len() && failed {
            self.ring(Timer::Report);
            self.note(&format!("Terminating StepId={}", self.plan.name));
        }
        if self.sent_stop.is_none_or(|sent| at_once && !sent.at_once) {
            let stop = *self.sent_stop.insert(pb::StopStep { at_once, failed });
            self.send_all(Down::Stop(stop));
        }
        self.expect_end(if at_once { Duration::ZERO } else { self.kill_wait });
    }

    fn expect_end(&mut self, within: Duration) {
        self.stopping = true;
        self.set_timer(Timer::Launch, LAST_WORD);
        self.set_timer(Timer::GiveUp, within + LAST_WORD);
    }

    /// Never later than it is set for already.
    fn set_timer(&mut self, timer: Timer, after: Duration) {
        if let Some(at) = Instant::now().checked_add(after) {
            self.timers.entry(timer).and_modify(|set| *set = at.min(*set)).or_insert(at);
        }
    }

    fn send(&self, supervisors: impl IntoIterator<Item = usize>, message: Down) {
        self.send_shared(supervisors, &Arc::new(pb::ToNode { message: Some(message) }));
    }

    fn send_shared(&self, supervisors: impl IntoIterator<Item = usize>, message: &Arc<pb::ToNode>) {
        for sender in supervisors.into_iter().filter_map(|supervisor| self.unfinished.get(&supervisor)) {
            let _ = sender.send(message.clone());
        }
    }

    fn send_all(&self, message: Down) {
        self.send(self.unfinished.keys().copied(), message);
    }

    fn note(&self, text: &str) {
        if !self.options.quiet {
            self.output.line(&format!("srun: {text}"));
        }
    }

    fn error(&self, text: &str) {
        self.output.line(&format!("srun: error: {text}"));
    }
}
