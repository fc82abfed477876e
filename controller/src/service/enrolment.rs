//! Calls from hosts that have a token and no certificate yet.

use std::time::SystemTime;

use muster_core::domain::Certificate;
use muster_core::verbs::JoinToken;
use muster_engine::requests::hosts::{EnrolHost, EnrolLaunched, RedeemToken};
use muster_model::Timestamp;
use muster_proto::pb;
use muster_proto::pb::enrolment_server::Enrolment;
use muster_proto::tls::ClusterKey;
use muster_proto::token::{self, Grant};
use muster_wire::certificates;
use tonic::{Request, Response, Status};

use super::{Services, Shared};

/// So many enrolments are with the engine at a time. A token that has been spent is no secret, and must not flood it.
pub const TURNS: usize = 16;

#[tonic::async_trait]
impl Enrolment for Services {
    async fn enrol(&self, request: Request<pb::EnrolRequest>) -> Result<Response<pb::EnrolReply>, Status> {
        let address = request.remote_addr().map(|address| address.ip().to_canonical());
        let request = request.into_inner();
        let now = Timestamp::from(SystemTime::now());
        let grant = token::verify(&self.0.daemon.key, &request, now)?;
        let _turn = self.0.enrolment_turns.acquire().await;

        let keys = certificates::offered_keys(&request);
        let (node, certificate) = match grant {
            Grant::Launch { node, launch } => {
                let launch = certificates::launch_token(&launch)?;
                let enrol = EnrolLaunched { node: node.clone(), launch, keys: keys.clone()? };
                (node, self.0.engine.command(enrol).await?)
            }
            Grant::Join { id, expires } => {
                let token = JoinToken { id: id.into(), expires, is_exposed: !request.is_token_private };
                let keys = token::check_name(&request.node).and(keys.clone());
                let enrol = EnrolHost { name: request.node.clone(), token, keys };
                (request.node, self.0.engine.command(enrol).await?)
            }
            Grant::Controller { name, id, expires } => {
                let token = JoinToken { id: id.into(), expires, is_exposed: !request.is_token_private };
                let files = controller_files(&self.0, &name, token, request.is_for_controller).await?;
                let from = address.map(|address| format!(", through {address}")).unwrap_or_default();
                tracing::warn!("the cluster's key has been given to controller {name}{from}");
                return Ok(Response::new(pb::EnrolReply { controller_files: Some(files), ..Default::default() }));
            }
        };
        if let (Certificate::Joined { .. }, Some(address)) = (&certificate, address) {
            tracing::info!("host {node} has enrolled from {address}");
        }
        certificates::issue(&self.0.daemon.key, node, &certificate, &keys?).map(Response::new)
    }
}

/// A refusal leaves a private token unspent, so it can be tried again when the cause is mended.
async fn controller_files(
    shared: &Shared,
    name: &str,
    token: JoinToken,
    is_wanted: bool,
) -> Result<pb::ControllerFiles, Status> {
    let refuse = |cause: String| Err(Status::permission_denied(cause));
    if token.is_exposed {
        shared.engine.command(RedeemToken(token)).await?;
        return refuse(format!(
            "a controller's token is never accepted from a command line, where others can read it, and this one is now \
             spent; run `muster token --controller {name}`, and then its line as it is printed"
        ));
    }
    if !is_wanted {
        return refuse(format!("it is for making {name} a controller, which only `muster join` does"));
    }
    let configuration = shared.configuration.borrow().clone();
    let controllers = &configuration.config.controller;
    if !controllers.are_several() || !controllers.iter().any(|host| host == name) {
        return refuse(format!(
            "{name} is not among several controllers in the configuration in force, which has {controllers}; add it to \
             `controller`, and run `scontrol reconfigure`"
        ));
    }
    let list = shared.daemon.replication.list();
    if list.controllers.iter().any(|info| info.name == name && info.role() != pb::ControllerRole::Down) {
        return refuse(format!("controller {name} is running, so it has the key already"));
    }
    let key = read_key(shared).await?;
    shared.engine.command(RedeemToken(token)).await?;
    Ok(pb::ControllerFiles { key, configuration: configuration.text })
}

/// The daemon keeps only what it has derived from the file.
async fn read_key(shared: &Shared) -> Result<Vec<u8>, Status> {
    let daemon = shared.daemon.clone();
    let read = move || {
        let path = daemon.initial.key_file.as_deref()?;
        let is_in_use = certificates::authority(&ClusterKey::load(path).ok()?) == certificates::authority(&daemon.key);
        std::fs::read(path).ok().filter(|_| is_in_use)
    };
    tokio::task::spawn_blocking(read).await.ok().flatten().ok_or_else(|| {
        Status::permission_denied("the leader's key file is gone, or is not the key that it runs with; put that back")
    })
}
