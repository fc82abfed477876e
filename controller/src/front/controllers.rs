//! The `Controllers` service, which needs no engine.

use std::pin::Pin;

use hyper::http::Extensions;
use muster_proto::pb::{self, controllers_server::Controllers};
use muster_proto::tls::{Identity, peer_identity};
use muster_rest::KeyState;
use nix::unistd::geteuid;
use tokio_stream::wrappers::WatchStream;
use tokio_stream::{Stream, StreamExt};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Response, Status};

use super::Front;

/// An agent needs one, and those that it has given up linger until a ping fails.
const WATCHES_PER_NODE: usize = 64;

/// Without a leader there is no list of administrators to ask.
pub fn require_own_administrator(extensions: &Extensions) -> Result<(), Status> {
    let caller = extensions.get::<UdsConnectInfo>().and_then(|socket| socket.peer_cred);
    if caller.is_some_and(|caller| [0, geteuid().as_raw()].contains(&caller.uid())) {
        Ok(())
    } else {
        Err(Status::permission_denied("Access/permission denied: this is for root, on a controller's own host"))
    }
}

fn require_member<T>(request: &Request<T>) -> Result<(), Status> {
    if request.extensions().get::<UdsConnectInfo>().is_some() || peer_identity(request).is_some() {
        Ok(())
    } else {
        Err(Status::unauthenticated("only a certificate of the cluster opens this"))
    }
}

fn require_controller<T>(request: &Request<T>) -> Result<(), Status> {
    if peer_identity(request) == Some(Identity::Controller) {
        Ok(())
    } else {
        Err(Status::unauthenticated("only a controller's certificate opens this"))
    }
}

#[tonic::async_trait]
impl Controllers for Front {
    type WatchLeaderStream = Pin<Box<dyn Stream<Item = Result<pb::Leadership, Status>> + Send>>;

    async fn list(&self, request: Request<pb::Empty>) -> Result<Response<pb::ControllerList>, Status> {
        require_member(&request)?;
        Ok(Response::new(self.daemon().replication.list()))
    }

    async fn watch_leader(&self, request: Request<pb::Empty>) -> Result<Response<Self::WatchLeaderStream>, Status> {
        let node = match peer_identity(&request) {
            Some(Identity::Node(name)) => name,
            Some(Identity::Controller) => String::new(),
            None => return Err(Status::unauthenticated("only a certificate of the cluster opens this")),
        };
        let place = self.0.watchers.take(node, WATCHES_PER_NODE);
        let place = place.ok_or_else(|| Status::resource_exhausted("this node is watching too often"))?;
        let claims = WatchStream::new(self.daemon().replication.leadership()).map(move |claim| {
            let _held = &place;
            Ok(claim)
        });
        Ok(Response::new(Box::pin(claims)))
    }

    async fn read_file(&self, request: Request<pb::Empty>) -> Result<Response<pb::ConfigurationFile>, Status> {
        require_controller(&request)?;
        Ok(Response::new(pb::ConfigurationFile { text: self.daemon().read_own_file().await?.text }))
    }

    async fn read_token_key(&self, request: Request<pb::Empty>) -> Result<Response<pb::Chunk>, Status> {
        require_controller(&request)?;
        let data = match &*self.daemon().token_key.borrow() {
            KeyState::Ready(key) => key.bytes().into(),
            KeyState::Awaited | KeyState::Unusable(_) => Vec::new(),
        };
        Ok(Response::new(pb::Chunk { data }))
    }

    async fn go_on_alone(
        &self,
        request: Request<pb::GoOnAloneRequest>,
    ) -> Result<Response<pb::GoOnAloneReply>, Status> {
        require_own_administrator(request.extensions())?;
        let going_on = self.daemon().replication.go_on_alone(request.get_ref().is_confirmed).await;
        Ok(Response::new(pb::GoOnAloneReply { last_change_millis: going_on.map_err(Status::failed_precondition)?.0 }))
    }
}
