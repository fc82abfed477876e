//! This host: its files, its daemon, and what that says of the cluster.

use std::time::Duration;

use muster_conf::Config;
use muster_proto::client::Client;
use muster_proto::pb;
use muster_proto::tls::{self, ClusterKey, Credentials, Identity};
use muster_proto::token::Enrolled;
use nix::unistd::{AccessFlags, access};
use tokio::time::timeout;

use super::{Findings, SET_CLOCKS, VERSION, now_millis, skew};

pub const PATIENCE: Duration = Duration::from_secs(5);

/// As much of this host's set-up as this user can read.
#[derive(Default)]
pub struct Setup {
    /// Their hosts, and their port.
    pub controllers: Option<(Vec<String>, u16)>,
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
                    controllers: Some((own.hosts, own.port)),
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
    if forbidden(&path) {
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
    Setup { controllers: Some((config.controller.0, config.port)), has_key: credentials.is_some(), credentials }
}

/// `is_reachable` says that there is a way to a controller.
pub async fn examine(name: &str, setup: &Setup, is_reachable: bool, findings: &mut Findings) -> Option<Overview> {
    // With no socket and nothing to start a daemon from, `setup` has said all there is to say.
    if setup.controllers.is_none() && Client::new().is_err() && !findings.0.is_empty() {
        return None;
    }
    let asked = now_millis();
    let ping = async { Client::new()?.control().ping(pb::Empty {}).await };
    let pong = match timeout(PATIENCE, ping).await {
        Ok(Ok(pong)) => pong.into_inner(),
        _ if !is_reachable => return None,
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
