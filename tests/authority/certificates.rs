//! What a token gives, and how far a launched node is believed.

use muster_model::Timestamp;
use muster_proto::pb;
use muster_proto::pb::control_client::ControlClient;
use muster_proto::pb::control_jobs_request::Action;
use muster_proto::pb::enrolment_client::EnrolmentClient;
use muster_proto::tls::{ClusterKey, Credentials, Identity};
use muster_proto::token::{self, Enrolled, Token};
use prost::Message;
use tonic::Code;

use crate::site::{self, Caller, OWNER, Site, claiming};
use crate::{call, control_job};

/// On a host that has nothing. Returns the refusal, if there is one.
async fn join_afresh(token: &str, is_exposed: bool, name: &str) -> Result<Enrolled, String> {
    let folder = tempfile::tempdir().unwrap();
    Token::parse(token, is_exposed).unwrap().enrol(name, folder.path()).await.map_err(|error| error.to_string())
}

async fn counts(site: &Site, credentials: &Credentials) -> bool {
    let mut control = ControlClient::new(site::channel(site.port, credentials.to_controller()));
    match control.ping(claiming(0, 0, pb::Empty {})).await {
        Ok(_) => true,
        Err(status) if status.code() == Code::PermissionDenied => false,
        Err(status) => panic!("{status}"),
    }
}

