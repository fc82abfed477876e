//! What was used of the cluster during a window, and what there was to use.
//!
//! Jobs are read a page at a time. The sums take memory for each user, hour and outage, and none for each job. Times are
//! whole seconds of the clock, so that the sums agree with what `sacct` shows.

mod hours;
mod resource;
mod timeline;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use muster_core::domain::{Job, Name, NodeCondition, NodeId, Run};
use muster_model::Timestamp;

use self::hours::Hours;
pub use self::resource::Resource;
pub use self::timeline::{Chart, Timeline};
use crate::Error;
use crate::history::{History, Query, Scan};
use crate::periods::NodePeriod;

const PAGE: usize = 1000;

/// Of one resource, as amounts times seconds. The first five add up to `reported`, unless jobs held more than that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Utilisation {
    pub allocated: u64,
    /// What no job held of nodes that were down or drained.
    pub down: u64,
    /// The same of nodes that were under maintenance, or on demand and off.
    pub planned_down: u64,
    /// What was free, as far as eligible jobs were waiting for as much in the same hour.
    pub planned: u64,
    pub idle: u64,
    /// What eligible jobs were waiting for beyond `planned`.
    pub overcommitted: u64,
    pub reported: u64,
    /// How much there was at the window's end.
    pub count: u64,
}

/// Why a node was of no use.
#[derive(Clone, Copy)]
enum Loss {
    Down,
    Planned,
}

struct Sums {
    resource: Resource,
    allocated: f64,
    down: f64,
    planned_down: f64,
    reported: f64,
    count: f64,
    free: Hours,
    waiting: Hours,
}

impl Sums {
    fn lose(&mut self, during: &Range<i64>, loss: Loss, amount: f64) {
        let sum = match loss {
            Loss::Down => &mut self.down,
            Loss::Planned => &mut self.planned_down,
        };
        *sum += amount * length(during);
        self.free.add(during, -amount);
    }
}

fn length(during: &Range<i64>) -> f64 {
    (during.end - during.start) as f64
}

fn overlap(a: &Range<i64>, b: &Range<i64>) -> Option<Range<i64>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())
}

/// A reading of usage, between two pages.
pub struct UsageReading {
    history: History,
    query: Query,
    scan: Scan,
    now: Timestamp,
    window: Range<i64>,
    sums: Vec<Sums>,
    /// For each node, in order of time. Jobs may go on running in these.
    losses: HashMap<NodeId, Vec<(Range<i64>, Loss)>>,
    /// By account and user, with an amount times seconds for each resource.
    members: BTreeMap<(Name, Name), Vec<f64>>,
    timeline: Option<Timeline>,
}

impl UsageReading {
    /// `window` is in seconds. What lies ahead of `now` is not counted.
    pub fn begin(
        history: History,
        resources: Vec<Resource>,
        window: Range<i64>,
        chart: Option<Chart>,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let first_period = history.first_period()?.unwrap_or(now);
        let end = window.end.clamp(0, now.secs());
        let mut start = window.start.clamp(0, end);
        if start < first_period.secs() {
            let first_job: Option<i64> =
                history.0.query_row("SELECT min(submitted) FROM jobs", [], |row| row.get(0))?;
            let first = first_job.map_or(first_period, |first| first_period.min(Timestamp(first)));
            start = start.max(first.secs()).min(end);
        }
        let (from, until) = (Timestamp::from_secs(start), Timestamp::from_secs(end));
        let query =
            Query { from: Some(from), until: Some(until), earlier_attempts: true, ..Query::of(Default::default()) };
        let window = start..end;
        let hours = Hours::over(&window);
        let sums = |resource| Sums {
            resource,
            allocated: 0.0,
            down: 0.0,
            planned_down: 0.0,
            reported: 0.0,
            count: 0.0,
            free: hours.clone(),
            waiting: hours.clone(),
        };
        let mut reading = Self {
            scan: history.scan(&query)?,
            timeline: chart.map(|chart| Timeline::new(&chart, window.clone(), resources.len())),
            history,
            query,
            now,
            window,
            sums: resources.into_iter().map(sums).collect(),
            losses: HashMap::new(),
            members: BTreeMap::new(),
        };
        reading.add_nodes(from..until.max(first_period), first_period)?;
        Ok(reading)
    }

