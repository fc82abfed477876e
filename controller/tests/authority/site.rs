//! A controller on loopback, two stand-in agents that run nothing, and a way to call as anybody.

use std::collections::HashMap;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use muster_proto::client::Client;
use muster_proto::pb::{self, order::Order, report::Report};
use muster_proto::tls::{self, ClusterKey, Identity};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;

pub const OWNER: u32 = 54_001;
const OPERATOR: u32 = 54_003;
const CORES: usize = 512;

pub type Control = pb::control_client::ControlClient<InterceptedService<Channel, Caller>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Caller {
    /// These two claim to be root.
    NoCertificate,
    OtherCluster,
    /// A node's certificate, and no user.
    AgentForNobody,
    /// The rest are users for whom a login host's agent vouches.
    OtherUser,
    Owner,
    Operator,
    Administrator,
}

impl Caller {
    pub const ALL: [Self; 7] = [
        Self::NoCertificate,
        Self::OtherCluster,
        Self::AgentForNobody,
        Self::OtherUser,
        Self::Owner,
        Self::Operator,
        Self::Administrator,
    ];
}

impl Interceptor for Caller {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        let uid = match self {
            Self::AgentForNobody => return Ok(request),
            Self::NoCertificate | Self::OtherCluster | Self::Administrator => 0,
            Self::Owner => OWNER,
            Self::OtherUser => OWNER + 1,
            Self::Operator => OPERATOR,
        };
        request.metadata_mut().insert("muster-uid", uid.into());
        request.metadata_mut().insert("muster-gid", uid.into());
        Ok(request)
    }
}

pub struct Site {
    pub key: ClusterKey,
    pub other_key: ClusterKey,
    pub port: u16,
    controller: Child,
    folder: TempDir,
    vouching: Channel,
    agents: HashMap<&'static str, mpsc::UnboundedSender<Report>>,
}

pub fn only(job: u32) -> pb::JobFilter {
    pb::JobFilter { jobs: vec![pb::JobSelector { id: job, ..Default::default() }], ..Default::default() }
}

pub fn submission(kind: pb::JobKind, held: bool) -> pb::SubmitRequest {
    let request = pb::JobRequest {
        nodelist: Some("n1".into()),
        hold: Some(held),
        work_dir: Some("/".into()),
        ..Default::default()
    };
    let script = if kind == pb::JobKind::Batch { "#!/bin/sh\n" } else { "" };
    pb::SubmitRequest {
        kind: kind.into(),
        parts: vec![request],
        script: script.into(),
        context: Some(Default::default()),
        ..Default::default()
    }
}

/// A user whom the host does not know goes by their number.
pub fn promotion(uid: u32, level: pb::AdminLevel) -> pb::EditAccountsRequest {
    let user = pb::User { name: uid.to_string(), default_account: "root".into(), admin: level.into() };
    let association =
        pb::Association { account: "root".into(), user: uid.to_string(), shares: 1, ..Default::default() };
    let edits = [pb::account_edit::Edit::PutUser(user), pb::account_edit::Edit::PutAssociation(association)];
    pb::EditAccountsRequest { edits: edits.map(|edit| pb::AccountEdit { edit: Some(edit) }).into() }
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "waited a minute");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

fn channel(port: u16, tls: tonic::transport::ClientTlsConfig) -> Channel {
    tls::endpoint("127.0.0.1", port, tls).unwrap().connect_lazy()
}

