//! A workload from the output of Slurm's `sacct -P`, whose header says which columns it has.

use std::io::{BufRead, Read};

use muster_model::{Memory, Span, Timestamp, clock};
use muster_proto::pb;
use muster_proto::pb::job_request::Memory::MemoryPerCpu;
use muster_sim::replay::Workload;
use muster_slurm::job::values;
use muster_slurm::moment::Leaning;
use muster_slurm::{Failure, Result};

use crate::moment;

const COMMAND: &str =
    "sacct -aXP -S START -o JobID,User,Account,Partition,Submit,Eligible,Start,End,Timelimit,NCPUS,NNodes,ReqTRES";
const MAX_LINE_BYTES: u64 = 1 << 20;
const NEEDED: [&[&str]; 3] =
    [&["submit", "eligible"], &["ncpus", "alloccpus", "reqcpus"], &["elapsedraw", "elapsed", "end"]];

struct Record<'a> {
    header: &'a [String],
    cells: Vec<&'a str>,
}

pub fn read(mut source: impl BufRead) -> Result<Workload> {
    let mut workload = Workload::default();
    let mut header: Vec<String> = Vec::new();
    let mut line = String::new();
    for number in 1u64.. {
        line.clear();
        let placed = |failure: Failure| failure.with_status(1).within(format_args!("line {number}"));
        let read = source.by_ref().take(MAX_LINE_BYTES).read_line(&mut line);
        if read.map_err(|cause| placed(Failure::new(cause)))? == 0 {
            break;
        }
        if header.is_empty() && line.trim().contains('\r') {
            return Err(Failure::new("its lines end with CR alone; save it with LF or CR LF line ends"));
        }
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        if cells == [""] {
            continue;
        } else if header.is_empty() {
            header = cells.iter().map(|title| title.to_lowercase()).collect();
            if let Some(names) =
                NEEDED.iter().find(|names| !names.iter().any(|name| header.iter().any(|title| title == name)))
            {
                return Err(Failure::new(format!(
                    "the header has no column {}; make the file with {COMMAND}",
                    names.join(" or ")
                )));
            }
        } else if cells.len() != header.len() {
            let cause = format!(
                "it has {} columns, and the header {}; leave out columns that can hold a |",
                cells.len(),
                header.len()
            );
            return Err(placed(Failure::new(cause)));
        } else {
            Record { header: &header, cells }.add_to(&mut workload).map_err(placed)?;
        }
    }
    Ok(workload)
}

impl Record<'_> {
    /// The first of these columns that has a value.
    fn get(&self, names: &[&str]) -> Option<&str> {
        let cell = |name: &&str| Some(self.cells[self.header.iter().position(|title| title == name)?]);
        names.iter().filter_map(cell).find(|cell| !["", "Unknown", "None", "Partition_Limit", "INVALID"].contains(cell))
    }

    fn time(&self, names: &[&str]) -> Result<Option<i64>> {
        self.get(names).map(|text| text.parse().or_else(|_| Ok(moment::parse(text, Leaning::Past)?))).transpose()
    }

    fn count(&self, names: &[&str]) -> Result<Option<u32>> {
        // Large counts are written like 1.50K.
        let count = |text: &str| match text.strip_suffix('K').and_then(|number| number.parse::<f64>().ok()) {
            Some(thousands) => Ok((thousands * 1024.0).round() as u32),
            None => values::parse_number(names[0], text)
                .map_err(|_| Failure::new(format!("{text:?} in {} is not a number", names[0]))),
        };
        self.get(names).map(count).transpose()
    }

    fn tres(&self, name: &str) -> Option<&str> {
        self.get(&["reqtres", "alloctres"])?.split(',').find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
    }

    fn shards_per_node(&self) -> Result<Option<u32>> {
        let Some(text) = self.tres("gres/shard") else { return Ok(None) };
        let all: u32 = text.parse().map_err(|_| Failure::new(format!("{text:?} in gres/shard is not a number")))?;
        Ok(Some(all.div_ceil(self.count(&["nnodes", "allocnodes", "reqnodes"])?.unwrap_or(1).max(1))))
    }

    fn seconds_run(&self) -> Result<Option<u64>> {
        Ok(match (self.count(&["elapsedraw"])?, self.get(&["elapsed"])) {
            (Some(seconds), _) => Some(seconds.into()),
            (None, Some(elapsed)) => Some(clock::parse_seconds(elapsed)?),
            (None, None) => self
                .time(&["start"])?
                .zip(self.time(&["end"])?)
                .map(|(start, end)| end.saturating_sub(start).max(0) as u64),
        })
    }

    /// A step is passed over. A job that never ran, or has not ended, is dropped.
    fn add_to(&self, workload: &mut Workload) -> Result {
        if self.get(&["jobid", "jobidraw"]).is_some_and(|id| id.contains('.')) {
            return Ok(());
        }
        let is_running = self.get(&["state"]) == Some("RUNNING")
            || (self.header.iter().any(|title| title == "end") && self.get(&["end"]).is_none());
        // A job that ran for less than a second has a start to show for it.
        let least = u64::from(self.get(&["start"]).is_some());
        let facts = (
            self.time(&["eligible", "submit"])?,
            self.seconds_run()?.map(|seconds| seconds.max(least)),
            self.count(&["ncpus", "alloccpus", "reqcpus"])?,
        );
        let ((Some(at), Some(seconds @ 1..), Some(cpus @ 1..)), false) = (facts, is_running) else {
            workload.dropped += 1;
            return Ok(());
        };
        let limit = self
            .get(&["timelimit", "timelimitraw"])
            .map(clock::parse_time_limit)
            .transpose()?
            .map(|limit| limit.secs_or_zero());
        let memory = self
            .tres("mem")
            .or_else(|| self.get(&["reqmem"]))
            .map(|text| self.memory_per_cpu(text, cpus))
            .transpose()?;
        let request = pb::JobRequest {
            partition: self.get(&["partition"]).map(Into::into),
            account: self.get(&["account"]).map(Into::into),
            tasks: Some(cpus),
            // A job that ran on one node may need that; any other is laid out afresh.
            max_nodes: self.count(&["nnodes", "allocnodes", "reqnodes"])?.filter(|&nodes| nodes == 1),
            memory: memory.filter(|&each| each > 0).map(MemoryPerCpu),
            gpus: self.tres("gres/gpu").map(Into::into),
            gres: self.shards_per_node()?.map(|count| format!("shard:{count}")),
            time_limit: limit,
            ..Default::default()
        };
        let seconds = limit.filter(|&limit| limit > 0).map_or(seconds, |limit| limit.min(seconds));
        workload.add(
            Timestamp::from_secs(at),
            Span::from_secs(seconds),
            self.get(&["user", "uid"]).unwrap_or("unknown"),
            request,
        );
        Ok(())
    }

    /// Older releases end the amount with `c`, for each CPU, or `n`, for each node.
    fn memory_per_cpu(&self, text: &str, cpus: u32) -> Result<u64> {
        let amount = text.trim_end_matches(['c', 'n', '?']).parse::<Memory>()?.0;
        let nodes = if text.ends_with('n') { self.count(&["nnodes", "allocnodes"])?.unwrap_or(1) } else { 1 };
        Ok(if text.ends_with('c') { amount } else { amount.saturating_mul(nodes.into()) / u64::from(cpus) })
    }
}
