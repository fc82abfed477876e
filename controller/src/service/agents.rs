//! Each node's standing stream.

use std::sync::Arc;

use muster_engine::requests::hosts::Attach;
use muster_engine::{Connection, Input};
use muster_proto::pb;
use muster_proto::pb::agents_server::Agents;
use muster_proto::tls::peer_node;
use muster_wire::certificates;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Services, Streamed};

const MAX_UNSENT_ORDERS: usize = 65_536;
/// Past this many reports that the engine has not come to, an agent is read no further.
const MAX_UNREAD_REPORTS: usize = 256;

#[tonic::async_trait]
impl Agents for Services {
    type AttachStream = Streamed<pb::Order>;

    async fn attach(&self, request: Request<Streaming<pb::Report>>) -> Result<Response<Self::AttachStream>, Status> {
        let shown =
            peer_node(&request).ok_or_else(|| Status::unauthenticated("only a node's certificate opens this"))?;
        let certificate = certificates::certificate(&shown)?;
        let (orders, outgoing) = mpsc::channel(MAX_UNSENT_ORDERS);
        let still_linked = orders.downgrade();
        let head = self.0.head;
        let address = |address: std::net::SocketAddr| head.name_loopback(address.ip().to_canonical());
        let remote = request.remote_addr().map(address);
        let local = request.local_addr().map(address);
        let is_on_own_host = remote.is_none_or(|remote| remote.is_loopback() || local == Some(remote));
        let connection =
            Connection { orders, remote, local, is_on_head: is_on_own_host && head.own_address().is_none() };
        let attach = Attach { name: shown.name, certificate, connection };
        let engine = self.0.engine.clone();
        let wrap = move |link| (link, engine.tell_on_drop(Input::Detached(link)));
        let (link, detach) = self.0.engine.command_and_wrap(attach, wrap).await?;

        let engine = self.0.engine.clone();
        let mut reports = request.into_inner();
        let room = Arc::new(Semaphore::new(MAX_UNREAD_REPORTS));
        tokio::spawn(async move {
            let _detach = detach;
            while let Ok(Some(pb::Report { report })) = reports.message().await {
                let permit = room.clone().acquire_owned().await;
                if still_linked.strong_count() == 0 {
                    break;
                }
                // A kind of report from a newer agent is passed over.
                if let Some(report) = report {
                    engine.tell(Input::Report(link, report), permit);
                }
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(outgoing))))
    }
}
