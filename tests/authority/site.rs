//! A controller on loopback, stand-in agents that run nothing, and a way to call as anybody.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use muster_proto::client::Client;
use muster_proto::pb::{self, order::Order, report::Report};
use muster_proto::tls::{self, ClusterKey, Credentials, Identity};
use muster_proto::token::{self, Token};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;

pub const OWNER: u32 = 54_001;
const OPERATOR: u32 = 54_003;
const NAMED_ADMINISTRATOR: u32 = 54_004;
const CORES: usize = 512;

/// Launches one node, and leaves the request for the test to take the token from.
const PROVIDER: &str = r#"#!/bin/sh
cd "${0%/*}"
request=$(cat)
case $2 in
launch) echo "$request" >$1.part; mv $1.part $1.request; echo '{"instances":[{"node":"'$1'-1","id":"vm"}]}' >$1.list ;;
release) rm -f $1.list ;;
esac
cat $1.list 2>/dev/null || echo '{"instances":[]}'
"#;

pub type Control = pb::control_client::ControlClient<InterceptedService<Channel, Caller>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Caller {
    /// These two claim to be root.
    NoCertificate,
    OtherCluster,
    /// A node's certificate, and no user.
    AgentForNobody,
    /// These four are users for whom a login host with the cluster's key vouches.
    OtherUser,
    Owner,
    Operator,
    Administrator,
    /// Root on a host that has joined with a token.
    JoinedRoot,
    /// These four are on a launched node, where the owner and the administrator have a job.
    LaunchedRoot,
    LaunchedOwner,
    LaunchedAdministrator,
    LaunchedUserWithNoJob,
    /// Root with a certificate that once counted.
    ReleasedRoot,
    DeletedRoot,
    RevokedRoot,
}

impl Caller {
    pub const ALL: [Self; 15] = [
        Self::NoCertificate,
        Self::OtherCluster,
        Self::AgentForNobody,
        Self::ReleasedRoot,
        Self::DeletedRoot,
        Self::RevokedRoot,
        Self::LaunchedUserWithNoJob,
        Self::LaunchedRoot,
        Self::LaunchedAdministrator,
        Self::OtherUser,
        Self::LaunchedOwner,
        Self::Owner,
        Self::Operator,
        Self::Administrator,
        Self::JoinedRoot,
    ];

    /// The host whose certificate it shows.
    fn host(self) -> &'static str {
        match self {
            Self::JoinedRoot => "member",
            Self::LaunchedRoot | Self::LaunchedOwner | Self::LaunchedAdministrator | Self::LaunchedUserWithNoJob => {
                "cloud-1"
            }
            Self::ReleasedRoot => "gone-1",
            Self::DeletedRoot => "deleted",
            Self::RevokedRoot => "revoked",
            _ => "login",
        }
    }
}

