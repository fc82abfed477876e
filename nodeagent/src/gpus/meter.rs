//! Adds up what one run, and each of its steps, does with its cards on this node. No I/O.

use std::collections::BTreeMap;

use muster_model::{RunKey, Span, StepId, Timestamp};
use muster_proto::pb;
use muster_proto::step::wire_key;

use crate::events::StepKey;
use crate::hardware::{Card, Reading};

const LONGEST_BETWEEN_REPORTS: Span = Span::from_mins(1);
/// While the cards are idle, a report is late by at most this part of their idle time.
const REPORTS_PER_IDLE_TIME: u64 = 8;

/// One reading of all the cards that jobs hold.
pub struct Sample<'a> {
    pub at: Timestamp,
    /// Of more time than this since the last sample, nothing is known.
    pub covers: Span,
    pub readings: &'a [(Card, Reading)],
    /// By the id of its supervisor.
    pub steps: &'a BTreeMap<u32, StepKey>,
}

pub struct Meter {
    run: RunKey,
    /// With the controller's numbers for them.
    cards: Vec<(u32, Card)>,
    shards: Option<pb::Shards>,
    usage: pb::GpuUsage,
    /// Those that run, or whose results have yet to be acknowledged.
    steps: BTreeMap<StepId, pb::StepGpuMeter>,
    idle_for: Span,
    sampled_at: Timestamp,
    /// When, and whether the cards were idle.
    reported: Option<(Timestamp, bool)>,
    has_exceeded_share: bool,
}

/// What falls to a run or a step of one card's reading.
#[derive(Debug, Clone, Copy, Default)]
struct Figures {
    percent: Option<f64>,
    memory_bytes: Option<u64>,
    milliwatts: Option<f64>,
}

struct CardProcess {
    step: Option<StepKey>,
    memory_bytes: Option<u64>,
    /// The card's utilisation is divided among its processes by this: their own, or else their memory.
    weight: f64,
}

fn weight<'a>(processes: impl Iterator<Item = &'a CardProcess>) -> f64 {
    processes.fold(0.0, |sum, process| sum + process.weight)
}

fn memory<'a>(processes: impl Iterator<Item = &'a CardProcess>) -> Option<u64> {
    processes.map(|process| process.memory_bytes).sum()
}

fn add(usage: &mut pb::GpuUsage, cards: &[Figures], time: Span) {
    for percent in cards.iter().filter_map(|card| card.percent) {
        usage.sampled_millis += time.0;
        usage.busy_millis += (time.0 as f64 * percent / 100.0).round() as u64;
        usage.idle_millis += if percent == 0.0 { time.0 } else { 0 };
    }
    let percent: f64 = cards.iter().filter_map(|card| card.percent).sum();
    usage.peak_percent = usage.peak_percent.max(percent.round() as u32);
    let memory = cards.iter().filter_map(|card| card.memory_bytes).reduce(u64::saturating_add);
    usage.peak_memory_bytes = usage.peak_memory_bytes.max(memory);
    usage.total_memory_bytes = usage.peak_memory_bytes.unwrap_or(0);
    for milliwatts in cards.iter().filter_map(|card| card.milliwatts) {
        *usage.millijoules.get_or_insert(0) += (milliwatts * time.secs_f64()).round() as u64;
    }
}

impl Meter {
    /// `kept` is what an earlier agent had added up.
    pub fn new(run: RunKey, kept: pb::GpuMeter, now: Timestamp) -> Self {
        Self {
            run,
            cards: Vec::new(),
            shards: None,
            usage: kept.usage.unwrap_or_default(),
            steps: kept.steps.into_iter().map(|step| (StepId(step.step), step)).collect(),
            idle_for: Span::ZERO,
            sampled_at: now,
            reported: None,
            has_exceeded_share: kept.has_exceeded_share,
        }
    }

    pub fn watch(&mut self, cards: Vec<(u32, Card)>, shards: Option<pb::Shards>) {
        self.shards = shards;
        self.usage.gpus = cards.len() as u32;
        self.usage.held_memory_bytes = cards.iter().map(|(_, card)| self.memory_held_of(card)).sum();
        self.cards = cards;
    }

