//! The output of `sacct --parsable`, which every release has. In 22.05, that of `--json` lacks exit codes.

use std::io::BufRead;

use muster_model::{Count, Memory, clock};
use muster_proto::{client, pb};
use muster_slurm::{Failure, Result};

use super::Record;
use super::record::{add_amount, step_id, step_state, text, waiting_tasks};

/// Those that a release lacks are not asked for.
const FIELDS: &str = "JobID JobIDRaw JobName User UID Group GID Account Partition QOS Reservation WCKey Comment \
    AdminComment Constraints Licenses WorkDir SubmitLine StdIn StdOut StdErr Restarts State ExitCode DerivedExitCode \
    Submit Eligible Start End Suspended TimelimitRaw NodeList NTasks AllocTRES ReqTRES UserCPU SystemCPU \
    TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInTot TRESUsageOutTot";

/// `sacct` must run with these, so that times are numbers and lists of tasks are whole.
pub const VARIABLES: [(&str, &str); 2] = [("SLURM_TIME_FORMAT", "%s"), ("SLURM_BITSTR_LEN", "0")];

/// How `sacct` is asked to print, and so how its output is read.
pub struct Format {
    fields: Vec<&'static str>,
    /// `sacct` escapes nothing, so this is a word that no user can have foreseen.
    delimiter: String,
}

impl Format {
    /// `help` is the output of `sacct --helpformat`.
    pub fn new(help: &str) -> Self {
        let is_known = |field: &&str| help.split_whitespace().any(|word| word.eq_ignore_ascii_case(field));
        let delimiter = format!("<{:016x}>", client::idempotency_key());
        Self { fields: FIELDS.split_whitespace().filter(is_known).collect(), delimiter }
    }

    pub fn arguments(&self) -> [String; 5] {
        let delimiter = format!("--delimiter={}", self.delimiter);
        let fields = format!("--format={}", self.fields.join(","));
        ["--parsable".into(), "--noheader".into(), "--noconvert".into(), delimiter, fields]
    }

    /// A job's steps follow it.
    pub fn read(&self, mut source: impl BufRead, mut take: impl FnMut(Record) -> Result) -> Result {
        let mut job: Option<Record> = None;
        let mut bytes = Vec::new();
        let delimiter = memchr::memmem::Finder::new(&self.delimiter);
        let mut cells_read = 0;
        loop {
            let start = bytes.len();
            if source.read_until(b'\n', &mut bytes).map_err(Failure::new)? == 0 {
                break;
            }
            cells_read += delimiter.find_iter(&bytes[start..]).count();
            // A text may have line breaks.
            if cells_read < self.fields.len() {
                continue;
            }
            let line = String::from_utf8_lossy(&bytes);
            let row = Row { fields: &self.fields, cells: line.split(&self.delimiter).collect() };
            if !row.get("JobIDRaw").contains('.') {
                job.replace(row.job()?).map_or(Ok(()), &mut take)?;
            } else if let Some(job) = &mut job {
                job.run.steps.extend(row.step());
            }
            bytes.clear();
            cells_read = 0;
        }
        if !bytes.is_empty() {
            return Err(Failure::new("the output of sacct breaks off within a job"));
        }
        job.map_or(Ok(()), take)
    }
}

struct Row<'a> {
    fields: &'a [&'static str],
    cells: Vec<&'a str>,
}

