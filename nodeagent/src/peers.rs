//! Probing other nodes, and answering their probes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::peers_client::PeersClient;
use muster_proto::pb::peers_server::{Peers, PeersServer};
use muster_proto::tls::{Identity, peer_identity};
use muster_proto::{pb, tls};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::events::{Event, Events};
use crate::startup::Startup;

struct Answers {
    node: String,
    events: Events,
}

#[tonic::async_trait]
impl Peers for Answers {
    async fn probe(&self, request: Request<pb::Empty>) -> Result<Response<pb::ProbeReply>, Status> {
        let Some(Identity::Node(asker)) = peer_identity(&request) else {
            return Err(Status::unauthenticated("only a node's certificate opens this"));
        };
        // The answer renews the asker's lease, so it must not leave before it is noted.
        let (noted, wait) = oneshot::channel();
        self.events.send(Event::PeerProbes(asker, noted));
        wait.await.map_err(|_| Status::unavailable("the agent is stopping"))?;
        Ok(Response::new(pb::ProbeReply { node: self.node.clone() }))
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
    let answers = PeersServer::new(Answers { node: startup.node.clone(), events });
    let router = Server::builder().tls_config(startup.credentials.server())?.add_service(answers);
    let router = router.add_service(pb::examination_server::ExaminationServer::new(crate::examination::Examinee {
        node: startup.node.clone(),
        spool_dir: startup.spool_dir.clone(),
    }));
    tokio::spawn(router.serve_with_incoming(incoming));
    Ok(port)
}

/// Returns those that answered.
pub async fn probe(startup: Arc<Startup>, peers: Vec<pb::Peer>, within: Duration) -> Vec<pb::Peer> {
    let mut asked = JoinSet::new();
    for peer in peers {
        asked.spawn(timeout(within, ask(startup.clone(), peer)));
    }
    asked.join_all().await.into_iter().flatten().flatten().collect()
}

async fn ask(startup: Arc<Startup>, peer: pb::Peer) -> Option<pb::Peer> {
    let address: SocketAddr = peer.address.parse().ok()?;
    let endpoint = tls::endpoint(&address.ip().to_string(), address.port(), startup.credentials.to_peer()).ok()?;
    let reply = PeersClient::new(endpoint.connect().await.ok()?).probe(pb::Empty {}).await.ok()?;
    // The address may have passed to another node, which the controller would not ask.
    (reply.into_inner().node == peer.node).then_some(peer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_node_is_answered_and_only_once_that_is_noted() {
        let folder = tempfile::tempdir().unwrap();
        let key = tls::ClusterKey::generate(&folder.path().join("key")).unwrap();
        let node = key.credentials(&Identity::Node("n1".into())).unwrap();
        let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
        let answers = PeersServer::new(Answers { node: "n2".into(), events: Events(sender) });
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let port = incoming.local_addr().unwrap().port();
        let router = Server::builder().tls_config(node.server()).unwrap().add_service(answers);
        tokio::spawn(router.serve_with_incoming(incoming));
        let client = |tls| PeersClient::new(tls::endpoint("127.0.0.1", port, tls).unwrap().connect_lazy());

        let controller = key.credentials(&Identity::Controller).unwrap();
        let refusal = client(controller.to_peer()).probe(pb::Empty {}).await.unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::Unauthenticated);

        let mut peer = client(node.to_peer());
        let reply = tokio::spawn(async move { peer.probe(pb::Empty {}).await });
        let Some(Event::PeerProbes(asker, noted)) = events.recv().await else { panic!("the probe was not passed on") };
        assert_eq!((&*asker, reply.is_finished()), ("n1", false));
        noted.send(()).unwrap();
        assert_eq!(reply.await.unwrap().unwrap().into_inner().node, "n2");
    }
}
