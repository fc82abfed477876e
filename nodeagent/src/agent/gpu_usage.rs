//! Sampling the cards that jobs hold, and passing the figures on with the agent's reports.

use muster_agent_logic::Input;
use muster_model::{RunKey, Span, StepId};
use muster_proto::pb::order::Order;
use muster_proto::pb::report::Report;
use muster_proto::pb::{self};
use muster_proto::step::{run_key, wire_key};
use muster_spool::clock::monotonic;

use super::Agent;
use crate::events::StepKey;
use crate::gpus::{Meter, Sample, Sampler};
use crate::hardware::{Card, Reading};

/// A sample may come this much later than its interval, and still stand for all the time since the last.
const LATENESS: Span = Span::from_secs(10);

impl Agent {
    /// With what an earlier agent has added up, also of a run that has ended.
    pub(super) fn take_up_meter(&mut self, run: RunKey) {
        self.meters.extend(self.jobs.files.meter(run).map(|kept| (run, Meter::new(run, kept, monotonic()))));
    }

    /// Does nothing for a run that has no card of a known vendor.
    pub(super) fn start_meter(&mut self, run: RunKey, job: &pb::Prepare) {
        let Some(gpus) = self.jobs.files.gpus(run, job) else { return };
        let card = |&number: &u32| Some((number, gpus.cards.get(gpus.card(number)?)?.clone()));
        let cards: Vec<(u32, Card)> = job.gpus.iter().filter_map(card).collect();
        if cards.iter().any(|(_, card)| card.vendor.is_some()) {
            let fresh = || Meter::new(run, pb::GpuMeter::default(), monotonic());
            self.meters.entry(run).or_insert_with(fresh).watch(cards, job.shards);
            self.review_sampler();
        }
    }

    pub(super) fn keep_meter(&self, run: RunKey) {
        if let Some(meter) = self.meters.get(&run) {
            self.jobs.files.keep_meter(run, &meter.to_keep());
        }
    }

    /// It runs only while a run holds a card.
    pub(super) fn review_sampler(&mut self) {
        let mut cards: Vec<Card> = Vec::new();
        for (_, meter) in self.meters.iter().filter(|(run, _)| self.node.is_alive(**run)) {
            for card in meter.cards() {
                if !cards.contains(card) {
                    cards.push(card.clone());
                }
            }
        }
        let interval = self.jobs.settings.sample_interval.into();
        match &self.sampler {
            _ if cards.is_empty() => self.sampler = None,
            Some(sampler) => sampler.change_to(cards, interval),
            None => self.sampler = Some(Sampler::start(cards, interval, self.jobs.events.clone())),
        }
    }

    pub(super) fn on_readings(&mut self, readings: &[(Card, Reading)]) {
        let now = monotonic();
        let steps = &self.supervisors.steps_by_pid();
        let sample = Sample { at: now, covers: self.jobs.settings.sample_interval + LATENESS, readings, steps };
        let mut lines = Vec::new();
        for (&run, meter) in self.meters.iter_mut().filter(|(run, _)| self.node.is_alive(**run)) {
            if self.node.is_running(run) {
                lines.extend(meter.take(&sample).map(|line| pb::Notify { run: wire_key(run), line }));
            } else {
                meter.pause(now);
            }
            if meter.take_report_due(now) {
                self.jobs.files.keep_meter(run, &meter.to_keep());
                if self.greeted {
                    self.link.send(Report::Gpus(meter.make_report()));
                }
            }
        }
        for line in lines {
            self.feed(Input::Order(Order::Notify(line)));
        }
    }

    pub(super) fn add_gpu_usage(&self, (run, step): StepKey, usage: &mut pb::Usage) {
        usage.gpus = self.meters.get(&run).and_then(|meter| meter.usage_of(step)).map(Box::new);
    }

    pub(super) fn with_gpu_usage(&mut self, mut report: pb::RunReport) -> pb::RunReport {
        let run = run_key(report.run);
        if let Some(meter) = self.meters.get_mut(&run) {
            report.gpus = Some(Box::new(meter.make_report()));
            for result in &mut report.ended_steps {
                self.add_gpu_usage((run, StepId(result.step)), result.usage.get_or_insert_default());
            }
        }
        report
    }

    pub(super) fn forget_step_meters(&mut self, acknowledged: &pb::Acknowledge) {
        if let Some(meter) = self.meters.get_mut(&run_key(acknowledged.run)) {
            for &step in &acknowledged.steps {
                meter.forget_step(StepId(step));
            }
        }
    }
}
