//! What nodes say of their jobs' GPUs, and what becomes of a job that leaves them idle.

use muster_conf::IdleGpus;
use muster_model::{JobId, RunKey, Span, Timestamp};

use super::GpuReport;
use super::lifecycle::notify;
use crate::domain::*;
use crate::state::JobChange;
use crate::{Core, Notice};

/// A node reports at least once a minute, and at once when a GPU begins to work. An older report says nothing of now.
const REPORT_LASTS: Span = Span::from_secs(150);

impl Core {
    pub fn on_gpu_report(&mut self, node: NodeId, key: RunKey, report: GpuReport) {
        let Some(job) = self.state.attempt(key) else { return };
        let allocation = job.life().active().and_then(|run| run.allocation(node));
        if !allocation.is_some_and(|allocation| allocation.has_gpu() && allocation.stage != Stage::Cleared) {
            return;
        }
        let leader = job.leader();
        self.volatile.gpu_reports.insert((key.job, node), (report, self.now));
        if report.idle_for == Span::ZERO {
            self.withdraw_idle_warning(leader);
        } else {
            self.review_idle_gpus(leader, report.idle_for);
        }
    }

    /// With what the nodes that it still holds have reported.
    pub fn gpu_usage(&self, job: &Job) -> Option<GpuUsage> {
        let reports = self.volatile.gpu_reports.range((job.id, NodeId(0))..=(job.id, NodeId(u32::MAX)));
        let recorded = job.life().run()?.gpu_usage.as_deref().copied();
        reports.map(|(_, (report, _))| report.usage).chain(recorded).reduce(GpuUsage::plus)
    }

    /// For how long all GPUs of the job, with those of its other parts, are known to have been idle.
    pub fn gpus_idle_for(&self, job: &Job) -> Option<Span> {
        self.idle_stretch(job).map(|(length, _)| length)
    }

    /// Its length by the last reports, and when it began.
    fn idle_stretch(&self, job: &Job) -> Option<(Span, Timestamp)> {
        let mut stretch: Option<(Span, Timestamp)> = None;
        for part in self.state.parts_of(job) {
            let Life::Running(run) = part.life() else { return None };
            for node in run.allocations.iter().filter(|allocation| allocation.has_gpu()).map(|own| own.node) {
                let (report, at) = self.volatile.gpu_reports.get(&(part.id, node))?;
                if report.idle_for == Span::ZERO
                    || self.now - *at > REPORT_LASTS
                    || !self.state.node(node).link.connected
                {
                    return None;
                }
                let began = Timestamp(at.0.saturating_sub_unsigned(report.idle_for.0));
                let (shortest, latest) = stretch.unwrap_or((report.idle_for, began));
                stretch = Some((shortest.min(report.idle_for), latest.max(began)));
            }
        }
        stretch
    }

    /// The most patient of those of the partitions in which the job has GPUs. `None` if one of them has none.
    fn idle_policy(&self, job: &Job) -> Option<IdleGpus> {
        let runs = self.state.parts_of(job).filter_map(|part| part.life().run());
        let policies = runs
            .filter(|run| run.allocations.iter().any(Allocation::has_gpu))
            .map(|run| self.state.partition(&run.partition)?.config.idle_gpus);
        policies.collect::<Option<Vec<IdleGpus>>>()?.into_iter().reduce(|one, other| IdleGpus {
            warn_after: one.warn_after.max(other.warn_after),
            cancel_after: one.cancel_after.max(other.cancel_after),
        })
    }

    fn withdraw_idle_warning(&mut self, leader: JobId) {
        let run = self.state.job(leader).and_then(|job| job.life().alive());
        if run.is_some_and(|run| run.idle_warning.is_some()) {
            self.state.change(leader, JobChange::IdleWarning(None));
        }
    }

    /// `idle_on_node` is what one of its nodes has just reported.
    fn review_idle_gpus(&mut self, leader: JobId, idle_on_node: Span) {
        let Some((job, run)) = self.state.job(leader).and_then(|job| Some((job, job.life().alive()?))) else { return };
        let policy = self.idle_policy(job);
        let IdleGpus { warn_after, cancel_after } = policy.unwrap_or_default();
        if idle_on_node < warn_after {
            return;
        }
        let Some((idle_for, began)) = self.idle_stretch(job).filter(|&(length, _)| length >= warn_after) else {
            return;
        };
        let shown = Span::from_secs(idle_for.secs());
        let notice = cancel_after.finite().map(|after| Span(after.0.saturating_sub(warn_after.0)));
        let is_for_owner = policy.is_some();
        // After a reload, or work that was not reported, the owner is told again and has the whole notice from then.
        let stands =
            |given: &&IdleWarning| given.at >= began && (given.notice, given.is_for_owner) == (notice, is_for_owner);
        let given = run.idle_warning.as_deref().filter(stands);
        match (given, notice) {
            (None, _) => {
                let warning = IdleWarning { at: self.now, idle_for: shown, notice, is_for_owner };
                if let Some(line) = warning.line(job) {
                    notify(&self.state, &mut self.outbox, leader, line);
                }
                self.state.change(leader, JobChange::IdleWarning(Some(warning)));
                self.outbox.announce(Notice::GpusIdle { job: leader, warning });
            }
            (Some(given), Some(notice)) if self.now - given.at >= notice && idle_for >= warn_after + notice => {
                let cause = format!("its GPUs were idle for {shown}");
                notify(&self.state, &mut self.outbox, leader, format!("job {job} is cancelled: {cause}"));
                self.stop_job(leader, Outcome::new(EndState::Cancelled, self.now).because(cause));
                for part in self.state.part_ids(leader) {
                    self.state.change(part, JobChange::Cancelled);
                }
            }
            (Some(_), _) => {}
        }
    }
}
