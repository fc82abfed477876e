//! A job's description, as the options of `sbatch` that it stands for. Their table checks the values, and refuses what
//! Muster lacks, just as for a command.

use std::cell::RefCell;

use muster_frontend::json::queue::MAIL_TYPES;
use muster_frontend::moment;
use muster_slurm::job::{self, BATCH, JobChange, JobOptions, KEYS, OPTIONS, Source, Submitter, timestamp_of};
use muster_slurm::keys::{Assignment, Key};
use muster_slurm::{Failure, errors};

use crate::call::Call;
use crate::input::Kind::{self, Amount, Flag, Limit, List, Measure, Signed, Text, Whole};
use crate::input::{Field, Given};
use crate::problem::{Problem, Result};

/// Those that an update may have too. A field's key is what clears it, or turns it off.
pub const FIELDS: &[Field] = &[
    Text.at("name").option("job-name").key("JobName"),
    Text.at("partition").option("partition").key("Partition"),
    Text.at("account").option("account").key("Account"),
    Text.at("qos").option("qos").key("QOS"),
    Text.at("reservation").option("reservation").key("ReservationName"),
    Text.at("comment").option("comment").key("Comment"),
    Text.at("admin_comment").key("AdminComment"),
    Text.at("wckey").option("wckey").key("WCKey"),
    Measure.at("time_limit").option("time"),
    Measure.at("time_minimum").option("time-min"),
    Amount.at("begin_time"),
    Whole.at("deadline"),
    Text.at("dependency").option("dependency").key("Dependency"),
    Flag.at("hold"),
    Signed.at("nice").option("nice"),
    Limit.at("priority"),
    Flag.at("requeue").option("requeue").key("Requeue"),
    Flag.at("kill_on_node_fail"),
    Text.at("kill_warning_signal"),
    Amount.at("kill_warning_delay"),
    List.at("kill_warning_flags"),
    List.at("mail_type"),
    Text.at("mail_user").option("mail-user").key("MailUser"),
    Text.at("current_working_directory").option("chdir"),
    Text.at("standard_input").option("input").key("StdIn"),
    Text.at("standard_output").option("output").key("StdOut"),
    Text.at("standard_error").option("error").key("StdErr"),
    List.at("open_mode").option("open-mode"),
    List.at("flags"),
    Text.at("nodes").option("nodes"),
    Whole.at("minimum_nodes"),
    Whole.at("maximum_nodes"),
    Whole.at("tasks").option("ntasks"),
    Text.at("tres_per_task").option("tres-per-task"),
    Whole.at("cpus_per_task").option("cpus-per-task"),
    Whole.at("minimum_cpus"),
    Whole.at("tasks_per_node").option("ntasks-per-node"),
    Whole.at("tasks_per_socket").option("ntasks-per-socket"),
    Whole.at("tasks_per_core").option("ntasks-per-core"),
    Whole.at("ntasks_per_tres").option("ntasks-per-gpu"),
    Whole.at("minimum_cpus_per_node").option("mincpus"),
    Whole.at("sockets_per_node").option("sockets-per-node"),
    Whole.at("cores_per_socket").option("cores-per-socket"),
    Whole.at("threads_per_core").option("threads-per-core"),
    Measure.at("memory_per_node").option("mem"),
    Measure.at("memory_per_cpu").option("mem-per-cpu"),
    Text.at("memory_per_tres"),
    Whole.at("temporary_disk_per_node").option("tmp"),
    Text.at("tres_per_node"),
    Text.at("tres_per_job"),
    Text.at("cpus_per_tres"),
    Text.at("licenses").option("licenses").key("Licenses"),
    Text.at("constraints").option("constraint").key("Features"),
    Text.at("prefer").option("prefer").key("Prefer"),
    List.at("required_nodes").option("nodelist").key("ReqNodeList"),
    List.at("excluded_nodes").option("exclude").key("ExcNodeList"),
    List.at("shared"),
    Flag.at("overcommit"),
    Flag.at("contiguous").option("contiguous").key("Contiguous"),
    Amount.at("required_switches"),
    Whole.at("wait_for_switch"),
    Amount.at("segment_size").option("segment"),
    Text.at("distribution"),
    Amount.at("distribution_plane_size"),
    // The options' table refuses these.
    Text.at("batch_features").option("batch"),
    Text.at("burst_buffer").option("bb"),
    Text.at("container").option("container"),
    Text.at("tres_per_socket").option("gpus-per-socket"),
    Flag.at("reboot").option("reboot"),
    Whole.at("core_specification"),
    Whole.at("thread_specification"),
];