    pub fn cards(&self) -> impl Iterator<Item = &Card> {
        self.cards.iter().map(|(_, card)| card)
    }

    fn fraction(&self) -> f64 {
        self.shards.map_or(1.0, |shards| f64::from(shards.count) / f64::from(shards.of.max(1)))
    }

    fn memory_held_of(&self, card: &Card) -> u64 {
        ((card.memory << 20) as f64 * self.fraction()) as u64
    }

    /// A step that has none of the run's cards gets no figures.
    pub fn add_step(&mut self, step: StepId, gpus: &[u32]) {
        self.steps.entry(step).or_insert(pb::StepGpuMeter { step: step.0, gpus: gpus.into(), usage: None });
    }

    pub fn forget_step(&mut self, step: StepId) {
        self.steps.remove(&step);
    }

    pub fn usage_of(&self, step: StepId) -> Option<pb::GpuUsage> {
        self.steps.get(&step)?.usage
    }

    /// While the run is not started, or is suspended.
    pub fn pause(&mut self, now: Timestamp) {
        self.sampled_at = now;
        self.idle_for = Span::ZERO;
    }

    /// Returns a line for the job's output, the first time that it has more of a card's memory than its share.
    pub fn take(&mut self, sample: &Sample) -> Option<String> {
        let since_last = sample.at - std::mem::replace(&mut self.sampled_at, sample.at);
        let time = since_last.min(sample.covers);
        let mut of_run = Vec::new();
        let mut of_steps: BTreeMap<StepId, Vec<Figures>> = BTreeMap::new();
        let running: Vec<StepId> = sample.steps.values().filter(|(run, _)| *run == self.run).map(|key| key.1).collect();
        for (number, card) in &self.cards {
            let nothing = Reading::default();
            let reading =
                sample.readings.iter().find(|(read, _)| read == card).map_or(&nothing, |(_, reading)| reading);
            let processes = processes_of(reading, sample);
            let figures = self.figures_of_run(reading, processes.as_deref());
            of_run.push(figures);
            // A step that an earlier agent had no time to note may have any of them.
            let has_card = |step: &&StepId| self.steps.get(step).is_none_or(|known| known.gpus.contains(number));
            let holders = running.iter().filter(has_card).count();
            for &step in running.iter().filter(has_card) {
                let own = self.figures_of_step(step, holders, figures, processes.as_deref().unwrap_or_default());
                of_steps.entry(step).or_default().push(own);
            }
        }
        add(&mut self.usage, &of_run, time);
        for (step, figures) in of_steps {
            self.add_step(step, &self.cards.iter().map(|(number, _)| *number).collect::<Vec<_>>());
            let usage = self.steps.entry(step).or_default().usage.get_or_insert_default();
            usage.gpus = figures.len() as u32;
            add(usage, &figures, time);
        }
        let is_idle = since_last <= sample.covers && of_run.iter().all(|card| card.percent == Some(0.0));
        self.idle_for = if is_idle { self.idle_for + time } else { Span::ZERO };
        self.check_share(of_run.first()?.memory_bytes?)
    }

    fn is_own(&self, process: &CardProcess) -> bool {
        process.step.is_some_and(|(run, _)| run == self.run)
    }

    fn figures_of_run(&self, reading: &Reading, processes: Option<&[CardProcess]>) -> Figures {
        let percent = reading.percent.map(f64::from);
        let milliwatts = reading.milliwatts.map(|milliwatts| milliwatts as f64 * self.fraction());
        if self.shards.is_none() {
            return Figures { percent, memory_bytes: reading.memory_bytes, milliwatts };
        }
        let all = processes.unwrap_or_default();
        let own = || all.iter().filter(|process| self.is_own(process));
        // A process that no job is known to have may yet be working for this one, as the server of MPS does.
        let is_all_work_placed =
            !all.is_empty() && all.iter().all(|process| process.step.is_some() || process.weight == 0.0);
        let is_known = weight(own()) > 0.0 || is_all_work_placed;
        let percent = match percent {
            Some(percent) if percent > 0.0 => is_known.then(|| percent * weight(own()) / weight(all.iter())),
            idle_or_unread => idle_or_unread,
        };
        Figures { percent, memory_bytes: processes.and_then(|_| memory(own())), milliwatts }
    }