impl Site {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [key, other_key] =
            ["muster.key", "other.key"].map(|name| ClusterKey::generate(&folder.path().join(name)).unwrap());
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (path, conf) = (folder.path(), folder.path().join("muster.toml"));
        let text = format!(
            "listen = '127.0.0.1'\nport = {port}\nstate_dir = {path:?}\nrun_dir = {path:?}\nnode_timeout = '1h'\nlicenses.l.count = 1\n\
             groups.a.nodes = 'n[1-2]'\ngroups.b.open = true\npartitions.p = {{ groups = ['a'], default = true }}"
        );
        std::fs::write(&conf, text).unwrap();
        let controller = Command::new(env!("CARGO_BIN_EXE_musterctld"))
            .arg("--conf")
            .arg(conf)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let vouching = channel(port, key.credentials(&Identity::Node("login".into())).unwrap().to_controller());
        let mut site = Self { key, other_key, port, controller, folder, vouching, agents: HashMap::new() };
        until(async || site.local().ping(pb::Empty {}).await.is_ok()).await;
        for node in ["n1", "n2"] {
            let reports = site.agent(node).await;
            site.agents.insert(node, reports);
        }
        until(async || site.nodes().await.iter().all(|node| node.responding)).await;
        site.local().edit_accounts(promotion(OPERATOR, pb::AdminLevel::Operator)).await.unwrap();
        site
    }

    pub fn local(&self) -> muster_proto::client::Control {
        Client::at(&self.folder.path().join("controller.sock")).control()
    }

    pub fn channel(&self, caller: Caller) -> Channel {
        let node = |key: &ClusterKey| key.credentials(&Identity::Node("n1".into())).unwrap();
        match caller {
            Caller::NoCertificate => channel(self.port, node(&self.key).to_controller_anonymously()),
            // It trusts this controller, so that the refusal is the controller's.
            Caller::OtherCluster => channel(
                self.port,
                node(&self.key).to_controller_anonymously().identity(node(&self.other_key).identity()),
            ),
            _ => self.vouching.clone(),
        }
    }

    pub fn as_caller(&self, caller: Caller) -> Control {
        pb::control_client::ControlClient::with_interceptor(self.channel(caller), caller)
    }

    pub async fn join(&self, name: &str) {
        let token = muster_proto::token::for_join(&self.key, "127.0.0.1", self.port, muster_model::Timestamp::NEVER);
        muster_proto::token::enrol(&token, name).await.unwrap();
    }

    async fn nodes(&self) -> Vec<pb::NodeInfo> {
        self.local().get_cluster(pb::Empty {}).await.unwrap().into_inner().nodes
    }

    /// A job of the owner's on n1, held or else running.
    pub async fn job(&self, kind: pb::JobKind, held: bool) -> u32 {
        let job = self.as_caller(Caller::Owner).submit(submission(kind, held)).await.unwrap().into_inner().job;
        until(async || held || self.describe(job).await.1 == pb::JobState::Running).await;
        job
    }

    /// What a call could change: the request, the state, the priority and the number of steps.
    pub async fn describe(&self, job: u32) -> (pb::JobSpec, pb::JobState, u32, usize) {
        let request = pb::ListJobsRequest { filter: Some(only(job)), steps: true, details: false };
        let mut pages = self.as_caller(Caller::Administrator).list_jobs(request).await.unwrap().into_inner();
        let mut page = pages.message().await.unwrap().unwrap();
        let info = page.jobs.remove(0);
        (page.specs.remove(0), info.state(), info.priority, info.run.map_or(0, |run| run.steps.len()))
    }

    /// Returns when the controller has read the report.
    pub async fn report_ended(&self, node: &str, job: u32) {
        let result = pb::StepResult { step: u32::MAX, exit: Some(pb::ExitStatus::default()), ..Default::default() };
        let run = Some(pb::RunKey { job, attempt: 0 });
        let report =
            pb::RunReport { run, phase: pb::RunPhase::Gone.into(), ended_steps: vec![result], ..Default::default() };
        self.agents[node].send(Report::Run(report)).unwrap();
        self.agents[node].send(Report::Heartbeat(pb::Heartbeat { load: 0.0, free_memory: 77 })).unwrap();
        until(async || self.nodes().await.iter().any(|info| info.name == node && info.free_memory == 77)).await;
    }

    async fn agent(&self, node: &str) -> mpsc::UnboundedSender<Report> {
        let (reports, outgoing) = mpsc::unbounded_channel();
        reports.send(Report::Greeting(pb::Empty {})).unwrap();
        let channel = channel(self.port, self.key.credentials(&Identity::Node(node.into())).unwrap().to_controller());
        let outgoing = UnboundedReceiverStream::new(outgoing).map(|report| pb::Report { report: Some(report) });
        let mut orders = pb::agents_client::AgentsClient::new(channel).attach(outgoing).await.unwrap().into_inner();
        let hardware = pb::Hardware {
            arch: muster_model::Arch::NATIVE.to_string(),
            cores: vec![pb::Core::default(); CORES],
            memory: 1 << 20,
            ..Default::default()
        };
        let mut hello =
            Some(Box::new(pb::Hello { incarnation: "1".into(), hardware: Some(hardware), ..Default::default() }));
        let answers = reports.clone();
        tokio::spawn(async move {
            while let Ok(Some(pb::Order { order })) = orders.message().await {
                let answer = match order {
                    Some(Order::Configure(_)) => hello.take().map(Report::Hello),
                    Some(Order::Prepare(prepare)) if prepare.start.is_none() => Some(Report::Run(pb::RunReport {
                        run: prepare.run,
                        phase: pb::RunPhase::Prepared.into(),
                        ..Default::default()
                    })),
                    Some(Order::Usage(query)) => {
                        Some(Report::Usage(pb::UsageReply { query: query.query, steps: Vec::new() }))
                    }
                    _ => None,
                };
                answer.into_iter().for_each(|answer| drop(answers.send(answer)));
            }
        });
        reports
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.controller.kill().unwrap();
        self.controller.wait().unwrap();
    }
}