/// Each of `flags` that asks for something, with its option and that option's value.
const FLAGS: [(&str, &str, &str); 8] = [
    ("KILL_INVALID_DEPENDENCY", "kill-on-invalid-dep", "yes"),
    ("NO_KILL_INVALID_DEPENDENCY", "kill-on-invalid-dep", "no"),
    ("SPREAD_JOB", "spread-job", ""),
    ("PREFER_MINIMUM_NODE_COUNT", "use-min-nodes", ""),
    ("SPREAD_SEGMENTS", "spread-segments", ""),
    ("CONSOLIDATE_SEGMENTS", "consolidate-segments", ""),
    ("EXPEDITED_REQUEUE", "requeue", "expedite"),
    ("TEST_NOW_ONLY", "test-only", ""),
];

/// Somebody on another host, whose files and variables are not the controller's.
struct Remote;

thread_local! {
    /// A request has its thread to itself.
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

impl Submitter for Remote {
    fn read_text(&self, path: &str) -> muster_slurm::Result<String> {
        Err(Failure::new(format!("Invalid node name specified: {path}; a request cannot name a file of hosts")))
    }

    fn variable(&self, _: &str) -> muster_slurm::Result<Option<String>> {
        Ok(None)
    }

    fn now(&self) -> jiff::Zoned {
        moment::local(moment::now())
    }

    fn warn(&self, text: &str) {
        WARNINGS.with_borrow_mut(|warnings| warnings.push(text.into()));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Submission,
    Update,
}

struct Reader<'a> {
    call: &'a Call,
    given: &'a Given,
    is_update: bool,
    options: JobOptions,
}

pub fn read(call: &Call, given: &Given, purpose: Purpose) -> Result<JobOptions> {
    let mut reader = Reader { call, given, is_update: purpose == Purpose::Update, options: JobOptions::new(&Remote) };
    reader.plain_fields()?;
    reader.timing()?;
    reader.notices()?;
    reader.counts()?;
    reader.gpus()?;
    reader.placement()?;
    reader.flags()?;
    if purpose == Purpose::Submission {
        reader.attempt("", |options| options.reconcile().and_then(|()| options.settle_container()))?;
    }
    Ok(reader.options)
}

impl Reader<'_> {
    fn attempt(&mut self, field: &str, work: impl FnOnce(&mut JobOptions) -> muster_slurm::Result) -> Result<()> {
        let outcome = work(&mut self.options);
        let source = self.given.path_of(field);
        for warning in WARNINGS.take() {
            self.call.warn(&source, warning);
        }
        outcome.map_err(|failure| Problem::from(failure).at(&source))
    }

    fn option(&mut self, field: &str, name: &str, text: &str) -> Result<()> {
        let mut rows = OPTIONS.iter().copied().flatten();
        let opt = rows.find(|opt| opt.scope & BATCH != 0 && opt.name() == name);
        let opt = opt.ok_or_else(|| Problem::refused(errors::INTERNAL, format!("there is no option --{name}")))?;
        self.attempt(field, |options| {
            options.apply(&job::Given { opt, source: Source::CommandLine, text: text.into() }).map(drop)
        })
    }

    fn key(&mut self, field: &str, name: &str, text: &str) -> Result<()> {
        self.attempt(field, |options| {
            let mut change = JobChange { request: std::mem::take(&mut options.request), ..JobChange::new(&Remote) };
            Key::apply(&KEYS, &mut change, &Assignment::new(name, text))?;
            options.request = change.request;
            Ok(())
        })
    }

    fn wrong(&self, field: &str, fix: &str) -> Problem {
        let path = self.given.path_of(field);
        Problem::refused(errors::NOT_SUPPORTED, format!("{path} {fix}")).at(&path)
    }

    fn warn_of_flag(&self, field: &str, flag: &str) {
        self.call.warn(&self.given.path_of(field), format_args!("the flag {flag} has no effect"));
    }

    /// For a field that is empty or 0, which at a submission is how many clients leave it out.
    fn warn_if_not_cleared(&self, field: &str) {
        if self.is_update && self.given.has(field) {
            self.call.warn(&self.given.path_of(field), format_args!("{field} has no effect: it cannot be taken away"));
        }
    }

    /// Unless it is 0.
    fn amount(&self, field: &str) -> Option<i64> {
        let amount = self.given.number(field).filter(|&amount| amount != 0);
        if amount.is_none() {
            self.warn_if_not_cleared(field);
        }
        amount
    }

    fn plain_fields(&mut self) -> Result<()> {
        for (&Field { path, kind, option, key }, text) in self.given.texts() {
            let is_flag = matches!(kind, Kind::Flag);
            let is_off = is_flag && self.given.flag(path) == Some(false);
            if is_off || text.is_empty() {
                if !key.is_empty() && (is_off || self.is_update) {
                    self.key(path, key, &text)?;
                } else if !is_off && !option.is_empty() {
                    self.warn_if_not_cleared(path);
                }
            } else if !option.is_empty() {
                self.option(path, option, if is_flag { "" } else { &text })?;
            } else if !key.is_empty() {
                self.key(path, key, &text)?;
            }
        }
        Ok(())
    }

    fn timing(&mut self) -> Result<()> {
        let begin = self.given.number("begin_time").filter(|&time| time != 0 || self.is_update);
        for (field, option, time) in [("begin_time", "begin", begin), ("deadline", "deadline", self.amount("deadline"))]
        {
            match time {
                Some(0) => self.option(field, option, "now")?,
                Some(time) if timestamp_of(time).secs() != time => {
                    return Err(self.wrong(field, "is too far ahead; give seconds since 1970"));
                }
                Some(time) => self.option(field, option, &format!("uts{time}"))?,
                None => {}
            }
        }
        // A priority of 0 is a hold, and an infinite one a release.
        let priority = self.given.number("priority");
        if let Some(priority) = priority.filter(|priority| ![0, -1].contains(priority)) {
            self.option("priority", "priority", &priority.to_string())?;
        }
        let by_priority = priority.filter(|priority| [0, -1].contains(priority)).map(|priority| priority == 0);
        self.options.request.hold = self.given.flag("hold").or(by_priority);
        if let Some(kills) = self.given.flag("kill_on_node_fail") {
            self.option("kill_on_node_fail", "no-kill", if kills { "off" } else { "" })?;
        }
        Ok(())
    }

    fn notices(&mut self) -> Result<()> {
        if self.given.list("mail_type").is_some() {
            let as_option = |word: String| {
                MAIL_TYPES
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(&word))
                    .map_or(word, |(_, own)| (*own).into())
            };
            let types: Vec<String> = self.given.words("mail_type").into_iter().map(as_option).collect();
            self.option("mail_type", "mail-type", &types.join(","))?;
        }
        let mut target = "";
        for flag in self.given.words("kill_warning_flags") {
            if flag.eq_ignore_ascii_case("BATCH_JOB") {
                target = "B:";
            } else {
                self.warn_of_flag("kill_warning_flags", &flag);
            }
        }
        let delay = self.given.number("kill_warning_delay");
        match self.given.filled("kill_warning_signal") {
            Some(signal) => {
                let delay = delay.map(|seconds| format!("@{seconds}")).unwrap_or_default();
                self.option("kill_warning_signal", "signal", &format!("{target}{signal}{delay}"))
            }
            None if delay.is_some_and(|delay| delay != 0) || !target.is_empty() => {
                Err(self.wrong("kill_warning_signal", "is needed beside the other kill_warning fields"))
            }
            None => Ok(()),
        }
    }

    fn counts(&mut self) -> Result<()> {
        self.node_counts()?;
        self.options.request.ask.overcommit = self.given.flag("overcommit").filter(|&is_on| is_on || self.is_update);
        if let Some(cpus) = self.amount("minimum_cpus") {
            self.cpus_as_tasks(cpus.unsigned_abs())?;
        }
        for (field, option) in [("core_specification", "core-spec"), ("thread_specification", "thread-spec")] {
            if let Some(count) = self.amount(field) {
                self.option(field, option, &count.to_string())?;
            }
        }
        Ok(())
    }

    /// An update leaves the bound that it does not give.
    fn node_counts(&mut self) -> Result<()> {
        let bound =
            |field| self.amount(field).map(u32::try_from).transpose().map_err(|_| self.wrong(field, "is too large"));
        let (least, most) = (bound("minimum_nodes")?, bound("maximum_nodes")?);
        let ask = &mut self.options.request.ask;
        ask.min_nodes = least.or(ask.min_nodes);
        ask.max_nodes = most.or(ask.max_nodes);
        if !self.is_update {
            ask.min_nodes = ask.min_nodes.or(most.map(|_| 1));
            ask.max_nodes = ask.max_nodes.or(least);
        }
        if ask.min_nodes.zip(ask.max_nodes).is_some_and(|(least, most)| least > most) {
            return Err(self.wrong("minimum_nodes", "is above the most that nodes or maximum_nodes allows"));
        }
        Ok(())
    }

    /// Muster counts tasks, so a number of CPUs is as many tasks as fill them.
    fn cpus_as_tasks(&mut self, cpus: u64) -> Result<()> {
        if self.is_update {
            return Err(self.wrong("minimum_cpus", "cannot be changed; give tasks or cpus_per_task"));
        }
        let ask = &self.options.request.ask;
        let needed = cpus.div_ceil(ask.cpus_per_task.unwrap_or(1).max(1).into());
        let nodes = u64::from(ask.min_nodes.unwrap_or(1));
        match ask.tasks.map(u64::from).or(ask.tasks_per_node.map(|each| u64::from(each) * nodes)) {
            None if needed > nodes => self.option("minimum_cpus", "ntasks", &needed.to_string()),
            Some(given) if needed > given => {
                Err(self.wrong("minimum_cpus", "is more than the tasks have; give cpus_per_task instead"))
            }
            _ => Ok(()),
        }
    }

    fn gpus(&mut self) -> Result<()> {
        if let Some(gres) = self.given.text("tres_per_node").filter(|gres| !gres.is_empty() || self.is_update) {
            self.key("tres_per_node", "TresPerNode", &gres.replace('=', ":"))?;
        }
        for (field, option) in
            [("tres_per_job", "gpus"), ("cpus_per_tres", "cpus-per-gpu"), ("memory_per_tres", "mem-per-gpu")]
        {
            let items = self.given.words(field);
            let amounts: Option<Vec<String>> = items.iter().map(|item| after_gpu(item)).collect();
            let amounts = amounts.ok_or_else(|| self.wrong(field, "is only for GPUs; write it like gres/gpu:2"))?;
            if !amounts.is_empty() {
                self.option(field, option, &amounts.join(","))?;
            } else if field == "tres_per_job" && self.is_update && self.given.has(field) {
                self.options.request.ask.gpus = Some("".into());
            } else {
                self.warn_if_not_cleared(field);
            }
        }
        Ok(())
    }

    fn placement(&mut self) -> Result<()> {
        if self.is_update && self.given.has("shared") {
            self.key("shared", "OverSubscribe", "yes")?;
        }
        for word in self.given.words("shared") {
            match word.to_ascii_lowercase().as_str() {
                "none" => self.option("shared", "exclusive", "")?,
                "oversubscribe" => self.option("shared", "oversubscribe", "")?,
                other => self.option("shared", "exclusive", other)?,
            }
        }
        let wait = self.amount("wait_for_switch");
        match (self.amount("required_switches"), wait) {
            (Some(count), wait) => {
                let wait = wait.map(|seconds| format!("@0:{seconds}")).unwrap_or_default();
                self.option("required_switches", "switches", &format!("{count}{wait}"))?;
            }
            (None, Some(seconds)) => self.key("wait_for_switch", "wait-for-switch", &seconds.to_string())?,
            (None, None) => {}
        }
        let plane = self.amount("distribution_plane_size").map(|size| format!("plane={size}"));
        match (self.given.filled("distribution"), plane) {
            (Some(layout), Some(_)) if !layout.eq_ignore_ascii_case("plane") => {
                Err(self.wrong("distribution_plane_size", "is only for the distribution plane"))
            }
            (_, Some(layout)) | (Some(layout), None) => self.option("distribution", "distribution", &layout),
            (None, None) => Ok(()),
        }
    }

    fn flags(&mut self) -> Result<()> {
        for flag in self.given.words("flags") {
            match FLAGS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(&flag)) {
                Some((name, "requeue", _)) if self.given.flag("requeue") == Some(false) => {
                    return Err(self.wrong("requeue", &format!("is false, which the flag {name} contradicts")));
                }
                Some((_, option, text)) => self.option("flags", option, text)?,
                None => self.warn_of_flag("flags", &flag),
            }
        }
        Ok(())
    }
}

/// `a100:2` from `gres/gpu:a100:2` or `gres/gpu:a100=2`.
fn after_gpu(item: &str) -> Option<String> {
    let item = item.replace('=', ":");
    match item.trim_start_matches("gres/").trim_start_matches("gres:").strip_prefix("gpu")? {
        "" => Some("1".into()),
        rest => rest.strip_prefix(':').map(Into::into),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input;

    #[test]
    fn every_field_names_an_option_and_a_key_that_exist() {
        let is_option =
            |name| OPTIONS.iter().copied().flatten().any(|opt| opt.scope & BATCH != 0 && opt.name() == name);
        for Field { path, option, key, .. } in input::fields(super::super::submit::JOB) {
            assert!(option.is_empty() || is_option(*option), "{path}");
            assert!(key.is_empty() || KEYS.iter().any(|row| row.names.split(' ').any(|name| name == *key)), "{path}");
        }
        assert!(FLAGS.iter().all(|(_, option, _)| is_option(option)));
    }
}