    /// Where none of the run's processes is known to work on the card, each of the steps that hold it gets the run's
    /// utilisation, and an equal part of its energy.
    fn figures_of_step(&self, step: StepId, holders: usize, of_run: Figures, all: &[CardProcess]) -> Figures {
        let of_all_steps = || all.iter().filter(|process| self.is_own(process));
        let own = || all.iter().filter(|process| process.step == Some((self.run, step)));
        let part = Some(weight(of_all_steps())).filter(|&whole| whole > 0.0).map(|whole| weight(own()) / whole);
        Figures {
            percent: of_run.percent.map(|percent| percent * part.unwrap_or(1.0)),
            memory_bytes: of_all_steps().next().and_then(|_| memory(own())).or(of_run.memory_bytes),
            milliwatts: of_run.milliwatts.map(|milliwatts| milliwatts * part.unwrap_or(1.0 / holders as f64)),
        }
    }

    fn check_share(&mut self, used_bytes: u64) -> Option<String> {
        let pb::Shards { count, of } = self.shards?;
        let share = self.usage.held_memory_bytes;
        if share == 0 || used_bytes <= share || std::mem::replace(&mut self.has_exceeded_share, true) {
            return None;
        }
        Some(format!(
            "job {} uses {} MiB of GPU memory, and its {count} of the GPU's {of} shards come to {} MiB. Shards are not \
             isolated, so other jobs on that GPU may run out; ask for more of them",
            self.run.job,
            used_bytes.div_ceil(1 << 20),
            share >> 20
        ))
    }

    /// True at once when a card that was reported idle is not, so that no job is cancelled on stale news.
    pub fn take_report_due(&mut self, now: Timestamp) -> bool {
        let is_idle = self.idle_for > Span::ZERO;
        let is_due = self.reported.is_none_or(|(at, was_idle)| match is_idle {
            true => now - at >= Span(self.idle_for.0 / REPORTS_PER_IDLE_TIME).min(LONGEST_BETWEEN_REPORTS),
            false => was_idle || now - at >= LONGEST_BETWEEN_REPORTS,
        });
        if is_due {
            self.reported = Some((now, is_idle));
        }
        is_due
    }

    /// It may be sent with any news of the run, so what it says of idleness is noted.
    pub fn make_report(&mut self) -> pb::GpuReport {
        if let Some((_, was_idle)) = &mut self.reported {
            *was_idle |= self.idle_for > Span::ZERO;
        }
        pb::GpuReport { run: wire_key(self.run), usage: Some(self.usage), idle_millis: self.idle_for.0 }
    }

    pub fn to_keep(&self) -> pb::GpuMeter {
        let steps = self.steps.values().cloned().collect();
        pb::GpuMeter { usage: Some(self.usage), steps, has_exceeded_share: self.has_exceeded_share }
    }
}

fn processes_of(reading: &Reading, sample: &Sample) -> Option<Vec<CardProcess>> {
    let all = reading.processes.as_ref()?;
    let is_work_told_apart = all.iter().any(|process| process.percent > 0);
    let processes = all.iter().map(|process| CardProcess {
        step: process.lineage.iter().find_map(|pid| sample.steps.get(pid)).copied(),
        memory_bytes: process.memory_bytes,
        weight: if is_work_told_apart {
            process.percent.into()
        } else {
            process.memory_bytes.unwrap_or(0).max(1) as f64
        },
    });
    Some(processes.collect())
}

#[cfg(test)]
mod tests {
    use muster_model::{Attempt, JobId};

    use super::*;
    use crate::hardware::Process;

    const GIB: u64 = 1 << 30;
    const RUN: RunKey = RunKey { job: JobId(7), attempt: Attempt(0) };
    const OTHER: RunKey = RunKey { job: JobId(8), attempt: Attempt(0) };