    fn add_nodes(&mut self, window: Range<Timestamp>, first_period: Timestamp) -> Result<(), Error> {
        let mut maintenance: HashMap<NodeId, Vec<Range<i64>>> = HashMap::new();
        self.history.for_each_maintenance(&window, |during, nodes| {
            for node in nodes {
                let own = maintenance.entry(node).or_default();
                match own.last_mut() {
                    Some(last) if last.end >= during.start.secs() => last.end = last.end.max(during.end.secs()),
                    _ => own.push(during.start.secs()..during.end.secs()),
                }
            }
        })?;
        let mut cursor = 0;
        loop {
            let page = self.history.node_periods(&window, &mut cursor)?;
            if page.is_empty() {
                return Ok(());
            }
            for NodePeriod { node, start, end, mut condition } in page {
                let maintenance = maintenance.get(&node).map_or(&[][..], Vec::as_slice);
                let period = start.secs()..end.map_or(i64::MAX, Timestamp::secs);
                if let Some((timeline, during)) = self.timeline.as_mut().zip(overlap(&period, &self.window))
                    && !condition.is_off
                {
                    timeline.add_node_on(node, &during);
                }
                self.add_period(node, period, &condition, maintenance);
                // A store may have jobs from before it kept periods. Its first nodes are taken to have been in service.
                if start == first_period {
                    condition.outage = None;
                    condition.is_off = false;
                    self.add_period(node, 0..start.secs(), &condition, &[]);
                }
            }
        }
    }

    fn add_period(&mut self, node: NodeId, period: Range<i64>, condition: &NodeCondition, maintenance: &[Range<i64>]) {
        let Some(during) = overlap(&period, &self.window) else { return };
        let losses = if condition.is_off {
            vec![(during.clone(), Loss::Planned)]
        } else {
            losses_during(&during, condition.outage.is_some(), maintenance)
        };
        for (resource, sums) in self.sums.iter_mut().enumerate() {
            let amount = sums.resource.amount(&condition.capacity);
            if let Some(timeline) = &mut self.timeline {
                timeline.add_in_service(resource, &during, amount);
                losses.iter().for_each(|(lost, _)| timeline.add_in_service(resource, lost, -amount));
            }
            sums.reported += amount * length(&during);
            sums.count += if during.end == self.window.end { amount } else { 0.0 };
            sums.free.add(&during, amount);
            for (lost, loss) in &losses {
                sums.lose(lost, *loss, amount);
            }
        }
        if !condition.is_off && !losses.is_empty() {
            self.losses.entry(node).or_default().extend(losses);
        }
    }

    /// False when all jobs have been read.
    pub fn read_page(&mut self) -> Result<bool, Error> {
        let keys = self.history.next_keys(&self.query, &mut self.scan, PAGE)?;
        for stored in self.history.read(&self.query, &keys)? {
            self.add_wait(&stored.job, stored.throttle);
            if let Some(run) = stored.job.life().run() {
                self.add_run(&stored.job, run);
            }
        }
        Ok(!keys.is_empty())
    }

    fn add_wait(&mut self, job: &Job, throttle: Option<u32>) {
        let Some(eligible) = job.status.gates.eligible else { return };
        let life = job.life();
        let end = life.run().map(|run| run.allocated).or(life.outcome().map(|outcome| outcome.at)).unwrap_or(self.now);
        let Some(during) = overlap(&(eligible.secs()..end.secs()), &self.window) else { return };
        let mut least = job.shape.needs.least();
        least.billing = least.cpus;
        let tasks = job.multiplicity().min(throttle.filter(|&most| most > 0).unwrap_or(u32::MAX));
        for sums in &mut self.sums {
            sums.waiting.add(&during, sums.resource.amount(&least) * f64::from(tasks));
        }
    }

