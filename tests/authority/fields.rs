//! Each field of each update against every kind of caller.

use std::collections::BTreeSet;

use muster_proto::pb;
use muster_proto::pb::account_edit::Edit;
use muster_proto::pb::control_jobs_request::Action;
use muster_proto::pb::job_request::Memory;
use tonic::Status;

use crate::Needs::{self, *};
use crate::site::{self, Caller, Control, Site};
use crate::{control_job, is_as_expected, proto_text};

type Row<T> = (&'static str, Needs, fn(&mut T));

/// `field = value` sets an optional field; `field => |request| ...` says how to set any other.
macro_rules! rows {
    ($($needs:ident: [$($field:ident $(= $value:expr)? $(=> $set:expr)?),* $(,)?],)*) => {
        &[$($((stringify!($field), $needs, $(|request| request.$field = Some($value.into()))? $($set)?),)*)*]
    };
}

const FUTURE: i64 = 4_000_000_000;

const JOB_REQUEST: &[Row<pb::JobRequest>] = rows! {
    OwnerOrOperator: [
        partition = "p", account = "root", qos = "normal", reservation = "", share = "", comment = "new", wckey = "new",
        min_nodes = 1u32, max_nodes = 1u32, tasks = 2u32, tasks_per_node = 2u32, tasks_per_socket = 2u32,
        cpus_per_task = 2u32, min_cpus_per_node = 2u32, sockets_per_node = 1u32, cores_per_socket = 2u32,
        tasks_per_gpu => |request| (request.gpus, request.tasks_per_gpu) = (Some("1".into()), Some(1)),
        cpus_per_gpu => |request| (request.gpus, request.cpus_per_gpu) = (Some("1".into()), Some(1)),
        memory_per_node => |request| request.memory = Some(Memory::MemoryPerNode(1)),
        memory_per_cpu => |request| request.memory = Some(Memory::MemoryPerCpu(1)),
        memory_per_gpu => |request| (request.gpus, request.memory) = (Some("1".into()), Some(Memory::MemoryPerGpu(1))),
        gpus_per_task => |request| (request.tasks, request.gpus_per_task) = (Some(1), Some("1".into())),
        tmp_disk = 1u64, gres = "gpu:1", gpus = "1", gpus_per_node = "1", licenses = "l", constraint = "", prefer = "",
        nodelist = "n2", exclude = "n2", exclusive = pb::Exclusive::Node, overcommit = true, contiguous = true,
        switches = 1u32, switch_wait = 0u64, segment = 1u32, consolidate_segments = true, spread_segments = true,
        spread = true, use_min_nodes = true, arch = "any", acquire = "all", one_group = true, time_limit = 600u64,
        time_min = 60u64, begin = FUTURE, deadline = FUTURE, hold = true, nice = 5, dependency = "singleton",
        kill_on_invalid_dependency = true,
    ],
    OwnerOrAdministrator: [
        name = "new", work_dir = "/tmp", stdin = "in", stdout = "out", stderr = "err", append = true,
        mail_user = "someone", mail_type = "END", distribution = "cyclic", interruptible = true, requeue = false,
        no_kill = true, retries = 1u32, signal = pb::WarningSignal { signal: 10, before: 1, batch: true },
        retry_exit_codes => |request| request.retry_exit_codes = vec![1],
    ],
    Operator: [priority = 7u32, admin_comment = "seen"],
    Nobody: [
        array = "1-2", template = "t", command = "/bin/true", submit_line = "x", submit_dir = "/tmp", submit_host = "x",
        submit_arch = "x86_64", container_image = "ubuntu", container_name = "mine", cron_times = "@daily",
    ],
};

const JOB_UPDATE: &[Row<pb::JobUpdate>] = rows! {
    OwnerOrOperator: [request = pb::JobRequest::default(), time_limit_change = -1i64, array_throttle = 1u32, cpus = 2u32],
};

/// Of the launched node. `UpdateNodes` in the table of RPCs is of another.
const NODES: &[Row<pb::UpdateNodesRequest>] = rows! {
    AdministratorOrItsRoot: [action = pb::NodeAction::Undrain, reason = "why", weight = 3u32, features = "f", comment = "new", resume_after = -1i64],
    Administrator: [
        nodes => |request| request.nodes = "cloud-1,n1".into(),
        next_state => |request| {
            request.nodes = "n2".into();
            request.set_action(pb::NodeAction::Reboot);
            request.set_next_state(pb::NextState::Resume);
        },
    ],
};

const PARTITION: &[Row<pb::UpdatePartitionRequest>] = rows! {
    Administrator: [
        name => |request| request.name = "p".into(),
        change => |request| request.set_change(pb::Change::Delete),
        state = pb::PartitionState::Up, nodes = "n1", default = false, hidden = true, max_time = 0u64, default_time = 60u64,
        max_nodes = 2u32, min_nodes = 1u32, tier = 2u32, priority_factor = 2u32, allow_groups = "root",
        allow_accounts = "root",
    ],
};

const RESERVATION: &[Row<pb::UpdateReservationRequest>] = rows! {
    Operator: [
        name => |request| request.name = "r".into(),
        change => |request| request.set_change(pb::Change::Delete),
        idempotency_key => |request| request.idempotency_key = 7,
        start_time = FUTURE + 1, end_time = FUTURE + 600, duration = 600u64, nodes = "n1", node_count = 1u32,
        partition = "p", users = "root", groups = "", accounts = "root", flags = "MAINT",
    ],
};

const LICENSE: &[Row<pb::UpdateLicenseRequest>] = rows! {
    Operator: [name => |request| request.name = "l".into(), total => |request| request.total = 3],
};

const ACCOUNT_EDIT: &[Row<pb::AccountEdit>] = rows! {
    Operator: [
        put_account => |edit| edit.edit = Some(Edit::PutAccount(pb::Account { name: "new".into(), ..Default::default() })),
        delete_account => |edit| edit.edit = Some(Edit::DeleteAccount("new".into())),
        put_user => |edit| edit.edit = Some(Edit::PutUser(member())),
        add_coordinator => |edit| edit.edit = Some(Edit::AddCoordinator(coordinator())),
        remove_coordinator => |edit| edit.edit = Some(Edit::RemoveCoordinator(coordinator())),
        delete_user => |edit| edit.edit = Some(Edit::DeleteUser(member().name)),
        put_association => |edit| edit.edit = Some(Edit::PutAssociation(membership())),
        delete_association => |edit| edit.edit = Some(Edit::DeleteAssociation(membership())),
        put_qos => |edit| edit.edit = Some(Edit::PutQos(pb::Qos { name: "new".into(), ..Default::default() })),
        reset_association_usage => |edit| edit.edit = Some(Edit::ResetAssociationUsage(membership())),
        reset_qos_usage => |edit| edit.edit = Some(Edit::ResetQosUsage("normal".into())),
        delete_qos => |edit| edit.edit = Some(Edit::DeleteQos("new".into())),
    ],
};

const USER: &[Row<pb::User>] = rows! {
    Operator: [name => |user| user.name = member().name, default_account => |user| user.default_account = "root".into()],
    Administrator: [admin => |user| user.set_admin(pb::AdminLevel::Operator)],
};

const MEMBER: u32 = 54_009;

fn member() -> pb::User {
    pb::User { name: MEMBER.to_string(), ..Default::default() }
}

fn coordinator() -> pb::Coordinator {
    pb::Coordinator { account: "root".into(), user: MEMBER.to_string() }
}

fn membership() -> pb::Association {
    pb::Association { account: "root".into(), user: MEMBER.to_string(), shares: 1, ..Default::default() }
}

fn declared_fields(text: &str, message: &str) -> BTreeSet<String> {
    let body = text.split(&format!("message {message} {{\n")).nth(1).unwrap().split("\n}").next().unwrap();
    let lines = body.lines().filter(|line| !line.trim().starts_with("//"));
    lines.filter_map(|line| Some(line.split_once(" = ")?.0.rsplit(' ').next()?.into())).collect()
}

#[test]
fn every_field_of_every_update_has_a_row() {
    fn names<T>(rows: &[Row<T>]) -> BTreeSet<String> {
        rows.iter().map(|row| row.0.into()).collect()
    }
    let tables = [
        ("JobRequest", names(JOB_REQUEST)),
        ("JobUpdate", names(JOB_UPDATE)),
        ("UpdateNodesRequest", names(NODES)),
        ("UpdatePartitionRequest", names(PARTITION)),
        ("UpdateReservationRequest", names(RESERVATION)),
        ("UpdateLicenseRequest", names(LICENSE)),
        ("AccountEdit", names(ACCOUNT_EDIT)),
        ("User", names(USER)),
    ];
    let text = proto_text();
    for (message, rows) in &tables {
        assert_eq!(&declared_fields(&text, message), rows, "{message}");
    }
    for update in text.lines().filter_map(|line| line.strip_prefix("message Update")?.strip_suffix(" {")) {
        assert!(tables.iter().any(|(message, _)| message.strip_prefix("Update") == Some(update)), "{update}");
    }
}

/// Tries each row as each caller. `prepare` makes what is changed and the request to change it, afresh after each change.
async fn try_rows<T: Clone, S: Copy>(
    site: &Site,
    rows: &[Row<T>],
    prepare: impl AsyncFn() -> (S, T),
    send: impl AsyncFn(Control, S, T) -> Result<(), Status>,
) {
    let mut wrong = Vec::new();
    let mut prepared = prepare().await;
    for &(field, needs, set) in rows {
        for caller in Caller::ALL {
            let mut request = prepared.1.clone();
            set(&mut request);
            let outcome = send(site.as_caller(caller), prepared.0, request).await;
            if !is_as_expected(needs, caller, &outcome) {
                wrong.push(format!("{field} by {caller:?}: {outcome:?}"));
            }
            if outcome.is_ok() {
                prepared = prepare().await;
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

async fn held_array(site: &Site) -> u32 {
    let mut submission = site::submission(pb::JobKind::Batch, true);
    submission.parts[0].array = Some("1-2".into());
    submission.parts[0].time_limit = Some(3600);
    site.as_caller(Caller::Owner).submit(submission).await.unwrap().into_inner().job
}

/// A refusal must leave the job as it was.
async fn update_job(site: &Site, mut control: Control, job: u32, update: pb::JobUpdate) -> Result<(), Status> {
    let before = site.describe(job).await;
    let outcome = control_job(&mut control, job, Action::Update(Box::new(update))).await;
    assert!(outcome.is_ok() || site.describe(job).await == before, "{outcome:?}");
    outcome
}

#[tokio::test]
async fn each_field_of_a_job_is_changed_only_by_those_in_its_row() {
    let site = Site::start().await;
    try_rows(
        &site,
        JOB_REQUEST,
        async || (held_array(&site).await, Default::default()),
        async |control, job, request| {
            update_job(&site, control, job, pb::JobUpdate { request: Some(request), ..Default::default() }).await
        },
    )
    .await;
    try_rows(
        &site,
        JOB_UPDATE,
        async || (held_array(&site).await, Default::default()),
        async |control, job, update| update_job(&site, control, job, update).await,
    )
    .await;
}

/// These reach the job's environment, where its script may make a path or a command of them.
#[tokio::test]
async fn an_operator_cannot_put_text_of_their_own_in_a_jobs_environment() {
    let site = Site::start().await;
    let job = held_array(&site).await;
    let setters: [fn(&mut pb::JobRequest) -> &mut Option<String>; 10] = [
        |request| &mut request.partition,
        |request| &mut request.account,
        |request| &mut request.qos,
        |request| &mut request.reservation,
        |request| &mut request.licenses,
        |request| &mut request.constraint,
        |request| &mut request.gpus,
        |request| &mut request.gpus_per_node,
        |request| &mut request.gpus_per_task,
        |request| &mut request.distribution,
    ];
    for text in ["../../tmp/x", "$(id)", "fast|../x", "../x:0", "l|../x"] {
        for field in setters {
            let mut request = pb::JobRequest::default();
            *field(&mut request) = Some(text.into());
            let update = pb::JobUpdate { request: Some(request.clone()), ..Default::default() };
            assert!(update_job(&site, site.as_caller(Caller::Operator), job, update).await.is_err(), "{request:?}");
        }
    }
}

/// These names reach the environment of the jobs that an operator gives them to.
#[tokio::test]
async fn no_account_qos_or_reservation_is_named_like_a_path_or_an_option() {
    let site = Site::start().await;
    for (name, is_allowed) in [("..", false), ("-rf", false), ("_lab.2", true)] {
        let account = Edit::PutAccount(pb::Account { name: name.into(), ..Default::default() });
        let qos = Edit::PutQos(pb::Qos { name: name.into(), ..Default::default() });
        for edit in [account, qos] {
            let edits = vec![pb::AccountEdit { edit: Some(edit) }];
            let result = site.local().edit_accounts(pb::EditAccountsRequest { edits }).await;
            assert_eq!(result.is_ok(), is_allowed, "{name}: {result:?}");
        }
        let reservation = pb::UpdateReservationRequest {
            change: pb::Change::Create.into(),
            name: name.into(),
            start_time: Some(FUTURE),
            duration: Some(60),
            nodes: Some("n2".into()),
            users: Some("root".into()),
            ..Default::default()
        };
        let result = site.local().update_reservation(reservation).await;
        assert_eq!(result.is_ok(), is_allowed, "{name}: {result:?}");
    }
}

#[tokio::test]
async fn each_field_of_a_node_partition_reservation_and_licence_is_changed_only_by_those_in_its_row() {
    let site = Site::start().await;
    let node = async || ((), pb::UpdateNodesRequest { nodes: "cloud-1".into(), ..Default::default() });
    try_rows(&site, NODES, node, async |mut control, (), request| control.update_nodes(request).await.map(drop)).await;

    let partition = async || {
        let request = pb::UpdatePartitionRequest { name: "made".into(), ..Default::default() };
        let _ = site
            .local()
            .update_partition(pb::UpdatePartitionRequest { change: pb::Change::Create.into(), ..request.clone() })
            .await;
        ((), request)
    };
    try_rows(&site, PARTITION, partition, async |mut control, (), request| {
        control.update_partition(request).await.map(drop)
    })
    .await;

    let reservation = async || {
        let request = pb::UpdateReservationRequest { name: "r".into(), ..Default::default() };
        let _ = site
            .local()
            .update_reservation(pb::UpdateReservationRequest { change: pb::Change::Delete.into(), ..request.clone() })
            .await;
        let creation = pb::UpdateReservationRequest {
            change: pb::Change::Create.into(),
            start_time: Some(FUTURE),
            duration: Some(60),
            nodes: Some("n2".into()),
            users: Some("root".into()),
            ..request.clone()
        };
        site.local().update_reservation(creation).await.unwrap();
        ((), request)
    };
    try_rows(&site, RESERVATION, reservation, async |mut control, (), request| {
        control.update_reservation(request).await.map(drop)
    })
    .await;

    let license = async || ((), pb::UpdateLicenseRequest { name: "l".into(), total: 2 });
    try_rows(&site, LICENSE, license, async |mut control, (), request| control.update_license(request).await.map(drop))
        .await;
}

#[tokio::test]
async fn each_edit_of_accounts_is_made_only_by_those_in_its_row() {
    let site = Site::start().await;
    let plain_member =
        async || site.local().edit_accounts(site::promotion(MEMBER, pb::AdminLevel::None)).await.unwrap();
    let send = async |mut control: Control, (), edit| {
        control.edit_accounts(pb::EditAccountsRequest { edits: vec![edit] }).await.map(drop)
    };
    let any_edit = async || {
        plain_member().await;
        ((), pb::AccountEdit::default())
    };
    try_rows(&site, ACCOUNT_EDIT, any_edit, send).await;
    let user = async || {
        plain_member().await;
        ((), member())
    };
    try_rows(&site, USER, user, async |control, (), user| {
        send(control, (), pb::AccountEdit { edit: Some(Edit::PutUser(user)) }).await
    })
    .await;
}