    fn card() -> Card {
        Card { memory: 16 << 10, ..Card::default() }
    }

    fn meter(shards: Option<u32>) -> Meter {
        let shards = shards.map(|count| pb::Shards { count, of: 4 });
        let mut meter = Meter::new(RUN, pb::GpuMeter::default(), Timestamp(0));
        meter.watch(vec![(0, card())], shards);
        meter
    }

    /// A second later. Supervisor 10 has the run's script, 11 its step 0, and 20 another run's script.
    fn take(meter: &mut Meter, percent: Option<u32>, processes: &[(u32, u64)]) -> Option<String> {
        let process = |&(parent, gib): &(u32, u64)| Process {
            lineage: vec![99, parent],
            memory_bytes: Some(gib * GIB),
            percent: 0,
        };
        let processes = Some(processes.iter().map(process).collect());
        let reading = Reading { percent, memory_bytes: Some(9 * GIB), milliwatts: Some(200_000), processes };
        let steps = [(10, (RUN, StepId::BATCH)), (11, (RUN, StepId(0))), (20, (OTHER, StepId::BATCH))].into();
        let at = meter.sampled_at + Span(1000);
        meter.take(&Sample { at, covers: Span(3000), readings: &[(card(), reading)], steps: &steps })
    }

    #[test]
    fn a_whole_card_is_the_runs_and_is_divided_among_its_steps() {
        let mut meter = meter(None);
        take(&mut meter, Some(80), &[(11, 6), (10, 2)]);
        take(&mut meter, Some(0), &[]);
        let figures =
            |usage: pb::GpuUsage| (usage.busy_millis, usage.peak_percent, usage.peak_memory_bytes, usage.millijoules);
        assert_eq!(figures(meter.usage), (800, 80, Some(9 * GIB), Some(400_000)));
        assert_eq!((meter.usage.sampled_millis, meter.usage.idle_millis), (2000, 1000));
        assert_eq!(figures(meter.usage_of(StepId(0)).unwrap()), (600, 60, Some(9 * GIB), Some(250_000)));
        assert_eq!(meter.usage_of(StepId::BATCH).unwrap().busy_millis, 200);
    }

    #[test]
    fn only_an_unbroken_series_of_zeros_is_idle_time() {
        for (shards, percent, processes, is_idle) in [
            (None, Some(0), &[(10, 1)][..], true),
            (None, Some(1), &[], false),
            (None, None, &[], false),
            (Some(1), Some(0), &[(10, 1)], true),
            (Some(1), Some(90), &[(20, 1)], true),
            (Some(1), Some(90), &[(20, 15), (10, 1)], false),
            (Some(1), Some(90), &[(20, 1), (30, 1)], false),
            (Some(1), Some(90), &[], false),
        ] {
            let mut meter = meter(shards);
            take(&mut meter, Some(0), &[]);
            take(&mut meter, percent, processes);
            assert_eq!(meter.idle_for, Span(if is_idle { 2000 } else { 0 }), "{shards:?} {percent:?} {processes:?}");
        }
    }

    #[test]
    fn a_card_that_works_again_is_reported_at_once() {
        let mut meter = meter(None);
        let mut is_reported = |percent| {
            take(&mut meter, Some(percent), &[]);
            meter.take_report_due(meter.sampled_at)
        };
        assert_eq!([50, 50, 0, 0, 50, 50].map(&mut is_reported), [true, false, true, true, true, false]);
        assert!((0..3600).filter(|_| is_reported(0)).count() < 100);
    }

    #[test]
    fn a_run_is_told_once_that_it_has_more_than_its_share() {
        let mut meter = meter(Some(1));
        assert_eq!(take(&mut meter, Some(50), &[(10, 4), (20, 9)]), None);
        assert!(take(&mut meter, Some(50), &[(10, 4), (11, 1)]).unwrap().contains("5120 MiB of GPU memory"));
        assert_eq!(take(&mut meter, Some(50), &[(10, 8)]), None);
        assert_eq!(meter.usage.millijoules, Some(150_000));
    }
}
