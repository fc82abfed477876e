//! The values of job options. Each error starts with Slurm's phrase, and has Slurm's exit status.

use std::fmt::Display;
use std::io::Read;
use std::time::Duration;

use muster_model::limits::{MAX_HOSTS, MAX_SCRIPT_BYTES};
use muster_model::{Memory, clock, hostlist, signal};
use muster_proto::pb;
use muster_proto::pb::job_request::Memory as MemoryRequest;

use super::{JobOptions, Source};
use crate::shared::failure::{Failure, Result};
use crate::shared::moment::{self, Leaning};
use crate::shared::output;

const MAIL_TYPES: [&str; 13] = [
    "NONE",
    "BEGIN",
    "END",
    "FAIL",
    "REQUEUE",
    "ALL",
    "INVALID_DEPEND",
    "STAGE_OUT",
    "TIME_LIMIT",
    "TIME_LIMIT_90",
    "TIME_LIMIT_80",
    "TIME_LIMIT_50",
    "ARRAY_TASKS",
];
const NO_SIBLINGS: &str = "a CPU is a whole physical core here, and its sibling threads are given to nobody";

pub fn invalid(option: &str, cause: impl Display) -> Failure {
    Failure::new(format!("Invalid --{option} specification: {cause}")).with_status(255)
}

/// Stores text. Empty text takes the option back.
pub fn text(field: &mut Option<String>, value: &str) -> Result {
    *field = (!value.is_empty()).then(|| value.into());
    Ok(())
}

/// A program, or `none`.
pub fn program(field: &mut Option<String>, value: &str) -> Result {
    text(field, if value.eq_ignore_ascii_case("none") { "" } else { value })
}

pub fn number(option: &str, value: &str) -> Result<u32> {
    let (digits, factor) = value.strip_suffix(['k', 'K']).map_or((value, 1), |digits| (digits, 1024));
    let number = digits.trim_ascii().parse::<u32>().ok().and_then(|number| number.checked_mul(factor));
    number.filter(|&number| number <= i32::MAX as u32).ok_or_else(|| not_a_number(option, value))
}

pub fn positive(option: &str, value: &str) -> Result<u32> {
    Some(number(option, value)?).filter(|&count| count > 0).ok_or_else(|| not_a_number(option, value))
}

fn not_a_number(option: &str, value: &str) -> Failure {
    Failure::new(format!("Invalid numeric value \"{value}\" for --{option}."))
}

pub fn seconds(option: &str, value: &str) -> Result<Duration> {
    Ok(Duration::from_secs(number(option, value)?.into()))
}

/// An optional `yes` or `no`, which is `yes` when left out.
pub fn switch(option: &str, value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "" | "1" | "yes" | "y" | "on" | "true" => Ok(true),
        "0" | "no" | "n" | "off" | "false" => Ok(false),
        _ => Err(invalid(option, format_args!("{value:?} is neither yes nor no"))),
    }
}

pub fn choice(option: &str, value: &str, choices: &[&str]) -> Result<String> {
    let known = choices.iter().find(|choice| choice.eq_ignore_ascii_case(value));
    known
        .map(|&choice| choice.into())
        .ok_or_else(|| invalid(option, format_args!("{value:?} is not one of {}", choices.join(", "))))
}

/// In seconds; 0 is unlimited.
pub fn time_limit(option: &str, value: &str) -> Result<u64> {
    Ok(clock::parse_time_limit(value).map_err(|cause| invalid(option, cause))?.secs_or_zero())
}

pub fn time(option: &str, value: &str) -> Result<i64> {
    moment::parse(value, Leaning::Future).map_err(|cause| invalid(option, cause))
}

pub fn size(option: &str, value: &str) -> Result<u64> {
    Ok(value.parse::<Memory>().map_err(|cause| invalid(option, cause))?.0)
}

/// One of the three memory options replaces another from a weaker source, and conflicts with one from its own.
pub fn memory(options: &mut JobOptions, option: &str, value: &str, kind: fn(u64) -> MemoryRequest) -> Result {
    let size = size(option, value)?;
    let others = ["mem", "mem-per-cpu", "mem-per-gpu"].into_iter().filter(|&other| other != option);
    match others.filter_map(|other| options.source(other)).max() {
        Some(source) if source == options.applying && source != Source::Environment => {
            return Err(Failure::new("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."));
        }
        Some(source) if source > options.applying => {}
        _ => options.request.memory = Some(kind(size)),
    }
    Ok(())
}

