//! The nodes that have failed under jobs.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use muster_model::hostlist;
use serde_json::{Value, json};

use crate::output::Out;
use crate::view::job::Job;
use crate::{moment, table};

/// JSON has them all.
const MAX_SHOWN: usize = 50;

#[derive(Default)]
struct Failures {
    count: u64,
    /// The attempts that they hit.
    jobs: u64,
    last_time: i64,
    last_cause: String,
}

#[derive(Default)]
pub struct FailedNodes(HashMap<String, Failures>);

impl FailedNodes {
    pub fn consider(&mut self, job: &Job, period: RangeInclusive<i64>) {
        for failure in job.info.failures.iter().filter(|failure| period.contains(&failure.time)) {
            let node = self.0.entry(failure.node.clone()).or_default();
            node.count += u64::from(!failure.is_repeat);
            node.jobs += 1;
            if failure.time >= node.last_time {
                node.last_time = failure.time;
                node.last_cause.clone_from(&failure.cause);
            }
        }
    }

    fn worst_first(self) -> Vec<(String, Failures)> {
        let mut nodes: Vec<_> = self.0.into_iter().filter(|(_, failures)| failures.count > 0).collect();
        nodes.sort_by(|(a, of_a), (b, of_b)| of_b.count.cmp(&of_a.count).then_with(|| hostlist::natural_cmp(a, b)));
        nodes
    }

    pub fn into_json(self) -> Value {
        let row = |(node, Failures { count, jobs, last_time, last_cause })| json!({"node": node, "failures": count, "jobs": jobs, "last_time": last_time, "last_cause": last_cause});
        self.worst_first().into_iter().map(row).collect::<Value>()
    }

    pub fn print(self, out: &mut Out) {
        let nodes = self.worst_first();
        if nodes.is_empty() {
            return;
        }
        out.line("");
        match nodes.len() {
            all if all > MAX_SHOWN => out.line(format_args!("Nodes that failed under jobs, {MAX_SHOWN} of {all}")),
            _ => out.line("Nodes that failed under jobs"),
        }
        let row = |(node, Failures { count, jobs, last_time, last_cause })| {
            vec![node, moment::show(last_time), last_cause, count.to_string(), jobs.to_string()]
        };
        let titles = ["NODE", "LAST", "LAST_CAUSE", "FAILURES", "JOBS"];
        table::print_table(
            out,
            titles.map(String::from).into(),
            nodes.into_iter().take(MAX_SHOWN).map(row).collect(),
            3,
        );
    }
}
