//! Answers `muster doctor`, when it is run by a holder of the cluster's key.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use muster_proto::pb::examination_server::Examination;
use muster_proto::step::CHECK_PMIX_MODE;
use muster_proto::{pb, tls};
use nix::unistd::{User, geteuid};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use crate::{containers, ssh};

/// A firewall may drop packets, and a mount may hang.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_USERS: usize = 256;

#[derive(Default)]
pub struct Examinee {
    pub node: String,
    pub spool_dir: PathBuf,
}

#[tonic::async_trait]
impl Examination for Examinee {
    async fn examine(&self, request: Request<pb::ExamineRequest>) -> Result<Response<pb::ExamineReply>, Status> {
        let (Some(tls::Identity::Controller), Some(mut caller)) = (tls::peer_identity(&request), request.remote_addr())
        else {
            return Err(Status::permission_denied("only a holder of the cluster's key may examine a node"));
        };
        let time_millis = muster_model::Timestamp::from(std::time::SystemTime::now()).0;
        let request = request.into_inner();
        if request.users.len() > MAX_USERS {
            return Err(Status::invalid_argument(format!("name at most {MAX_USERS} users at a time")));
        }
        caller.set_port(u16::try_from(request.callback_port).unwrap_or_default());
        let cache_dir = containers::cache_dir(request.cache_dir.as_deref().map(Path::new), &self.node, &self.spool_dir);
        let lookups: Vec<_> = request.users.into_iter().map(|probe| tokio::spawn(user_facts(probe))).collect();
        let (callback_error, has_pmix, logind_removes_ipc, container_problem) =
            tokio::join!(call_back(caller), has_pmix(), logind_removes_ipc(), containers::problem(cache_dir, TIMEOUT));
        let ssh_problem = if request.ssh_requires_job { ssh::setup::problem(TIMEOUT).await } else { String::new() };
        let mut users = Vec::new();
        for lookup in lookups {
            users.push(lookup.await.unwrap_or_default());
        }
        let smt_active = std::fs::read("/sys/devices/system/cpu/smt/active").is_ok_and(|state| state.starts_with(b"1"));
        let version = env!("CARGO_PKG_VERSION").into();
        Ok(Response::new(pb::ExamineReply {
            version,
            time_millis,
            users,
            callback_error,
            smt_active,
            has_pmix,
            logind_removes_ipc,
            container_problem,
            ssh_problem,
        }))
    }
}

async fn call_back(caller: SocketAddr) -> String {
    match timeout(TIMEOUT, TcpStream::connect(caller)).await {
        Ok(Ok(_)) => String::new(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer".into(),
    }
}

async fn has_pmix() -> bool {
    let checking =
        Command::new(containers::beside_agent("muster-step")).arg(CHECK_PMIX_MODE).kill_on_drop(true).output();
    matches!(timeout(TIMEOUT, checking).await, Ok(Ok(output)) if output.status.success())
}

/// logind itself is asked, since it may not have read its files since they changed.
async fn logind_removes_ipc() -> bool {
    let property = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager", "RemoveIPC"];
    let asking = Command::new("busctl").arg("get-property").args(property).kill_on_drop(true).output();
    matches!(timeout(TIMEOUT, asking).await, Ok(Ok(output)) if output.stdout.trim_ascii() == b"b true")
}

async fn user_facts(probe: pb::UserProbe) -> pb::UserFacts {
    let Ok(Ok(Some(user))) = tokio::task::spawn_blocking(move || User::from_name(&probe.name)).await else {
        return pb::UserFacts::default();
    };
    let mut test = Command::new("test");
    if geteuid().is_root() {
        test.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    let looking = test.args(["-e", &probe.marker]).current_dir("/").stdin(Stdio::null()).kill_on_drop(true).status();
    let sees_marker = matches!(timeout(TIMEOUT, looking).await, Ok(Ok(status)) if status.success());
    pb::UserFacts { uid: Some(user.uid.as_raw()), sees_marker }
}

#[cfg(test)]
mod tests {
    use muster_proto::pb::examination_client::ExaminationClient;
    use muster_proto::pb::examination_server::ExaminationServer;
    use tonic::transport::Server;
    use tonic::transport::server::TcpIncoming;

    use super::*;

    #[tokio::test]
    async fn another_node_may_not_examine_this_one() {
        let folder = tempfile::tempdir().unwrap();
        let key = tls::ClusterKey::generate(&folder.path().join("key")).unwrap();
        let [node, controller] =
            [tls::Identity::Node("n1".into()), tls::Identity::Controller].map(|who| key.credentials(&who).unwrap());
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let port = incoming.local_addr().unwrap().port();
        let router = Server::builder()
            .tls_config(node.server())
            .unwrap()
            .add_service(ExaminationServer::new(Examinee::default()));
        tokio::spawn(router.serve_with_incoming(incoming));
        for (caller, refusal) in [(node, Some(tonic::Code::PermissionDenied)), (controller, None)] {
            let mut client =
                ExaminationClient::new(tls::endpoint("127.0.0.1", port, caller.to_peer()).unwrap().connect_lazy());
            let request = pb::ExamineRequest { callback_port: port.into(), ..Default::default() };
            assert_eq!(client.examine(request).await.err().map(|status| status.code()), refusal);
        }
    }
}
