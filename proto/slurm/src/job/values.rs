//! The values of job options. Each error starts with Slurm's phrase, and has Slurm's exit status.

use std::fmt::Display;
use std::time::Duration;

use muster_model::limits::{MAX_HET_PARTS, MAX_HOSTS};
use muster_model::{Indices, Memory, Span, TimeLimit, Timestamp, clock, hostlist, signal};
use muster_proto::pb;

use super::Submitter;
use super::distribution::Distribution;
use super::types::{Acquire, ArchChoice, Exclusive, ExitCodes, Name, WarningSignal, timestamp_of};
use crate::moment::{self, Leaning};
use crate::rlimits::LIMITS;
use crate::{Failure, Result};

const NO_SIBLINGS: &str = "a CPU is a whole physical core here, and its sibling threads are given to nobody";
const MAX_SIGNAL: i32 = 64;
/// The value of `--nice` and `Nice=` where none is given.
pub(super) const DEFAULT_NICE: i32 = 100;

/// What was given for an option. It is empty for a flag, and for an optional value that was left out.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    /// The long name.
    pub option: &'static str,
    pub text: &'a str,
    pub submitter: &'static dyn Submitter,
}

impl<'a> Value<'a> {
    /// Lets a row's closure leave its argument's type out.
    pub fn read<T>(self, read: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        read(self)
    }

    /// A piece of this value.
    pub fn part<'b>(self, text: &'b str) -> Value<'b> {
        Value { option: self.option, text, submitter: self.submitter }
    }

    fn or(self, default: &'a str) -> Self {
        if self.text.is_empty() { self.part(default) } else { self }
    }

    fn invalid(self, cause: impl Display) -> Failure {
        invalid(self.option, cause)
    }
}

pub fn invalid(option: &str, cause: impl Display) -> Failure {
    Failure::new(format!("Invalid --{option} specification: {cause}")).with_status(255)
}

fn not_a_number(option: &str, text: &str) -> Failure {
    Failure::new(format!("Invalid numeric value \"{text}\" for --{option}."))
}

/// A count, with `k` for 1024.
pub fn parse_number(option: &str, text: &str) -> Result<u32> {
    let (digits, factor) = text.strip_suffix(['k', 'K']).map_or((text, 1), |digits| (digits, 1024));
    let number = digits.trim_ascii().parse::<u32>().ok().and_then(|number| number.checked_mul(factor));
    number.filter(|&number| number <= i32::MAX as u32).ok_or_else(|| not_a_number(option, text))
}

pub(super) fn parse_positive(option: &str, text: &str) -> Result<u32> {
    match parse_number(option, text)? {
        0 => Err(not_a_number(option, text)),
        count => Ok(count),
    }
}

/// What the word stands for among the choices, in any case.
pub(super) fn parse_choice<T: Copy>(option: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    let known = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    known.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).filter(|name| !name.is_empty()).collect();
        invalid(option, format_args!("{word:?} is not one of {}", names.join(", ")))
    })
}

pub(super) fn parse_arch(text: &str) -> Result<ArchChoice> {
    if text.eq_ignore_ascii_case("any") {
        return Ok(ArchChoice::Any);
    }
    text.parse().map(ArchChoice::Only).map_err(|cause| invalid("arch", cause))
}

pub(super) fn parse_acquire(text: &str) -> Result<Acquire> {
    parse_choice("acquire", text, &[Acquire::All, Acquire::Incremental, Acquire::Auto].map(|mode| (mode.name(), mode)))
}

pub fn checked_signal(signal: i32) -> Result<i32> {
    if (0..=MAX_SIGNAL).contains(&signal) {
        Ok(signal)
    } else {
        Err(Failure::new(format!("Unknown job signal: {signal}")))
    }
}

pub(super) fn on(_: Value) -> Result<bool> {
    Ok(true)
}

pub(super) fn off(_: Value) -> Result<bool> {
    Ok(false)
}

/// Empty text takes the option back.
pub(super) fn name(value: Value) -> Result<Option<Name>> {
    Ok(text(value)?.map(Name::from))
}

/// Empty text takes the option back.
pub(super) fn text(value: Value) -> Result<Option<String>> {
    Ok((!value.text.is_empty()).then(|| value.text.into()))
}

/// A program, or `none`.
pub(super) fn program(value: Value) -> Result<Option<String>> {
    if value.text.eq_ignore_ascii_case("none") { Ok(None) } else { text(value) }
}

pub(super) fn number(value: Value) -> Result<u32> {
    parse_number(value.option, value.text)
}

pub(super) fn positive(value: Value) -> Result<u32> {
    parse_positive(value.option, value.text)
}

pub(super) fn seconds(value: Value) -> Result<Duration> {
    Ok(Duration::from_secs(number(value)?.into()))
}

/// `yes` or `no`, which is `yes` when left out.
pub(super) fn switch(value: Value) -> Result<bool> {
    match value.text.to_ascii_lowercase().as_str() {
        "" | "1" | "yes" | "y" | "on" | "true" => Ok(true),
        "0" | "no" | "n" | "off" | "false" => Ok(false),
        _ => Err(value.invalid(format_args!("{:?} is neither yes nor no", value.text))),
    }
}

