//! Runs the fault simulator: `faults COUNT [FIRST_SEED]`. A failing seed prints its history, and replays with a count of 1.

use std::process::ExitCode;

use muster_sim::faults::{Summary, run};

const FAILURES_SHOWN: usize = 3;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok(&[count]) => (count, 0),
        Ok(&[count, first]) => (count, first),
        _ => {
            eprintln!("usage: faults COUNT [FIRST_SEED]");
            return ExitCode::FAILURE;
        }
    };
    let (mut passed, mut failed) = (Vec::new(), 0);
    for seed in (first..).take(count as usize) {
        match run(seed) {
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
    println!(
        "{} jobs, {} faults, {} controller crashes, {} reruns, {} instances, {} steps fenced, {} nodes in doubt, {} dead nodes, {} restores",
        total(|summary| summary.jobs),
        total(|summary| summary.faults),
        total(|summary| summary.crashes),
        total(|summary| summary.reruns),
        total(|summary| summary.launches),
        total(|summary| summary.fenced_steps),
        total(|summary| summary.doubts),
        total(|summary| summary.dead_nodes),
        total(|summary| summary.restores),
    );
    println!("{} passed, {failed} failed", passed.len());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