/// `2` or `2-4`.
pub fn nodes(request: &mut pb::JobRequest, value: &str) -> Result {
    let (least, most) = value.split_once('-').unwrap_or((value, value));
    match (positive("nodes", least), positive("nodes", most)) {
        (Ok(least), Ok(most)) if least <= most => {
            (request.min_nodes, request.max_nodes) = (Some(least), Some(most));
            Ok(())
        }
        (Err(zero), _) if least == "0" => Err(zero),
        _ => {
            Err(Failure::new(format!("\"{value}\" is not a valid node count; write it like 2 or 2-4")).with_status(255))
        }
    }
}

/// A host list, or with a `/` in it the name of a file of hosts.
pub fn hosts(field: &mut Option<String>, value: &str) -> Result {
    if value.contains('/') { text(field, &host_file(value)?) } else { text(field, value) }
}

/// Lines of host lists, with `#` comments; `n1*3` is three times `n1`.
pub fn host_file(path: &str) -> Result<String> {
    let contents = String::from_utf8_lossy(&read_file(path)?).into_owned();
    let mut hosts = Vec::new();
    for line in contents.trim_start_matches('\u{feff}').lines() {
        for item in hostlist::expand(line.split('#').next().unwrap_or(line))
            .map_err(|cause| Failure::from(cause).within(path))?
        {
            let (host, times) = item.split_once('*').unwrap_or((&item, "1"));
            let times = times.parse().ok().filter(|&times| times <= MAX_HOSTS - hosts.len());
            let wrong = || {
                Failure::new(format!(
                    "{path}: {item:?} is not a host and a count, or makes more than {MAX_HOSTS} hosts"
                ))
            };
            hosts.extend(std::iter::repeat_n(host.to_owned(), times.ok_or_else(wrong)?));
        }
    }
    if hosts.is_empty() { Err(Failure::new(format!("{path} names no host"))) } else { Ok(hostlist::compress(hosts)) }
}

pub fn read_file(path: &str) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut contents))
        .map_err(|cause| Failure::new(format!("Unable to open file {path}: {cause}")))?;
    if contents.len() > MAX_SCRIPT_BYTES {
        return Err(Failure::new(format!("{path} is larger than the limit of {MAX_SCRIPT_BYTES} bytes")));
    }
    Ok(contents)
}

/// `[R][B:]SIGNAL[@SECONDS]`.
pub fn warning_signal(value: &str) -> Result<pb::WarningSignal> {
    let (flags, rest) = value.split_once(':').unwrap_or(("", value));
    let (name, before) = rest.split_once('@').unwrap_or((rest, "60"));
    let wrong = || invalid("signal", format_args!("{value:?} is not like USR1@120 or B:TERM@60"));
    if !flags.chars().all(|flag| "BbRr".contains(flag)) {
        return Err(wrong());
    }
    if flags.contains(['R', 'r']) {
        output::warn("R: in --signal has no effect: a job never runs into a reservation's time");
    }
    Ok(pb::WarningSignal {
        signal: signal::parse(name).map_err(|cause| invalid("signal", cause))?,
        before: before.parse::<u16>().map_err(|_| wrong())?.into(),
        batch: flags.contains(['B', 'b']),
    })
}

pub fn mail_types(value: &str) -> Result<String> {
    let types: Result<Vec<_>> = value
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(|name| choice("mail-type", name, &MAIL_TYPES))
        .collect();
    Ok(types?.join(","))
}

pub fn exclusive(value: &str) -> Result<i32> {
    let mode = match value.to_ascii_lowercase().as_str() {
        "" | "1" | "yes" | "exclusive" | "node" | "allocation" => pb::Exclusive::Node,
        "user" => pb::Exclusive::User,
        "0" | "no" | "oversubscribe" => pb::Exclusive::No,
        _ => {
            return Err(invalid(
                "exclusive",
                format_args!("{value:?} is not supported; give no value, user or allocation"),
            ));
        }
    };
    Ok(mode.into())
}

