//! A job's request, which many jobs may share.

use muster_conf::Acquire;
use muster_core::domain::{self, Name};
use muster_model::{Arch, Gid, Memory, Span, TimeLimit, Timestamp, Uid};
use serde::{Deserialize, Serialize};

use super::{Storable, stored_as_inner, stored_enum, stored_struct};
use crate::Error;

/// The core's has more, which follows from these.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shape {
    owner: Owner,
    kind: JobKind,
    ask: Ask,
}

impl Shape {
    pub fn of(shape: &domain::Shape) -> Self {
        let domain::Shape { owner, kind, ask, needs: _ } = shape;
        Self { owner: owner.to_stored(), kind: kind.to_stored(), ask: ask.to_stored() }
    }

    pub fn into_core(self) -> Result<domain::Shape, Error> {
        let Self { owner, kind, ask } = self;
        let shape =
            domain::Shape::new(Storable::from_stored(owner), Storable::from_stored(kind), Storable::from_stored(ask));
        shape.map_err(|refusal| Error::Unreadable(format!("its request is not valid: {refusal}")))
    }
}

stored_struct! {
    Owner = domain::Owner {
        "uid" => uid: Uid,
        "gid" => gid: Gid,
        "name" => name: Name,
    }
}

stored_enum! {
    JobKind = domain::JobKind {
        "Batch" => Batch,
        "Attached" => Attached,
        "Detached" => Detached,
    }
}

stored_struct! {
    Ask = domain::Ask {}
    optional {
        "partition" => partition: Option<Name>,
        "account" => account: Option<Name>,
        "qos" => qos: Option<Name>,
        "reservation" => reservation: Option<Name>,
        "share" => share: Option<Name>,
        "min_nodes" => min_nodes: Option<u32>,
        "max_nodes" => max_nodes: Option<u32>,
        "tasks" => tasks: Option<u32>,
        "tasks_per_node" => tasks_per_node: Option<u32>,
        "tasks_per_socket" => tasks_per_socket: Option<u32>,
        "tasks_per_gpu" => tasks_per_gpu: Option<u32>,
        "cpus_per_task" => cpus_per_task: Option<u32>,
        "cpus_per_gpu" => cpus_per_gpu: Option<u32>,
        "min_cpus_per_node" => min_cpus_per_node: Option<u32>,
        "sockets_per_node" => sockets_per_node: Option<u32>,
        "cores_per_socket" => cores_per_socket: Option<u32>,
        "memory" => memory: Option<MemoryNeed>,
        "tmp_disk" => tmp_disk: Option<Memory>,
        "gres" => gres: Option<Name>,
        "gpus" => gpus: Option<Name>,
        "gpus_per_node" => gpus_per_node: Option<Name>,
        "gpus_per_task" => gpus_per_task: Option<Name>,
        "licenses" => licenses: Option<Name>,
        "constraint" => constraint: Option<Name>,
        "prefer" => prefer: Option<Name>,
        "nodelist" => nodelist: Option<Name>,
        "exclude" => exclude: Option<Name>,
        "exclusive" => exclusive: Option<Exclusive>,
        "overcommit" => overcommit: Option<bool>,
        "contiguous" => contiguous: Option<bool>,
        "spread" => spread: Option<bool>,
        "use_min_nodes" => use_min_nodes: Option<bool>,
        "distribution" => distribution: Option<Name>,
        "arch" => arch: Option<ArchChoice>,
        "acquire" => acquire: Option<Acquire>,
        "interruptible" => interruptible: Option<bool>,
        "one_group" => one_group: Option<bool>,
        "time_limit" => time_limit: Option<TimeLimit>,
        "time_min" => time_min: Option<Span>,
        "deadline" => deadline: Option<Timestamp>,
        "nice" => nice: Option<i32>,
        "priority" => priority: Option<u32>,
        "kill_on_invalid_dependency" => kill_on_invalid_dependency: Option<bool>,
        "requeue" => requeue: Option<bool>,
        "retries" => retries: Option<u32>,
        "retry_exit_codes" => retry_exit_codes: Option<Vec<u32>>,
        "signal" => signal: Option<WarningSignal>,
        "no_kill" => no_kill: Option<bool>,
        "switches" => switches: Option<u32>,
        "switch_wait" => switch_wait: Option<Span>,
        "segment" => segment: Option<u32>,
        "consolidate_segments" => consolidate_segments: Option<bool>,
        "spread_segments" => spread_segments: Option<bool>,
    }
}

stored_struct! {
    Labels = domain::Labels {}
    optional {
        "name" => name: Option<Name>,
        "comment" => comment: Option<Name>,
        "wckey" => wckey: Option<Name>,
        "mail_user" => mail_user: Option<Name>,
        "mail_type" => mail_type: Option<Name>,
        "work_dir" => work_dir: Option<Name>,
        "stdin" => stdin: Option<Name>,
        "stdout" => stdout: Option<Name>,
        "stderr" => stderr: Option<Name>,
        "append" => append: Option<bool>,
        "admin_comment" => admin_comment: Option<Name>,
        "container_image" => container_image: Option<Name>,
        "container_name" => container_name: Option<Name>,
        "command" => command: Option<Name>,
        "submit_line" => submit_line: Option<Name>,
        "submit_dir" => submit_dir: Option<Name>,
        "submit_host" => submit_host: Option<Name>,
        "submit_arch" => submit_arch: Option<Arch>,
        "cron_times" => cron_times: Option<Name>,
        "script" => script: Option<[u64; 2]>,
        "context" => context: Option<[u64; 2]>,
    }
}

impl Storable for domain::Distribution {
    type Stored = Name;

    fn to_stored(&self) -> Name {
        self.text().clone()
    }

    fn from_stored(text: Name) -> Self {
        Self::from(&*text)
    }
}

impl Storable for domain::MailTypes {
    type Stored = Name;

    fn to_stored(&self) -> Name {
        self.to_string().into()
    }

    /// The commands of every release have refused a name that is not known here.
    fn from_stored(text: Name) -> Self {
        Self::parse(&text).unwrap_or_default()
    }
}

stored_as_inner! {
    domain::Digest: [u64; 2],
}

stored_enum! {
    MemoryNeed = domain::MemoryNeed {
        "PerNode" => PerNode(memory: Memory),
        "PerCpu" => PerCpu(memory: Memory),
        "PerGpu" => PerGpu(memory: Memory),
        "WholeNode" => WholeNode,
    }
}

stored_enum! {
    Exclusive = domain::Exclusive {
        "No" => No,
        "Node" => Node,
        "User" => User,
    }
}

stored_enum! {
    ArchChoice = domain::ArchChoice {
        "Only" => Only(arch: Arch),
        "Any" => Any,
    }
}

stored_struct! {
    WarningSignal = domain::WarningSignal {
        "signal" => signal: i32,
        "before" => before: Span,
        "batch" => batch: bool,
    }
}
