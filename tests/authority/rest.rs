//! Every route of the REST API against every kind of caller.

use std::collections::BTreeSet;

use muster_proto::pb;
use nix::unistd::User;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Needs::{self, *};
use crate::allows;
use crate::site::{self, Caller, Site};

/// Users that any Linux host has.
const OWNER: &str = "daemon";
const OPERATOR: &str = "bin";
const OTHER: &str = "nobody";

/// Each route, who may use it, and a request. `JOB` is a running job of the owner's, and each `NEW` the same new name.
const ROUTES: &[(&str, Needs, &str, &str)] = &[
    ("GET slurm/ping/", Reader, "", ""),
    ("GET slurm/diag/", Reader, "", ""),
    ("GET slurm/conf", Reader, "", ""),
    ("GET slurm/reconfigure/", Administrator, "", ""),
    ("GET slurm/licenses/", Reader, "", ""),
    ("GET slurm/shares", Reader, "", ""),
    ("POST slurm/job/submit", AnyUser, "", SUBMISSION),
    ("GET slurm/jobs/", Reader, "", ""),
    ("GET slurm/jobs/state/", Reader, "", ""),
    ("GET slurm/job/{job_id}", Reader, "JOB", ""),
    ("POST slurm/job/{job_id}", OwnerOrOperator, "JOB", r#"{"comment": "NEW"}"#),
    ("POST slurm/job/{job_id}", OwnerOrAdministrator, "JOB", r#"{"name": "NEW"}"#),
    ("POST slurm/job/{job_id}", Operator, "JOB", r#"{"admin_comment": "NEW"}"#),
    ("DELETE slurm/job/{job_id}", OwnerOrOperator, "JOB", ""),
    ("DELETE slurm/jobs/", OwnerOrOperator, "", r#"{"jobs": ["JOB"]}"#),
    ("GET slurm/job/{job_id}/requeue", OwnerOrOperator, "JOB", ""),
    ("POST slurm/jobs/requeue", OwnerOrOperator, "", r#"{"jobs": ["JOB"]}"#),
    ("GET slurm/nodes/", Reader, "", ""),
    ("POST slurm/nodes/", Administrator, "", r#"{"name": ["n2"], "comment": "NEW"}"#),
    ("GET slurm/node/{node_name}", Reader, "n2", ""),
    ("POST slurm/node/{node_name}", Administrator, "n2", r#"{"comment": "NEW"}"#),
    ("DELETE slurm/node/{node_name}", Administrator, "member", ""),
    ("GET slurm/partitions/", Reader, "", ""),
    (
        "POST slurm/partitions/",
        Administrator,
        "",
        r#"{"partitions": [{"name": "NEW", "nodes": {"configured": "n2"}}]}"#,
    ),
    ("GET slurm/partition/{partition_name}", Reader, "p", ""),
    ("DELETE slurm/partition/{partition_name}", Administrator, "NEW", ""),
    ("GET slurm/reservations/", Reader, "", ""),
    ("POST slurm/reservation", Operator, "", RESERVATION),
    ("GET slurm/reservation/{reservation_name}", Reader, "NEW", ""),
    ("POST slurm/reservations/", Operator, "", r#"{"reservations": [{"name": "NEW", "duration": 2}]}"#),
    ("DELETE slurm/reservation/{reservation_name}", Operator, "NEW", ""),
    ("GET slurmdb/ping/", Reader, "", ""),
    ("GET slurmdb/clusters/", Reader, "", ""),
    ("GET slurmdb/cluster/{cluster_name}", Reader, "muster", ""),
    ("GET slurmdb/tres/", Reader, "", ""),
    ("GET slurmdb/jobs/", Reader, "", ""),
    ("GET slurmdb/job/{job_id}", Reader, "JOB", ""),
    ("GET slurmdb/accounts/", Reader, "", ""),
    ("POST slurmdb/accounts/", Operator, "", r#"{"accounts": [{"name": "NEW"}]}"#),
    ("POST slurmdb/accounts_association/", Operator, "", r#"{"association_condition": {"accounts": ["NEW-2"]}}"#),
    ("GET slurmdb/account/{account_name}", Reader, "root", ""),
    ("DELETE slurmdb/account/{account_name}", Operator, "NEW-2", ""),
    ("GET slurmdb/users/", Reader, "", ""),
    ("POST slurmdb/users/", Operator, "", r#"{"users": [{"name": "NEW", "default": {"account": "root"}}]}"#),
    (
        "POST slurmdb/users/",
        Administrator,
        "",
        r#"{"users": [{"name": "NEW", "administrator_level": ["Administrator"]}]}"#,
    ),
    (
        "POST slurmdb/users_association/",
        Operator,
        "",
        r#"{"association_condition": {"users": ["NEW-2"], "accounts": ["root"]}}"#,
    ),
    ("GET slurmdb/user/{name}", Reader, "root", ""),
    ("DELETE slurmdb/user/{name}", Operator, "NEW-2", ""),
    ("GET slurmdb/associations/", Reader, "", ""),
    ("POST slurmdb/associations/", Operator, "", r#"{"associations": [{"account": "NEW", "user": "NEW-3"}]}"#),
    ("GET slurmdb/association/", Reader, "?account=root&user=root", ""),
    ("DELETE slurmdb/association/", Operator, "?user=NEW-3", ""),
    ("DELETE slurmdb/associations/", Operator, "?account=NEW", ""),
    ("GET slurmdb/qos/", Reader, "", ""),
    ("POST slurmdb/qos/", Operator, "", r#"{"qos": [{"name": "NEW"}]}"#),
    ("GET slurmdb/qos/{qos}", Reader, "normal", ""),
    ("DELETE slurmdb/qos/{qos}", Operator, "NEW", ""),
];
const SUBMISSION: &str =
    r##"{"job": {"script": "#!/bin/sh\n", "hold": true, "environment": ["A=b"], "current_working_directory": "/"}}"##;
const RESERVATION: &str = r#"{"name": "NEW", "start_time": 4000000000, "duration": 1, "node_list": ["n2"],
    "users": ["root"], "flags": ["OVERLAP"]}"#;

/// The headers of a request.
struct Client(String);

impl Client {
    async fn of(site: &Site, user: &str) -> Self {
        let request = pb::IssueTokenRequest { user: user.into(), lifespan: None };
        Self(format!("X-SLURM-USER-TOKEN: {}\r\n", site.local().issue_token(request).await.unwrap().into_inner().text))
    }

    fn acting_as(&self, user: &str) -> Self {
        Self(format!("{}X-SLURM-USER-NAME: {user}\r\n", self.0))
    }

    /// In HTTP/1.0 a reply ends with its connection.
    async fn send(&self, site: &Site, method: &str, path: &str, body: &str) -> (u16, Value) {
        let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", site.rest_port)).await.unwrap();
        let request = format!("{method} {path} HTTP/1.0\r\n{}Content-Length: {}\r\n\r\n{body}", self.0, body.len());
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
    }
}

/// The status, and the first error's number.
async fn attempt(site: &Site, client: &Client, row: &(&str, Needs, &str, &str), job: u32, new: &str) -> (u16, i64) {
    let (route, _, argument, body) = *row;
    let (method, path) = route.split_once(' ').unwrap();
    let path = match path.split(['{', '}']).collect::<Vec<_>>()[..] {
        [before, _, after] => format!("{before}{argument}{after}"),
        _ => format!("{path}{argument}"),
    };
    let fill = |text: &str| text.replace("JOB", &job.to_string()).replace("NEW", new);
    let (status, reply) =
        client.send(site, method, &fill(&format!("/{}", path.replacen('/', "/v0.0.45/", 1))), &fill(body)).await;
    (status, reply["errors"][0]["error_number"].as_i64().or(reply["status"][0]["error"]["code"].as_i64()).unwrap_or(0))
}

#[tokio::test]
async fn every_route_has_a_row() {
    let site = Site::start().await;
    let (_, document) = Client::of(&site, OTHER).await.send(&site, "GET", "/openapi/v3", "").await;
    let mut served = BTreeSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let [_, family, _version, rest] = path.splitn(4, '/').collect::<Vec<_>>()[..] else { panic!("{path}") };
        served.extend(
            operations.as_object().unwrap().keys().map(|method| format!("{} {family}/{rest}", method.to_uppercase())),
        );
    }
    assert_eq!(served, ROUTES.iter().map(|(route, ..)| route.to_string()).collect());
}

#[tokio::test]
async fn each_token_may_do_what_its_row_says_and_no_more() {
    let site = Site::start().await;
    site.local().edit_accounts(site::promotion(OPERATOR, pb::AdminLevel::Operator)).await.unwrap();
    site.local().edit_accounts(site::promotion("sync", pb::AdminLevel::Administrator)).await.unwrap();
    let revoked = Client::of(&site, "root").await;
    site.local().revoke_tokens(pb::Name { name: "root".into() }).await.unwrap();
    let (root, operator, other) =
        (Client::of(&site, "root").await, Client::of(&site, OPERATOR).await, Client::of(&site, OTHER).await);
    let strangers = [
        (Client(String::new()), 401),
        (Client("X-SLURM-USER-NAME: root\r\nmuster-uid: 0\r\nmuster-gid: 0\r\n".into()), 401),
        (Client(root.0.replace('.', ".e30")), 511),
        (revoked, 511),
        (other.acting_as("root"), 511),
        (operator.acting_as(OWNER), 511),
        (Client::of(&site, "sync").await.acting_as("root"), 511),
    ];
    let callers = [
        (root.acting_as(OTHER), Caller::OtherUser),
        (other, Caller::OtherUser),
        (Client::of(&site, OWNER).await, Caller::Owner),
        (operator, Caller::Operator),
        (root, Caller::Administrator),
    ];
    let owner = User::from_name(OWNER).unwrap().unwrap().uid.as_raw();
    let mut wrong = Vec::new();
    for row @ (route, needs, ..) in ROUTES {
        let mut job = site.run_on("n1", owner).await;
        for (at, (client, status)) in strangers.iter().enumerate() {
            let outcome = attempt(&site, client, row, job, "administrator").await;
            if outcome != (*status, 1007) {
                wrong.push(format!("{route} by stranger {at}: {outcome:?}"));
            }
        }
        for (client, caller) in &callers {
            // Whoever may not make a thing tries to change the administrator's.
            let new = if *caller == Caller::Operator && *needs == Operator { "operator" } else { "administrator" };
            let before = site.describe(job).await;
            let outcome = attempt(&site, client, row, job, new).await;
            let is_refused = [2002, 2010].contains(&outcome.1) && site.describe(job).await == before;
            if if allows(*needs, *caller) { outcome != (200, 0) } else { !is_refused } {
                wrong.push(format!("{route} by {caller:?}: {outcome:?}"));
            }
            if site.describe(job).await != before {
                job = site.run_on("n1", owner).await;
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn a_launched_node_gets_no_token_for_a_user_whom_it_may_speak_for() {
    let site = Site::start().await;
    let user = User::from_name(OWNER).unwrap().unwrap();
    site.run_on("cloud-1", user.uid.as_raw()).await;
    for (host, expected) in [(Caller::Owner, None), (Caller::LaunchedOwner, Some(tonic::Code::PermissionDenied))] {
        let request = site::claiming(user.uid.as_raw(), user.gid.as_raw(), pb::IssueTokenRequest::default());
        let outcome = pb::control_client::ControlClient::new(site.channel(host)).issue_token(request).await;
        assert_eq!(outcome.err().map(|status| status.code()), expected, "{host:?}");
    }
}
