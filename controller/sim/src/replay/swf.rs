//! The Standard Workload Format of the Parallel Workloads Archive: a job on each line, as 18 numbers.

use std::io::{BufRead, Read};

use muster_model::{ParseError, Span, Timestamp};
use muster_proto::pb;

use super::Workload;

const MAX_LINE_BYTES: u64 = 64 << 10;
/// The user is the last field that is read.
const FIELDS_READ: usize = 12;
/// Far beyond any log, and small enough that sums of times and widths stay exact.
const MAX_NUMBER: f64 = 4e9;
/// Where the header does not say when the log began.
const DEFAULT_START: i64 = 1_000_000_000;

pub struct Trace {
    pub workload: Workload,
    /// As given, or else from the header.
    pub cpus: Option<u32>,
}

/// Cleans as published results do: a record is dropped if it is wider than the machine, if its width, run time or
/// requested time is not positive, or if its submit time is negative; a run time is cut to the requested time.
pub fn read(mut source: impl BufRead, cpus: Option<u32>) -> Result<Trace, ParseError> {
    let mut trace = Trace { workload: Workload::default(), cpus };
    let mut start = DEFAULT_START;
    let mut text = String::new();
    for number in 1u64.. {
        let wrong = |cause: &dyn std::fmt::Display| ParseError(format!("line {number}: {cause}"));
        text.clear();
        match source.by_ref().take(MAX_LINE_BYTES).read_line(&mut text).map_err(|cause| wrong(&cause))? {
            0 => break,
            length if length as u64 == MAX_LINE_BYTES => return Err(wrong(&"it is too long for a line of SWF")),
            _ if text.contains('\0') => return Err(wrong(&"it is not plain text; save the file as UTF-8")),
            _ => {}
        }
        for line in text.split('\r').map(str::trim).filter(|line| !line.is_empty()) {
            let Some(comment) = line.strip_prefix([';', '#']) else {
                trace.add(start, &numbers(line).map_err(|cause| wrong(&cause))?);
                continue;
            };
            let header = comment
                .split_once(':')
                .and_then(|(key, value)| Some((key.trim().to_lowercase(), value.trim().parse().ok()?)));
            match header {
                Some((key, value)) if key == "maxprocs" && value > 0 => trace.cpus = trace.cpus.or(Some(value)),
                Some((key, value)) if key == "unixstarttime" && value > 0 && trace.workload.is_empty() => {
                    start = i64::from(value)
                }
                _ => {}
            }
        }
    }
    Ok(trace)
}

fn numbers(line: &str) -> Result<Vec<f64>, String> {
    let number = |word: &str| word.parse().ok().filter(|number: &f64| number.is_finite());
    let words = line.split_whitespace().take(FIELDS_READ);
    let fields =
        words.map(|word| number(word).ok_or_else(|| format!("{word:.40} is not a number; a comment starts with ;")));
    let fields: Vec<f64> = fields.collect::<Result<_, _>>()?;
    match fields.len() {
        FIELDS_READ => Ok(fields),
        count => Err(format!("it has {count} fields, and a record of SWF has 18")),
    }
}

impl Trace {
    fn add(&mut self, start: i64, fields: &[f64]) {
        let &[_, submit, _, run, allocated, _, _, requested, limit, _, _, user] = fields else { return };
        let width = if requested > 0.0 { requested } else { allocated };
        let fits = allocated.max(requested) <= self.cpus.map_or(MAX_NUMBER, f64::from);
        if !fits || submit < 0.0 || width.min(run).min(limit) <= 0.0 || submit.max(limit) > MAX_NUMBER {
            return self.workload.dropped += 1;
        }
        let request = pb::JobRequest {
            tasks: Some(width.ceil() as u32),
            time_limit: Some(limit.ceil() as u64),
            ..Default::default()
        };
        let at = Timestamp::from_secs(start + submit as i64);
        let runs_for = Span::from_secs(run.min(limit).ceil() as u64);
        self.workload.add(at, runs_for, &format!("user{user}"), request);
    }
}
