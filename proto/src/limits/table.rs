//! The fields whose limits, or whose names in a refusal, are not the default.

use muster_model::limits::*;

use super::{Field, Kind};
use crate::step::PIECE_BYTES;

/// The limit on one value. `None` leaves it to the limit on the whole message.
pub(super) fn max_bytes(field: &Field) -> Option<usize> {
    match field.name {
        "SubmitRequest.script" => Some(MAX_SCRIPT_BYTES),
        "SetCrontabRequest.text" => Some(MAX_CRONTAB_BYTES),
        "SubmitRequest.context"
        | "TaskLaunch.context"
        | "UserContext.environment"
        | "UserContext.arguments"
        | "TaskPlan.arguments" => Some(MAX_CONTEXT_BYTES),
        "JobRequest.nodelist"
        | "JobRequest.exclude"
        | "JobRequest.dependency"
        | "JobRequest.array"
        | "JobSelector.indices"
        | "JobFilter.nodes"
        | "StepRequest.nodelist"
        | "StepRequest.exclude"
        | "ListProcessesRequest.nodes"
        | "StartCopyRequest.nodes"
        | "World.nodes"
        | "UsageReportRequest.node_sets"
        | "RunInfo.nodes"
        | "StepInfo.nodes"
        | "ArrayInfo.waiting"
        // The request of DeleteNodes.
        | "Name.name"
        | "UpdateNodesRequest.nodes"
        | "UpdatePartitionRequest.nodes"
        | "UpdatePartitionRequest.allow_groups"
        | "UpdatePartitionRequest.allow_accounts"
        | "UpdateReservationRequest.nodes"
        | "UpdateReservationRequest.users"
        | "UpdateReservationRequest.groups"
        | "UpdateReservationRequest.accounts" => Some(MAX_LIST_BYTES),
        "ToNode.input" | "RankAbort.cause" | "Lookup.key" => Some(PIECE_BYTES),
        "Fence.data" | "Fetch.data" | "Lookup.everything" => None,
        _ => matches!(field.kind, Kind::Text).then_some(MAX_TEXT_BYTES),
    }
}

/// The limit on the items of one list, in the whole message.
pub(super) fn max_items(field: &Field) -> usize {
    match field.name {
        "SubmitRequest.parts" | "CreateStepRequest.parts" => MAX_HET_PARTS,
        "Selection.names" => MAX_HOSTS,
        "SetCrontabRequest.entries" => MAX_CRON_ENTRIES,
        "ImportHistoryRequest.jobs" => MAX_IMPORT_BATCH,
        "UsageReportRequest.resources" | "UsageReportRequest.node_sets" => 64,
        "TaskLaunch.tasks" => MAX_TASKS_ON_NODE,
        "Fence.ranks" | "IdSet.ids" => MAX_TASKS as usize,
        "UserContext.environment"
        | "UserContext.arguments"
        | "TaskPlan.arguments"
        | "World.layout"
        | "EditAccountsRequest.edits"
        | "Association.qos"
        | "Association.limits" => MAX_LONG_LIST_ITEMS,
        _ => MAX_LIST_ITEMS,
    }
}

/// What a refusal calls the value, after "the".
pub(super) fn value_name(field: &Field) -> String {
    let name = match (field.name, own_name(field)) {
        ("JobRequest.name", _) => "job name",
        ("StepRequest.name", _) => "step name",
        ("ControlJobsRequest.notify", _) => "message",
        ("Name.name", _) | (_, "nodelist" | "nodes") => "node list",
        (_, "context" | "environment" | "arguments") => "environment with the arguments",
        (_, "exclude") => "list of excluded nodes",
        (_, "work_dir") => "working directory",
        (_, "submit_dir") => "submission directory",
        (_, "stdin") => "input file's name",
        (_, "stdout") => "output file's name",
        (_, "stderr") => "error file's name",
        (_, "mail_user") => "mail address",
        (_, "prefer") => "preference",
        (_, "names") => "name",
        (_, list @ ("features" | "flags" | "licenses" | "users" | "groups" | "accounts" | "indices")) => {
            return format!("list of {list}");
        }
        (_, other) => other,
    };
    name.replace('_', " ")
}

/// What a refusal calls a list's items, after a number.
pub(super) fn items_name(field: &Field) -> String {
    let name = match field.name {
        "JobFilter.jobs" => "jobs in one command",
        "TaskLaunch.tasks" => "tasks on one node",
        "UserContext.environment" => "variables",
        _ => own_name(field),
    };
    name.replace('_', " ")
}

fn own_name(field: &Field) -> &'static str {
    field.name.rsplit('.').next().unwrap_or(field.name)
}
