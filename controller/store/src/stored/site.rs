//! What administrators have set with commands, past usage, and the counters.

use std::collections::BTreeMap;

use muster_conf::{License, Partition, PartitionState, PreemptMode};
use muster_core::domain::{self, Name};
use muster_core::state;
use muster_model::{JobId, Span, TimeLimit, Timestamp};

use super::{stored_enum, stored_struct};

stored_struct! {
    Counters = state::Counters {
        "last_job" => last_job: u32,
        "last_ticket" => last_ticket: u64,
        "last_launch" => last_launch: u64,
    }
}

stored_struct! {
    Account = domain::Account {
        "description" => description: String,
        "organization" => organization: String,
        "parent" => parent: Option<Name>,
        "own" => own: Association,
    }
    optional {
        "coordinators" => coordinators: Vec<Name>,
    }
}

stored_struct! {
    Association = domain::Association {
        "shares" => shares: u32,
        "qos" => qos: Vec<Name>,
        "default_qos" => default_qos: Option<Name>,
        "limits" => limits: Vec<Limit>,
    }
}

stored_struct! {
    User = domain::User {
        "default_account" => default_account: Name,
        "role" => role: Role,
    }
}

stored_enum! {
    Role = domain::Role {
        "User" => User,
        "Operator" => Operator,
        "Administrator" => Administrator,
    }
}

stored_struct! {
    Qos = domain::Qos {
        "name" => name: Name,
        "description" => description: String,
        "priority" => priority: u32,
        "limits" => limits: Vec<Limit>,
        "deny_on_limit" => deny_on_limit: bool,
        "preempt" => preempt: Vec<Name>,
        "preempt_mode" => preempt_mode: Option<PreemptMode>,
        "grace_time" => grace_time: Span,
    }
    optional {
        "usage_factor" => usage_factor: Option<u64>,
        "no_decay" => no_decay: bool,
    }
}

stored_struct! {
    Limit = domain::Limit {
        "scope" => scope: LimitScope,
        "resource" => resource: Limited,
        "value" => value: u64,
    }
}

stored_enum! {
    LimitScope = domain::LimitScope {
        "Group" => Group,
        "Job" => Job,
        "User" => User,
        "Account" => Account,
        "Quota" => Quota,
        "Minimum" => Minimum,
    }
}

stored_enum! {
    Limited = domain::Limited {
        "Jobs" => Jobs,
        "Submitted" => Submitted,
        "Wall" => Wall,
        "Cpus" => Cpus,
        "Memory" => Memory,
        "Nodes" => Nodes,
        "Gpus" => Gpus,
        "Billing" => Billing,
        "Gres" => Gres(name: Name, kind: Option<Name>),
    }
}

stored_struct! {
    Reservation = domain::Reservation {
        "name" => name: Name,
        "start" => start: Timestamp,
        "end" => end: Timestamp,
        "nodes" => nodes: Vec<u32>,
        "users" => users: Vec<String>,
        "accounts" => accounts: Vec<String>,
        "partition" => partition: Option<Name>,
        "maintenance" => maintenance: bool,
        "ignore_jobs" => ignore_jobs: bool,
        "overlap" => overlap: bool,
        "period" => period: Option<Span>,
    }
    optional {
        "key" => key: u64,
        "groups" => groups: Vec<String>,
    }
}

stored_struct! {
    PartitionEdits = domain::PartitionEdits {
        "created" => created: bool,
        "state" => state: Option<PartitionState>,
        "nodes" => nodes: Option<Vec<u32>>,
        "default" => default: Option<bool>,
        "hidden" => hidden: Option<bool>,
        "max_time" => max_time: Option<TimeLimit>,
        "default_time" => default_time: Option<TimeLimit>,
        "max_nodes" => max_nodes: Option<u32>,
        "min_nodes" => min_nodes: Option<u32>,
        "tier" => tier: Option<u32>,
        "priority_factor" => priority_factor: Option<u32>,
        "allow_groups" => allow_groups: Option<Vec<String>>,
        "allow_accounts" => allow_accounts: Option<Vec<String>>,
    }
}

stored_struct! {
    LastConfigured = state::LastConfigured {
        "partitions" => partitions: BTreeMap<String, Partition>,
        "licenses" => licenses: BTreeMap<String, License>,
    }
}

stored_struct! {
    Restore = state::Restore {
        "at" => at: Timestamp,
        "last_known" => last_known: JobId,
        "last_skipped" => last_skipped: JobId,
    }
}

stored_enum! {
    Consumer = state::Consumer {
        "Share" => Share(share: Name),
        "Member" => Member(account: Name, user: Name),
        "PartitionMember" => PartitionMember(account: Name, user: Name, partition: Name),
        "Qos" => Qos(name: Name),
        "Account" => Account(name: Name),
    }
}

stored_struct! {
    Consumption = state::Consumption {
        "used" => used: u64,
        "at" => at: Timestamp,
        "cpus" => cpus: u64,
        "recent_runs" => recent_runs: Vec<Span>,
    }
    optional {
        "millicores" => millicores: u64,
        "spent" => spent: super::run::Totals,
        "reset_at" => reset_at: Option<Timestamp>,
        "obsolete_since" => obsolete_since: Option<Timestamp>,
    }
}
