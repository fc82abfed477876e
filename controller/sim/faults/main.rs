//! A whole cluster under faults, from a seed: `faults [--planted] COUNT [FIRST_SEED]`. A failing seed prints its
//! history, and replays with a count of 1. `--planted` puts a fault in on purpose, so that some seeds should fail.
//!
//! The engine, its core and its store are the real ones, and so is the logic of agents and supervisors. The network, the
//! controllers' log and elections, the tasks, the provider and the users are models. For a while things go wrong; then
//! they stop going wrong, and everything must come right. The promises are checked all along.

mod administrator;
mod bulk;
mod checks;
mod cloud;
mod configuration;
mod controller;
mod disk;
mod elections;
mod format_1;
mod host;
mod images;
mod leadership_checks;
mod links;
mod log;
mod maintenance;
mod mischief;
mod network;
mod placement_checks;
mod restores;
mod routes;
mod scenario;
mod term;
mod truth;
mod turn;
mod users;
mod waiters;
mod world;

use std::process::ExitCode;

use crate::log::Plant;
use crate::world::{Summary, run};

const FAILURES_SHOWN: usize = 3;

fn main() -> ExitCode {
    let mut words = std::env::args().skip(1).peekable();
    let plant = words.next_if_eq("--planted").map(|_| Plant::UnconfirmedReads);
    let numbers: Result<Vec<u64>, _> = words.map(|word| word.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok(&[count]) => (count, 0),
        Ok(&[count, first]) => (count, first),
        _ => {
            eprintln!("usage: faults [--planted] COUNT [FIRST_SEED]");
            return ExitCode::FAILURE;
        }
    };
    let mut passed = Vec::new();
    let mut failed = 0;
    for seed in (first..).take(count as usize) {
        match run(seed, plant) {
            Ok(summary) => passed.push(summary),
            Err(failure) => {
                failed += 1;
                if failed <= FAILURES_SHOWN {
                    println!("{failure}\n")
                } else {
                    println!("seed {seed}: {}", failure.broken)
                }
            }
        }
    }
    let total = |count: fn(&Summary) -> u64| passed.iter().map(count).sum::<u64>();
    let totals = [
        (total(|summary| summary.jobs), "jobs"),
        (total(|summary| summary.faults), "faults"),
        (total(|summary| summary.crashes), "controller crashes"),
        (total(|summary| summary.failed_commits), "failed commits"),
        (total(|summary| summary.freezes), "freezes"),
        (total(|summary| summary.elections), "elections"),
        (total(|summary| summary.handovers), "hand-overs"),
        (total(|summary| summary.superseded_turns), "turns of superseded engines"),
        (total(|summary| summary.late_commits), "commits that took effect late"),
        (total(|summary| summary.lost_commits), "commits that never did"),
        (total(|summary| summary.reruns), "reruns"),
        (total(|summary| summary.launches), "instances"),
        (total(|summary| summary.fenced_steps), "steps fenced"),
        (total(|summary| summary.doubts), "nodes in doubt"),
        (total(|summary| summary.dead_nodes), "dead nodes"),
        (total(|summary| summary.replacements), "nodes replaced"),
        (total(|summary| summary.sick_nodes), "of them sick"),
        (total(|summary| summary.spares_used), "by a spare"),
        (total(|summary| summary.nodes_dropped), "nodes done without"),
        (total(|summary| summary.gangs_placed), "gangs placed by a topology"),
        (total(|summary| summary.restores), "restores"),
        (total(|summary| summary.migrations), "migrations"),
        (total(|summary| summary.ends_watched), "ends watched"),
        (total(|summary| summary.lookups), "lookups in history"),
        (total(|summary| summary.long_commands), "long commands"),
    ];
    println!("{}", totals.map(|(count, what)| format!("{count} {what}")).join(", "));
    println!("{} passed, {failed} failed", passed.len());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
