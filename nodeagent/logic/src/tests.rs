use muster_proto::pb::order::Order;
use muster_proto::pb::{Ending, FaultKind, RunPhase, StepEnd};
use muster_proto::step::wire_key;

use super::*;

const RUN: RunKey = RunKey { job: muster_model::JobId(7), attempt: muster_model::Attempt(0) };
const TIMEOUT: Span = Span::from_secs(10);

/// A node whose prologs and epilogs take no time, and whose spool is a list.
struct TestNode {
    node: Node,
    now: Timestamp,
    spool: Vec<Entry>,
    launches: usize,
    told: Vec<(Timestamp, pb::supervisor_order::Order)>,
    /// So many of its peers answer.
    reachable: usize,
    /// Its terms, as they are in the spool.
    declared: pb::Lease,
}

impl TestNode {
    fn running_a_job(time_left_millis: Option<u64>) -> Self {
        Self::given(preparation(time_left_millis))
    }

    fn given(job: pb::Prepare) -> Self {
        let now = Timestamp::from_secs(1000);
        let node = Node::new(now, TIMEOUT, pb::Lease::default(), None);
        let declared = pb::Lease::default();
        let mut test = Self { node, now, spool: Vec::new(), launches: 0, told: Vec::new(), reachable: 0, declared };
        test.feed(Input::Configured { node_timeout: TIMEOUT });
        test.feed(Input::Order(Order::Prepare(Box::new(job))));
        test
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
                Action::Probe { peers, .. } => {
                    self.feed(Input::Probed(peers.into_iter().take(self.reachable).collect()))
                }
                Action::Declare(lease) => self.declared = lease,
                Action::Launch(_) => self.launches += 1,
                Action::Tell(_, _, word) => self.told.push((self.now, word)),
                _ => {}
            }
        }
    }

    /// The controller offers so many peers, of which so many answer.
    fn offer(&mut self, peers: usize, reachable: usize) {
        self.reachable = reachable;
        let candidates = (0..peers).map(|number| pb::Peer { node: format!("n{number}"), address: String::new() });
        self.feed(Input::Order(Order::Peers(pb::PeerList { candidates: candidates.collect() })));
        self.feed(Input::Tick);
    }

    fn confirm(&mut self) {
        self.feed(Input::Order(Order::ConfirmTerms(self.declared.serial)));
    }

    fn restart(&mut self, found: Found) {
        self.node = Node::new(self.now, TIMEOUT, self.declared.clone(), None);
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

fn preparation(time_left_millis: Option<u64>) -> pb::Prepare {
    let start = Some(pb::Clock { run: wire_key(RUN), time_left_millis, suspended: false });
    pb::Prepare { run: wire_key(RUN), batch: Some(pb::Batch::default()), start, ..Default::default() }
}

fn prepare(time_left_millis: Option<u64>) -> Order {
    Order::Prepare(Box::new(preparation(time_left_millis)))
}

#[test]
fn a_one_node_job_costs_one_report() {
    let mut test = TestNode::running_a_job(None);
    assert_eq!(test.node.reports(test.now), []);
    test.feed(Input::StepEnded(RUN, outcome(StepId::BATCH, StepEnd::Exited, None, test.now)));
    assert_eq!(test.report(), (RunPhase::Gone, None, vec![StepEnd::Exited]));
}

#[test]
fn a_gang_that_has_failed_is_not_reported_gone_until_the_node_has_checked_its_health() {
    for (is_gang, code, is_checked) in [(true, 1, true), (true, 0, false), (false, 1, false)] {
        let mut test = TestNode::given(pb::Prepare { is_gang, ..preparation(None) });
        let mut ended = outcome(StepId::BATCH, StepEnd::Exited, None, test.now);
        ended.result.as_mut().unwrap().exit = Some(pb::ExitStatus { code, signal: 0 });
        test.feed(Input::StepEnded(RUN, ended));
        assert_eq!(test.report().0 == RunPhase::Gone, !is_checked);
        if is_checked {
            test.feed(Input::HealthChecked(RUN));
            assert_eq!(test.report().0, RunPhase::Gone);
        }
    }
}

#[test]
fn repeated_orders_launch_nothing_twice() {
    let mut test = TestNode::running_a_job(None);
    let step = Order::LaunchStep(pb::LaunchStep { run: wire_key(RUN), ..Default::default() }.into());
    test.feed(Input::Order(step.clone()));
    test.feed(Input::StepEnded(RUN, outcome(StepId(0), StepEnd::Exited, None, test.now)));
    test.feed(Input::Order(Order::Acknowledge(pb::Acknowledge { run: wire_key(RUN), steps: vec![0] })));
    test.restart(Found { live_steps: vec![StepId::BATCH, StepId(0)], ..Found::default() });
    test.feed(Input::Order(step));
    assert_eq!(test.launches, 2);
}

#[test]
fn a_result_written_while_the_agent_was_away_is_reported() {
    for rebooted in [false, true] {
        let mut test = TestNode::running_a_job(None);
        test.spool.push(Entry::StepEnded(outcome(StepId::BATCH, StepEnd::Exited, None, test.now).into()));
        test.restart(Found { rebooted, ..Found::default() });
        assert_eq!(test.report(), (RunPhase::Gone, None, vec![StepEnd::Exited]));
    }
}

#[test]
fn a_missing_result_is_never_passed_over() {
    for (damaged, kind) in [(false, FaultKind::Lost), (true, FaultKind::Broken)] {
        let mut test = TestNode::running_a_job(None);
        test.restart(Found { damaged, ..Found::default() });
        assert_eq!(test.report(), (RunPhase::Gone, Some(kind), vec![StepEnd::Lost]));
        assert_eq!(test.launches, 1);
    }
}

#[test]
fn a_step_that_cannot_start_does_not_pass_for_a_job_that_never_ran() {
    let mut test = TestNode::running_a_job(None);
    test.feed(Input::Order(Order::LaunchStep(pb::LaunchStep { run: wire_key(RUN), ..Default::default() }.into())));
    let cause = Some(muster_proto::step::fault(FaultKind::Node, "cannot fork"));
    test.feed(Input::StepEnded(RUN, outcome(StepId(0), StepEnd::Lost, cause, test.now)));
    assert_eq!(test.report().1, Some(FaultKind::Broken));
}

const FENCED: Option<(Span, Ending)> = Some((Span(8500), Ending::Stale));

#[test]
fn a_node_carries_on_while_it_reaches_half_of_itself_and_its_witnesses() {
    let cases = [
        (0, 0, None),
        (1, 0, None),
        (2, 0, FENCED),
        (2, 1, None),
        (3, 0, FENCED),
        (3, 1, None),
        (8, 3, FENCED),
        (8, 4, None),
    ];
    for (witnesses, reachable, ending) in cases {
        let mut test = TestNode::running_a_job(None);
        test.offer(witnesses, witnesses);
        test.confirm();
        test.reachable = reachable;
        assert_eq!(test.ended_within_a_minute(), ending, "{reachable} of {witnesses}");
    }
}

#[test]
fn peers_behind_a_firewall_do_not_become_witnesses() {
    let mut test = TestNode::running_a_job(None);
    test.offer(8, 0);
    test.confirm();
    assert_eq!(test.ended_within_a_minute(), None);
}

#[test]
fn former_terms_hold_until_the_controller_has_the_new_ones_and_outlast_the_agent() {
    for (is_confirmed, ending) in [(false, FENCED), (true, None)] {
        let mut test = TestNode::running_a_job(None);
        test.offer(3, 3);
        test.confirm();
        test.offer(0, 0);
        if is_confirmed {
            test.confirm();
        }
        test.restart(Found { live_steps: vec![StepId::BATCH], ..Found::default() });
        test.told.clear();
        assert_eq!(test.ended_within_a_minute(), ending);
    }
}

#[test]
fn a_script_that_a_dead_agent_had_yet_to_launch_waits_for_the_controller() {
    let mut test = TestNode::running_a_job(None);
    test.spool.retain(|entry| !matches!(entry, Entry::StepStarted(_)));
    test.launches = 0;
    test.restart(Found::default());
    assert_eq!(test.launches, 0);
    test.feed(Input::Order(Order::Adjust(pb::Clock { run: wire_key(RUN), ..Default::default() })));
    assert_eq!(test.launches, 1);
}

#[test]
fn the_time_limit_holds_without_the_controller() {
    let mut test = TestNode::running_a_job(Some(40_000));
    assert_eq!(test.ended_within_a_minute(), Some((Span(40_000), Ending::TimeLimit)));
}

#[test]
fn sessions_share_one_supervisor_of_which_the_controller_hears_nothing() {
    let mut test = TestNode::running_a_job(None);
    test.feed(Input::Login(RUN));
    test.restart(Found { live_steps: vec![StepId::BATCH, StepId::SESSIONS], ..Found::default() });
    test.feed(Input::Login(RUN));
    assert_eq!(test.launches, 2);

    let mut actions = Vec::new();
    test.feed(Input::Disconnected);
    test.node.handle(test.now, Input::Configured { node_timeout: TIMEOUT }, &mut actions);
    let Some(Action::Hello(runs)) = actions.first() else { panic!("there is no hello") };
    assert_eq!((&runs[0].running_steps[..], runs[0].receipts.as_ref().unwrap().next_step), (&[StepId::BATCH.0][..], 0));

    test.feed(Input::StepEnded(RUN, outcome(StepId::BATCH, StepEnd::Exited, None, test.now)));
    assert_eq!(test.report(), (RunPhase::Ending, None, vec![StepEnd::Exited]));
    test.feed(Input::Login(RUN));
    test.feed(Input::StepEnded(RUN, outcome(StepId::SESSIONS, StepEnd::Exited, None, test.now)));
    assert_eq!((test.launches, test.report()), (2, (RunPhase::Gone, None, vec![StepEnd::Exited])));
}

#[test]
fn a_job_outlives_the_supervisor_of_its_sessions() {
    let mut test = TestNode::running_a_job(None);
    test.feed(Input::Login(RUN));
    test.restart(Found { live_steps: vec![StepId::BATCH], ..Found::default() });
    assert_eq!(test.report(), (RunPhase::Started, None, vec![]));
    test.feed(Input::Login(RUN));
    assert_eq!(test.launches, 3);
}