pub(super) fn time_limit(value: Value) -> Result<TimeLimit> {
    clock::parse_time_limit(value.text).map_err(|cause| value.invalid(cause))
}

pub(super) fn switch_wait(text: &str) -> Result<Span> {
    clock::parse_seconds(text).map(Span::from_secs).map_err(|cause| invalid("switches", cause))
}

pub(super) fn time(value: Value) -> Result<Timestamp> {
    future_time(value.text, value.submitter).map_err(|cause| value.invalid(cause))
}

pub(super) fn future_time(text: &str, submitter: &dyn Submitter) -> Result<Timestamp> {
    Ok(timestamp_of(moment::parse(text, Leaning::Future, &submitter.now())?))
}

pub(super) fn size(value: Value) -> Result<Memory> {
    value.text.parse().map_err(|cause| value.invalid(cause))
}

pub(super) fn nice(value: Value) -> Result<i32> {
    if value.text.is_empty() {
        return Ok(DEFAULT_NICE);
    }
    value.text.parse().map_err(|_| value.invalid(format_args!("{:?} is not a whole number", value.text)))
}

pub(super) fn priority(value: Value) -> Result<u32> {
    if value.text.eq_ignore_ascii_case("top") { Ok(u32::MAX - 2) } else { number(value) }
}

pub(super) fn requeue(value: Value) -> Result<bool> {
    parse_choice(value.option, value.text, &[("expedite", true), ("1", true), ("yes", true), ("", true)])
}

/// Slurm hands the option on as `set`.
pub(super) fn no_kill(value: Value) -> Result<bool> {
    if value.text.eq_ignore_ascii_case("set") { Ok(true) } else { switch(value) }
}

/// Whether to append.
pub(super) fn open_mode(value: Value) -> Result<bool> {
    parse_choice(value.option, value.text, &[("append", true), ("truncate", false), ("a", true), ("t", false)])
}

pub(super) fn immediate(value: Value) -> Result<Duration> {
    seconds(value.or("1"))
}

fn signal_number(value: Value) -> Result<i32> {
    signal::parse(value.text).map_err(|cause| value.invalid(cause))
}

pub(super) fn kill_signal(value: Value) -> Result<i32> {
    signal_number(value.or("TERM"))
}

pub(super) fn signals(value: Value) -> Result<Vec<i32>> {
    value.text.split(',').map(|name| signal_number(value.part(name))).collect()
}

/// `2` or `2-4`.
pub(super) fn node_range(text: &str) -> Result<(u32, u32)> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    match (parse_positive("nodes", least), parse_positive("nodes", most)) {
        (Ok(least), Ok(most)) if least <= most => Ok((least, most)),
        (Err(zero), _) if least == "0" => Err(zero),
        _ => {
            Err(Failure::new(format!("\"{text}\" is not a valid node count; write it like 2 or 2-4")).with_status(255))
        }
    }
}

/// A host list, or with a `/` in it the name of a file of hosts.
pub(super) fn hosts(value: Value) -> Result<Option<Name>> {
    if value.text.contains('/') { hosts_in_file(value).map(Some) } else { name(value) }
}

pub(super) fn hosts_in_file(value: Value) -> Result<Name> {
    Ok(host_file(value.text, value.submitter)?.into())
}

/// Lines of host lists, with `#` comments; `n1*3` is three times `n1`.
pub fn host_file(path: &str, submitter: &dyn Submitter) -> Result<String> {
    let mut hosts = Vec::new();
    for line in submitter.read_text(path)?.lines() {
        let list = line.split('#').next().unwrap_or(line);
        for item in hostlist::expand(list).map_err(|cause| Failure::from(cause).within(path))? {
            let (host, times) = item.split_once('*').unwrap_or((&item, "1"));
            let Some(times) = times.parse().ok().filter(|&times| times <= MAX_HOSTS - hosts.len()) else {
                let cause = format!("{item:?} is not a host and a count, or makes more than {MAX_HOSTS} hosts");
                return Err(Failure::new(cause).within(path));
            };
            hosts.extend(std::iter::repeat_n(host.to_owned(), times));
        }
    }
    if hosts.is_empty() { Err(Failure::new(format!("{path} names no host"))) } else { Ok(hostlist::compress(hosts)) }
}

/// `[R][B:]SIGNAL[@SECONDS]`.
pub(super) fn warning_signal(value: Value) -> Result<WarningSignal> {
    let (flags, rest) = value.text.split_once(':').unwrap_or(("", value.text));
    let (name, before) = rest.split_once('@').unwrap_or((rest, "60"));
    let wrong = || value.invalid(format_args!("{:?} is not like USR1@120 or B:TERM@60", value.text));
    if !flags.chars().all(|flag| "BbRr".contains(flag)) {
        return Err(wrong());
    }
    if flags.contains(['R', 'r']) {
        value.submitter.warn("R: in --signal has no effect: a job never runs into a reservation's time");
    }
    Ok(WarningSignal {
        signal: signal_number(value.part(name))?,
        before: Span::from_secs(before.parse::<u16>().map_err(|_| wrong())?.into()),
        batch: flags.contains(['B', 'b']),
    })
}

