//! Every RPC against every kind of caller, on a real controller.

mod certificates;
mod controllers;
mod fields;
mod rest;
mod site;

use std::collections::BTreeSet;

use muster_proto::pb::{self, control_jobs_request::Action};
use site::{Caller, Control, OWNER, Site};
use tonic::{Code, Status};

/// The least that a caller must be.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Needs {
    /// It only reads.
    Reader,
    AnyUser,
    OwnerOrOperator,
    OwnerOrAdministrator,
    Operator,
    Administrator,
    /// An administrator, or root on that node if it is a launched one.
    AdministratorOrItsRoot,
    Nobody,
}

const CONTROL: &[(&str, Needs)] = &[
    ("Ping", Needs::Reader),
    ("Submit", Needs::AnyUser),
    ("WatchJob", Needs::Reader),
    ("WatchJob attach", Needs::OwnerOrAdministrator),
    ("FinishJob", Needs::OwnerOrOperator),
    ("PinImage", Needs::OwnerOrAdministrator),
    ("ControlJobs cancel", Needs::OwnerOrOperator),
    ("ControlJobs signal", Needs::OwnerOrOperator),
    ("ControlJobs hold", Needs::OwnerOrOperator),
    ("ControlJobs release", Needs::OwnerOrOperator),
    ("ControlJobs requeue", Needs::OwnerOrOperator),
    ("ControlJobs update", Needs::OwnerOrOperator),
    ("ControlJobs notify", Needs::OwnerOrAdministrator),
    ("ControlJobs top", Needs::OwnerOrOperator),
    ("ControlJobs suspend", Needs::Operator),
    ("ControlJobs resume", Needs::Operator),
    ("ControlJobs prioritise", Needs::Operator),
    ("ListJobs", Needs::Reader),
    ("ListHistory", Needs::Reader),
    ("GetScript", Needs::OwnerOrAdministrator),
    ("Explain", Needs::Reader),
    ("SetCrontab of another", Needs::Administrator),
    ("ImportHistory", Needs::Administrator),
    ("GetCrontab", Needs::OwnerOrAdministrator),
    ("GetAllocation", Needs::OwnerOrAdministrator),
    ("CreateStep", Needs::OwnerOrAdministrator),
    ("StatSteps", Needs::OwnerOrOperator),
    ("ListProcesses", Needs::OwnerOrOperator),
    ("LocateStep", Needs::OwnerOrAdministrator),
    ("StartCopy", Needs::OwnerOrAdministrator),
    ("GetCluster", Needs::Reader),
    ("GetSettings", Needs::Reader),
    ("GetStatistics", Needs::Reader),
    ("ResetStatistics", Needs::Operator),
    ("IssueToken for another", Needs::Administrator),
    ("RevokeTokens of another", Needs::Administrator),
    ("CheckToken for another", Needs::Administrator),
    ("UpdateNodes", Needs::Administrator),
    ("DeleteNodes", Needs::Administrator),
    ("ListHosts", Needs::Administrator),
    ("RevokeHosts", Needs::Administrator),
    ("UpdatePartition", Needs::Administrator),
    ("UpdateReservation", Needs::Operator),
    ("UpdateLicense", Needs::Operator),
    ("Reconfigure", Needs::Administrator),
    ("TakeOver", Needs::Administrator),
    ("Backup", Needs::Administrator),
    ("WatchEvents", Needs::Reader),
    ("GetAccounts", Needs::Reader),
    ("EditAccounts", Needs::Operator),
    ("EditAccounts promote", Needs::Administrator),
    ("GetFairShares", Needs::Reader),
    ("GetPriorities", Needs::Reader),
    ("GetTallies", Needs::Reader),
    ("GetUsageReport", Needs::Reader),
    ("ListNodeEvents", Needs::Reader),
];

/// The first two have tests of their own here, and the others in the agent.
const OTHERS: [&str; 4] = ["Attach", "Enrol", "Examine", "Probe"];

