//! How an array's tasks stand.

use std::collections::BTreeMap;

use muster_model::Indices;
use muster_proto::pb::JobState;
use serde_json::{Value, json};

use crate::jobs::row::{Member, Row};
use crate::jobs::words;

const ROWS_SHOWN: usize = 50;
const MAX_LIST_BYTES: usize = 20_000;

#[derive(Default)]
pub struct Tasks {
    counts: BTreeMap<&'static str, u64>,
    failed: Vec<u32>,
    failed_rows: Vec<Row>,
    running_rows: Vec<Row>,
    waiting_rows: Vec<Row>,
}

impl Tasks {
    /// The last attempt of a task, or of those that wait together.
    pub fn add(&mut self, row: Row) {
        let (kind, shown) = match row.state {
            JobState::Completed => ("done", None),
            JobState::Cancelled => ("cancelled", None),
            JobState::Pending | JobState::Requeued => ("waiting", Some(&mut self.waiting_rows)),
            JobState::Suspended => ("suspended", Some(&mut self.running_rows)),
            state if words::is_failure(state) => ("failed", Some(&mut self.failed_rows)),
            _ => ("running", Some(&mut self.running_rows)),
        };
        *self.counts.entry(kind).or_default() += u64::from(row.count());
        if let ("failed", Member::Tasks(_, indices)) = (kind, &row.member) {
            self.failed.extend(indices.iter());
        }
        if let Some(rows) = shown.filter(|rows| rows.len() < ROWS_SHOWN) {
            rows.push(row);
        }
    }

    /// Its index.
    pub fn first_waiting(&self) -> Option<u32> {
        self.waiting_rows
            .iter()
            .find_map(|row| if let Member::Tasks(_, indices) = &row.member { indices.first() } else { None })
    }

    pub fn document(self) -> Value {
        let mut failed = self.failed.into_iter().collect::<Indices>().to_string();
        if let Some(cut) = failed.get(..MAX_LIST_BYTES).and_then(|start| start.rfind(',')) {
            failed.replace_range(cut.., ",…");
        }
        json!({ "counts": self.counts, "failed": failed, "failed_rows": self.failed_rows, "running_rows": self.running_rows, "waiting_rows": self.waiting_rows })
    }
}
