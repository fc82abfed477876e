//! The nodes: what the controller knows of each, and what each says when asked.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use muster_conf::Smt;
use muster_proto::pb::{self, Power};
use muster_proto::tls::{self, Credentials};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::host::{Overview, Setup};
use super::users::{self, Account};
use super::{Findings, SET_CLOCKS, now_millis, skew};

const AT_ONCE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(40);

/// Returns a sentence on how far the check went.
pub async fn examine(
    overview: &Overview,
    setup: &Setup,
    users: &[String],
    findings: &mut Findings,
) -> anyhow::Result<String> {
    let on: Vec<_> = overview.cluster.nodes.iter().filter(|node| node.power() == Power::On).collect();
    for node in &on {
        from_the_controller(node, overview, findings);
    }
    let Some(credentials) = setup.credentials.as_ref().filter(|_| setup.has_key) else {
        return Ok("Checked this host. To check ports, users, homes, SMT and PMIx on the nodes, run this as root on the head node.".into());
    };

    let accounts = users::prepare(users).await?;
    let listener = listen_as_srun(overview.config.srun_ports).await?;
    let request = pb::ExamineRequest {
        users: accounts.iter().map(Account::probe).collect(),
        callback_port: listener.local_addr()?.port().into(),
        cache_dir: overview.config.containers.cache_dir.as_ref().map(|folder| folder.to_string_lossy().into()),
        ssh_requires_job: false,
    };
    let accepting = tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let turns = Arc::new(Semaphore::new(AT_ONCE));
    let visit = |node: &pb::NodeInfo| {
        let ssh_requires_job = overview.config.ssh.requires_job_on(&node.name);
        let request = pb::ExamineRequest { ssh_requires_job, ..request.clone() };
        tokio::spawn(ask(node.clone(), credentials.clone(), request, Arc::clone(&turns)))
    };
    let visits: Vec<_> = on.iter().filter(|node| node.responding).map(|node| (node, visit(node))).collect();
    let count = visits.len();
    for (node, visit) in visits {
        match visit.await? {
            Ok((reply, skew)) => from_the_node(node, &reply, skew, overview, &accounts, findings),
            Err(cause) => {
                let fix = "set `peer_port`, and let that TCP port through each node's firewall; without it, the jobs of a dead node wait for an administrator";
                findings.problem(&node.name, format!("the agent's port is blocked from here ({cause})"), fix);
            }
        }
    }
    accepting.abort();
    users::clear_away(&accounts).await;
    Ok(format!("Checked this host, {count} of {} nodes that are on, and {} users.", on.len(), accounts.len()))
}

fn from_the_controller(node: &pb::NodeInfo, overview: &Overview, findings: &mut Findings) {
    let name = &node.name;
    if let Some((cause, fix)) = node.advice.split_once("; ") {
        return findings.problem(name, format!("jobs wait, because {cause}"), fix);
    }
    if !node.responding {
        return findings.problem(
            name,
            "the agent is down, or cannot reach the controller",
            "run `muster doctor` on that host",
        );
    }
    if node.drain || node.down {
        findings.warning(
            name,
            format!("out of service: {}", node.reason),
            "when that is mended, run `scontrol update NodeName=NAME State=RESUME`",
        );
    }
    if node.version != overview.version {
        let what =
            format!("versions differ: the agent is {}, and the controller is {}", node.version, overview.version);
        findings.warning(name, what, "install the same release on every host, and restart its daemons");
    }
    if !node.not_enforced.is_empty() {
        let what = "no cgroup delegation, so jobs are pinned and watched, but not confined";
        findings.warning(name, what, "boot with cgroup v2, and run musterd from its systemd units");
    }
}

fn from_the_node(
    node: &pb::NodeInfo,
    reply: &pb::ExamineReply,
    skew: Option<String>,
    overview: &Overview,
    accounts: &[Account],
    findings: &mut Findings,
) {
    let name = &node.name;
    if !reply.callback_error.is_empty() {
        let what = format!("srun's ports on this host are blocked from there ({})", reply.callback_error);
        findings.problem(
            name,
            what,
            "set `srun_ports`, and let that range through the firewall of each host where srun runs",
        );
    }
    if let Some(off) = skew {
        findings.problem(name, format!("clock skew: its clock is {off} this host's"), SET_CLOCKS);
    }
    if reply.smt_active {
        let wanted_off = overview.config.groups.get(&node.group).is_some_and(|group| group.smt == Smt::Off);
        let fix = match wanted_off {
            true => {
                "the agent switches it only while the node is idle; if it stays on, disable it in the firmware or boot with nosmt"
            }
            false => "jobs still get whole cores; to switch it off, set smt = \"off\" in the node's group",
        };
        findings.warning(name, "SMT is still on", fix);
    }
    if reply.logind_removes_ipc {
        findings.problem(
            name,
            "logind deletes the shared memory of a running job when its user logs out there",
            "put RemoveIPC=no under [Login] in /etc/systemd/logind.conf.d/99-muster.conf, and run \
             `systemctl kill --signal=HUP systemd-logind`",
        );
    }
    if let Some((cause, fix)) = reply.container_problem.split_once("; ") {
        findings.warning(name, format!("containers cannot run: {cause}"), fix);
    }
    if let Some((cause, fix)) = reply.ssh_problem.split_once("; ") {
        findings.problem(name, format!("ssh.require_job does not work: {cause}"), fix);
    }
    if !reply.has_pmix {
        findings.warning(
            name,
            "no PMIx library of 3.2 or later, so srun cannot start Open MPI programs",
            "install it: `apt install libpmix2` or `dnf install pmix`; where that is older, jobs can name \
             another in MUSTER_PMIX_LIBRARY",
        );
    }
    for (account, facts) in accounts.iter().zip(&reply.users) {
        account.compare(name, facts, findings);
    }
}

async fn listen_as_srun(ports: Option<(u16, u16)>) -> anyhow::Result<TcpListener> {
    let (first, last) = ports.unwrap_or((0, 0));
    for port in first..=last {
        for address in [std::net::Ipv6Addr::UNSPECIFIED.into(), std::net::IpAddr::from(Ipv4Addr::UNSPECIFIED)] {
            if let Ok(listener) = TcpListener::bind((address, port)).await {
                return Ok(listener);
            }
        }
    }
    None.context("every port of `srun_ports` is taken on this host; widen the range")
}

/// Returns the reply and the node's clock skew.
async fn ask(
    node: pb::NodeInfo,
    credentials: Credentials,
    request: pb::ExamineRequest,
    turns: Arc<Semaphore>,
) -> Result<(pb::ExamineReply, Option<String>), String> {
    let _turn = turns.acquire().await;
    let port = u16::try_from(node.peer_port).unwrap_or_default();
    let endpoint = tls::endpoint(&node.address, port, credentials.to_peer()).map_err(|error| error.to_string())?;
    let channel = endpoint.timeout(PATIENCE).connect().await.map_err(|error| tls::explain(&error))?;
    let asked = now_millis();
    let reply = pb::examination_client::ExaminationClient::new(channel).examine(request).await;
    let reply = reply.map_err(|status| tls::explain(&status))?.into_inner();
    let skew = skew(reply.time_millis, asked);
    Ok((reply, skew))
}
