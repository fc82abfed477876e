//! Many agents in one process: the real logic on real connections, with scripts that only take time and simulated steps.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use muster_agent_logic::{Action, Input, Launch, Node};
use muster_model::{Span, Timestamp};
use muster_proto::pb;
use muster_proto::pb::agents_client::AgentsClient;
use muster_proto::pb::order::Order;
use muster_proto::pb::report::Report;
use muster_proto::step::wire_key;
use muster_proto::tls::{self, Identity};
use muster_sim::dice::Dice;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;

use crate::daemon::{Daemon, until};
use crate::supervisor::Trial;

/// As the real agent's longest pause between two tries.
const REDIAL_MILLIS: u64 = 1000;

#[derive(Default)]
pub struct Tally {
    /// Streams on which the controller has answered a heartbeat, and so has taken in the hello before it.
    pub registered: AtomicU64,
    /// Nodes on which a run has started.
    pub started: AtomicU64,
    pub scripts_ended: AtomicU64,
    /// When a node last started a run.
    pub last_start: Mutex<Option<Instant>>,
    /// What the next step does.
    trial: Mutex<Option<Arc<Trial>>>,
}

pub struct Fleet {
    pub tally: Arc<Tally>,
    nodes: u32,
    _runtime: tokio::runtime::Runtime,
}

struct Agent {
    name: String,
    logic: Node,
    origin: Instant,
    cpus: u32,
    script_time: Duration,
    tally: Arc<Tally>,
    inputs: UnboundedSender<Input>,
}

impl Fleet {
    /// They begin to dial when this returns.
    pub fn start(daemon: &Daemon, nodes: u32, cpus: u32, script_time: Duration) -> anyhow::Result<Self> {
        let key = daemon.key()?;
        let tally = Arc::new(Tally::default());
        let endpoint = |number| {
            anyhow::Ok(tls::endpoint(
                "127.0.0.1",
                daemon.port,
                key.credentials(&Identity::Node(format!("n{number}")))?.to_controller(),
            )?)
        };
        let endpoints: Vec<Endpoint> = (1..=nodes).map(endpoint).collect::<Result<_, _>>()?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        for (number, endpoint) in (1..).zip(endpoints) {
            runtime.spawn(serve(endpoint, number, cpus, script_time, tally.clone()));
        }
        Ok(Self { tally, nodes, _runtime: runtime })
    }

    /// Waits until all have registered, and the controller has done what follows from that, like giving out witnesses.
    pub fn settle(&self, daemon: &Daemon) -> anyhow::Result<()> {
        until("the agents", || self.tally.registered.load(Relaxed) >= self.nodes.into())?;
        daemon.await_rest()
    }

    pub fn expect(&self, trial: Arc<Trial>) {
        *self.tally.trial.lock().unwrap_or_else(PoisonError::into_inner) = Some(trial);
    }
}

async fn serve(endpoint: Endpoint, number: u64, cpus: u32, script_time: Duration, tally: Arc<Tally>) {
    let (inputs, mut inbox) = unbounded_channel();
    let logic = Node::new(Timestamp(0), Span::from_secs(120), pb::Lease::default(), None);
    let mut dice = Dice::new(number);
    let mut agent =
        Agent { name: format!("n{number}"), logic, origin: Instant::now(), cpus, script_time, tally, inputs };
    loop {
        let (reports, outgoing) = unbounded_channel();
        let _ = reports.send(pb::Report { report: Some(Report::Greeting(pb::Empty {})) });
        let attach = async {
            AgentsClient::new(endpoint.connect().await.ok()?).attach(UnboundedReceiverStream::new(outgoing)).await.ok()
        };
        if let Some(mut orders) = attach.await.map(tonic::Response::into_inner) {
            let mut is_registered = false;
            loop {
                let wake = agent.origin
                    + Duration::from_millis(agent.logic.next_wake().map_or(u32::MAX.into(), |at| at.0.unsigned_abs()));
                let input = tokio::select! {
                    order = orders.message() => match order.ok().flatten().and_then(|message| message.order) {
                        Some(Order::Configure(_)) => Input::Configured { node_timeout: Span::from_secs(120) },
                        Some(order) => Input::Order(order),
                        None => break,
                    },
                    Some(input) = inbox.recv() => input,
                    () = tokio::time::sleep_until(wake.into()) => Input::Tick,
                };
                if matches!(input, Input::Order(Order::Heard(_))) && !std::mem::replace(&mut is_registered, true) {
                    agent.tally.registered.fetch_add(1, Relaxed);
                }
                for report in agent.handle(input) {
                    let _ = reports.send(pb::Report { report: Some(report) });
                }
            }
            agent.handle(Input::Disconnected);
        }
        tokio::time::sleep(Duration::from_millis(dice.below(REDIAL_MILLIS))).await;
    }
}

