//! This host: its files, its daemon and its way to the controller.

use std::io::ErrorKind;
use std::time::Duration;

use muster_conf::Config;
use muster_proto::client::Client;
use muster_proto::pb;
use muster_proto::tls::{self, ClusterKey, Credentials, Identity};
use muster_proto::token::Enrolled;
use nix::unistd::{AccessFlags, access};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Findings, SET_CLOCKS, VERSION, now_millis, skew};

const PATIENCE: Duration = Duration::from_secs(5);

/// As much of this host's set-up as this user can read.
#[derive(Default)]
pub struct Setup {
    pub controller: Option<(String, u16)>,
    pub credentials: Option<Credentials>,
    /// The credentials are from the cluster's key, so nodes will answer them.
    pub has_key: bool,
}

/// The cluster as the controller has it.
pub struct Overview {
    pub cluster: pb::Cluster,
    pub config: Config,
    pub accounts: pb::Accounts,
    pub version: String,
}

pub fn setup(name: &str, findings: &mut Findings) -> Setup {
    let path = muster_conf::default_path();
    let forbidden = |path: &std::path::Path| access(path, AccessFlags::R_OK) == Err(nix::errno::Errno::EACCES);
    if !path.exists() {
        let folder = path.with_file_name("");
        match Enrolled::load(&folder) {
            Ok(Some(own)) => {
                return Setup {
                    controller: Some((own.hosts[0].clone(), own.port)),
                    credentials: Some(own.credentials),
                    has_key: false,
                };
            }
            Ok(None) if Client::new().is_err() => {
                let fix = "run `muster init` on the head node, and the `muster join` that it prints on the others";
                findings.problem(name, format!("not set up: there is no {} and no enrolment", path.display()), fix);
            }
            Err(error) if !forbidden(&folder.join(Enrolled::FILE)) => {
                findings.problem(name, error.to_string(), "join again")
            }
            _ => {}
        }
        return Setup::default();
    }
    let config = match muster_conf::load(&path) {
        Ok(loaded) => loaded.config,
        Err(error) => {
            findings.problem(name, error.to_string(), "correct the file, and run `muster check`");
            return Setup::default();
        }
    };
    let key_file = config.key_file.filter(|file| !forbidden(file));
    let credentials = key_file.and_then(|file| {
        let made = ClusterKey::load(&file).and_then(|key| key.credentials(&Identity::Controller));
        made.inspect_err(|error| findings.problem(name, error.to_string(), "then restart this host's daemons")).ok()
    });
    Setup { controller: Some((config.controller[0].clone(), config.port)), has_key: credentials.is_some(), credentials }
}

pub async fn examine(name: &str, setup: &Setup, findings: &mut Findings) -> Option<Overview> {
    let mut reachable = true;
    if let Some((host, port)) = &setup.controller {
        reachable = way_to_controller(name, host, *port, setup.credentials.as_ref(), findings).await;
    }
    // With no socket and nothing to start a daemon from, `setup` has said all there is to say.
    if setup.controller.is_none() && Client::new().is_err() && !findings.0.is_empty() {
        return None;
    }
    let asked = now_millis();
    let ping = async { Client::new()?.control().ping(pb::Empty {}).await };
    let pong = match timeout(PATIENCE, ping).await {
        Ok(Ok(pong)) => pong.into_inner(),
        _ if !reachable => return None,
        failure => {
            let cause = failure.ok().and_then(Result::err).map_or("no answer".into(), |status| tls::explain(&status));
            let fix = "run `systemctl start musterd` (musterctld on the head node); `journalctl -u musterd` says why it stopped";
            findings.problem(name, format!("this host's daemon is down ({cause})"), fix);
            return None;
        }
    };
    if let Some(off) = skew(pong.time_millis, asked) {
        findings.problem(name, format!("clock skew: the controller's clock is {off} this host's"), SET_CLOCKS);
    }
    if pong.version != VERSION {
        let what = format!("versions differ: the commands here are {VERSION}, and the controller is {}", pong.version);
        findings.warning(name, what, "install the same release on every host, and restart its daemons");
    }
    let overview = async {
        let mut control = Client::new().ok()?.control();
        let cluster = control.get_cluster(pb::ClusterFilter::without_reservations()).await.ok()?.into_inner();
        let text = control.get_settings(pb::Empty {}).await.ok()?.into_inner().text;
        Some(Overview {
            cluster,
            accounts: muster_proto::site::read_accounts(control, pb::AccountsFilter::all_qos())
                .await
                .ok()?
                .into_inner(),
            config: muster_conf::parse(&text, "").map(|loaded| loaded.config).unwrap_or_default(),
            version: pong.version,
        })
    };
    let overview = timeout(PATIENCE * 4, overview).await.ok().flatten();
    if overview.is_none() {
        findings.problem(
            name,
            "the controller does not describe the cluster",
            "see `journalctl -u musterctld` on the head node",
        );
    }
    overview
}

async fn way_to_controller(
    name: &str,
    host: &str,
    port: u16,
    credentials: Option<&Credentials>,
    findings: &mut Findings,
) -> bool {
    let blocked = |cause: String| {
        (
            format!("port {port} of the controller {host} is blocked from here ({cause})"),
            format!("check that {host} is on, and let TCP port {port} through its firewall"),
        )
    };
    let resolves = timeout(PATIENCE, tokio::net::lookup_host((host, port))).await.is_ok_and(|found| found.is_ok());
    let (what, fix) = match timeout(PATIENCE, TcpStream::connect((host, port))).await {
        _ if !resolves => (
            format!("the controller's name, {host}, is not known here"),
            "add it to /etc/hosts, or set `controller` to its address".into(),
        ),
        Err(_) => blocked("no answer".into()),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => (
            format!("the controller is down: nothing listens at {host}:{port}"),
            format!("on {host}, run `systemctl start musterctld`; if it is running, a firewall rejects the port"),
        ),
        Ok(Err(error)) => blocked(error.to_string()),
        Ok(Ok(_)) => {
            let Some(endpoint) = credentials.and_then(|own| tls::endpoint(host, port, own.to_controller()).ok()) else {
                return true;
            };
            match endpoint.connect().await {
                Ok(_) => return true,
                Err(error) if tls::is_wrong_key(&error) => (
                    "wrong key: it is not the one that the controller uses".into(),
                    format!("copy muster.key from {host}, or enrol with `muster join`; then restart the daemon"),
                ),
                Err(error) => (
                    format!("{host}:{port} is not a working controller ({})", tls::explain(&error)),
                    "check `controller` and `port`, and restart musterctld".into(),
                ),
            }
        }
    };
    findings.problem(name, what, fix);
    false
}