#[tokio::test]
async fn enrolment_needs_a_live_token() {
    let site = Site::start().await;
    let join = |key, expires| token::for_join(key, &["127.0.0.1".into()], site.port, Timestamp(expires));
    assert_eq!(join_afresh(&join(&site.key, i64::MAX), false, "new").await.unwrap().node, "new");
    for (token, cause) in [
        (join(&site.key, 0), "expired"),
        (join(&site.other_key, i64::MAX), "not the one that made this token"),
        (token::for_launch(&site.key, &["127.0.0.1".into()], site.port, "n1", "1"), "refused"),
    ] {
        let error = join_afresh(&token, false, "newer").await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_token_that_was_on_a_command_line_is_spent_even_if_its_host_is_refused() {
    let site = Site::start().await;
    let private = site.join_token();
    for (first, is_taken) in [("a", true), ("n1", false), ("no good", false)] {
        let token = site.join_token();
        assert_eq!(join_afresh(&token, true, first).await.is_ok(), is_taken, "{first}");
        for is_exposed in [true, false] {
            let error = join_afresh(&token, is_exposed, "b").await.unwrap_err();
            assert!(error.contains("good only once"), "{error}");
        }
    }
    for name in ["b", "c", "d"] {
        join_afresh(&private, false, name).await.unwrap();
    }
}

fn controller_token(site: &Site, name: &str, expires: i64) -> String {
    // A token leaves out the controller that it is for, and here the one that answers must stay.
    token::for_controller(&site.key, &["localhost".into()], site.port, name, Timestamp(expires))
}

async fn fetch_files(token: &str, is_exposed: bool) -> Result<pb::ControllerFiles, String> {
    Token::parse(token, is_exposed).unwrap().fetch_controller_files().await.map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_controllers_token_gives_the_key_once_and_only_for_a_missing_controller() {
    let site = Site::start().await;
    let token = controller_token(&site, "127.0.0.2", i64::MAX);
    assert!(fetch_files(&token, false).await.unwrap_err().contains("not among several controllers"));
    site.grow().await;
    assert!(join_afresh(&token, false, "node").await.unwrap_err().contains("only `muster join`"));

    let files = fetch_files(&token, false).await.unwrap();
    assert_eq!(ClusterKey::from_secret(files.key.trim_ascii()).derive("test", &[]), site.key.derive("test", &[]));
    assert!(files.configuration.starts_with("controller = ['127.0.0.1', "));

    let exposed = controller_token(&site, "127.0.0.3", i64::MAX);
    for (token, is_exposed, cause) in [
        (&token, false, "good only once"),
        (&exposed, true, "never accepted from a command line"),
        (&exposed, false, "good only once"),
        (&controller_token(&site, "127.0.0.3", 0), false, "expired"),
        (&controller_token(&site, "127.0.0.4", i64::MAX), false, "not among several controllers"),
        (&controller_token(&site, "127.0.0.1", i64::MAX), false, "is running"),
    ] {
        let error = fetch_files(token, is_exposed).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn an_ordinary_token_never_gives_the_key() {
    let site = Site::start().await;
    site.grow().await;
    assert!(fetch_files(&site.join_token(), false).await.unwrap_err().contains("refused"));

    let ordinary = pb::JoinClaim { expires: i64::from(u32::MAX), nonce: 1, ..Default::default() };
    let altered = pb::JoinClaim { controller: "127.0.0.2".into(), ..ordinary.clone() };
    let mut enrolment = EnrolmentClient::new(site.channel(Caller::NoCertificate));
    for (claim, is_genuine) in [(&ordinary, true), (&altered, false)] {
        let request = pb::EnrolRequest {
            claim: claim.encode_to_vec(),
            proof: site.key.derive("join token", &ordinary.encode_to_vec()).into(),
            node: "127.0.0.2".into(),
            public_key: vec![1; 32],
            is_token_private: true,
            is_for_controller: true,
            ..Default::default()
        };
        let files = enrolment.enrol(request).await.map(|reply| reply.into_inner().controller_files);
        assert_eq!(
            files.map_err(|status| status.code()),
            if is_genuine { Ok(None) } else { Err(Code::Unauthenticated) }
        );
    }
}

#[tokio::test]
async fn no_token_takes_a_name_until_an_administrator_frees_it() {
    let site = Site::start().await;
    let login = site.key.credentials(&Identity::Node("login".into())).unwrap();
    let mut agents = pb::agents_client::AgentsClient::new(site::channel(site.port, login.to_controller()));
    assert_eq!(agents.attach(tokio_stream::pending()).await.unwrap_err().code(), Code::NotFound);
    let first = site.join("joined").await;
    // A node with the key, a login host, a host that has only enrolled, and a launched node that is on or off.
    for name in ["n1", "login", "joined", "cloud-1", "gone-1"] {
        let error = join_afresh(&site.join_token(), false, name).await.unwrap_err();
        assert!(error.contains(&format!("`muster revoke {name}`")), "{error}");
    }
    assert!(counts(&site, &first).await);

    site.local().delete_nodes(pb::Name { name: "joined".into() }).await.unwrap();
    let second = join_afresh(&site.join_token(), false, "joined").await.unwrap().credentials;
    assert_eq!([counts(&site, &first).await, counts(&site, &second).await], [false, true]);
}

#[tokio::test]
async fn an_enrolment_can_be_repeated_with_its_own_key_and_no_other() {
    let site = Site::start().await;
    let spent = Token::parse(&site.join_token(), true).unwrap();
    for (name, token) in [("joined", spent), ("gone-1", site.launch("gone-1").await)] {
        let folder = site.host_folder("repeating");
        let _ = std::fs::remove_dir_all(&folder);
        // With this in the way the answer cannot be saved, and is as good as lost.
        std::fs::create_dir_all(folder.join(Enrolled::FILE)).unwrap();
        assert!(matches!(token.enrol(name, &folder).await, Err(token::Error::File { .. })));
        std::fs::remove_dir(folder.join(Enrolled::FILE)).unwrap();

        let elsewhere = tempfile::tempdir().unwrap();
        assert!(matches!(token.enrol(name, elsewhere.path()).await, Err(token::Error::Refused(_))));
        let first = token.enrol(name, &folder).await.unwrap().credentials;
        let again = token.enrol(name, &folder).await.unwrap().credentials;
        assert!(counts(&site, &first).await && counts(&site, &again).await, "{name}");
    }
}

#[tokio::test]
async fn a_launched_nodes_certificate_is_no_good_for_the_next_launch_of_its_name() {
    let site = Site::start().await;
    let next = site.launch("gone-1").await.enrol("", &site.host_folder("next")).await.unwrap().credentials;
    let earlier = Enrolled::load(&site.host_folder("gone-1")).unwrap().unwrap().credentials;
    assert_eq!([counts(&site, &earlier).await, counts(&site, &next).await], [false, true]);
}

#[tokio::test]
async fn a_launched_node_cannot_give_a_user_a_group_that_is_not_theirs() {
    let site = Site::start().await;
    let mut control = ControlClient::new(site.channel(Caller::LaunchedOwner));
    let submission = || site::submission(pb::JobKind::Batch, true);
    control.submit(claiming(OWNER, OWNER, submission())).await.unwrap();
    assert_eq!(control.submit(claiming(OWNER, 0, submission())).await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn a_launched_nodes_root_reaches_only_roots_jobs_that_are_on_that_node() {
    let site = Site::start().await;
    let here = site.run_on("cloud-1", 0).await;
    let elsewhere = site.run_on("n1", 0).await;
    let of_a_user = site.run_on("cloud-1", OWNER).await;
    let root = || site.as_caller(Caller::LaunchedRoot);
    assert_eq!(call(root(), "Submit", here).await.unwrap_err().code(), Code::PermissionDenied);
    let request = pb::JobRequest { name: Some("new".into()), ..Default::default() };
    let update = Action::Update(Box::new(pb::JobUpdate { request: Some(request), ..Default::default() }));
    assert_eq!(control_job(&mut root(), here, update).await.unwrap_err().code(), Code::PermissionDenied);
    for row in
        ["GetAllocation", "CreateStep", "GetScript", "StatSteps", "LocateStep", "StartCopy", "ControlJobs cancel"]
    {
        for job in [elsewhere, of_a_user] {
            assert_eq!(call(root(), row, job).await.unwrap_err().code(), Code::PermissionDenied, "{row}");
        }
        call(root(), row, here).await.unwrap();
    }
}

/// It may start steps in that job, so it would be root wherever the job came to run.
#[tokio::test]
async fn a_launched_nodes_root_cannot_send_roots_job_to_other_nodes() {
    let site = Site::start().await;
    let job = site.run_on("cloud-1", 0).await;
    let mut root = site.as_caller(Caller::LaunchedRoot);
    let update = |request| Action::Update(Box::new(pb::JobUpdate { request: Some(request), ..Default::default() }));
    let note = pb::JobRequest { comment: Some("half done".into()), ..Default::default() };
    control_job(&mut root, job, update(note)).await.unwrap();
    control_job(&mut root, job, Action::Requeue(Default::default())).await.unwrap();
    let wider = pb::JobRequest { nodelist: Some("cloud-1,n1".into()), min_nodes: Some(2), ..Default::default() };
    assert_eq!(control_job(&mut root, job, update(wider)).await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn a_launched_node_cannot_use_up_the_job_ids() {
    let site = Site::start().await;
    let before = site.job(pb::JobKind::Batch, true).await;
    site.report_ended("cloud-1", u32::MAX - 5).await;
    assert_eq!(site.job(pb::JobKind::Batch, true).await, before + 1);
}
