//! `sdiag`: what the controller has done since it began to lead.

use std::cmp::Reverse;
use std::ffi::OsString;

use muster_frontend::json::controllers::{Diagnostics, Statistics};
use muster_proto::pb;
use muster_slurm::option::{Opt, help, satisfied, set, usage, version};
use muster_slurm::{Failure, Result};

use crate::output::{self, Out};
use crate::rpc::{self, Controller};
use crate::syntax::Syntax;
use crate::table::json::Notation;
use crate::{moment, names};

#[derive(Clone, Copy, Default)]
enum Sort {
    #[default]
    Count,
    Id,
    TotalTime,
    MeanTime,
}

#[derive(Default)]
pub struct Options {
    reset: bool,
    sort: Sort,
    notation: Option<Notation>,
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-a, --all", "show the figures, which is the default", |o, _| set(&mut o.reset, false)),
    Row::works("-r, --reset", "count from 0 again; for operators", |o, _| set(&mut o.reset, true)),
    Row::works("-i, --sort-by-id", "list calls by their number or uid", |o, _| set(&mut o.sort, Sort::Id)),
    Row::works("-t, --sort-by-time", "list calls by their total time", |o, _| set(&mut o.sort, Sort::TotalTime)),
    Row::works("-T, --sort-by-time2", "list calls by their mean time", |o, _| set(&mut o.sort, Sort::MeanTime)),
    Row::works("--json[=PARSER]", "print JSON", |o, v| set(&mut o.notation, Notation::JSON.with_parser(v)?)),
    Row::works("--yaml[=PARSER]", "print YAML", |o, v| set(&mut o.notation, Notation::YAML.with_parser(v)?)),
    Row::works("-M, --cluster, --clusters=NAME", "must be this cluster", |_, v| rpc::require_own_cluster(v))
        .env("SLURM_CLUSTERS"),
    satisfied("--no-trunc", "nothing is cut short"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> =
    Syntax::new("sdiag", "", "Show the controller's counts of jobs, scheduling passes and calls.", &[OPTIONS]);

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    if let Some(operand) = SYNTAX.parse(&mut options, args)?.first() {
        return Err(Failure::new(format!("Unrecognized option: {operand}; see sdiag --help")));
    }
    let controller = Controller::connect()?;
    if options.reset {
        controller.call(&pb::Empty {}, async |mut control, request| control.reset_statistics(request).await)?;
        output::say("Reset scheduling statistics");
        return Ok(());
    }
    let mut figures =
        controller.call(&pb::Empty {}, async |mut control, request| control.get_statistics(request).await)?;
    for calls in [&mut figures.calls_by_kind, &mut figures.calls_by_user] {
        match options.sort {
            Sort::Count => {}
            Sort::Id => calls.sort_by_key(|row| row.id),
            Sort::TotalTime => calls.sort_by_key(|row| Reverse(row.total_micros)),
            Sort::MeanTime => calls.sort_by_key(|row| Reverse(mean_micros(row))),
        }
    }
    match options.notation {
        Some(notation) => notation.print(controller.cluster_name()?, Diagnostics::from(figures)),
        None => print(&figures),
    }
    Ok(())
}

fn mean_micros(calls: &pb::CallTimes) -> u64 {
    calls.total_micros / calls.count.max(1)
}

fn time(seconds: i64) -> String {
    if seconds == 0 { "N/A".into() } else { format!("{} ({seconds})", moment::in_full(seconds)) }
}

/// Exporters match on these lines, and tell the two that are alike by their order.
fn print(figures: &pb::Statistics) {
    let all = Diagnostics::from(figures.clone()).statistics;
    let mut out = Out::default();
    let rule = "*".repeat(55);
    out.line(format_args!(
        "{rule}\nsdiag output at {}\nData since      {}\n{rule}",
        time(figures.time),
        time(figures.since)
    ));
    let threads = [
        ("Server thread count:  ", all.server_thread_count),
        ("Agent queue size:     ", all.agent_queue_size),
        ("Agent count:          ", all.unused.agent_count.into()),
        ("Agent thread count:   ", all.unused.agent_thread_count.into()),
        ("DBD Agent queue size: ", all.unused.dbd_agent_queue_size.into()),
    ];
    print_figures(&mut out, &threads);
    let jobs = [
        ("\nJobs submitted: ", all.jobs_submitted),
        ("Jobs started:   ", all.jobs_started),
        ("Jobs completed: ", all.jobs_completed),
        ("Jobs canceled:  ", all.jobs_canceled),
        ("Jobs failed:    ", all.jobs_failed),
    ];
    print_figures(&mut out, &jobs);
    out.line(format_args!("\nJob states ts:  {}", time(figures.time)));
    print_figures(&mut out, &[("Jobs pending:   ", all.jobs_pending), ("Jobs running:   ", all.jobs_running)]);
    print_passes(&mut out, &all, figures.backfill_passes.unwrap_or_default().last_time);
    let times = |row: &pb::CallTimes| {
        format!("count:{:<6} ave_time:{:<6} total_time:{}", row.count, mean_micros(row), row.total_micros)
    };
    out.line("\nRemote Procedure Call statistics by message type");
    for row in &figures.calls_by_kind {
        out.line(format_args!("\t{:<40}({:>5}) {}", row.name, row.id, times(row)));
    }
    out.line("\nRemote Procedure Call statistics by user");
    for row in &figures.calls_by_user {
        out.line(format_args!("\t{:<16}({:>8}) {}", output::clean(names::user(row.id)), row.id, times(row)));
    }
    out.line("\nPending RPC statistics");
    match all.agent_queue_size {
        0 => out.line("\tNo pending RPCs"),
        count => out.line(format_args!("\t{:<40}({:>5}) count:{count}", "Order", 0)),
    }
}

fn print_passes(out: &mut Out, all: &Statistics, last_backfill: i64) {
    out.line("\nMain schedule statistics (microseconds):");
    let passes = [
        ("\tLast cycle:   ", all.schedule_cycle_last),
        ("\tMax cycle:    ", all.schedule_cycle_max),
        ("\tTotal cycles: ", all.schedule_cycle_total),
        ("\tMean cycle:   ", all.schedule_cycle_mean),
        ("\tMean depth cycle:  ", all.schedule_cycle_mean_depth),
        ("\tCycles per minute: ", all.schedule_cycle_per_minute),
        ("\tLast queue length: ", all.schedule_queue_length),
    ];
    print_figures(out, &passes);
    out.line("\nBackfilling stats");
    let starts = [
        ("\tTotal backfilled jobs (since last slurm start): ", all.bf_backfilled_jobs),
        ("\tTotal backfilled jobs (since last stats cycle start): ", all.bf_last_backfilled_jobs),
        ("\tTotal backfilled heterogeneous job components: ", all.bf_backfilled_het_jobs),
        ("\tTotal cycles: ", all.bf_cycle_counter),
    ];
    print_figures(out, &starts);
    out.line(format_args!("\tLast cycle when: {}", time(last_backfill)));
    let backfill = [
        ("\tLast cycle: ", all.bf_cycle_last),
        ("\tMax cycle:  ", all.bf_cycle_max),
        ("\tMean cycle: ", all.bf_cycle_mean),
        ("\tLast depth cycle: ", all.bf_last_depth),
        ("\tLast depth cycle (try sched): ", all.bf_last_depth_try),
        ("\tDepth Mean: ", all.bf_depth_mean),
        ("\tDepth Mean (try depth): ", all.bf_depth_mean_try),
        ("\tLast queue length: ", all.bf_queue_len),
        ("\tQueue length mean: ", all.bf_queue_len_mean),
        ("\tLast table size: ", all.bf_table_size),
        ("\tMean table size: ", all.bf_table_size_mean),
    ];
    print_figures(out, &backfill);
}

fn print_figures(out: &mut Out, figures: &[(&str, u64)]) {
    for (label, figure) in figures {
        out.line(format_args!("{label}{figure}"));
    }
}
