//! What stays with Slurm: the jobs in its queue, and what it knows of nodes that are out of service.

use muster_slurm::Result;

use super::Section;
use super::slurm::Slurm;
use crate::slurm_history::loader::jobs;

/// A longer list would bury the rest of the plan.
const MOST_LISTED: usize = 50;

pub struct Queue {
    /// A line for each job, or for an array's waiting tasks.
    rows: Vec<String>,
    tasks: u32,
    outages: Vec<String>,
}

impl Queue {
    pub fn read(slurm: &Slurm) -> Result<Self> {
        let lines = |text: String| text.lines().map(String::from).collect::<Vec<_>>();
        let tasks = slurm.output("squeue", ["--all", "--noheader", "--array", "--format=%i"])?.lines().count() as u32;
        let rows = slurm.output("squeue", ["--all", "--noheader", "--sort=i", "--format=%i of %u in %P: %T"])?;
        let outages = slurm.output("sinfo", ["--all", "--noheader", "--list-reasons", "--format=%N: %E"])?;
        Ok(Self { rows: lines(rows), tasks, outages: lines(outages) })
    }

    /// Each of an array's tasks counts, since it gets an id when it starts.
    pub fn tasks(&self) -> u32 {
        self.tasks
    }

    pub fn section(&self) -> Section {
        let mut notes: Vec<String> = self.rows.iter().take(MOST_LISTED).map(|row| format!("job {row}")).collect();
        if self.rows.len() > MOST_LISTED {
            notes.push(format!("{} more, which Slurm's squeue lists", self.rows.len() - MOST_LISTED));
        }
        notes.extend(
            self.outages.iter().map(|line| format!("Muster will not know that Slurm has these out of service: {line}")),
        );
        let summary = match self.tasks {
            0 => "Its queue is empty.".into(),
            count => format!("{} in its queue will finish there. A later run loads their history.", jobs(count.into())),
        };
        Section { title: "Left with Slurm", summary, notes }
    }
}