pub(super) fn exclusive(value: Value) -> Result<Exclusive> {
    match value.text.to_ascii_lowercase().as_str() {
        "" | "1" | "yes" | "exclusive" | "node" | "allocation" => Ok(Exclusive::Node),
        "user" => Ok(Exclusive::User),
        "0" | "no" | "oversubscribe" => Ok(Exclusive::No),
        _ => Err(value.invalid(format_args!("{:?} is not supported; give no value, user or allocation", value.text))),
    }
}

pub(super) fn distribution(value: Value) -> Result<Distribution> {
    const PACKINGS: [&str; 2] = ["pack", "nopack"];
    let mut layout = value.text.to_ascii_lowercase();
    if PACKINGS.contains(&layout.as_str()) {
        layout = format!("*,{layout}");
    }
    if layout.split([':', ',']).next() == Some("plane") {
        let size = value.submitter.variable("SLURM_DIST_PLANESIZE")?.unwrap_or_default();
        layout = layout.replacen("plane", &format!("plane={size}"), 1);
    }
    let (levels, packing) = layout.split_once(',').unwrap_or((&layout, "pack"));
    let is_known = |(depth, level): (usize, &str)| match (depth, level) {
        (0..=2, "*" | "block" | "cyclic") | (0, "arbitrary") | (1..=2, "fcyclic") => true,
        (0, plane) => plane.strip_prefix("plane=").is_some_and(|size| positive(value.part(size)).is_ok()),
        _ => false,
    };
    if levels.split(':').enumerate().all(is_known) && PACKINGS.contains(&packing) {
        return Ok(layout.as_str().into());
    }
    Err(value.invalid(format_args!("{:?} is not like block, cyclic:block, plane=2 or arbitrary", value.text)))
}

pub(super) fn threads_per_core(Value { text, .. }: Value) -> Result {
    if text == "*" || parse_positive("threads-per-core", text)? == 1 {
        return Ok(());
    }
    Err(Failure::new(format!("{text} threads for each core cannot be given: {NO_SIBLINGS}; ask for 1")))
}

pub(super) fn hints(value: Value) -> Result {
    // Each with why it has no effect.
    let hints = [
        ("nomultithread", None),
        ("compute_bound", None),
        ("memory_bound", Some("use --ntasks-per-socket=1")),
        ("multithread", Some(NO_SIBLINGS)),
    ];
    for hint in value.text.split(',') {
        if let Some(why) = parse_choice(value.option, hint, &hints)? {
            value.submitter.warn(&format!("--hint={} has no effect: {why}", hint.to_ascii_lowercase()));
        }
    }
    Ok(())
}

/// What `--tres-bind` says of GPUs, in the form of `--gpu-bind`.
pub(super) fn tres_binding(value: Value) -> Result<Option<String>> {
    let binding = value.text.strip_prefix("gres/gpu:").filter(|binding| !binding.contains('+'));
    text(value.part(binding.ok_or_else(|| value.invalid("only gres/gpu can be bound"))?))
}

/// `ALL`, `NONE`, or names of resource limits.
pub(super) fn limit_names(value: Value) -> Result<Vec<&'static str>> {
    let known = LIMITS.map(|(name, _)| name);
    let find = |name: &str| {
        let found = known.into_iter().find(|known| *known == name.trim().trim_start_matches("RLIMIT_"));
        found.ok_or_else(|| value.invalid(format_args!("there is no limit called {name}")))
    };
    match value.text.to_ascii_uppercase().as_str() {
        "" | "ALL" => Ok(known.into()),
        "NONE" => Ok(Vec::new()),
        names => names.split(',').map(find).collect(),
    }
}

/// `12`, `12_3` or `12+1`.
pub(super) fn job_id(value: Value) -> Result<pb::JobSelector> {
    let (job, offset) = value.text.split_once('+').map_or((value.text, None), |(job, offset)| (job, Some(offset)));
    let (id, index) = job.split_once('_').map_or((job, None), |(id, index)| (id, Some(index)));
    Ok(pb::JobSelector {
        id: id.parse().map_err(|_| not_a_number(value.option, value.text))?,
        indices: index.map(|index| number(value.part(index))).transpose()?.map(|index| index.to_string()),
        het_offset: offset.map(|offset| number(value.part(offset))).transpose()?,
        step: None,
    })
}

pub(super) fn exit_codes(value: Value) -> Result<ExitCodes> {
    numbers_below(value, 256)
}

pub(super) fn het_groups(value: Value) -> Result<Vec<u32>> {
    numbers_below(value, MAX_HET_PARTS as u32)
}

/// `1,3-5`.
fn numbers_below(value: Value, limit: u32) -> Result<Vec<u32>> {
    let indices: Indices = value.text.parse().map_err(|cause| value.invalid(cause))?;
    if indices.last() >= Some(limit) {
        return Err(value.invalid(format_args!("{:?} goes beyond {}", value.text, limit - 1)));
    }
    Ok(indices.iter().collect())
}