    /// When it was suspended is not on record, so that time is taken off its end.
    fn add_run(&mut self, job: &Job, run: &Run) {
        let Some(started) = run.started else { return };
        let end = (started + run.suspended_for + job.life().elapsed(self.now)).secs() - run.suspended_for.secs() as i64;
        let Some(during) = overlap(&(started.secs()..end), &self.window) else { return };
        let totals = run.totals();
        let member = (job.shape.ask.account.clone().unwrap_or_default(), job.shape.owner.name.clone());
        let used = self.members.entry(member.clone()).or_insert_with(|| vec![0.0; self.sums.len()]);
        for (resource, (sums, used)) in self.sums.iter_mut().zip(used).enumerate() {
            let whole = (during.clone(), sums.resource.held_by(&job.shape, run, &totals, end - started.secs()));
            let dropped = job.present_failures().iter().filter_map(|failure| {
                let held = overlap(&during, &(during.start..failure.at.secs()))?;
                Some((held, sums.resource.lost_with(failure.dropped.as_ref()?)))
            });
            for (held, amount) in dropped.chain([whole]) {
                *used += amount * length(&held);
                sums.allocated += amount * length(&held);
                sums.free.add(&held, -amount);
                if let Some(timeline) = &mut self.timeline {
                    timeline.add_held(&member, resource, &held, amount);
                }
            }
        }
        // What a job holds of a node that is being drained, or is under maintenance, is not lost.
        for allocation in &run.allocations {
            let Some(losses) = self.losses.get(&allocation.node) else { continue };
            let later = &losses[losses.partition_point(|(lost, _)| lost.end <= during.start)..];
            for (held, loss) in later.iter().map_while(|(lost, loss)| Some((overlap(lost, &during)?, *loss))) {
                for (resource, sums) in self.sums.iter_mut().enumerate() {
                    let amount = sums.resource.held_on(allocation, &totals);
                    sums.lose(&held, loss, -amount);
                    if let Some(timeline) = &mut self.timeline {
                        timeline.add_in_service(resource, &held, amount);
                    }
                }
            }
        }
    }

    pub fn timeline(&self) -> Option<&Timeline> {
        self.timeline.as_ref()
    }

    /// For each resource, in the order in which they were given.
    pub fn utilisation(&self) -> impl Iterator<Item = Utilisation> {
        self.sums.iter().map(|sums| {
            let whole = |sum: f64| sum.round() as u64;
            let (allocated, down, planned_down) = (whole(sums.allocated), whole(sums.down), whole(sums.planned_down));
            let reported = whole(sums.reported);
            let free = reported.saturating_sub(allocated).saturating_sub(down).saturating_sub(planned_down);
            let hourly = sums.free.sums().zip(sums.waiting.sums()).map(|(free, waiting)| free.min(waiting).max(0.0));
            let planned = whole(hourly.sum()).min(free);
            let overcommitted = whole(sums.waiting.sums().sum()).saturating_sub(planned);
            let count = whole(sums.count);
            Utilisation { allocated, down, planned_down, planned, idle: free - planned, overcommitted, reported, count }
        })
    }

    /// Each account, which may be empty, and user, with what they have used of each resource.
    pub fn members(&self) -> impl Iterator<Item = (&Name, &Name, Vec<u64>)> {
        self.members
            .iter()
            .map(|((account, user), used)| (account, user, used.iter().map(|sum| sum.round() as u64).collect()))
    }
}

/// In order of time. `maintenance` is in that order too, and goes before an outage.
fn losses_during(during: &Range<i64>, is_out: bool, maintenance: &[Range<i64>]) -> Vec<(Range<i64>, Loss)> {
    let mut losses = Vec::new();
    let mut from = during.start;
    let later = &maintenance[maintenance.partition_point(|planned| planned.end <= during.start)..];
    for planned in
        later.iter().take_while(|planned| planned.start < during.end).filter_map(|planned| overlap(planned, during))
    {
        losses.extend(is_out.then_some((from..planned.start, Loss::Down)));
        from = planned.end;
        losses.push((planned, Loss::Planned));
    }
    losses.extend(is_out.then_some((from..during.end, Loss::Down)));
    losses.retain(|(lost, _)| !lost.is_empty());
    losses
}
