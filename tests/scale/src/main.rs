//! Benchmarks at large sizes: `scale [arrays|cluster|core|history|growth|steps|topology]...`. They report, and assert no speed.
//!
//! `with-nodes N PROGRAM...` gives another benchmark a cluster of simulated nodes.
//!
//! `musterctld` and `muster` are taken from `$MUSTER_BIN`, else from beside this program.

mod agents;
mod alone;
mod cluster;
mod daemon;
mod history;
mod steps;
mod supervisor;

use std::time::Duration;

type Benchmark = fn() -> anyhow::Result<()>;

fn main() -> anyhow::Result<()> {
    let asked: Vec<String> = std::env::args().skip(1).collect();
    if let [word, kind, size] = &asked[..]
        && word == "one-size"
    {
        return alone::one_size(kind, size.parse()?);
    }
    let (_, most_files) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)?;
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, most_files, most_files)?;
    if let [word, nodes, program, arguments @ ..] = &asked[..]
        && word == "with-nodes"
    {
        return cluster::lend(nodes.parse()?, program, arguments);
    }
    let benchmarks: [(&str, Benchmark); 7] = [
        ("core", alone::million),
        ("topology", alone::topology),
        ("arrays", alone::joined_arrays),
        ("growth", alone::growth),
        ("cluster", cluster::run),
        ("steps", steps::run),
        ("history", history::run),
    ];
    if let Some(unknown) = asked.iter().find(|name| !benchmarks.iter().any(|(known, _)| known == name)) {
        anyhow::bail!("{unknown} is not one of arrays, cluster, core, history, growth, steps and topology");
    }
    for (name, run) in
        benchmarks.into_iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|word| word == name))
    {
        println!("== {name}");
        run()?;
    }
    Ok(())
}

fn report(what: &str, figure: impl std::fmt::Display) {
    println!("{what:<58} {figure}");
}

fn millis(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}

fn percentile(times: &[Duration], percent: usize) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort_unstable();
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
}

fn spread(times: &[Duration]) -> String {
    let [median, high, most] = [50, 99, 100].map(|percent| millis(percentile(times, percent)));
    format!("median {median}, 99th percentile {high}, longest {most} ({} samples)", times.len())
}

/// A line of `/proc/PID/status`, in KiB.
fn memory(pid: u32, field: &str) -> anyhow::Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let figure = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next());
    Ok(figure.ok_or_else(|| anyhow::anyhow!("process {pid} has no {field}"))?.parse()?)
}