impl Interceptor for Caller {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        let uid = match self {
            Self::AgentForNobody => return Ok(request),
            Self::Owner | Self::LaunchedOwner => OWNER,
            Self::OtherUser | Self::LaunchedUserWithNoJob => OWNER + 1,
            Self::Operator => OPERATOR,
            Self::LaunchedAdministrator => NAMED_ADMINISTRATOR,
            _ => 0,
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
    pub rest_port: u16,
    controller: Child,
    folder: TempDir,
    vouching: HashMap<&'static str, Channel>,
    agents: HashMap<&'static str, mpsc::UnboundedSender<Report>>,
}

pub fn claiming<T>(uid: u32, gid: u32, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("muster-uid", uid.into());
    request.metadata_mut().insert("muster-gid", gid.into());
    request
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
pub fn promotion(user: impl ToString, level: pb::AdminLevel) -> pb::EditAccountsRequest {
    let name = user.to_string();
    let user = pb::User { name: name.clone(), default_account: "root".into(), admin: level.into() };
    let association = pb::Association { account: "root".into(), user: name, shares: 1, ..Default::default() };
    let edits = [pb::account_edit::Edit::PutUser(user), pb::account_edit::Edit::PutAssociation(association)];
    pb::EditAccountsRequest { edits: edits.map(|edit| pb::AccountEdit { edit: Some(edit) }).into() }
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "waited a minute");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn channel(port: u16, tls: tonic::transport::ClientTlsConfig) -> Channel {
    tls::endpoint("127.0.0.1", port, tls).unwrap().connect_lazy()
}

impl Site {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [key, other_key] =
            ["muster.key", "other.key"].map(|name| ClusterKey::generate(&folder.path().join(name)).unwrap());
        let [port, rest_port] = [(); 2]
            .map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|free| free.local_addr().unwrap().port());
        let path = folder.path();
        let conf = folder.path().join("muster.toml");
        let provider = path.join("provider");
        std::fs::write(&provider, PROVIDER).unwrap();
        std::fs::set_permissions(&provider, std::fs::Permissions::from_mode(0o755)).unwrap();
        let launched = |group: &str| {
            format!(
                "groups.{group} = {{ max = 1, cpus = {CORES}, memory = '1T', idle_timeout = '1h', \
                 provider = {{ kind = 'command', program = {provider:?}, args = ['{group}'] }} }}"
            )
        };
        let text = format!(
            "listen = '127.0.0.1'\nport = {port}\nstate_dir = {path:?}\nrun_dir = {path:?}\nnode_timeout = '1h'\nlicenses.l.count = 1\n\
             hooks.reboot = '/bin/false'\nrest.listen = '127.0.0.1:{rest_port}'\n\
             groups.a = {{ nodes = 'n[1-2]', features = ['fast'] }}\ngroups.b.open = true\n{}\n{}\n\
             partitions.p = {{ groups = ['a', 'cloud'], default = true }}",
            launched("cloud"),
            launched("gone")
        );
        std::fs::write(&conf, text).unwrap();
        let controller = Command::new(env!("CARGO_BIN_EXE_musterctld"))
            .arg("--conf")
            .arg(conf)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let login = channel(port, key.credentials(&Identity::Node("login".into())).unwrap().to_controller());
        let vouching = HashMap::from([("login", login)]);
        let mut site = Self { key, other_key, port, rest_port, controller, folder, vouching, agents: HashMap::new() };
        until(async || site.local().ping(pb::Empty {}).await.is_ok()).await;
        for node in ["n1", "n2"] {
            let credentials = site.key.credentials(&Identity::Node(node.into())).unwrap();
            site.start_agent(node, &credentials).await;
        }
        site.local().edit_accounts(promotion(OPERATOR, pb::AdminLevel::Operator)).await.unwrap();
        site.local().edit_accounts(promotion(NAMED_ADMINISTRATOR, pb::AdminLevel::Administrator)).await.unwrap();
        site.add_enrolled_hosts().await;
        site
    }

    /// Each certificate is seen to work before it is taken away.
    async fn add_enrolled_hosts(&mut self) {
        for host in ["member", "deleted", "revoked"] {
            let credentials = self.join(host).await;
            self.vouching.insert(host, channel(self.port, credentials.to_controller()));
        }
        for node in ["cloud-1", "gone-1"] {
            let token = self.launch(node).await;
            let credentials = token.enrol("", &self.host_folder(node)).await.unwrap().credentials;
            self.start_agent(node, &credentials).await;
            self.vouching.insert(node, channel(self.port, credentials.to_controller()));
        }
        for caller in [Caller::ReleasedRoot, Caller::DeletedRoot, Caller::RevokedRoot] {
            self.as_caller(caller).ping(pb::Empty {}).await.unwrap();
        }
        self.local().delete_nodes(pb::Name { name: "deleted".into() }).await.unwrap();
        self.local().revoke_hosts(pb::Name { name: "revoked".into() }).await.unwrap();
        self.power("gone-1", pb::NodeAction::PowerDown).await;
        until(async || !self.folder.path().join("gone.list").exists()).await;
        for uid in [OWNER, NAMED_ADMINISTRATOR] {
            self.run_on("cloud-1", uid).await;
        }
    }

    async fn power(&self, node: &str, action: pb::NodeAction) {
        let request = pb::UpdateNodesRequest { nodes: node.into(), action: Some(action.into()), ..Default::default() };
        self.local().update_nodes(request).await.unwrap();
    }