fn allows(needs: Needs, caller: Caller) -> bool {
    use Needs::*;
    match caller {
        Caller::Administrator | Caller::JoinedRoot => needs != Nobody,
        Caller::Operator => matches!(needs, Reader | AnyUser | OwnerOrOperator | Operator),
        Caller::Owner | Caller::LaunchedOwner => {
            matches!(needs, Reader | AnyUser | OwnerOrOperator | OwnerOrAdministrator)
        }
        Caller::OtherUser | Caller::LaunchedAdministrator => matches!(needs, Reader | AnyUser),
        Caller::LaunchedRoot => matches!(needs, Reader | AdministratorOrItsRoot),
        Caller::LaunchedUserWithNoJob | Caller::ReleasedRoot | Caller::DeletedRoot | Caller::RevokedRoot => false,
        Caller::NoCertificate | Caller::OtherCluster | Caller::AgentForNobody => false,
    }
}

fn is_as_expected(needs: Needs, caller: Caller, outcome: &Result<(), Status>) -> bool {
    match (outcome, caller) {
        _ if allows(needs, caller) => outcome.is_ok(),
        (Ok(()), _) => false,
        (Err(status), Caller::NoCertificate | Caller::AgentForNobody) => status.code() == Code::Unauthenticated,
        (Err(status), Caller::OtherCluster) => std::error::Error::source(status).is_some(),
        (Err(status), _) if needs == Needs::Nobody && status.message().contains("fixed at submission") => true,
        (Err(status), _) => status.code() == Code::PermissionDenied,
    }
}

/// The state of the job that a row acts on.
fn subject(row: &str) -> (pb::JobKind, bool) {
    match row.rsplit(' ').next() {
        Some("attach" | "FinishJob") => (pb::JobKind::Attached, false),
        Some("hold" | "release" | "top" | "prioritise") => (pb::JobKind::Batch, true),
        _ => (pb::JobKind::Batch, false),
    }
}

async fn first<T>(reply: Result<tonic::Response<tonic::Streaming<T>>, Status>) -> Result<(), Status> {
    reply?.into_inner().message().await.map(drop)
}

async fn act(control: &mut Control, verb: &str, job: u32) -> Result<(), Status> {
    let update = |request| Action::Update(Box::new(pb::JobUpdate { request: Some(request), ..Default::default() }));
    let action = match verb {
        "cancel" => Action::Cancel(pb::Empty {}),
        "signal" => Action::Signal(pb::SignalAction { signal: 10, ..Default::default() }),
        "hold" => Action::Hold(true),
        "release" => Action::Release(pb::Empty {}),
        "requeue" => Action::Requeue(false),
        "update" => update(pb::JobRequest { comment: Some("new".into()), ..Default::default() }),
        "prioritise" => update(pb::JobRequest { priority: Some(u32::MAX / 2), ..Default::default() }),
        "notify" => Action::Notify("hello".into()),
        "top" => Action::Top(pb::Empty {}),
        "suspend" => Action::Suspend(pb::Empty {}),
        "resume" => Action::Resume(pb::Empty {}),
        _ => panic!("no action for {verb}"),
    };
    control_job(control, job, action).await
}

async fn control_job(control: &mut Control, job: u32, action: Action) -> Result<(), Status> {
    let request = pb::ControlJobsRequest { filter: Some(site::only(job)), action: Some(action), ..Default::default() };
    let refusal = control.control_jobs(request).await?.into_inner().refusals.pop();
    refusal.map_or(Ok(()), |refusal| Err(Status::new(refusal.code.into(), refusal.message)))
}

