use muster_proto::pb::order::Order;
use muster_proto::pb::{Ending, FaultKind, RunPhase, StepEnd};
use muster_proto::step::wire_key;

use super::*;

const RUN: RunKey = RunKey { job: muster_model::JobId(7), attempt: muster_model::Attempt(0) };
const TIMEOUT: Span = Span::from_secs(10);

/// A node whose prologs and epilogs take no time, and whose spool is a list.
struct Bench {
    node: Node,
    now: Timestamp,
    spool: Vec<Entry>,
    launches: usize,
    told: Vec<(Timestamp, pb::supervisor_order::Order)>,
    surroundings: Probe,
}

impl Bench {
    fn running_a_job(time_left_millis: Option<u64>) -> Self {
        let now = Timestamp::from_secs(1000);
        let node = Node::new(now, TIMEOUT, vec!["peer".into()], None);
        let mut bench =
            Self { node, now, spool: Vec::new(), launches: 0, told: Vec::new(), surroundings: Probe::default() };
        bench.feed(Input::Configured { node_timeout: TIMEOUT });
        bench.feed(Input::Order(prepare(time_left_millis)));
        bench
    }

    fn feed(&mut self, input: Input) {
        let mut actions = Vec::new();
        self.node.handle(self.now, input, &mut actions);
        self.carry_out(actions);
    }

    fn carry_out(&mut self, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Record(_, entry) => self.spool.push(entry),
                Action::Prepare(run, _) => self.feed(Input::Prepared(run, Ok(pb::Identity::default()))),
                Action::Clear(run, _) => self.feed(Input::Cleared(run, None)),
                Action::Probe { .. } => self.feed(Input::Probed(self.surroundings)),
                Action::Launch(_) => self.launches += 1,
                Action::Tell(_, _, word) => self.told.push((self.now, word)),
                _ => {}
            }
        }
    }

    fn restart(&mut self, found: Found) {
        self.node = Node::new(self.now, TIMEOUT, Vec::new(), None);
        let mut actions = Vec::new();
        self.node.recover(self.now, Found { run: RUN, entries: self.spool.clone(), ..found }, &mut actions);
        self.carry_out(actions);
        self.feed(Input::Configured { node_timeout: TIMEOUT });
        self.feed(Input::Order(prepare(None)));
    }

    /// Lets a minute pass without the controller, and returns how soon the job was told to end, and how.
    fn ended_within_a_minute(&mut self) -> Option<(Span, Ending)> {
        let start = self.now;
        while let Some(wake) = self.node.next_wake().filter(|&wake| wake - start < Span::from_mins(1)) {
            self.now = self.now.max(wake);
            self.feed(Input::Tick);
        }
        self.told.iter().find_map(|(at, word)| match word {
            pb::supervisor_order::Order::End(end) => Some((*at - start, end.ending())),
            _ => None,
        })
    }

    fn report(&mut self) -> (RunPhase, Option<FaultKind>, Vec<StepEnd>) {
        let [report] = &self.node.reports(self.now)[..] else { panic!("there is not one report") };
        (
            report.phase(),
            report.fault.as_ref().map(pb::Fault::kind),
            report.ended_steps.iter().map(|step| step.end()).collect(),
        )
    }
}

fn prepare(time_left_millis: Option<u64>) -> Order {
    let start = Some(pb::Clock { run: wire_key(RUN), time_left_millis, suspended: false });
    Order::Prepare(Box::new(pb::Prepare {
        run: wire_key(RUN),
        batch: Some(pb::Batch::default()),
        start,
        ..Default::default()
    }))
}

#[test]
fn a_one_node_job_costs_one_report() {
    let mut bench = Bench::running_a_job(None);
    assert_eq!(bench.node.reports(bench.now), []);
    bench.feed(Input::StepEnded(RUN, outcome(StepId::BATCH, StepEnd::Exited, None, bench.now)));
    assert_eq!(bench.report(), (RunPhase::Gone, None, vec![StepEnd::Exited]));
}

#[test]
fn repeated_orders_launch_nothing_twice() {
    let mut bench = Bench::running_a_job(None);
    let step = Order::LaunchStep(pb::LaunchStep { run: wire_key(RUN), ..Default::default() });
    bench.feed(Input::Order(step.clone()));
    bench.feed(Input::StepEnded(RUN, outcome(StepId(0), StepEnd::Exited, None, bench.now)));
    bench.feed(Input::Order(Order::Acknowledge(pb::Acknowledge { run: wire_key(RUN), steps: vec![0] })));
    bench.restart(Found { live_steps: vec![StepId::BATCH, StepId(0)], ..Found::default() });
    bench.feed(Input::Order(step));
    assert_eq!(bench.launches, 2);
}

#[test]
fn a_result_written_while_the_agent_was_away_is_reported() {
    for rebooted in [false, true] {
        let mut bench = Bench::running_a_job(None);
        bench.spool.push(Entry::StepEnded(outcome(StepId::BATCH, StepEnd::Exited, None, bench.now).into()));
        bench.restart(Found { rebooted, ..Found::default() });
        assert_eq!(bench.report(), (RunPhase::Gone, None, vec![StepEnd::Exited]));
    }
}

#[test]
fn a_missing_result_is_never_passed_over() {
    for (damaged, kind) in [(false, FaultKind::Lost), (true, FaultKind::Broken)] {
        let mut bench = Bench::running_a_job(None);
        bench.restart(Found { damaged, ..Found::default() });
        assert_eq!(bench.report(), (RunPhase::Gone, Some(kind), vec![StepEnd::Lost]));
        assert_eq!(bench.launches, 1);
    }
}

#[test]
fn a_step_that_cannot_start_does_not_pass_for_a_job_that_never_ran() {
    let mut bench = Bench::running_a_job(None);
    bench.feed(Input::Order(Order::LaunchStep(pb::LaunchStep { run: wire_key(RUN), ..Default::default() })));
    let cause = Some(muster_proto::step::fault(FaultKind::Node, "cannot fork"));
    bench.feed(Input::StepEnded(RUN, outcome(StepId(0), StepEnd::Lost, cause, bench.now)));
    assert_eq!(bench.report().1, Some(FaultKind::Broken));
}

#[test]
fn only_a_node_that_is_cut_off_kills_its_jobs() {
    let probe = |peer_answered, peer_has_controller, controller_host_answered| Probe {
        peer_answered,
        peer_has_controller,
        controller_host_answered,
    };
    let cases = [
        (probe(false, false, false), true),
        (probe(true, true, false), true),
        (probe(true, true, true), true),
        (probe(true, false, false), false),
        (probe(false, false, true), false),
    ];
    for (surroundings, cut_off) in cases {
        let mut bench = Bench { surroundings, ..Bench::running_a_job(None) };
        assert_eq!(bench.ended_within_a_minute(), cut_off.then_some((Span(8500), Ending::Stale)), "{surroundings:?}");
    }
}

#[test]
fn the_time_limit_holds_without_the_controller() {
    let surroundings = Probe { controller_host_answered: true, ..Probe::default() };
    let mut bench = Bench { surroundings, ..Bench::running_a_job(Some(40_000)) };
    assert_eq!(bench.ended_within_a_minute(), Some((Span(40_000), Ending::TimeLimit)));
}