/// `NODES[:SOCKETS[:CORES]][,Pack|NoPack]`.
pub fn distribution(value: &str) -> Result<String> {
    let mut layout = value.to_ascii_lowercase();
    if layout.split([':', ',']).next() == Some("plane") {
        layout = layout.replacen(
            "plane",
            &format!("plane={}", std::env::var("SLURM_DIST_PLANESIZE").unwrap_or_default()),
            1,
        );
    }
    let (levels, packing) = layout.split_once(',').unwrap_or((&layout, "pack"));
    let known = |(depth, level): (usize, &str)| match (depth, level) {
        (0..=2, "*" | "block" | "cyclic") | (0, "arbitrary") | (1..=2, "fcyclic") => true,
        (0, plane) => plane.strip_prefix("plane=").is_some_and(|size| positive("distribution", size).is_ok()),
        _ => false,
    };
    let only_packing = ["pack", "nopack"].contains(&layout.as_str());
    if only_packing || (levels.split(':').enumerate().all(known) && ["pack", "nopack"].contains(&packing)) {
        return Ok(if only_packing { format!("*,{layout}") } else { layout });
    }
    Err(invalid("distribution", format_args!("{value:?} is not like block, cyclic:block, plane=2 or arbitrary")))
}

pub fn threads_per_core(value: &str) -> Result {
    if value == "*" || positive("threads-per-core", value)? == 1 {
        return Ok(());
    }
    Err(Failure::new(format!("{value} threads for each core cannot be given: {NO_SIBLINGS}; ask for 1")))
}

pub fn hint(value: &str) -> Result {
    for hint in value.split(',') {
        match choice("hint", hint, &["nomultithread", "compute_bound", "memory_bound", "multithread"])?.as_str() {
            "multithread" => output::warn(format_args!("--hint=multithread has no effect: {NO_SIBLINGS}")),
            "memory_bound" => output::warn("--hint=memory_bound has no effect: use --ntasks-per-socket=1"),
            _ => {}
        }
    }
    Ok(())
}

/// `SOCKETS[:CORES[:THREADS]]`, where `*` is any.
pub fn node_shape(request: &mut pb::JobRequest, value: &str) -> Result {
    let mut parts = value.splitn(3, ':');
    let mut least =
        || parts.next().filter(|&part| part != "*").map(|part| positive("extra-node-info", part)).transpose();
    (request.sockets_per_node, request.cores_per_socket) = (least()?, least()?);
    parts.next().map_or(Ok(()), threads_per_core)
}

/// `cpu=4,gres/gpu:a100=1`.
pub fn tres_per_task(request: &mut pb::JobRequest, value: &str) -> Result {
    for item in value.split(',').map(|item| item.replace('=', ":")) {
        if let Some(count) = item.strip_prefix("cpu:") {
            request.cpus_per_task = Some(positive("tres-per-task", count)?);
        } else if let Some(gpus) = item.strip_prefix("gres/gpu:").or_else(|| item.strip_prefix("gres:gpu:")) {
            request.gpus_per_task = Some(gpus.into());
        } else {
            return Err(invalid("tres-per-task", format_args!("{item:?} is not supported; give cpu=N or gres/gpu=N")));
        }
    }
    Ok(())
}

/// `12`, `12_3` or `12+1`.
pub fn job_id(value: &str) -> Result<pb::JobSelector> {
    let (job, offset) = value.split_once('+').map_or((value, None), |(job, offset)| (job, Some(offset)));
    let (id, index) = job.split_once('_').map_or((job, None), |(id, index)| (id, Some(index)));
    Ok(pb::JobSelector {
        id: id.parse().map_err(|_| not_a_number("jobid", value))?,
        indices: index.map(|index| number("jobid", index).map(|index| index.to_string())).transpose()?,
        het_offset: offset.map(|offset| number("jobid", offset)).transpose()?,
        step: None,
    })
}

/// `1,3-5`, of numbers below `limit`.
pub fn number_list(option: &str, value: &str, limit: u32) -> Result<Vec<u32>> {
    let indices: muster_model::Indices = value.parse().map_err(|cause| invalid(option, cause))?;
    if indices.last() >= Some(limit) {
        return Err(invalid(option, format_args!("{value:?} goes beyond {}", limit - 1)));
    }
    Ok(indices.iter().collect())
}
