//! Slurm's history, a period at a time: `sacct` and slurmdbd hold the whole of an answer in memory.

use std::collections::BTreeSet;
use std::ops::Range;

use muster_model::TimeLimit;
use muster_model::limits::MAX_IMPORTED_ID;
use muster_slurm::{Failure, Result};

use super::Section;
use super::slurm::Slurm;
use crate::progress::Progress;
use crate::rpc::Controller;
use crate::slurm_history::loader::{self, jobs};
use crate::slurm_history::parsable::Format;
use crate::slurm_history::{END_STATES, Record};

const DAY: i64 = 86_400;
/// A period is made longer after one with fewer jobs than this, and shorter after one with four times as many.
const JOBS_PER_PERIOD: u64 = 25_000;
const IDS_PER_QUERY: usize = 1000;
/// Slurm is left as many ids as it has used in this time, and its ids are rounded up to a multiple of `ID_ROOM`.
const TRIAL: i64 = 90 * DAY;
const ID_ROOM: u32 = 1000;

/// A job belongs to the period in which it ended.
struct Period {
    times: Range<i64>,
    jobs: u64,
}

/// `sacct` finds a job by the time from which it was eligible, so it takes a second query for those that have none: they
/// never were, or were held while they ran.
#[derive(Clone, Copy)]
enum Search {
    ByEligibility,
    ByEndState,
}

const SEARCHES: [Search; 2] = [Search::ByEligibility, Search::ByEndState];

#[derive(Default)]
pub struct History {
    /// From the latest back.
    periods: Vec<Period>,
    recent_jobs: u64,
    first_end: Option<i64>,
}

impl Search {
    fn arguments(self, times: &Range<i64>) -> Vec<String> {
        let clock = |time: i64| jiff::Timestamp::from_second(time).unwrap_or_default().strftime("%FT%T").to_string();
        // Whether `sacct` counts the bounds in differs between its releases.
        let bounds = [format!("--starttime={}", clock(times.start - 1)), format!("--endtime={}", clock(times.end + 1))];
        let state = matches!(self, Self::ByEndState).then(|| format!("--state={END_STATES}"));
        ["--allusers".into(), "--duplicates".into()].into_iter().chain(bounds).chain(state).collect()
    }

    fn is_for(self, times: &Range<i64>, eligible: i64, end: i64) -> bool {
        times.contains(&end) && (eligible > 0 && eligible <= end) == matches!(self, Self::ByEligibility)
    }
}

impl History {
    /// Counts the jobs, and finds the periods in which to read them.
    pub fn survey(slurm: &Slurm) -> Result<Self> {
        let mut history = Self::default();
        let now = jiff::Timestamp::now().as_second();
        let (mut end, mut length) = (now + DAY, 2 * DAY);
        while slurm.has_accounting() && end > DAY {
            let mut period = Period { times: (end - length).max(DAY)..end, jobs: 0 };
            for search in SEARCHES {
                let columns = ["--allocations", "--noheader", "--parsable2", "--format=Eligible,End"].map(String::from);
                let table = slurm.output("sacct", search.arguments(&period.times).into_iter().chain(columns))?;
                for (eligible, end) in table.lines().filter_map(|line| line.split_once('|')) {
                    let [eligible, end] = [eligible, end].map(|time| time.parse().unwrap_or(0));
                    if search.is_for(&period.times, eligible, end) {
                        period.jobs += 1;
                        history.recent_jobs += u64::from(end > now - TRIAL);
                        history.first_end = Some(history.first_end.map_or(end, |first| first.min(end)));
                    }
                }
            }
            length = match period.jobs {
                ..JOBS_PER_PERIOD => 2 * length,
                jobs if jobs > 4 * JOBS_PER_PERIOD => (length / 2).max(DAY / 24),
                _ => length,
            };
            end = period.times.start;
            history.periods.push(period);
        }
        Ok(history)
    }

    fn jobs(&self) -> u64 {
        self.periods.iter().map(|period| period.jobs).sum()
    }

    /// The last id that is left to Slurm, so that no job of Muster's has the id of one that Slurm has yet to run.
    pub fn last_id(&self, slurm_next: u32, queued: u32) -> u32 {
        let needed = u64::from(slurm_next) + u64::from(queued) + self.recent_jobs.max(ID_ROOM.into());
        (needed.next_multiple_of(ID_ROOM.into()) - 1).min(MAX_IMPORTED_ID.into()) as u32
    }

    pub fn section(&self, keep_history: TimeLimit) -> Section {
        let Some(first) = self.first_end else {
            return Section { title: "History", summary: "none.".into(), notes: Vec::new() };
        };
        let since =
            jiff::Timestamp::from_second(first).unwrap_or_default().to_zoned(jiff::tz::TimeZone::system()).date();
        let summary =
            format!("{} since {since}, for sacct, sreport and fair share. None is loaded twice.", jobs(self.jobs()));
        let age = jiff::Timestamp::now().as_second().saturating_sub(first) as u64;
        let kept = keep_history.finite().filter(|kept| kept.secs() < age);
        let note = kept.map(|kept| format!("those older than accounting.keep_history, {kept}, are left out"));
        Section { title: "History", summary, notes: note.into_iter().collect() }
    }

    /// From the earliest on, so that the attempts of a job come in their order.
    pub fn carry_over(&self, slurm: &Slurm, controller: &Controller, last_id: u32) -> Result {
        loader::load(controller, last_id, |batches| {
            let format = Format::new(&slurm.output("sacct", ["--helpformat"])?);
            let progress = Progress::new(self.jobs() as usize);
            // Jobs go on ending in the latest period.
            for (_, period) in self.periods.iter().enumerate().rev().filter(|(at, period)| period.jobs > 0 || *at == 0)
            {
                read_period(slurm, &format, &period.times, |record| {
                    progress.step();
                    batches.add(record)
                })?;
            }
            Ok(())
        })
    }
}

fn read_period(slurm: &Slurm, format: &Format, times: &Range<i64>, mut take: impl FnMut(Record) -> Result) -> Result {
    let read = |arguments: Vec<String>, take: &mut dyn FnMut(Record) -> Result| -> std::result::Result<(), Failure> {
        slurm.stream("sacct", arguments.into_iter().chain(format.arguments()), |output| format.read(output, take))
    };
    // `sacct` leaves out the steps that ended before the period, so a job that began before it is asked for by its id.
    let began_before = |record: &Record| (1..times.start).contains(&record.info.start_time);
    let mut long_jobs = BTreeSet::new();
    let mut later_attempts = Vec::new();
    for search in SEARCHES {
        read(search.arguments(times), &mut |record| {
            if !search.is_for(times, record.info.eligible_time, record.info.end_time) {
                return Ok(());
            }
            if began_before(&record) {
                long_jobs.insert(record.info.id);
            } else if long_jobs.contains(&record.info.id) {
                later_attempts.push(record);
            } else {
                take(record)?;
            }
            Ok(())
        })?;
    }
    for ids in Vec::from_iter(long_jobs).chunks(IDS_PER_QUERY) {
        let list: Vec<String> = ids.iter().map(u32::to_string).collect();
        let arguments = vec!["--allusers".into(), "--duplicates".into(), format!("--jobs={}", list.join(","))];
        read(arguments, &mut |record| {
            let is_meant = ids.binary_search(&record.info.id).is_ok() && times.contains(&record.info.end_time);
            if is_meant && began_before(&record) { take(record) } else { Ok(()) }
        })?;
    }
    later_attempts.into_iter().try_for_each(take)
}