async fn call(mut control: Control, row: &str, job: u32) -> Result<(), Status> {
    let empty = pb::Empty {};
    let selector = pb::JobSelector { id: job, ..Default::default() };
    let edit = |edit| pb::EditAccountsRequest { edits: vec![pb::AccountEdit { edit: Some(edit) }] };
    if let Some(verb) = row.strip_prefix("ControlJobs ") {
        return act(&mut control, verb, job).await;
    }
    match row {
        "Ping" => control.ping(empty).await.map(drop),
        "Submit" => control.submit(site::submission(pb::JobKind::Batch, true)).await.map(drop),
        "WatchJob" => first(control.watch_job(pb::WatchJobRequest { job, attach: false }).await).await,
        "WatchJob attach" => first(control.watch_job(pb::WatchJobRequest { job, attach: true }).await).await,
        "FinishJob" => control.finish_job(pb::FinishJobRequest { job, ..Default::default() }).await.map(drop),
        "PinImage" => {
            control.pin_image(pb::PinImageRequest { job, image: "ubuntu".into(), digest: None }).await.map(drop)
        }
        "ListJobs" => first(control.list_jobs(pb::ListJobsRequest::default()).await).await,
        "ListHistory" => first(control.list_history(pb::ListHistoryRequest::default()).await).await,
        "GetScript" => control.get_script(selector).await.map(drop),
        "Explain" => control.explain(selector).await.map(drop),
        "SetCrontab of another" => {
            control.set_crontab(pb::SetCrontabRequest { uid: 65_534, ..Default::default() }).await.map(drop)
        }
        "ImportHistory" => control.import_history(pb::ImportHistoryRequest::default()).await.map(drop),
        "GetCrontab" => control.get_crontab(pb::GetCrontabRequest { uid: OWNER }).await.map(drop),
        "GetAllocation" => control.get_allocation(selector).await.map(drop),
        "CreateStep" => {
            let parts = vec![pb::StepRequest { job, overlap: true, ..Default::default() }];
            control.create_step(pb::CreateStepRequest { parts, port: 1, ..Default::default() }).await.map(drop)
        }
        "StatSteps" => control.stat_steps(selector).await.map(drop),
        "ListProcesses" => {
            first(control.list_processes(pb::ListProcessesRequest { job, ..Default::default() }).await).await
        }
        "LocateStep" => {
            // Whoever may not make the step must be refused before it is looked for.
            let _ = Box::pin(call(control.clone(), "CreateStep", job)).await;
            control.locate_step(pb::JobSelector { step: Some(0), ..selector }).await.map(drop)
        }
        "StartCopy" => control.start_copy(pb::StartCopyRequest { job, port: 1, ..Default::default() }).await.map(drop),
        "ResetStatistics" => control.reset_statistics(empty).await.map(drop),
        "GetTallies" => first(control.get_tallies(empty).await).await,
        "GetUsageReport" => first(control.get_usage_report(pb::UsageReportRequest::default()).await).await,
        "ListNodeEvents" => first(control.list_node_events(pb::NodeEventsRequest::default()).await).await,
        "GetCluster" => control.get_cluster(pb::ClusterFilter::default()).await.map(drop),
        "GetSettings" => control.get_settings(empty).await.map(drop),
        "GetStatistics" => control.get_statistics(empty).await.map(drop),
        "IssueToken for another" => {
            control.issue_token(pb::IssueTokenRequest { user: "nobody".into(), lifespan: None }).await.map(drop)
        }
        "RevokeTokens of another" => control.revoke_tokens(pb::Name { name: "nobody".into() }).await.map(drop),
        "CheckToken for another" => {
            control.check_token(pb::CheckTokenRequest { issued_at: 0, acts_as: 65_534 }).await.map(drop)
        }
        "UpdateNodes" => {
            let request = pb::UpdateNodesRequest { nodes: "n2".into(), weight: Some(9), ..Default::default() };
            control.update_nodes(request).await.map(drop)
        }
        "DeleteNodes" => control.delete_nodes(pb::Name { name: "joined".into() }).await.map(drop),
        "ListHosts" => control.list_hosts(empty).await.map(drop),
        "RevokeHosts" => control.revoke_hosts(pb::Name { name: "joined".into() }).await.map(drop),
        "UpdatePartition" => {
            let request = pb::UpdatePartitionRequest { name: "p".into(), tier: Some(2), ..Default::default() };
            control.update_partition(request).await.map(drop)
        }
        "UpdateReservation" => {
            let request = pb::UpdateReservationRequest {
                change: pb::Change::Create.into(),
                start_time: Some(4_000_000_000 + i64::from(job) * 100),
                duration: Some(60),
                nodes: Some("n2".into()),
                users: Some("root".into()),
                ..Default::default()
            };
            control.update_reservation(request).await.map(drop)
        }
        "UpdateLicense" => {
            control.update_license(pb::UpdateLicenseRequest { name: "l".into(), total: 2 }).await.map(drop)
        }
        "Reconfigure" => control.reconfigure(empty).await.map(drop),
        "TakeOver" => control.take_over(pb::Name { name: "localhost".into() }).await.map(drop),
        "Backup" => first(control.backup(empty).await).await,
        "WatchEvents" => first(control.watch_events(pb::WatchEventsRequest { follow: false }).await).await,
        "GetAccounts" => control.get_accounts(pb::AccountsFilter::default()).await.map(drop),
        "EditAccounts" => {
            let account = pb::Account { name: format!("a{job}"), parent: "root".into(), ..Default::default() };
            control.edit_accounts(edit(pb::account_edit::Edit::PutAccount(account))).await.map(drop)
        }
        "EditAccounts promote" => {
            control.edit_accounts(site::promotion(job, pb::AdminLevel::Administrator)).await.map(drop)
        }
        "GetFairShares" => control.get_fair_shares(empty).await.map(drop),
        "GetPriorities" => control.get_priorities(pb::JobFilter::default()).await.map(drop),
        _ => panic!("no call for {row}"),
    }
}

