//! What the schema's types cannot say: keys that must agree with each other, and keys that would have no effect.

mod containers;
mod controllers;
mod groups;
mod partitions;
mod private_tmp;
mod rest;
mod rules;
mod shards;
mod ssh;
mod topology;

use std::path::Path;

use muster_model::Span;
use muster_model::limits::MAX_ARRAY_SIZE;

use crate::error::suggest;
use crate::print::table;
use crate::{Config, Group, Order, Partition, Template, Weights};

/// Slurm's tools take job ids to fit in 26 bits.
const MAX_FIRST_ID: u32 = 67_043_328;

pub(crate) struct Finding {
    pub key: String,
    pub message: String,
}

type Outcome = Result<(), Finding>;

/// The first error, and the warnings.
pub(crate) fn run(config: &Config) -> (Outcome, Vec<Finding>) {
    let mut warnings = Vec::new();
    let outcome = cluster(config)
        .and_then(|()| jobs(config))
        .and_then(|()| containers::check(config))
        .and_then(|()| groups::check(config, &mut warnings))
        .and_then(|()| private_tmp::check(config, &mut warnings))
        .and_then(|()| ssh::check(config, &mut warnings))
        .and_then(|()| partitions::check(config, &mut warnings))
        .and_then(|()| topology::check(config, &mut warnings))
        .and_then(|()| policy(config, &mut warnings))
        .and_then(|()| rules::check(config));
    (outcome, warnings)
}

/// A hint for a key that exists, but in another table than the one with the keys `here`.
pub(crate) fn home_of(key: &str, here: &[&str]) -> Option<String> {
    if here.iter().any(|known| strsim::damerau_levenshtein(known, key) <= 1) {
        return None;
    }
    if key == "port" && here.contains(&"listen") {
        return Some("here the port is part of `listen`".into());
    }
    let top = table(&Config::default());
    if top.contains_key(key) {
        return Some("it belongs at the top of the file, above the first [table]".into());
    }
    let fixed = top.into_iter().filter_map(|(name, value)| Some((name, value.as_table()?.clone())));
    let named =
        [("groups.NAME".into(), table(&Group::default())), ("partitions.NAME".into(), table(&Partition::default()))];
    fixed.chain(named).find(|(_, keys)| keys.contains_key(key)).map(|(name, _)| format!("it belongs under [{name}]"))
}

/// The table whose keys are being checked, with a trailing dot.
struct Scope(String);

impl Scope {
    fn finding(&self, key: &str, message: impl Into<String>) -> Finding {
        Finding { key: format!("{}{key}", self.0).trim_end_matches('.').into(), message: message.into() }
    }

    fn require(&self, holds: bool, key: &str, message: impl Into<String>) -> Outcome {
        if holds { Ok(()) } else { Err(self.finding(key, message)) }
    }

    fn positive(&self, value: impl Into<Option<u32>>, key: &str) -> Outcome {
        self.require(value.into() != Some(0), key, "cannot be 0; write 1 or more, or leave it out")
    }

    fn lasting(&self, span: Span, key: &str) -> Outcome {
        self.require(span > Span::ZERO, key, "cannot be 0; write a time like \"30s\", or leave it out")
    }

    fn absolute<'a>(&self, paths: impl IntoIterator<Item = &'a std::path::PathBuf>, key: &str) -> Outcome {
        match paths.into_iter().find(|path| !Path::is_absolute(path)) {
            Some(path) => Err(self.finding(key, format!("{path:?} is not a full path; start it with /"))),
            None => Ok(()),
        }
    }

    fn name(&self, name: &str, key: &str) -> Outcome {
        valid_name(name).map_err(|message| self.finding(key, message))
    }

    fn partitions<'a>(&self, config: &Config, names: impl IntoIterator<Item = &'a str>) -> Outcome {
        let Some(unknown) = names.into_iter().find(|name| !config.partitions.contains_key(*name)) else {
            return Ok(());
        };
        let fix = suggest(unknown, config.partitions.keys().map(String::as_str));
        Err(self.finding("partition", format!("there is no partition {unknown:?}; {fix}")))
    }

    fn template(&self, config: &Config, template: &Template) -> Outcome {
        self.one_of(("mem", template.mem.is_some()), ("mem_per_cpu", template.mem_per_cpu.is_some()))?;
        self.positive(template.nodes, "nodes")?;
        self.positive(template.ntasks, "ntasks")?;
        self.positive(template.ntasks_per_node, "ntasks_per_node")?;
        self.positive(template.cpus_per_task, "cpus_per_task")?;
        self.partitions(config, template.partition.iter().flat_map(|list| list.split(',')))
    }

    fn one_of(&self, first: (&str, bool), second: (&str, bool)) -> Outcome {
        self.require(!(first.1 && second.1), second.0, format!("cannot be given with {}; remove one", first.0))
    }
}