impl Row<'_> {
    fn get(&self, field: &str) -> &str {
        self.fields.iter().position(|own| *own == field).map_or("", |at| self.cells[at])
    }

    fn text(&self, field: &str) -> Option<String> {
        text(self.get(field).into())
    }

    /// 0 for `Unknown`, `None`, `UNLIMITED` and the like.
    fn number<T: std::str::FromStr + Default>(&self, field: &str) -> T {
        self.get(field).parse().unwrap_or_default()
    }

    /// The first word of `CANCELLED by 1000`, and the last.
    fn state(&self) -> (&str, &str) {
        self.get("State").split_once(" by ").unwrap_or((self.get("State"), ""))
    }

    fn exit(&self, field: &str) -> Option<pb::ExitStatus> {
        let (code, signal) = self.get(field).split_once(':')?;
        Some(pb::ExitStatus { code: code.parse().ok()?, signal: signal.parse().ok()? })
    }

    /// `1-02:03:04`, or `03:04.567`.
    fn micros(&self, field: &str) -> u64 {
        let (clock, millis) = self.get(field).split_once('.').unwrap_or((self.get(field), "0"));
        clock::parse_seconds(clock).unwrap_or(0) * 1_000_000 + u64::from(millis.parse::<u16>().unwrap_or(0)) * 1000
    }

    fn amounts(&self, field: &str) -> impl Iterator<Item = (&str, &str)> {
        self.get(field).split(',').filter_map(|item| item.split_once('='))
    }

    fn amount(&self, field: &str, name: &str) -> &str {
        self.amounts(field).find(|(own, _)| *own == name).map_or("", |(_, amount)| amount)
    }

    fn bytes(&self, field: &str, name: &str) -> u64 {
        self.amount(field, name).parse::<Count>().map_or(0, |count| count.0)
    }

    fn totals(&self, field: &str) -> pb::Tres {
        let mut tres = pb::Tres::default();
        for (name, amount) in self.amounts(field) {
            let count = match name {
                "mem" => amount.parse::<Memory>().map(|memory| memory.0),
                _ => amount.parse::<Count>().map(|count| count.0),
            };
            count.into_iter().for_each(|count| add_amount(&mut tres, name, count));
        }
        tres
    }

    fn job(&self) -> Result<Record> {
        let label = self.get("JobID");
        let number = |digits: &str| {
            digits.parse::<u32>().map_err(|_| Failure::new(format!("sacct has printed {label:?} for a job's id")))
        };
        let mut info = pb::JobInfo {
            id: number(self.get("JobIDRaw"))?,
            restarts: self.number("Restarts"),
            submit_time: self.number("Submit"),
            eligible_time: self.number("Eligible"),
            start_time: self.number("Start"),
            end_time: self.number("End"),
            time_limit: u64::from(self.number::<u32>("TimelimitRaw")) * 60,
            exit: self.exit("ExitCode"),
            ..Default::default()
        };
        if let Some((array, tasks)) = label.split_once('_') {
            let waiting = waiting_tasks(tasks.trim_matches(['[', ']']));
            info.array = Some(pb::ArrayInfo { id: number(array)?, index: tasks.parse().ok(), waiting, throttle: 0 });
        } else if let Some((leader, offset)) = label.split_once('+') {
            info.het = Some(pb::HetInfo { leader: number(leader)?, offset: number(offset)?, size: 0 });
        }
        let request = pb::JobRequest {
            name: Some(self.get("JobName").into()),
            partition: self.text("Partition"),
            account: self.text("Account"),
            qos: self.text("QOS"),
            reservation: self.text("Reservation"),
            wckey: self.text("WCKey"),
            comment: self.text("Comment"),
            admin_comment: self.text("AdminComment"),
            constraint: self.text("Constraints"),
            licenses: self.text("Licenses"),
            work_dir: self.text("WorkDir"),
            submit_line: self.text("SubmitLine"),
            stdin: self.text("StdIn"),
            stdout: self.text("StdOut"),
            stderr: self.text("StdErr"),
            ..Default::default()
        };
        let run = pb::RunInfo {
            nodes: self.get("NodeList").into(),
            allocated: Some(self.totals("AllocTRES")),
            derived_exit: self.exit("DerivedExitCode"),
            suspended_for: self.micros("Suspended") / 1_000_000,
            ..Default::default()
        };
        let (state, cancelled_by) = self.state();
        // Slurm has no name for one who has left and had no association.
        let name_or = |name: &str, number: &str| self.text(name).unwrap_or_else(|| self.get(number).into());
        Ok(Record {
            request,
            info,
            run,
            requested: self.totals("ReqTRES"),
            memory_per_cpu: None,
            state: state.into(),
            user: name_or("User", "UID"),
            group: name_or("Group", "GID"),
            cancelled_by: cancelled_by.into(),
        })
    }

    fn step(&self) -> Option<pb::StepInfo> {
        let usage = pb::Usage {
            user_micros: self.micros("UserCPU"),
            system_micros: self.micros("SystemCPU"),
            max_rss_bytes: self.bytes("TRESUsageInMax", "mem"),
            max_rss_task: self.amount("TRESUsageInMaxTask", "mem").parse().unwrap_or(0),
            max_rss_node: self.amount("TRESUsageInMaxNode", "mem").into(),
            total_rss_bytes: self.bytes("TRESUsageInTot", "mem"),
            read_bytes: self.bytes("TRESUsageInTot", "fs/disk"),
            written_bytes: self.bytes("TRESUsageOutTot", "fs/disk"),
            gpus: None,
        };
        Some(pb::StepInfo {
            id: step_id(self.get("JobIDRaw"))?,
            name: self.get("JobName").into(),
            state: step_state(self.state().0),
            nodes: self.get("NodeList").into(),
            tasks: self.number("NTasks"),
            allocated: Some(self.totals("AllocTRES")),
            start_time: self.number("Start"),
            end_time: self.number("End"),
            exit: self.exit("ExitCode"),
            usage: Some(usage),
            submit_line: self.get("SubmitLine").into(),
            time_limit: u64::from(self.number::<u32>("TimelimitRaw")) * 60,
        })
    }
}
