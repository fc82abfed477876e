//! Asking other nodes whether they still have the controller, and answering them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use muster_agent_logic::Probe;
use muster_proto::pb::peers_client::PeersClient;
use muster_proto::pb::peers_server::{Peers, PeersServer};
use muster_proto::{pb, tls};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::agent::{Event, Events};
use crate::startup::Startup;

const MAX_ASKED: usize = 8;

struct Answers(Events);

#[tonic::async_trait]
impl Peers for Answers {
    async fn has_controller(&self, _: Request<pb::Empty>) -> Result<Response<pb::PeerAnswer>, Status> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Event::PeerAsks(reply));
        let has_controller = answer.await.map_err(|_| Status::unavailable("the agent is stopping"))?;
        Ok(Response::new(pb::PeerAnswer { has_controller }))
    }
}

/// Returns the port, which for 0 is any free one.
pub fn serve(startup: &Startup, port: u16, events: Events) -> anyhow::Result<u16> {
    let everywhere: [IpAddr; 2] = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
    let addresses = if startup.trial { &[Ipv4Addr::LOCALHOST.into()][..] } else { &everywhere };
    let listener =
        TcpListener::bind(&addresses.iter().map(|&address| SocketAddr::new(address, port)).collect::<Vec<_>>()[..])?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
    let router =
        Server::builder().tls_config(startup.credentials.server())?.add_service(PeersServer::new(Answers(events)));
    let router = router.add_service(pb::examination_server::ExaminationServer::new(crate::examination::Patient));
    tokio::spawn(router.serve_with_incoming(incoming));
    Ok(port)
}

pub async fn probe(startup: Arc<Startup>, peers: Vec<String>, within: Duration) -> Probe {
    let mut asked = JoinSet::new();
    for peer in peers.into_iter().take(MAX_ASKED) {
        asked.spawn(timeout(within, ask(startup.clone(), peer)));
    }
    let controller_host_answered = match timeout(within, TcpStream::connect((&*startup.controller, startup.port))).await
    {
        Ok(Ok(_)) => true,
        Ok(Err(error)) => error.kind() == io::ErrorKind::ConnectionRefused,
        Err(_) => false,
    };
    let answers: Vec<bool> = asked.join_all().await.into_iter().flatten().flatten().collect();
    Probe { peer_answered: !answers.is_empty(), peer_has_controller: answers.contains(&true), controller_host_answered }
}

async fn ask(startup: Arc<Startup>, peer: String) -> Option<bool> {
    let peer: SocketAddr = peer.parse().ok()?;
    let endpoint =
        tls::endpoint(&peer.ip().to_canonical().to_string(), peer.port(), startup.credentials.to_peer()).ok()?;
    let answer = PeersClient::new(endpoint.connect().await.ok()?).has_controller(pb::Empty {}).await.ok()?;
    Some(answer.into_inner().has_controller)
}
