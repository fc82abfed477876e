//! The output of `sacct --json`. Its releases differ in how they write numbers, states and ids, and all are read alike.

use std::fmt;
use std::io::{BufRead, Read};

use muster_proto::pb;
use muster_slurm::{Failure, Result};
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Record;
use super::json_reader::JsonReader;
use super::record::{MAX_USUAL_ID, add_amount, step_id, step_state, text, waiting_tasks};

/// From this on, Slurm's 32-bit numbers stand for "not set" and "unlimited".
const NO_VALUE: u64 = 0xffff_fffe;

/// Several documents may follow each other. Returns the cluster's name, which may be empty.
pub fn read(source: impl Read, mut take: impl FnMut(Record) -> Result) -> Result<String> {
    let mut reader = JsonReader::new(source);
    let mut has_jobs = false;
    let mut cluster = String::new();
    while !reader.is_at_end()? {
        reader.expect(b'{')?;
        reader.items(b'}', |reader| {
            let key: String = reader.value()?;
            reader.expect(b':')?;
            match key.as_str() {
                "jobs" => {
                    has_jobs = true;
                    reader.expect(b'[')?;
                    reader.items(b']', |reader| {
                        let mut job: Job = reader.value()?;
                        require_one_cluster(&mut cluster, std::mem::take(&mut job.cluster).text())?;
                        take(job.into_record())
                    })
                }
                "errors" => match reader.value::<Vec<serde_json::Value>>()?.first() {
                    Some(error) => Err(Failure::new(format!("sacct has written an error into it: {error}"))),
                    None => Ok(()),
                },
                _ => reader.value::<IgnoredAny>().map(drop),
            }
        })?;
    }
    if has_jobs { Ok(cluster) } else { Err(Failure::new("it has no list of jobs")) }
}

fn require_one_cluster(first: &mut String, own: String) -> Result {
    if first.is_empty() {
        *first = own;
    } else if !own.is_empty() && own != *first {
        return Err(Failure::new(format!(
            "it has jobs of the clusters {first} and {own}, whose ids would be mixed up"
        )));
    }
    Ok(())
}

/// The highest job id, found in a small part of the time that [`read`] takes. Within a text, quotes are escaped.
pub fn last_id(mut source: impl BufRead) -> std::io::Result<u32> {
    const KEY: &[u8] = b"\"job_id\"";
    /// The key, a colon, some spaces and a number.
    const OVERLAP: usize = 64;
    let finder = memchr::memmem::Finder::new(KEY);
    let mut last = 0;
    let mut buffer = Vec::new();
    while source.by_ref().take(1 << 20).read_to_end(&mut buffer)? > 0 {
        for at in finder.find_iter(&buffer) {
            let value = buffer[at + KEY.len()..].trim_ascii_start().strip_prefix(b":").unwrap_or_default();
            let digits = value.trim_ascii_start().split(|byte| !byte.is_ascii_digit()).next().unwrap_or_default();
            let id = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
            last = last.max(id.filter(|&id| id <= MAX_USUAL_ID).unwrap_or(0));
        }
        buffer.drain(..buffer.len().saturating_sub(OVERLAP));
    }
    Ok(last)
}

macro_rules! objects {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct $name { $($field: $type),* }
    )*};
}

/// Only its id and its times must be there. They tell it from a job of `squeue --json`.
#[derive(Deserialize)]
struct Job {
    job_id: u32,
    time: Times,
    #[serde(default)]
    account: Value,
    #[serde(default)]
    array: Array,
    #[serde(default)]
    cluster: Value,
    #[serde(default)]
    comment: Comment,
    #[serde(default)]
    constraints: Value,
    #[serde(default)]
    derived_exit_code: Exit,
    #[serde(default)]
    exit_code: Exit,
    #[serde(default)]
    group: Value,
    #[serde(default)]
    het: Het,
    #[serde(default)]
    kill_request_user: Value,
    #[serde(default)]
    licenses: Value,
    #[serde(default)]
    name: Value,
    #[serde(default)]
    nodes: Value,
    #[serde(default)]
    partition: Value,
    #[serde(default)]
    qos: Value,
    #[serde(default)]
    required: Required,
    #[serde(default)]
    reservation: Reservation,
    #[serde(default)]
    restart_cnt: Value,
    #[serde(default)]
    state: State,
    #[serde(default)]
    stderr: Value,
    #[serde(default)]
    stdin: Value,
    #[serde(default)]
    stdout: Value,
    #[serde(default)]
    steps: Vec<Step>,
    #[serde(default)]
    submit_line: Value,
    #[serde(default)]
    tres: JobTres,
    #[serde(default)]
    user: Value,
    #[serde(default)]
    wckey: Value,
    #[serde(default)]
    working_directory: Value,
}

