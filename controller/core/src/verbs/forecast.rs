//! `--test-only`: when and where a job would start, behind the jobs that have promises.

use std::cell::Cell;
use std::sync::Arc;

use muster_model::{JobId, Timestamp};

use super::submit::{Checked, check_submission};
use super::{Caller, Submission};
use crate::domain::{Name, Shape};
use crate::sched::gang::{Gang, Part};
use crate::sched::search::{Reach, in_order};
use crate::sched::{Placement, estimate};
use crate::{Core, Refusal};

#[derive(Debug, Clone, PartialEq)]
pub struct Forecast {
    /// The id that it would get.
    pub job: JobId,
    pub start: Option<Timestamp>,
    pub placements: Vec<Placement>,
    pub partition: Name,
    pub cpus: u64,
    pub warnings: Vec<String>,
}

impl Core {
    pub fn forecast(&mut self, caller: &Caller, submission: &Submission) -> Result<Forecast, Refusal> {
        let Checked { parts, gates, warnings, .. } =
            check_submission(&self.state, &mut self.schedule.pools, self.now, caller, submission, 1)?;
        let state = &self.state;
        let id = state.next_job_id();
        let visits = Cell::new(0);
        let from = gates.iter().filter_map(|gates| gates.begin).fold(self.now, Timestamp::max);
        let part = |shape: &Arc<Shape>, partition: &str, pools: &mut _| {
            Some(Part::new(state, pools, id, shape, state.partition(partition)?))
        };
        let gangs: Vec<Gang> = (parts[0].0.partitions())
            .filter_map(|name| {
                let own = |(at, (shape, _)): (usize, &(Arc<Shape>, _))| {
                    part(shape, if at == 0 { name } else { shape.partitions().next()? }, &mut self.schedule.pools)
                };
                Some(Gang::new(parts.iter().enumerate().map(own).collect::<Option<_>>()?, from))
            })
            .collect();
        let soonest = |gang: &Gang| {
            let at = |reach| {
                Some((from, self.schedule.search(&self.state, self.now, &visits, reach).at(gang, from, &in_order)?))
            };
            at(Reach::Ready).or_else(|| at(Reach::Launchable)).or_else(|| {
                self.schedule
                    .search(&self.state, self.now, &visits, Reach::Patient)
                    .earliest(gang, from, None, &in_order)
            })
        };
        let found = gangs.iter().filter_map(soonest).min_by_key(|(start, _)| *start);
        let start = found.as_ref().and_then(|&(start, _)| estimate(start, self.now));
        let placements = found.map(|(_, placements)| placements).unwrap_or_default();
        let placed: u64 = placements
            .iter()
            .flat_map(|placement| &placement.portions)
            .map(|portion| u64::from(portion.resources.cpus))
            .sum();
        let partition =
            placements.first().map(|placement| placement.partition.clone()).or(parts[0].0.ask.partition.clone());
        Ok(Forecast {
            job: id,
            start,
            placements,
            partition: partition.unwrap_or_default(),
            cpus: placed.max(parts[0].0.needs.least().cpus),
            warnings,
        })
    }
}
