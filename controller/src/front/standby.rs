//! What a controller that does not lead does with a command's call.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::{Request, Response};
use muster_proto::places::Places;
use muster_proto::relay::{self, Relay};
use muster_proto::{pb, tls};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::Channel;

use super::controllers::require_own_administrator;
use crate::daemon::Daemon;
use crate::service::{ADDRESS_HEADER, OPEN_CALLS, STANDBY_HEADER, local_caller, stream_backup};

/// Of hosts that enrol through this controller, which are not known to be the cluster's.
const ENROLMENTS: usize = 256;
const BACKUP: &str = "/muster.v1.Control/Backup";

pub struct Standby {
    daemon: Arc<Daemon>,
    link: tokio::sync::Mutex<Option<Link>>,
    /// By uid; enrolments have none.
    open_calls: Places<Option<u32>>,
}

/// To one leader, for one term. A connection from an earlier one may have been cut.
#[derive(Clone)]
struct Link {
    leader: String,
    term: Option<pb::Term>,
    commands: Channel,
    /// It shows no certificate, so what anybody may send through it gets no rights by that.
    enrolments: Channel,
    own_address: Option<IpAddr>,
}

impl Standby {
    pub fn new(daemon: Arc<Daemon>) -> Self {
        Self { daemon, link: tokio::sync::Mutex::default(), open_calls: Places::default() }
    }

    async fn link(&self, leader: &str) -> Result<Link, Status> {
        let Daemon { replication, credentials, initial, .. } = &*self.daemon;
        let term = replication.leadership().borrow().term;
        let mut kept = self.link.lock().await;
        if let Some(link) = kept.as_ref().filter(|link| link.leader == leader && link.term == term) {
            return Ok(link.clone());
        }
        let channel = |tls| {
            let endpoint = tls::endpoint(leader, initial.port, tls);
            endpoint.map(relay::channel).map_err(|error| Status::unavailable(error.to_string()))
        };
        let link = Link {
            leader: leader.into(),
            term,
            commands: channel(credentials.to_controller())?,
            enrolments: channel(credentials.to_controller_anonymously())?,
            own_address: replication.own_address().await,
        };
        Ok(kept.insert(link).clone())
    }

    fn take_place(&self, uid: Option<u32>) -> Result<OwnedSemaphorePermit, Status> {
        let most = if uid.is_some() { OPEN_CALLS } else { ENROLMENTS };
        self.open_calls.take(uid, most).ok_or_else(|| match uid {
            Some(_) => Status::resource_exhausted(format!(
                "you have {most} calls to the controller open, the most for one user"
            )),
            None => Status::unavailable("too many hosts are enrolling at once"),
        })
    }

    /// A call from the socket or the REST API, or else an enrolment.
    pub async fn pass_on(&self, leader: &str, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        let link = self.link(leader).await?;
        let caller = local_caller(request.extensions());
        let place = Arc::new(self.take_place(caller.map(|(uid, _)| uid.0))?);
        let replication = &self.daemon.replication;
        let controller = match caller {
            None => link.enrolments,
            Some((uid, gid)) => {
                relay::vouch(&mut request, uid.0, gid.0);
                let address = link.own_address.map(|address| address.to_string()).unwrap_or_default();
                for (header, value) in [(STANDBY_HEADER, replication.own_name()), (ADDRESS_HEADER, address)] {
                    let value = value.parse().map_err(|_| Status::internal("this controller's name cannot be sent"))?;
                    request.headers_mut().insert(header, value);
                }
                link.commands
            }
        };
        let mut leadership = replication.leadership();
        let moved = Box::pin(async move { drop(leadership.wait_for(|now| now.leader != link.leader).await) });
        Ok(Relay { name: "the standby on this host", controller, moved, place }.forward(request).await)
    }

    /// A backup is never more wanted than now, so root gets one of this controller's own store.
    pub async fn without_leader(&self, request: Request<Body>) -> Response<Body> {
        let replication = &self.daemon.replication;
        if request.uri().path() == BACKUP
            && require_own_administrator(request.extensions()).is_ok()
            && let Some(copy) = replication.back_up().await
        {
            let copy = copy.map_err(|error| Status::internal(format!("cannot copy the store: {error}")));
            let mut reply = Some(copy.map(|copy| tonic::Response::new(stream_backup(copy, ()))));
            let backup = tower::service_fn(move |_: tonic::Request<pb::Empty>| {
                std::future::ready(reply.take().unwrap_or_else(|| Err(Status::internal("the backup has been sent"))))
            });
            return tonic::server::Grpc::new(tonic_prost::ProstCodec::default())
                .server_streaming(backup, request)
                .await;
        }
        let why = replication.list().why_no_leader;
        Status::unavailable(if why.is_empty() { "the controller is starting" } else { &why }).into_http()
    }
}