objects! {
    Array { job_id: Value, task_id: Value, task: Value }
    Comment { administrator: Value, job: Value }
    Exit { return_code: Value, signal: Signal }
    Signal { id: Value, signal_id: Value }
    Het { job_id: Value, job_offset: Value }
    Required { memory_per_cpu: Value }
    Reservation { name: Value }
    State { current: Value }
    Times {
        submission: Value, eligible: Value, start: Value, end: Value, suspended: Value, limit: Value, user: Duration,
        system: Duration,
    }
    Duration { seconds: Value, microseconds: Value }
    JobTres { allocated: Vec<Amount>, requested: Vec<Amount> }
    Amount { r#type: Value, name: Value, count: Value, task: Value, node: Value }

    Step { exit_code: Exit, nodes: StepNodes, state: Value, step: StepName, submit_line: Value, tasks: Tasks, time: Times, tres: StepTres }
    StepNodes { range: Value }
    StepName { id: Value, name: Value }
    Tasks { count: Value }
    StepTres { allocated: Vec<Amount>, requested: Usage, consumed: Usage }
    Usage { max: Vec<Amount>, total: Vec<Amount> }
}

impl Job {
    fn into_record(self) -> Record {
        let Self { time, array, het, .. } = self;
        let request = pb::JobRequest {
            name: Some(self.name.text()),
            partition: text(self.partition.text()),
            account: text(self.account.text()),
            qos: text(self.qos.text()),
            reservation: text(self.reservation.name.text()),
            wckey: text(self.wckey.text()),
            comment: text(self.comment.job.text()),
            admin_comment: text(self.comment.administrator.text()),
            constraint: text(self.constraints.text()),
            licenses: text(self.licenses.text()),
            work_dir: text(self.working_directory.text()),
            submit_line: text(self.submit_line.text()),
            stdin: text(self.stdin.text()),
            stdout: text(self.stdout.text()),
            stderr: text(self.stderr.text()),
            ..Default::default()
        };
        let of_array = |id| pb::ArrayInfo {
            id,
            index: array.task_id.small(),
            waiting: waiting_tasks(&array.task.text()),
            throttle: 0,
        };
        let of_het = |leader| pb::HetInfo { leader, offset: het.job_offset.small().unwrap_or(0), size: 0 };
        let info = pb::JobInfo {
            id: self.job_id,
            restarts: self.restart_cnt.small().unwrap_or(0),
            submit_time: time.submission.time(),
            eligible_time: time.eligible.time(),
            start_time: time.start.time(),
            end_time: time.end.time(),
            time_limit: time.limit_seconds(),
            exit: Some(self.exit_code.status()),
            array: array.job_id.small().filter(|&id| id > 0).map(of_array),
            het: het.job_id.small().filter(|&id| id > 0).map(of_het),
            ..Default::default()
        };
        let run = pb::RunInfo {
            nodes: self.nodes.text(),
            allocated: Some(totals(&self.tres.allocated)),
            derived_exit: Some(self.derived_exit_code.status()),
            suspended_for: time.suspended.number().unwrap_or(0),
            steps: self.steps.into_iter().filter_map(Step::into_info).collect(),
            ..Default::default()
        };
        Record {
            request,
            info,
            run,
            requested: totals(&self.tres.requested),
            memory_per_cpu: self.required.memory_per_cpu.number(),
            state: self.state.current.text(),
            user: self.user.text(),
            group: self.group.text(),
            cancelled_by: self.kill_request_user.text(),
        }
    }
}

impl Step {
    fn into_info(self) -> Option<pb::StepInfo> {
        let Self { time, tres, .. } = self;
        let count =
            |list: &[Amount], name: &str| find(list, name).and_then(|amount| amount.count.number()).unwrap_or(0);
        let peak = find(&tres.requested.max, "mem");
        let usage = pb::Usage {
            user_micros: time.user.micros(),
            system_micros: time.system.micros(),
            max_rss_bytes: count(&tres.requested.max, "mem"),
            max_rss_task: peak.and_then(|peak| peak.task.small()).unwrap_or(0),
            max_rss_node: peak.map_or("", |peak| peak.node.as_str()).into(),
            total_rss_bytes: count(&tres.requested.total, "mem"),
            read_bytes: count(&tres.requested.total, "fs"),
            written_bytes: count(&tres.consumed.total, "fs"),
            gpus: None,
        };
        Some(pb::StepInfo {
            id: match &self.step.id {
                Value::Number(number) => step_id(&number.to_string()),
                id => step_id(id.as_str()),
            }?,
            name: self.step.name.text(),
            state: step_state(self.state.as_str()),
            nodes: self.nodes.range.text(),
            tasks: self.tasks.count.small().unwrap_or(0),
            allocated: Some(totals(&tres.allocated)),
            start_time: time.start.time(),
            end_time: time.end.time(),
            exit: Some(self.exit_code.status()),
            usage: Some(usage),
            submit_line: self.submit_line.text(),
            time_limit: time.limit_seconds(),
        })
    }
}

fn find<'a>(list: &'a [Amount], kind: &str) -> Option<&'a Amount> {
    list.iter().find(|amount| amount.r#type.as_str() == kind && ["", "disk"].contains(&amount.name.as_str()))
}

