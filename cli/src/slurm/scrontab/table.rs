//! From a table's text to its jobs.

use std::ffi::OsString;

use muster_model::text::shortened;
use muster_proto::pb;
use muster_slurm::cron::Times;
use muster_slurm::job::{JobOptions, Source};
use muster_slurm::{Failure, Result};

use crate::job_options::{PartReader, SBATCH, Scanned, context};
use crate::{allocation, output};

const OPTIONS_MARK: &str = "#SCRON";
/// They are about one run of `sbatch`, or take the place of what a table says in its own way.
const NOT_FOR_ENTRIES: [&str; 8] =
    ["wrap", "wait", "test-only", "parsable", "quiet", "export", "export-file", "ignore-pbs"];

/// Variables on which cron itself acts.
const ONLY_FOR_CRON: [(&str, &str); 3] = [
    ("CRON_TZ", "times are in the controller's time zone"),
    ("SHELL", "a command runs in /bin/sh"),
    ("MAILTO", "for mail, use #SCRON --mail-type and --mail-user"),
];

/// What the lines so far have said of the next entry.
#[derive(Default)]
struct Reader {
    options: Scanned,
    lines: Vec<u32>,
    /// They hold for all entries below them.
    variables: Vec<(String, String)>,
}

/// Paths are relative to the working directory.
pub fn read(text: &str) -> Result<Vec<pb::CronEntry>> {
    let mut reader = Reader::default();
    let mut entries = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let placed = |failure: Failure| Failure::new(format!("{} (line {number})", failure.message));
        entries.extend(reader.read_line(number, line.trim()).map_err(placed)?);
    }
    match reader.lines.first() {
        Some(number) => Err(Failure::new(format!("no entry follows the {OPTIONS_MARK} on line {number}"))),
        None => Ok(entries),
    }
}

impl Reader {
    fn read_line(&mut self, number: u32, line: &str) -> Result<Option<pb::CronEntry>> {
        if let Some(text) = line.strip_prefix(OPTIONS_MARK) {
            self.options.extend(scan_options(text)?);
            self.lines.push(number);
        } else if let Some(mark) = ["#SBATCH", "#scron -"].into_iter().find(|mark| line.starts_with(mark)) {
            let mark = mark.trim_end_matches([' ', '-']);
            return Err(Failure::new(format!("a table gives options with {OPTIONS_MARK}, and not with {mark}")));
        } else if let Some(variable) = as_variable(line) {
            if let Some((name, instead)) = ONLY_FOR_CRON.iter().find(|(name, _)| *name == variable.0) {
                output::warn(format_args!("{name} on line {number} is only a variable of the jobs here: {instead}"));
            }
            self.variables.push(variable);
        } else if !line.is_empty() && !line.starts_with('#') {
            self.lines.push(number);
            let job = self.job(line)?;
            return Ok(Some(pb::CronEntry { lines: std::mem::take(&mut self.lines), job: Some(job) }));
        }
        Ok(None)
    }

    fn job(&mut self, line: &str) -> Result<pb::SubmitRequest> {
        let (times, command) = split_entry(line);
        times.parse::<Times>()?;
        let program = command.split_whitespace().next().ok_or_else(|| Failure::new("no command follows the times"))?;
        let mut reader = PartReader::without_environment(&SBATCH);
        let mut part = reader.start()?;
        for found in std::mem::take(&mut self.options) {
            reader.apply(&mut part, &found, Source::Directive)?;
        }
        let mut part: JobOptions = reader.finish(part, &Vec::new())?;
        let labels = &mut part.request.labels;
        labels.name.get_or_insert_with(|| shortened(program).into());
        labels.command = Some(shortened(command).into());
        labels.cron_times = Some(times.into());
        Ok(pb::SubmitRequest {
            script: format!("#!/bin/sh\n# An entry of scrontab.\n\n{command}\n").into(),
            context: Some(context::for_cron(&part, &self.variables)),
            ..allocation::submit_request(&[part], pb::JobKind::Batch)
        })
    }
}

fn scan_options(text: &str) -> Result<Scanned> {
    let words = shlex::split(text).ok_or_else(|| Failure::new("a quote is not closed"))?;
    let (options, strays) = SBATCH.scan(&words.into_iter().map(OsString::from).collect::<Vec<_>>())?;
    if let Some(stray) = strays.first() {
        return Err(Failure::new(format!("{stray:?} is not an option of sbatch")));
    }
    match options.iter().map(|found| found.opt.name()).find(|name| NOT_FOR_ENTRIES.contains(name)) {
        Some(name) => {
            Err(Failure::new(format!("--{name} is not for an entry; set variables with lines like NAME=VALUE")))
        }
        None => Ok(options),
    }
}

/// `NAME=VALUE` or `NAME = "VALUE"`. Nothing in the value is expanded.
fn as_variable(line: &str) -> Option<(String, String)> {
    let (name, value) = line.split_once('=').map(|(name, value)| (name.trim(), value.trim()))?;
    let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
    is_name.then(|| (name.into(), unquoted.unwrap_or(value).into()))
}

/// The times, with one space between their fields, and the command as it stands.
fn split_entry(line: &str) -> (String, &str) {
    let mut fields = Vec::new();
    let mut rest = line;
    for _ in 0..if line.starts_with('@') { 1 } else { 5 } {
        let (field, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        fields.push(field);
        rest = after.trim_start();
    }
    (fields.join(" "), rest)
}
