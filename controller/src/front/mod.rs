//! Where each call goes first. If this controller leads, the call is served here. If another does, a command's call is
//! passed on to that one, and an agent is told to look elsewhere.

mod controllers;
mod standby;

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::{Request, Response};
use muster_proto::pb::agents_server::AgentsServer;
use muster_proto::pb::control_server::ControlServer;
use muster_proto::pb::enrolment_server::EnrolmentServer;
use muster_proto::places::Places;
use muster_proto::{MAX_MESSAGE_BYTES, pb, relay};
use tokio::sync::watch;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service};
use tonic::server::NamedService;

use self::standby::Standby;
use crate::daemon::Daemon;
use crate::service::{Services, Shared, intake, local_caller};
use crate::serving::Serving;

/// A call waits this long for an election to end, which is sooner than its caller would try again.
const WAIT_FOR_LEADER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Front(Arc<Inner>);

struct Inner {
    daemon: Arc<Daemon>,
    /// While this controller has an engine.
    own: watch::Sender<Option<Arc<Shared>>>,
    standby: Standby,
    /// By node; a controller's certificate has no name.
    watchers: Places<String>,
}

enum Route {
    Own(Arc<Shared>),
    Leader(String),
    Nobody,
}

impl Front {
    pub fn new(daemon: Arc<Daemon>) -> Self {
        Self(Arc::new(Inner {
            standby: Standby::new(daemon.clone()),
            daemon,
            own: watch::Sender::default(),
            watchers: Places::default(),
        }))
    }

    pub fn daemon(&self) -> &Arc<Daemon> {
        &self.0.daemon
    }

    pub fn open(&self, serving: &Serving) {
        self.0.own.send_replace(Some(serving.shared.clone()));
    }

    pub fn close(&self) {
        self.0.own.send_replace(None);
    }

    pub fn before<S>(&self) -> Routed<S> {
        Routed(self.clone(), PhantomData)
    }

    async fn route(&self) -> Route {
        if let Some(shared) = self.0.own.borrow().clone() {
            return Route::Own(shared);
        }
        let mut own = self.0.own.subscribe();
        let mut leadership = self.daemon().replication.leadership();
        let is_elsewhere = |now: &pb::Leadership| !now.leader.is_empty() && !now.is_sender;
        tokio::select! {
            Ok(shared) = own.wait_for(Option::is_some) => shared.clone().map_or(Route::Nobody, Route::Own),
            Ok(now) = leadership.wait_for(is_elsewhere) => Route::Leader(now.leader.clone()),
            () = tokio::time::sleep(WAIT_FOR_LEADER) => Route::Nobody,
        }
    }

    async fn serve<S: Served>(self, request: Request<Body>) -> Response<Body> {
        let is_local = local_caller(request.extensions()).is_some();
        let mut response = match self.route().await {
            Route::Own(shared) => S::serve(shared, request).await,
            Route::Leader(leader) if is_local || S::NAME == pb::enrolment_server::SERVICE_NAME => {
                self.0.standby.pass_on(&leader, request).await.unwrap_or_else(Status::into_http)
            }
            Route::Leader(leader) => Status::unavailable(format!("it is a standby, and {leader} leads")).into_http(),
            Route::Nobody => self.0.standby.without_leader(request).await,
        };
        if S::NAME == pb::agents_server::SERVICE_NAME {
            let controllers = self.daemon().replication.leadership().borrow().controllers.clone();
            if let (2.., Ok(names)) = (controllers.len(), controllers.join(",").parse()) {
                response.headers_mut().insert(relay::CONTROLLERS_HEADER, names);
            }
        }
        response
    }
}

/// A service that needs the engine.
pub trait Served: NamedService + 'static {
    fn serve(shared: Arc<Shared>, request: Request<Body>) -> impl Future<Output = Response<Body>> + Send;
}

impl Served for ControlServer<Services> {
    async fn serve(shared: Arc<Shared>, request: Request<Body>) -> Response<Body> {
        intake::serve(shared, request).await.unwrap_or_else(Status::into_http)
    }
}

impl Served for AgentsServer<Services> {
    async fn serve(shared: Arc<Shared>, request: Request<Body>) -> Response<Body> {
        let Ok(response) = Self::new(Services(shared)).max_decoding_message_size(MAX_MESSAGE_BYTES).call(request).await;
        response
    }
}

impl Served for EnrolmentServer<Services> {
    async fn serve(shared: Arc<Shared>, request: Request<Body>) -> Response<Body> {
        let Ok(response) = Self::new(Services(shared)).max_decoding_message_size(1 << 16).call(request).await;
        response
    }
}

/// The front, as the stand-in for `S`.
pub struct Routed<S>(Front, PhantomData<fn() -> S>);

impl<S> Clone for Routed<S> {
    fn clone(&self) -> Self {
        self.0.before()
    }
}

impl<S: Served> NamedService for Routed<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: Served> Service<Request<Body>> for Routed<S> {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let front = self.0.clone();
        Box::pin(async move { Ok(front.serve::<S>(request).await) })
    }
}