fn totals(list: &[Amount]) -> pb::Tres {
    let mut tres = pb::Tres::default();
    for Amount { r#type, name, count, .. } in list {
        match (count.number(), name.as_str()) {
            (None, _) => {}
            (Some(count), "") => add_amount(&mut tres, r#type.as_str(), count),
            (Some(count), name) => add_amount(&mut tres, &format!("{}/{name}", r#type.as_str()), count),
        }
    }
    tres
}

impl Times {
    fn limit_seconds(&self) -> u64 {
        self.limit.small().map_or(0, |minutes| u64::from(minutes) * 60)
    }
}

impl Duration {
    fn micros(&self) -> u64 {
        let [seconds, micros] = [&self.seconds, &self.microseconds].map(|part| part.number().unwrap_or(0));
        seconds.saturating_mul(1_000_000).saturating_add(micros)
    }
}

impl Exit {
    fn status(&self) -> pb::ExitStatus {
        let signal = self.signal.id.small().or(self.signal.signal_id.small()).unwrap_or(0);
        pb::ExitStatus { code: self.return_code.small().unwrap_or(0), signal }
    }
}

/// A number or a text in any of its forms: bare, null, a list of words, or wrapped in an object.
#[derive(Default)]
enum Value {
    #[default]
    Unset,
    Number(u64),
    Text(String),
}

impl Value {
    fn number(&self) -> Option<u64> {
        match *self {
            Self::Number(number) if number <= i64::MAX as u64 => Some(number),
            _ => None,
        }
    }

    fn small(&self) -> Option<u32> {
        self.number().filter(|&number| number < NO_VALUE).map(|number| number as u32)
    }

    fn time(&self) -> i64 {
        self.small().unwrap_or(0).into()
    }

    fn as_str(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    fn text(self) -> String {
        if let Self::Text(text) = self { text } else { String::new() }
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Wrapper {
    Set,
    Infinite,
    Number,
    StepId,
    Wckey,
    #[serde(other)]
    Other,
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a whole number or a text")
    }

    fn visit_unit<E>(self) -> std::result::Result<Value, E> {
        Ok(Value::Unset)
    }

    fn visit_u64<E>(self, number: u64) -> std::result::Result<Value, E> {
        Ok(Value::Number(number))
    }

    /// Slurm's own marks for "not set" come out as -1 and -2.
    fn visit_i64<E>(self, number: i64) -> std::result::Result<Value, E> {
        Ok(number.try_into().map_or(Value::Unset, Value::Number))
    }

    fn visit_str<E>(self, text: &str) -> std::result::Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut words: A) -> std::result::Result<Value, A::Error> {
        let mut all: Vec<String> = Vec::new();
        while let Some(word) = words.next_element()? {
            all.push(word);
        }
        Ok(Value::Text(all.join(",")))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> std::result::Result<Value, A::Error> {
        let (mut value, mut is_set) = (Value::Unset, true);
        while let Some(key) = fields.next_key()? {
            match key {
                Wrapper::Set => is_set &= fields.next_value::<bool>()?,
                Wrapper::Infinite => is_set &= !fields.next_value::<bool>()?,
                Wrapper::Number | Wrapper::StepId | Wrapper::Wckey => value = fields.next_value()?,
                Wrapper::Other => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(if is_set { value } else { Value::Unset })
    }
}
