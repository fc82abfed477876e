//! The controllers, and what the one that leads has done.

use muster_proto::pb::{self, ControllerRole};

use super::{Flags, Number};
use crate::names;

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
    /// Counted since `req_time_start`, when the controller began to lead or was reset. Times are in microseconds. The
    /// `bf_` figures are of the passes that went on behind a job that waits for nodes.
    Statistics {
        req_time: Number, req_time_start: Number, server_thread_count: u64, agent_queue_size: u64,
        jobs_submitted: u64, jobs_started: u64, jobs_completed: u64,
        jobs_canceled: u64, jobs_failed: u64, jobs_pending: u64, jobs_running: u64, job_states_ts: Number,
        schedule_cycle_total: u64, schedule_cycle_last: u64, schedule_cycle_max: u64, schedule_cycle_sum: u64,
        schedule_cycle_mean: u64, schedule_cycle_per_minute: u64, schedule_cycle_depth: u64,
        schedule_cycle_mean_depth: u64, schedule_queue_length: u64,
        bf_backfilled_jobs: u64, bf_last_backfilled_jobs: u64, bf_backfilled_het_jobs: u64, bf_cycle_counter: u64,
        bf_cycle_mean: u64, bf_depth_mean: u64, bf_depth_mean_try: u64, bf_cycle_sum: u64, bf_cycle_last: u64,
        bf_cycle_max: u64, bf_last_depth: u64, bf_last_depth_try: u64, bf_depth_sum: u64, bf_depth_try_sum: u64,
        bf_queue_len: u64, bf_queue_len_mean: u64, bf_queue_len_sum: u64, bf_table_size: u64, bf_table_size_sum: u64,
        bf_table_size_mean: u64, bf_when_last_cycle: Number, rpcs_by_message_type: Vec<CallsOfKind>,
        rpcs_by_user: Vec<CallsOfUser>, #[serde(flatten)] unused: Unused,
    }
    CallsOfKind { type_id: u32, message_type: String, count: u64, total_time: u64, average_time: Number }
    CallsOfUser { user_id: u32, user: String, count: u64, total_time: u64, average_time: Number }
    /// Figures of Slurm's threads and of its accounting daemon, which Muster does not have. They are 0.
    Unused {
        agent_count: u32, agent_thread_count: u32, dbd_agent_queue_size: u32, gettimeofday_latency: u32,
        bf_active: bool, pending_rpcs: Flags, pending_rpcs_by_hostlist: Flags,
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
        let depth = passes.depth.unwrap_or_default();
        let backfill = figures.backfill_passes.unwrap_or_default();
        let [backfill_depth, searched, queue_length, promises] =
            [backfill.depth, backfill.searched, backfill.queue_length, backfill.promises]
                .map(Option::unwrap_or_default);
        let backfill_mean = |total: u64| total / backfill.count.max(1);
        let of_kind = |pb::CallTimes { name, id, count, total_micros }| CallsOfKind {
            type_id: id,
            message_type: name,
            count,
            total_time: total_micros,
            average_time: (total_micros / count.max(1)).into(),
        };
        let of_user = |pb::CallTimes { id, count, total_micros, .. }| CallsOfUser {
            user_id: id,
            user: names::user(id).into(),
            count,
            total_time: total_micros,
            average_time: (total_micros / count.max(1)).into(),
        };
        let statistics = Statistics {
            req_time: figures.time.into(),
            req_time_start: figures.since.into(),
            server_thread_count: figures.open_calls,
            agent_queue_size: figures.queued_orders,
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
            schedule_cycle_depth: depth.total,
            schedule_cycle_mean_depth: depth.total / passes.count.max(1),
            schedule_queue_length: passes.queue_length.unwrap_or_default().last,
            bf_backfilled_jobs: figures.backfilled_in_all,
            bf_last_backfilled_jobs: figures.backfilled,
            bf_backfilled_het_jobs: figures.backfilled_parts,
            bf_cycle_counter: backfill.count,
            bf_cycle_mean: backfill_mean(backfill.total_micros),
            bf_cycle_sum: backfill.total_micros,
            bf_cycle_last: backfill.last_micros,
            bf_cycle_max: backfill.longest_micros,
            bf_last_depth: backfill_depth.last,
            bf_depth_sum: backfill_depth.total,
            bf_depth_mean: backfill_mean(backfill_depth.total),
            bf_last_depth_try: searched.last,
            bf_depth_try_sum: searched.total,
            bf_depth_mean_try: backfill_mean(searched.total),
            bf_queue_len: queue_length.last,
            bf_queue_len_sum: queue_length.total,
            bf_queue_len_mean: backfill_mean(queue_length.total),
            bf_table_size: promises.last,
            bf_table_size_sum: promises.total,
            bf_table_size_mean: backfill_mean(promises.total),
            bf_when_last_cycle: backfill.last_time.into(),
            rpcs_by_message_type: figures.calls_by_kind.into_iter().map(of_kind).collect(),
            rpcs_by_user: figures.calls_by_user.into_iter().map(of_user).collect(),
            unused: Unused::default(),
        };
        Self { statistics }
    }
}
