//! The controllers: the way to each from this host, and what they say of each other.

use std::io::ErrorKind;

use muster_proto::client::Client;
use muster_proto::pb;
use muster_proto::tls::{self, Credentials};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Findings;
use super::host::{PATIENCE, Setup};
use crate::setup::controller_faults::{self, Fault};
use crate::view::controllers;

pub struct Outcome {
    /// There is a way to one of them, or this host does not know where they are.
    pub is_reachable: bool,
    /// Only where there are several.
    pub list: Option<pb::ControllerList>,
}

pub async fn examine(name: &str, setup: &Setup, findings: &mut Findings) -> Outcome {
    let asking = async { controllers::ask(&Client::new()?).await };
    let live = timeout(PATIENCE, asking).await.ok().and_then(Result::ok);
    let list = live.clone().filter(pb::ControllerList::are_several);
    for Fault { host, what, fix, is_problem } in list.iter().flat_map(controller_faults::find) {
        if is_problem { findings.problem(&host, what, fix) } else { findings.warning(&host, what, fix) }
    }
    let Some((known, port)) = setup.controllers.clone() else { return Outcome { is_reachable: true, list } };

    // This host's file or enrolment may be older than the list. Those that the list has as down are reported already.
    // One that has always been alone may call itself by another name than this host's for it.
    let hosts = live.as_ref().filter(|_| list.is_some() || known.len() > 1).map_or(known, |list| {
        let running = list.controllers.iter().filter(|info| info.role() != pb::ControllerRole::Down);
        running.map(|info| info.name.clone()).collect()
    });
    let visit = |host: String| {
        let credentials = setup.credentials.clone();
        tokio::spawn(async move { obstacle(&host, port, credentials.as_ref()).await })
    };
    let mut is_reachable = false;
    for visit in hosts.into_iter().map(visit).collect::<Vec<_>>() {
        match visit.await.ok().flatten() {
            Some((what, fix)) => findings.problem(name, what, fix),
            None => is_reachable = true,
        }
    }
    Outcome { is_reachable, list }
}

/// What is in the way to one controller, and the fix.
async fn obstacle(host: &str, port: u16, credentials: Option<&Credentials>) -> Option<(String, String)> {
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
            let endpoint = tls::endpoint(host, port, credentials?.to_controller()).ok()?;
            match endpoint.connect().await {
                Ok(_) => return None,
                Err(error) if tls::is_wrong_key(&error) => (
                    format!("wrong key: it is not the one that the controller {host} uses"),
                    format!("copy muster.key from {host}, or enrol with `muster join`; then restart the daemon"),
                ),
                Err(error) => (
                    format!("{host}:{port} is not a working controller ({})", tls::explain(&error)),
                    "check `controller` and `port`, and restart musterctld".into(),
                ),
            }
        }
    };
    Some((what, fix))
}