/// Names travel in comma lists, host lists and environment variables.
pub(crate) fn valid_name(name: &str) -> Result<(), String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.@+".contains(c);
    let is_valid = (1..=255).contains(&name.len()) && name.chars().all(plain) && !name.starts_with('-');
    if is_valid { Ok(()) } else { Err(format!("{name:?} cannot be a name; use letters, digits, - _ and .")) }
}

fn cluster(config: &Config) -> Outcome {
    let top = Scope(String::new());
    top.name(&config.cluster, "cluster")?;
    controllers::check(config)?;
    top.positive(u32::from(config.port), "port")?;
    top.positive(config.peer_port.map(u32::from), "peer_port")?;
    top.absolute([&config.state_dir], "state_dir")?;
    top.absolute([&config.spool_dir], "spool_dir")?;
    top.absolute([&config.run_dir], "run_dir")?;
    top.require(config.node_timeout >= Span::from_secs(1), "node_timeout", "is too short; write \"1s\" or more")?;
    if let Some((first, last)) = config.srun_ports {
        top.require(0 < first && first <= last, "srun_ports", "write the lower port first, like [60001, 63000]")?;
    }
    rest::check(config)?;
    if let Some(web) = &config.web {
        top.require(
            web.listen.port() != config.port,
            "web.listen",
            "this is the controller's own port; choose another",
        )?;
        for host in &web.hosts {
            let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            let message =
                format!("{host:?} is not a host name; write one like \"status.example.org\", with no port or *");
            top.require(is_name && !host.is_empty(), "web.hosts", message)?;
        }
    }

    let hooks = &config.hooks;
    let scope = Scope("hooks.".into());
    scope.absolute(&hooks.prolog, "prolog")?;
    scope.absolute(&hooks.epilog, "epilog")?;
    scope.absolute(&hooks.task_prolog, "task_prolog")?;
    scope.absolute(&hooks.task_epilog, "task_epilog")?;
    scope.absolute(&hooks.mail, "mail")?;
    scope.absolute(&hooks.events, "events")?;
    scope.absolute(&hooks.submit, "submit")?;
    scope.absolute(&hooks.controller_prolog, "controller_prolog")?;
    scope.absolute(&hooks.controller_epilog, "controller_epilog")?;
    scope.absolute(&hooks.reboot.as_ref().map(Into::into), "reboot")?;
    top.absolute(&config.accounting.archive_dir, "accounting.archive_dir")?;
    top.lasting(config.accounting.sample_interval, "accounting.sample_interval")
}

fn jobs(config: &Config) -> Outcome {
    let jobs = &config.jobs;
    let scope = Scope("jobs.".into());
    scope.require((1..=MAX_FIRST_ID).contains(&jobs.first_id), "first_id", format!("write 1 to {MAX_FIRST_ID}"))?;
    scope.require(
        jobs.max_array_size <= MAX_ARRAY_SIZE,
        "max_array_size",
        format!("write at most {MAX_ARRAY_SIZE}"),
    )?;
    scope.positive(jobs.max_count, "max_count")?;
    scope.positive(jobs.max_count_per_user, "max_count_per_user")?;
    for (memory, key) in [
        (jobs.max_queue_memory_per_user, "max_queue_memory_per_user"),
        (jobs.max_supervisor_memory_per_user, "max_supervisor_memory_per_user"),
    ] {
        scope.require(memory.0 > 0, key, "write a size above 0, like \"1G\"")?;
    }
    scope.lasting(jobs.prepare_timeout, "prepare_timeout")?;
    scope.lasting(jobs.submit_hook_timeout, "submit_hook_timeout")?;
    for (codes, key) in
        [(&jobs.requeue_exit_codes, "requeue_exit_codes"), (&jobs.requeue_hold_exit_codes, "requeue_hold_exit_codes")]
    {
        scope.require(!codes.contains(&0), key, "with 0, no job would ever complete; remove it")?;
    }
    scope.one_of(
        ("default_memory_per_cpu", jobs.default_memory_per_cpu.is_some()),
        ("default_memory_per_node", jobs.default_memory_per_node.is_some()),
    )
}

fn policy(config: &Config, warnings: &mut Vec<Finding>) -> Outcome {
    let scheduling = &config.scheduling;
    let scope = Scope("scheduling.".into());
    scope.positive(scheduling.promises, "promises")?;
    scope.lasting(scheduling.max_age, "max_age")?;
    if scheduling.weights != Weights::default() && scheduling.order != Some(Order::Multifactor) {
        warnings.push(scope.finding("weights", "has no effect; add order = \"multifactor\""));
    }
    for name in config.licenses.keys() {
        Scope(format!("licenses.{name}.")).name(name, "")?;
    }
    for (name, share) in &config.shares {
        let scope = Scope(format!("shares.{name}."));
        scope.name(name, "")?;
        scope.require(share.weight.is_finite() && share.weight > 0.0, "weight", "write a number above 0")?;
    }
    for (name, template) in &config.templates {
        let scope = Scope(format!("templates.{name}."));
        scope.name(name, "")?;
        scope.template(config, template)?;
    }
    Ok(())
}
