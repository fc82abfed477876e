//! Calls from hosts that have a token and no certificate yet.

use std::time::UNIX_EPOCH;

use muster_core::domain::Certificate;
use muster_core::verbs::JoinToken;
use muster_engine::requests::hosts::{EnrolHost, EnrolLaunched};
use muster_model::Timestamp;
use muster_proto::pb;
use muster_proto::pb::enrolment_server::Enrolment;
use muster_proto::token::{self, Grant};
use muster_wire::certificates;
use tonic::{Request, Response, Status};

use super::Services;

/// So many enrolments are with the engine at a time. A token that has been spent is no secret, and must not flood it.
pub const TURNS: usize = 16;

#[tonic::async_trait]
impl Enrolment for Services {
    async fn enrol(&self, request: Request<pb::EnrolRequest>) -> Result<Response<pb::EnrolReply>, Status> {
        let address = request.remote_addr().map(|address| address.ip().to_canonical());
        let request = request.into_inner();
        let now = Timestamp(UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64));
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
        };
        if let (Certificate::Joined { .. }, Some(address)) = (&certificate, address) {
            tracing::info!("host {node} has enrolled from {address}");
        }
        certificates::issue(&self.0.daemon.key, node, &certificate, &keys?).map(Response::new)
    }
}