fn proto_text() -> String {
    let files = std::fs::read_dir("proto/muster/v1").unwrap();
    files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

#[test]
fn every_rpc_has_a_row() {
    let text = proto_text();
    let declared: BTreeSet<_> =
        text.lines().filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next()).collect();
    let rows = CONTROL.iter().filter_map(|(row, _)| row.split(' ').next());
    assert_eq!(declared, rows.chain(OTHERS).chain(controllers::CALLS.map(|(call, _)| call)).collect());
}

#[tokio::test]
async fn each_caller_may_do_what_its_row_says_and_no_more() {
    let site = Site::start().await;
    let mut wrong = Vec::new();
    for &(row, needs) in CONTROL {
        let (kind, held) = subject(row);
        let mut job = site.job(kind, held).await;
        for caller in Caller::ALL {
            if row.ends_with("resume") {
                let _ = act(&mut site.as_caller(Caller::Administrator), "suspend", job).await;
            }
            if row == "DeleteNodes" {
                site.join("joined").await;
            }
            let before = site.describe(job).await;
            let outcome = call(site.as_caller(caller), row, job).await;
            if !is_as_expected(needs, caller, &outcome) || (outcome.is_err() && site.describe(job).await != before) {
                wrong.push(format!("{row} by {caller:?}: {outcome:?}"));
            }
            if outcome.is_ok() && !matches!(needs, Needs::Reader | Needs::AnyUser) {
                job = site.job(kind, held).await;
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn a_claimed_uid_counts_for_nothing_on_the_socket() {
    let site = Site::start().await;
    let request = site::claiming(OWNER, OWNER, site::submission(pb::JobKind::Batch, true));
    let job = site.local().submit(request).await.unwrap().into_inner().job;
    assert_eq!(site.describe(job).await.0.uid, nix::unistd::geteuid().as_raw());
}

#[tokio::test]
async fn a_watcher_who_is_not_the_owner_gets_no_environment() {
    let site = Site::start().await;
    let job = site.job(pb::JobKind::Attached, false).await;
    for (caller, told) in [(Caller::Owner, true), (Caller::OtherUser, false), (Caller::Operator, false)] {
        let mut news =
            site.as_caller(caller).watch_job(pb::WatchJobRequest { job, attach: false }).await.unwrap().into_inner();
        assert_eq!(news.message().await.unwrap().unwrap().allocation.is_some(), told, "{caller:?}");
    }
}

#[tokio::test]
async fn only_a_node_attaches_and_it_reports_only_for_itself() {
    let site = Site::start().await;
    let strangers = [Caller::NoCertificate, Caller::OtherCluster];
    for stranger in strangers.into_iter().chain([Caller::ReleasedRoot, Caller::DeletedRoot, Caller::RevokedRoot]) {
        let mut agents = pb::agents_client::AgentsClient::new(site.channel(stranger));
        // NOT_FOUND is what a login host is told.
        let refusal = agents.attach(tokio_stream::pending()).await.unwrap_err();
        assert_ne!(refusal.code(), Code::NotFound, "{stranger:?}");
    }
    let job = site.job(pb::JobKind::Batch, false).await;
    site.report_ended("n2", job).await;
    site.report_ended("cloud-1", job).await;
    assert_eq!(site.describe(job).await.1, pb::JobState::Running);
    site.report_ended("n1", job).await;
    assert_eq!(site.describe(job).await.1, pb::JobState::Completed);
}
