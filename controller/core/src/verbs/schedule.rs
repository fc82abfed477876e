//! Running a scheduling pass, and carrying out its plans.

use muster_model::{JobId, Timestamp};

use super::blocks::shorten_to_block;
use super::provider::give_back;
use super::split::split_first_task;
use super::volatile::Volatile;
use crate::domain::{EndState, Outcome, Run, Ticket, TicketKind, Transition};
use crate::explain::main_cause;
use crate::sched::{Pass, PassCounts, Plan, Planner};
use crate::state::{Counters, Event, JobChange, SiteChange, StateWriter};
use crate::{Core, Notice};

impl Core {
    pub fn needs_pass(&self) -> bool {
        self.schedule.next_pass(&self.state, self.now).is_some_and(|due| due <= self.now)
    }

    /// Starts what can start and plans for the rest, if anything has changed.
    pub fn schedule(&mut self) {
        if !self.needs_pass() {
            return;
        }
        let pass = &mut Pass::default();
        self.planner(pass).begin();
        self.serve_tickets(pass, TicketKind::Replace);
        self.planner(pass).claim_nodes_being_cleared();
        self.serve_tickets(pass, TicketKind::Gather);
        let mut walk = self.planner(pass).begin_walk();
        while let Some(plan) = self.planner(pass).next_plan(&mut walk) {
            self.carry_out(plan);
        }
        for plan in self.planner(pass).finish(walk) {
            self.carry_out(plan);
        }
        self.schedule.last_pass = PassCounts { promises: self.schedule.promises.len() as u64, ..pass.counts };
    }

    pub fn last_pass(&self) -> PassCounts {
        self.schedule.last_pass
    }

    fn serve_tickets(&mut self, pass: &mut Pass, kind: TicketKind) {
        let tickets = self.state.index.tickets.iter().filter(|((own, _), _)| *own == kind);
        for job in tickets.map(|&(_, job)| job).collect::<Vec<_>>() {
            for plan in self.planner(pass).serve_ticket(job) {
                self.carry_out(plan);
            }
        }
    }

    fn planner<'a>(&'a mut self, pass: &'a mut Pass) -> Planner<'a> {
        Planner { state: &self.state, now: self.now, schedule: &mut self.schedule, pass }
    }

    fn carry_out(&mut self, plan: Plan) {
        match plan {
            Plan::Start { job, runs } => self.allocate(job, runs),
            Plan::Gather { job, ticket, launches } => {
                let job = split_first_task(&mut self.state, job);
                put_ticket(&mut self.state, &mut self.volatile, self.now, job, ticket);
                for launch in launches {
                    self.launch(launch.group, launch.nodes, launch.min, Some(job));
                }
            }
            Plan::Rest { job, ticket, has_timed_out } => {
                if has_timed_out {
                    give_back(&mut self.state, &mut self.volatile, self.now, job);
                }
                put_ticket(&mut self.state, &mut self.volatile, self.now, job, ticket);
            }
            Plan::DropTicket(job) => self.drop_ticket(job),
            Plan::Preempt(evictions) => {
                for (job, eviction) in evictions {
                    if self.state.job(job).is_some_and(|job| job.status.ticket.is_some()) {
                        self.drop_ticket(job);
                        // Its claim stands in this pass, and keeps lesser jobs off the nodes until the next.
                        self.schedule.expire_at(self.now);
                    } else {
                        self.preempt(job, eviction);
                    }
                }
            }
            Plan::ReportBlocked { job, partition } => {
                let cause = main_cause(&self.state, &mut self.schedule, self.now, job);
                self.outbox.announce(Notice::QueueBlocked { partition, job, cause });
            }
            Plan::CancelBlocked { job, partition, after } => {
                let detail = format!(
                    "it blocked partition {partition} for {after}: {}",
                    main_cause(&self.state, &mut self.schedule, self.now, job)
                );
                self.stop_job(job, Outcome::new(EndState::Cancelled, self.now).because(detail));
            }
        }
    }

    fn allocate(&mut self, job: JobId, runs: Vec<Run>) {
        let leader = split_first_task(&mut self.state, job);
        let follows_block = runs[0].limit_without_block.is_some();
        for (id, run) in (leader.0..).map(JobId).zip(runs) {
            self.state.change(id, JobChange::Life(Transition::Allocate(Box::new(run))));
            use_up_licenses(&mut self.state, id);
        }
        if follows_block {
            shorten_to_block(&mut self.state, self.now, leader);
        }
        self.prepare(leader);
    }

    /// The job is pending again like any other, and what was launched for it goes back.
    pub(super) fn drop_ticket(&mut self, id: JobId) {
        give_back(&mut self.state, &mut self.volatile, self.now, id);
        self.state.change(id, JobChange::Ticket(None));
        self.schedule.holdings.remove(&id);
    }
}

fn use_up_licenses(state: &mut StateWriter, id: JobId) {
    let Some(shape) = state.job(id).map(|job| job.shape.clone()) else { return };
    for (name, count) in &shape.needs.licenses {
        if let Some(total) = state.license_total(name)
            && state.license_is_used_up(name)
        {
            state.change_site(SiteChange::LicenseTotal(name.clone(), Some(total.saturating_sub(*count))));
        }
    }
}

pub(super) fn put_ticket(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, id: JobId, ticket: Ticket) {
    if ticket.number > state.counters.last_ticket {
        state.emit(Event::Counted(Counters { last_ticket: ticket.number, ..state.counters }));
    }
    let held = state.job(id).and_then(|job| job.status.ticket.as_deref());
    if held != Some(&ticket) {
        state.change(id, JobChange::Ticket(Some(Box::new(ticket))));
        volatile.sweep_by(now);
    }
}
