//! Carrying out what the node's state machine decides.

use std::collections::VecDeque;
use std::time::SystemTime;

use anyhow::Result;
use muster_agent_logic::{Action, Input, Launch};
use muster_model::StepId;
use muster_model::{RunKey, Timestamp};
use muster_proto::pb::report::Report;
use muster_proto::pb::supervisor_order::Order as SupervisorOrder;
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::fault;
use muster_spool::clock::monotonic;
use sysinfo::System;
use tracing::{info, warn};

use super::Agent;
use crate::hardware::{self};
use crate::jobs::Unprepared;
use crate::peers;

impl Agent {
    pub(super) fn feed(&mut self, input: Input) {
        let mut actions = Vec::new();
        self.node.handle(monotonic(), input, &mut actions);
        self.carry_out(actions);
    }

    pub(super) fn carry_out(&mut self, actions: Vec<Action>) {
        let mut actions = VecDeque::from(actions);
        while let Some(action) = actions.pop_front() {
            if let Some(input) = self.act(action) {
                let mut more = Vec::new();
                self.node.handle(monotonic(), input, &mut more);
                actions.extend(more);
            }
        }
        // Orders to supervisors and reports leave on other tasks, which run only after this.
        self.write_records();
    }

    /// Returns the action's answer, if that is known at once.
    fn act(&mut self, action: Action) -> Option<Input> {
        match action {
            Action::Hello(runs) => self.say_hello(runs),
            Action::Heartbeat => {
                let beat = pb::Heartbeat { load: System::load_average().one as f32, free_memory: hardware::memory().1 };
                self.link.send(Report::Heartbeat(beat));
            }
            Action::Redial => {
                warn!("the controller has stopped answering");
                self.redial();
            }
            Action::Probe { peers, within } => {
                let probe = peers::probe(self.jobs.startup.clone(), peers, within.into());
                self.jobs.events.when_done(async { Input::Probed(probe.await) });
            }
            Action::Declare(lease) => match self.spool.keep("lease", &lease) {
                Ok(()) => self.link.send(Report::Lease(lease)),
                Err(error) => drop(self.spool_failed(&error)),
            },
            Action::Testify(testimony) => self.link.send(Report::Testimony(testimony)),
            Action::Lease(until) => {
                for step in self.supervisors.steps() {
                    self.supervisors.tell(step, SupervisorOrder::Lease(until.0));
                }
            }
            Action::Record(run, entry) => self.record(run, entry),
            Action::Prepare(run, job) => {
                return self.prepare(run, &job).transpose().map(|result| Input::Prepared(run, result));
            }
            Action::Launch(launch) => {
                let step = (launch.run, launch.step_id());
                return self.launch(launch).err().map(|cause| Input::StepEnded(step.0, self.fail_step(step, cause)));
            }
            Action::Tell(run, step, supervisor_order) => self.supervisors.tell((run, step), supervisor_order),
            Action::Clear(run, job) => {
                let is_gone = self.jobs.clear(run, &job, self.node.exit_of(run));
                self.note_spare_file();
                if !job.gpus.is_empty() {
                    self.check_gpu_numbers();
                    self.keep_meter(run);
                    self.review_sampler();
                }
                return is_gone.then_some(Input::Cleared(run, None));
            }
            Action::CheckHealth(run) => return self.check_after(run).then_some(Input::HealthChecked(run)),
            Action::Forget(run) => {
                self.write_records();
                self.spool.records.forget(run);
                self.note_spare_file();
                self.supervisors.release(run);
                self.unrecorded.remove(&run);
                if self.meters.remove(&run).is_some() {
                    self.jobs.files.remove_meter(run);
                }
            }
        }
        None
    }

    fn say_hello(&mut self, runs: Vec<pb::RunReport>) {
        let runs = runs.into_iter().map(|report| self.with_gpu_usage(report)).collect();
        let hardware = self.jobs.offer.hardware.clone();
        info!(
            "offering {} cores, {} MiB and {} GPUs as {}",
            hardware.cores.len(),
            hardware.memory,
            hardware.gpus.len(),
            self.jobs.startup.node
        );
        self.greeted = true;
        self.link.send(Report::Hello(Box::new(pb::Hello {
            incarnation: self.spool.incarnation.clone(),
            hardware: Some(hardware),
            runs,
            health: Some(pb::Health { problem: self.problems.reason() }),
            version: env!("CARGO_PKG_VERSION").into(),
            os: System::kernel_long_version(),
            peer_port: self.peer_port.unwrap_or(0).into(),
            boot_time: System::boot_time().cast_signed(),
            agent_start_time: self.started,
            time_millis: Timestamp::from(SystemTime::now()).0,
            runs_containers: true,
            host_name: System::host_name().unwrap_or_default(),
            own_address: self.link.own_address.map(|address| address.to_string()).unwrap_or_default(),
        })));
    }

    fn prepare(&mut self, run: RunKey, job: &pb::Prepare) -> Result<Option<pb::Identity>, pb::Fault> {
        // A script that starts at once needs no record before its launch.
        if job.batch.is_none() || job.start.is_none() {
            self.require_record(run)?;
        }
        let prepared = self.jobs.prepare(run, job);
        self.start_meter(run, job);
        prepared.map_err(|failure| match failure {
            Unprepared::Spool(error) => self.spool_failed(&error),
            Unprepared::Fault(fault) => fault,
        })
    }

    fn launch(&mut self, launch: Launch) -> Result<(), pb::Fault> {
        self.require_record(launch.run)?;
        if let Some(meter) = self.meters.get_mut(&launch.run).filter(|_| launch.step_id() != StepId::SESSIONS) {
            meter.add_step(launch.step_id(), launch.step.as_ref().map_or(&launch.job.gpus, |step| &step.gpus));
        }
        let order = self.jobs.supervise(launch, self.node.lease())?;
        let started = self.supervisors.start(order, monotonic(), self.jobs.cgroups.as_ref());
        started.map_err(|error| fault(FaultKind::Node, format!("cannot start a supervisor: {error}")))
    }
}
