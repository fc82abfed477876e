//! The calls that a controller answers without its engine, and a standby's word for its users.

use muster_proto::pb;
use muster_proto::pb::controllers_client::ControllersClient;
use muster_proto::pb::replication_client::ReplicationClient;
use muster_proto::tls::Identity;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::site::{self, Caller, OWNER, Site};

/// The least certificate that opens a call on the port.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Opens {
    Any,
    Controllers,
    None,
}

pub const CALLS: [(&str, Opens); 10] = [
    ("List", Opens::Any),
    ("WatchLeader", Opens::Any),
    ("ReadFile", Opens::Controllers),
    ("ReadTokenKey", Opens::Controllers),
    ("GoOnAlone", Opens::None),
    ("GetStatus", Opens::Controllers),
    ("Append", Opens::Controllers),
    ("RequestVote", Opens::Controllers),
    ("InstallSnapshot", Opens::Controllers),
    ("TransferLeader", Opens::Controllers),
];

async fn call(channel: Channel, name: &str) -> Result<(), Status> {
    let mut controllers = ControllersClient::new(channel.clone());
    let mut replication = ReplicationClient::new(channel);
    let empty = pb::Empty {};
    match name {
        "List" => controllers.list(empty).await.map(drop),
        "WatchLeader" => controllers.watch_leader(empty).await.map(drop),
        "ReadFile" => controllers.read_file(empty).await.map(drop),
        "ReadTokenKey" => controllers.read_token_key(empty).await.map(drop),
        "GoOnAlone" => controllers.go_on_alone(pb::GoOnAloneRequest { is_confirmed: true }).await.map(drop),
        "GetStatus" => replication.get_status(empty).await.map(drop),
        "Append" => replication.append(pb::AppendRequest::default()).await.map(drop),
        "RequestVote" => replication.request_vote(pb::VoteRequest::default()).await.map(drop),
        "InstallSnapshot" => replication.install_snapshot(tokio_stream::empty()).await.map(drop),
        "TransferLeader" => replication.transfer_leader(pb::TransferRequest::default()).await.map(drop),
        _ => panic!("no call for {name}"),
    }
}

fn as_controller(site: &Site) -> Channel {
    site::channel(site.port, site.key.credentials(&Identity::Controller).unwrap().to_controller())
}

#[tokio::test]
async fn only_a_controller_s_certificate_opens_the_log_and_the_file() {
    let site = Site::start().await;
    // A controller that runs alone has no log, and says so to those who get that far.
    let gets_in =
        |outcome: Result<(), Status>| outcome.err().is_none_or(|status| status.message().contains("not replicating"));
    for (name, opens) in CALLS {
        for caller in Caller::ALL {
            let has_certificate = !matches!(caller, Caller::NoCertificate | Caller::OtherCluster);
            let expected = has_certificate && opens == Opens::Any;
            assert_eq!(gets_in(call(site.channel(caller), name).await), expected, "{name} by {caller:?}");
        }
        assert_eq!(gets_in(call(as_controller(&site), name).await), opens != Opens::None, "{name}");
    }
}

#[tokio::test]
async fn a_standby_s_headers_count_only_with_its_certificate() {
    let site = Site::start().await;
    let submit = async |channel, uid| {
        let mut request = site::claiming(uid, uid, site::submission(pb::JobKind::Batch, true));
        request.metadata_mut().insert("muster-standby", "b".parse().unwrap());
        pb::control_client::ControlClient::new(channel).submit(request).await.map(|reply| reply.into_inner().job)
    };
    let job = submit(as_controller(&site), OWNER).await.unwrap();
    assert_eq!(site.describe(job).await.0.uid, OWNER);
    assert_eq!(submit(site.channel(Caller::NoCertificate), 0).await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(submit(site.channel(Caller::LaunchedRoot), 0).await.unwrap_err().code(), Code::PermissionDenied);
}