    /// Has the provider asked for the one node of a group, and returns the token that it was given.
    pub async fn launch(&self, node: &str) -> Token {
        let file = self.folder.path().join(node.replace("-1", ".request"));
        let _ = std::fs::remove_file(&file);
        until(async || {
            self.power(node, pb::NodeAction::PowerUp).await;
            file.exists()
        })
        .await;
        let request: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        Token::parse(request["nodes"][0]["join_token"].as_str().unwrap(), false).unwrap()
    }

    /// A running job of this user's.
    pub async fn run_on(&self, node: &str, uid: u32) -> u32 {
        let mut submission = submission(pb::JobKind::Batch, false);
        submission.parts[0].nodelist = Some(node.into());
        let mut control = pb::control_client::ControlClient::new(self.channel(Caller::Owner));
        let job = control.submit(claiming(uid, uid, submission)).await.unwrap().into_inner().job;
        until(async || self.describe(job).await.1 == pb::JobState::Running).await;
        job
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
            _ => self.vouching[caller.host()].clone(),
        }
    }

    pub fn as_caller(&self, caller: Caller) -> Control {
        pb::control_client::ControlClient::with_interceptor(self.channel(caller), caller)
    }

    /// Names two more controllers, which never come.
    pub async fn grow(&self) {
        let conf = self.folder.path().join("muster.toml");
        let text = std::fs::read_to_string(&conf).unwrap();
        std::fs::write(conf, format!("controller = ['127.0.0.1', '127.0.0.2', '127.0.0.3']\n{text}")).unwrap();
        self.local().reconfigure(pb::Empty {}).await.unwrap();
        let client = Client::at(&self.folder.path().join("controller.sock"));
        let count = async || client.controllers().list(pb::Empty {}).await.unwrap().into_inner().controllers.len();
        until(async || count().await == 3 && self.local().ping(pb::Empty {}).await.is_ok()).await;
    }

    pub fn host_folder(&self, host: &str) -> PathBuf {
        self.folder.path().join("hosts").join(host)
    }

    pub fn join_token(&self) -> String {
        token::for_join(&self.key, &["127.0.0.1".into()], self.port, muster_model::Timestamp::NEVER)
    }

    pub async fn join(&self, name: &str) -> Credentials {
        let token = Token::parse(&self.join_token(), false).unwrap();
        token.enrol(name, &self.host_folder(name)).await.unwrap().credentials
    }

    pub async fn nodes(&self) -> Vec<pb::NodeInfo> {
        self.local().get_cluster(pb::ClusterFilter::default()).await.unwrap().into_inner().nodes
    }

    /// A job of the owner's on n1, held or else running.
    pub async fn job(&self, kind: pb::JobKind, held: bool) -> u32 {
        let job = self.as_caller(Caller::Owner).submit(submission(kind, held)).await.unwrap().into_inner().job;
        until(async || held || self.describe(job).await.1 == pb::JobState::Running).await;
        job
    }

    /// What a call could change: the request, the state, the priority and the number of steps.
    pub async fn describe(&self, job: u32) -> (pb::JobSpec, pb::JobState, u32, usize) {
        let request = pb::ListJobsRequest { filter: Some(only(job)), steps: true, ..Default::default() };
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

    async fn start_agent(&mut self, node: &'static str, credentials: &Credentials) {
        let (reports, outgoing) = mpsc::unbounded_channel();
        reports.send(Report::Greeting(pb::Empty {})).unwrap();
        let channel = channel(self.port, credentials.to_controller());
        let outgoing = UnboundedReceiverStream::new(outgoing).map(|report| pb::Report { report: Some(report) });
        let mut orders = pb::agents_client::AgentsClient::new(channel).attach(outgoing).await.unwrap().into_inner();
        let hardware = pb::Hardware {
            arch: muster_model::Arch::NATIVE.to_string(),
            cores: vec![pb::Core::default(); CORES],
            memory: 1 << 20,
            tmp_disk: 100,
            gpus: vec![pb::Gpu::default()],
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
                        Some(Report::Usage(pb::UsageReply { query: query.query, ..Default::default() }))
                    }
                    _ => None,
                };
                if let Some(answer) = answer {
                    drop(answers.send(answer));
                }
            }
        });
        self.agents.insert(node, reports);
        until(async || self.nodes().await.iter().any(|info| info.name == node && info.responding)).await;
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.controller.kill().unwrap();
        self.controller.wait().unwrap();
    }
}