impl Agent {
    fn supervise(&self, launch: Launch) {
        let trial = self.tally.trial.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let Some((trial, step)) = trial.zip(launch.step) else { return };
        let order = pb::Supervise { run: wire_key(launch.run), node: self.name.clone(), ..Default::default() };
        let inputs = self.inputs.clone();
        let origin = self.origin;
        tokio::spawn(async move {
            trial.supervise(&order, &step).await;
            let result = Some(pb::StepResult { step: step.step, ..Default::default() });
            let outcome = pb::StepOutcome { result, ended_at: origin.elapsed().as_millis() as i64, fault: None };
            inputs.send(Input::StepEnded(launch.run, outcome)).is_ok()
        });
    }

    fn handle(&mut self, first: Input) -> Vec<Report> {
        let now = Timestamp(self.origin.elapsed().as_millis() as i64);
        let mut inputs = vec![first];
        let mut reports = Vec::new();
        while let Some(input) = inputs.pop() {
            let mut actions = Vec::new();
            self.logic.handle(now, input, &mut actions);
            for action in actions {
                match action {
                    Action::Hello(runs) => {
                        let hardware = pb::Hardware {
                            cores: vec![pb::Core::default(); self.cpus as usize],
                            memory: 16_384,
                            ..Default::default()
                        };
                        reports.push(Report::Hello(Box::new(pb::Hello {
                            hardware: Some(hardware),
                            runs,
                            peer_port: 1,
                            ..Default::default()
                        })));
                    }
                    Action::Heartbeat => reports.push(Report::Heartbeat(pb::Heartbeat::default())),
                    Action::Probe { peers, .. } => inputs.push(Input::Probed(peers)),
                    Action::Declare(lease) => reports.push(Report::Lease(lease)),
                    Action::Prepare(run, _) => inputs.push(Input::Prepared(run, Ok(pb::Identity::default()))),
                    Action::Clear(run, _) => inputs.push(Input::Cleared(run, None)),
                    Action::Record(_, muster_agent_logic::Entry::Clock(_)) => {
                        self.tally.started.fetch_add(1, Relaxed);
                        *self.tally.last_start.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
                    }
                    Action::Launch(launch) if launch.step.is_some() => self.supervise(launch),
                    Action::Launch(launch) => {
                        let inputs = self.inputs.clone();
                        let tally = self.tally.clone();
                        let time = self.script_time;
                        let result = pb::StepResult { step: launch.step_id().0, ..Default::default() };
                        let outcome = pb::StepOutcome {
                            result: Some(result),
                            ended_at: now.0 + time.as_millis() as i64,
                            fault: None,
                        };
                        tokio::spawn(async move {
                            tokio::time::sleep(time).await;
                            tally.scripts_ended.fetch_add(1, Relaxed);
                            inputs.send(Input::StepEnded(launch.run, outcome)).is_ok()
                        });
                    }
                    _ => {}
                }
            }
        }
        reports.extend(self.logic.reports(now).into_iter().map(Report::Run));
        reports
    }
}
