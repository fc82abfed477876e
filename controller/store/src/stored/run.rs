//! What one attempt of a job holds, and its steps.

use std::net::IpAddr;

use muster_core::domain::{self, Name};
use muster_model::{Indices, Memory, Span, TimeLimit, Timestamp};

use super::request::Ask;
use super::{Storable, stored_enum, stored_struct};

stored_struct! {
    Run = domain::Run {
        "partition" => partition: Name,
        "shares" => allocations: Vec<Allocation>,
        "limit" => limit: TimeLimit,
        "allocated" => allocated: Timestamp,
        "started" => started: Option<Timestamp>,
    }
    optional {
        "limit_without_block" => limit_without_block: Option<TimeLimit>,
        "suspended_for" => suspended_for: Span,
        "next_step" => next_step: u32,
        "derived_exit" => derived_exit: ExitStatus,
        "ran_out_of_memory" => ran_out_of_memory: bool,
        "eviction" => eviction: Option<Eviction>,
        "reminded_at_percent" => reminded_at_percent: u32,
        "interrupted" => interrupted: bool,
        "cancelled" => cancelled: bool,
        "unlaunched" => unlaunched: bool,
        "awaits_prolog" => awaits_prolog: bool,
        "next_ask" => next_ask: Option<Ask>,
        "charge" => charge: Option<Charge>,
        "gpu_usage" => gpu_usage: Option<GpuUsage>,
        "idle_warning" => idle_warning: Option<IdleWarning>,
    }
    elsewhere {
        steps,
    }
}

stored_struct! {
    #[derive(Default)]
    ExitStatus = domain::ExitStatus {
        "signal" => signal: u32,
        "code" => code: u32,
    }
}

stored_struct! {
    Eviction = domain::Eviction {
        "at" => at: Timestamp,
        "requeue" => requeue: bool,
        "cause" => cause: Name,
        "by_block" => by_block: bool,
    }
}

stored_struct! {
    Allocation = domain::Allocation {
        "node" => node: u32,
        "tasks" => tasks: u32,
        "cores" => cores: Indices,
        "memory" => memory: Memory,
        "stage" => stage: Stage,
    }
    optional {
        "gpus" => gpus: Indices,
        "shards" => shards: Option<Shards>,
        "gres" => gres: Vec<Gres>,
    }
}

stored_struct! {
    Shards = domain::Shards {
        "gpu" => gpu: u32,
        "count" => count: u16,
        "of" => of: u16,
    }
}

stored_struct! {
    Charge = domain::Charge {
        "billing" => billing: u64,
        "millicores" => millicores: u64,
    }
    optional {
        "usage_factor" => usage_factor: Option<u64>,
        "partition_qos" => partition_qos: Option<Name>,
        "member_partition" => member_partition: Option<Name>,
    }
}

/// In millionths, and absent if it is 1.
impl Storable for domain::UsageFactor {
    type Stored = Option<u64>;

    fn to_stored(&self) -> Option<u64> {
        (*self != Self::default()).then_some(self.0)
    }

    fn from_stored(stored: Option<u64>) -> Self {
        stored.map(Self).unwrap_or_default()
    }
}

stored_struct! {
    #[derive(Default)]
    Totals = domain::Totals {}
    optional {
        "cpus" => cpus: u64,
        "memory" => memory: Memory,
        "nodes" => nodes: u64,
        "billing" => billing: u64,
        "gres" => gres: Vec<Gres>,
    }
}

stored_struct! {
    GpuUsage = domain::GpuUsage {
        "gpus" => gpus: u32,
    }
    optional {
        "sampled" => sampled: Span,
        "busy" => busy: Span,
        "idle" => idle: Span,
        "peak_percent" => peak_percent: u32,
        "peak_memory_bytes" => peak_memory_bytes: Option<u64>,
        "total_memory_bytes" => total_memory_bytes: u64,
        "held_memory_bytes" => held_memory_bytes: u64,
        "millijoules" => millijoules: Option<u64>,
    }
}

stored_struct! {
    IdleWarning = domain::IdleWarning {
        "at" => at: Timestamp,
        "idle_for" => idle_for: Span,
        "notice" => notice: Option<Span>,
        "is_for_owner" => is_for_owner: bool,
    }
}

stored_struct! {
    Gres = domain::Gres {
        "name" => name: Name,
        "kind" => kind: Option<Name>,
        "count" => count: u64,
    }
}

stored_enum! {
    Stage = domain::Stage {
        "Ordered" => Ordered,
        "Prepared" => Prepared,
        "Cleared" => Cleared,
    }
}

stored_struct! {
    Step = domain::Step {
        "name" => name: Name,
        "shares" => allocations: Vec<StepAllocation>,
        "started" => started: Timestamp,
        "result" => result: StepResult,
    }
    optional {
        "launcher" => launcher: Option<Launcher>,
        "overlap" => overlap: bool,
        "inherits_gpus" => inherits_gpus: bool,
        "limit" => limit: Option<Span>,
    }
}

stored_struct! {
    Launcher = domain::Launcher {
        "host" => host: Option<IpAddr>,
        "port" => port: u16,
        "key" => key: u64,
        "submit_line" => submit_line: Name,
    }
}

stored_struct! {
    StepAllocation = domain::StepAllocation {
        "node" => node: u32,
        "tasks" => tasks: u32,
        "cores" => cores: Indices,
        "memory" => memory: Memory,
        "done" => done: bool,
    }
    optional {
        "gpus" => gpus: Indices,
        "shards" => shards: u16,
        "part" => part: u16,
    }
}

stored_struct! {
    StepResult = domain::StepResult {
        "at" => at: Timestamp,
    }
    optional {
        "exit" => exit: ExitStatus,
        "end" => end: StepEnd,
        "usage" => usage: Usage,
    }
}

stored_enum! {
    #[derive(Default)]
    StepEnd = domain::StepEnd {
        #[default]
        "Exited" => Exited,
        "Failed" => Failed,
        "Preempted" => Preempted,
        "Cancelled" => Cancelled,
        "TimeLimit" => TimeLimit,
        "OutOfMemory" => OutOfMemory,
        "Lost" => Lost,
    }
}

stored_struct! {
    #[derive(Default)]
    Usage = domain::Usage {
        "user_micros" => user_micros: u64,
        "system_micros" => system_micros: u64,
        "max_rss_bytes" => max_rss_bytes: u64,
        "max_rss_task" => max_rss_task: u32,
        "max_rss_node" => max_rss_node: Option<u32>,
        "total_rss_bytes" => total_rss_bytes: u64,
        "read_bytes" => read_bytes: u64,
        "written_bytes" => written_bytes: u64,
    }
    optional {
        "gpus" => gpus: Option<GpuUsage>,
    }
}
