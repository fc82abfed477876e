//! The controllers, and what the one that leads has done.

use muster_proto::pb::{self, ControllerRole};

use super::{Flags, Number};

objects! {
    Ping {
        hostname: String, pinged: &'static str, responding: bool, status: String, latency: u64, mode: String,
        primary: bool,
        // These two are Muster's own. `scontrol` has them where there are several controllers.
        #[serde(skip_serializing_if = "Option::is_none")] #[schemars(skip)] role: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")] #[schemars(skip)] commits_behind: Option<u64>,
    }

    /// The controllers keep the accounts too.
    AccountingPing { hostname: String, responding: bool, status: String, latency: u64, primary: bool }

    Diagnostics { statistics: Statistics }
    /// Counted since `req_time_start`, when the controller began to lead. A pass's times are in microseconds.
    Statistics {
        req_time: Number, req_time_start: Number, jobs_submitted: u64, jobs_started: u64, jobs_completed: u64,
        jobs_canceled: u64, jobs_failed: u64, jobs_pending: u64, jobs_running: u64, job_states_ts: Number,
        schedule_cycle_total: u64, schedule_cycle_last: u64, schedule_cycle_max: u64, schedule_cycle_sum: u64,
        schedule_cycle_mean: u64, schedule_cycle_per_minute: u64, schedule_queue_length: u64,
        #[serde(flatten)] unused: Unused,
    }
    /// Figures of Slurm's threads, its queues of messages and its backfill cycle, which Muster does not have. They are 0.
    Unused {
        server_thread_count: u32, agent_queue_size: u32, agent_count: u32, agent_thread_count: u32,
        dbd_agent_queue_size: u32, gettimeofday_latency: u32, schedule_cycle_mean_depth: u32, schedule_cycle_depth: u32,
        bf_backfilled_jobs: u32, bf_last_backfilled_jobs: u32, bf_backfilled_het_jobs: u32, bf_cycle_counter: u32,
        bf_cycle_mean: u32, bf_depth_mean: u32, bf_depth_mean_try: u32, bf_cycle_sum: u32, bf_cycle_last: u32,
        bf_cycle_max: u32, bf_last_depth: u32, bf_last_depth_try: u32, bf_depth_sum: u32, bf_depth_try_sum: u32,
        bf_queue_len: u32, bf_queue_len_mean: u32, bf_queue_len_sum: u32, bf_table_size: u32, bf_table_size_sum: u32,
        bf_table_size_mean: u32, bf_when_last_cycle: Number, bf_active: bool, rpcs_by_message_type: Flags,
        rpcs_by_user: Flags, pending_rpcs: Flags, pending_rpcs_by_hostlist: Flags,
    }
}

impl Ping {
    /// As in Slurm, the primary is the first controller of the configuration, whichever leads.
    pub fn new(index: usize, host: &str, why_down: Option<&str>) -> Self {
        Self {
            hostname: host.into(),
            pinged: if why_down.is_some() { "DOWN" } else { "UP" },
            responding: why_down.is_none(),
            status: why_down.unwrap_or("No error").into(),
            mode: if index == 0 { "primary".into() } else { format!("backup{index}") },
            primary: index == 0,
            ..Self::default()
        }
    }
}

pub fn pings(list: &pb::ControllerList) -> impl Iterator<Item = Ping> {
    let ping = |(index, info): (usize, &pb::ControllerInfo)| {
        Ping::new(index, &info.name, (info.role() == ControllerRole::Down).then_some(&info.problem))
    };
    list.controllers.iter().enumerate().map(ping)
}

impl From<Ping> for AccountingPing {
    fn from(Ping { hostname, responding, status, latency, primary, .. }: Ping) -> Self {
        Self { hostname, responding, status, latency, primary }
    }
}

impl From<pb::Statistics> for Diagnostics {
    fn from(figures: pb::Statistics) -> Self {
        let passes = figures.passes.unwrap_or_default();
        let statistics = Statistics {
            req_time: figures.time.into(),
            req_time_start: figures.since.into(),
            jobs_submitted: figures.submitted,
            jobs_started: figures.started,
            jobs_completed: figures.completed,
            jobs_canceled: figures.cancelled,
            jobs_failed: figures.failed,
            jobs_pending: figures.pending,
            jobs_running: figures.running,
            job_states_ts: figures.time.into(),
            schedule_cycle_total: passes.count,
            schedule_cycle_last: passes.last_micros,
            schedule_cycle_max: passes.longest_micros,
            schedule_cycle_sum: passes.total_micros,
            schedule_cycle_mean: passes.total_micros / passes.count.max(1),
            schedule_cycle_per_minute: passes.count * 60 / figures.time.abs_diff(figures.since).max(60),
            schedule_queue_length: figures.pending,
            unused: Unused::default(),
        };
        Self { statistics }
    }
}
