//! The one way in which the state changes.

use std::sync::Arc;

use muster_model::{Attempt, Indices, JobId};

use super::bugs::Sign;
use super::interner::InternedJob;
use super::{Event, Index, JobChange, LinkChange, Record, State};
use crate::domain::*;

impl State {
    pub fn apply(&mut self, event: Event) {
        self.version += u64::from(event.affects_schedule());
        self.site_version += u64::from(matches!(event, Event::Configured(_) | Event::Recounted | Event::Site(_)));
        match event {
            Event::Restored(record) => self.restore(record),
            Event::Configured(config) => {
                self.config = config;
                self.lay_out();
                self.reindex();
            }
            Event::Recounted => self.recount(),
            Event::Counted(counters) => {
                self.counters = counters;
                self.changes.counters = true;
            }
            Event::Submitted(job) => self.add_job(*job),
            Event::ArrayPut(array) => {
                self.changes.arrays.insert(array.id);
                self.arrays.insert(array.id, array);
            }
            Event::Split { from, indices, id } => self.split(from, indices, id),
            Event::Renumbered { from, to } => self.renumber(from, to),
            Event::ClockLeapt { from, to } => self.follow_leap(from, to),
            Event::Job(id, change) => self.change_job(id, change),
            Event::Forgotten(id) => self.forget(id),
            Event::Imported(job, at) => self.import(*job, at),
            Event::FormerNodesAdded(names) => self.add_former_nodes(names),
            Event::ControlBegun(id, request) => {
                self.changes.controls.insert(id);
                self.changes.control_progress.insert(id);
                self.controls.insert(id, (request, ControlProgress::default()));
            }
            Event::ControlAdvanced(id, progress) => {
                self.changes.control_progress.insert(id);
                self.controls.entry(id).and_modify(|(_, stored)| *stored = progress);
            }
            Event::ControlEnded(id) => {
                self.changes.controls.insert(id);
                self.changes.control_progress.insert(id);
                self.controls.remove(&id);
            }
            Event::NodePut(id, record) => self.put_node(id, *record),
            Event::Link(id, change) => change_link(&mut self.nodes[id.0 as usize].link, change),
            Event::GroupPut(id, record) => {
                self.groups[id.0 as usize].record = *record;
                self.changes.groups.insert(id);
            }
            Event::HostPut(name, host) => {
                self.changes.hosts.insert(name.clone());
                self.hosts.insert(name, host);
            }
            Event::Site(change) => self.change_site(change),
            Event::UsagePut(consumer, consumption) => {
                self.changes.consumers.insert(consumer.clone());
                match consumption {
                    Some(consumption) => self.consumption.insert(consumer, consumption),
                    None => self.consumption.remove(&consumer),
                };
            }
        }
    }

    /// The indexes wait for `Configured`.
    fn restore(&mut self, record: Record) {
        match record {
            Record::Counters(counters) => self.counters = counters,
            Record::Site(site) => self.site = *site,
            Record::Group(id, record) => {
                self.groups.push(Group { id, record: *record, nodes: Vec::new(), block: None })
            }
            Record::Node(_, record) => drop(self.push_node(*record)),
            Record::Host(name, host) => drop(self.hosts.insert(name, host)),
            Record::Consumption(consumer, consumption) => drop(self.consumption.insert(consumer, consumption)),
            Record::Array(array) => drop(self.arrays.insert(array.id, array)),
            Record::Control(id, request, progress) => drop(self.controls.insert(id, (request, progress))),
            Record::Job(job) => {
                let job = self.intern(*job);
                self.jobs.insert(job.id, job);
            }
        }
    }

    fn reindex(&mut self) {
        if !self.index.holds_under(&self.config) {
            self.index =
                Index::of(self.jobs.values().map(Box::as_ref), &self.config, &self.site.accounts, &mut self.bugs);
        }
        for node in &mut self.nodes {
            node.occupants.clear();
            node.used = Resources::default();
        }
        for id in self.index.active.clone() {
            self.occupy_nodes(id);
        }
    }

    fn intern(&mut self, mut job: Job) -> Box<InternedJob> {
        let shape_id = self.shapes.intern(&mut job.shape);
        let labels_id = self.labels.intern(&mut job.labels);
        Box::new(InternedJob { job, shape_id, labels_id })
    }

    /// Takes the job out of memory and out of the index.
    fn remove_job(&mut self, id: JobId) -> Option<Job> {
        let Some(job) = self.jobs.remove(&id) else {
            self.bugs.report(format_args!("job {id} is removed, and is unknown"));
            return None;
        };
        self.index.remove(&job, &self.config, &mut self.bugs);
        self.index.dependents.remove(&job);
        self.changes.dependencies.extend(job.dependency().map(|_| id));
        self.shapes.release(&job.shape, job.shape_id);
        self.labels.release(&job.labels, job.labels_id);
        Some(job.job)
    }

    fn set_request(&mut self, id: JobId, mut shape: Arc<Shape>, mut labels: Arc<Labels>) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        // Before the old ones are released, so that what stays the same keeps its id.
        let shape_id = self.shapes.intern(&mut shape);
        let labels_id = self.labels.intern(&mut labels);
        self.shapes.release(&job.shape, job.shape_id);
        self.labels.release(&job.labels, job.labels_id);
        self.index.remove(job, &self.config, &mut self.bugs);
        job.job.shape = shape;
        job.job.labels = labels;
        job.shape_id = shape_id;
        job.labels_id = labels_id;
        self.index.insert(job, &self.config, &mut self.bugs);
        self.changes.jobs.insert(id);
        self.changes.new_rows.insert(id);
    }

    fn add_job(&mut self, job: Job) {
        let id = job.id;
        if self.jobs.contains_key(&id) {
            return self.bugs.report(format_args!("job {id} is added, and exists already"));
        }
        self.counters.last_job = self.counters.last_job.max(id.0);
        self.changes.counters = true;
        self.changes.jobs.insert(id);
        self.changes.new_rows.insert(id);
        self.changes.dependencies.extend(job.dependency().map(|_| id));
        let job = self.intern(job);
        self.index.insert(&job, &self.config, &mut self.bugs);
        self.index.dependents.add(&job);
        self.jobs.insert(id, job);
    }

    fn forget(&mut self, id: JobId) {
        if self.job(id).is_some_and(|job| job.life().ended().is_none()) {
            return self.bugs.report(format_args!("job {id} is forgotten, and has not ended"));
        }
        let Some(job) = self.remove_job(id) else { return };
        if let Some(array) = job.array().filter(|array| self.index.arrays[array].jobs().next().is_none()) {
            self.index.arrays.remove(&array);
            self.arrays.remove(&array);
            self.changes.arrays.insert(array);
        }
        self.changes.forgotten.push(job.run_key());
        if job.array().is_some() {
            let completed = job.life().ended().is_some_and(|outcome| outcome.state == EndState::Completed);
            self.changes.forgotten_tasks.push((job.status.member.clone(), completed));
        }
        if self.changes.jobs.remove(&id) || job.dependency().is_some() {
            self.changes.past_attempts.push(job);
        }
    }

    fn renumber(&mut self, from: JobId, to: JobId) {
        let Some(mut job) = self.remove_job(from) else { return };
        self.changes.jobs.remove(&from);
        self.changes.renumbered.push(job.run_key());
        job.id = to;
        self.add_job(job);
    }

    /// `taken` are some of its tasks. If they are all, the record keeps them and `id` is not used.
    fn split(&mut self, from: JobId, taken: Indices, id: JobId) {
        let Some(Member::Waiting { array, indices }) = self.job(from).map(|job| &job.status.member) else {
            return self.bugs.report(format_args!("job {from} is split, and has no waiting tasks"));
        };
        let array = *array;
        let is_all = taken.len() >= indices.len();
        let member = match taken.first() {
            Some(index) if taken.len() == 1 => Member::Task { array, index },
            _ => Member::Waiting { array, indices: taken.clone() },
        };
        if is_all {
            self.changes.new_rows.insert(from);
            return self.edit_waits(from, |status| status.member = member);
        }
        self.edit(from, |status| match (&mut status.member, &member) {
            (Member::Waiting { indices, .. }, &Member::Task { index, .. }) => _ = indices.remove(index),
            (Member::Waiting { indices, .. }, _) => *indices = indices.split(&taken).1,
            _ => {}
        });
        let parent = &self.jobs[&from];
        let status = Status {
            member,
            submit_key: 0,
            gates: parent.status.gates.clone(),
            ticket: None,
            failures: Vec::new(),
            images: Vec::new(),
            life: parent.status.life.clone(),
            ..parent.status
        };
        self.add_job(Job { id, shape: parent.shape.clone(), labels: parent.labels.clone(), status });
    }

    pub(super) fn edit(&mut self, id: JobId, edit: impl FnOnce(&mut Status)) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        self.index.edit(job, &self.config, &mut self.bugs, edit);
        self.changes.jobs.insert(id);
    }

    /// For an edit that may change what the job awaits. It costs as much as the job has conditions.
    fn edit_waits(&mut self, id: JobId, edit: impl FnOnce(&mut Status)) {
        self.index.dependents.remove(&self.jobs[&id]);
        self.edit(id, edit);
        self.index.dependents.add(&self.jobs[&id]);
    }

    /// For what no index looks at.
    pub(super) fn run_mut(&mut self, id: JobId) -> Option<&mut Run> {
        self.changes.jobs.insert(id);
        self.jobs.get_mut(&id)?.job.status.life.run_mut()
    }

    fn change_job(&mut self, id: JobId, change: JobChange) {
        let Some(job) = self.jobs.get(&id) else {
            return self.bugs.report(format_args!("job {id} is unknown, and has the event {change:?}"));
        };
        if !change.applies_to(job.life()) {
            return self.bugs.report(format_args!("job {id} cannot have the event {change:?} in {:?}", job.life()));
        }
        match change {
            JobChange::Life(transition) => self.transition(id, transition),
            JobChange::Corrected(outcome) => {
                let was_ended = job.life().ended().cloned();
                self.edit(id, |status| {
                    if let Life::Ended(_, recorded) = &mut status.life {
                        *recorded = outcome;
                    }
                });
                self.count_in_array(id, was_ended);
            }
            JobChange::Gates(gates) if gates.dependency == job.status.gates.dependency => {
                self.edit(id, |status| status.gates = gates)
            }
            JobChange::Gates(gates) => {
                self.changes.dependencies.insert(id);
                self.edit_waits(id, |status| status.gates = gates);
            }
            JobChange::Begin(begin) => self.edit(id, |status| status.gates.begin = begin),
            JobChange::Revised(revision) => {
                self.edit(id, |status| {
                    if let Some(dependency) = &mut status.gates.dependency {
                        dependency.revise(&revision);
                    }
                });
                self.index.dependents.remove_met(&self.jobs[&id], &revision.met);
                self.changes.revisions.push((id, revision));
            }
            JobChange::Request(shape, labels) => self.set_request(id, shape, labels),
            JobChange::Place { place, within_place } => self.edit(id, |status| {
                status.place = place;
                status.within_place = within_place;
            }),
            JobChange::Ticket(ticket) => self.edit(id, |status| status.ticket = ticket),
            JobChange::ImagePinned(pin) => self.edit(id, |status| status.images.push(pin)),
            JobChange::Keyed(key) => self.edit(id, |status| status.last_key = key),
            JobChange::Limit(limit) => self.edit_run(id, |run| run.limit = limit),
            JobChange::Reminded(percent) => self.edit_run(id, |run| run.reminded_at_percent = percent),
            JobChange::Eviction(eviction) => self.edit_run(id, |run| run.eviction = eviction),
            JobChange::IdleWarning(warning) => self.edit_run(id, |run| run.idle_warning = warning.map(Box::new)),
            JobChange::GpusUsed(usage) => {
                if let Some(run) = self.run_mut(id) {
                    run.gpu_usage =
                        Some(Box::new(run.gpu_usage.as_deref().map_or(*usage, |earlier| earlier.plus(*usage))));
                }
            }
            JobChange::Rerun(rerun) => self.edit(id, |status| status.rerun = rerun),
            JobChange::Renewed => self.edit(id, |status| {
                status.retries_used = 0;
                status.rerun = Rerun::default();
                status.images.clear();
            }),
            JobChange::Cancelled => self.edit_run(id, |run| run.cancelled = true),
            JobChange::Unlaunched => self.edit_run(id, |run| run.unlaunched = true),
            JobChange::AwaitsProlog(awaits) => self.edit_run(id, |run| run.awaits_prolog = awaits),
            JobChange::NextAsk(ask) => self.edit_run(id, |run| run.next_ask = Some(ask)),
            JobChange::AttemptsSkipped(attempt) => {
                self.changes.renumbered.push(job.run_key());
                self.changes.new_rows.insert(id);
                self.edit(id, |status| status.attempt = attempt);
            }
            JobChange::StepsSkipped(next_step) => {
                if let Some(run) = self.run_mut(id) {
                    run.next_step = run.next_step.max(next_step);
                }
            }
            JobChange::AllocationFound(allocation, at) => {
                self.vacate_node(id, allocation.node, at);
                self.resize(id, at, |run| {
                    if let Some(position) = run.position(allocation.node) {
                        run.allocations[position] = allocation;
                    }
                });
            }
            JobChange::NodeFailed(failure) => self.add_failure(id, *failure),
            JobChange::NodeDropped(node, at) => self.drop_node(id, node, at),
            JobChange::Shifted(by) => self.shift_start(id, by),
            JobChange::NodePrepared(node) => self.advance_allocation(id, node, Stage::Prepared),
            JobChange::NodeCleared(node, at) => {
                self.advance_allocation(id, node, Stage::Cleared);
                self.vacate_node(id, node, at);
            }
            JobChange::StepStarted(step_id, step) => self.start_step(id, step_id, *step),
            JobChange::StepEnded(step, node, result) => self.end_step(id, step, node, &result),
        }
    }

    fn transition(&mut self, id: JobId, mut transition: Transition) {
        let job = &self.jobs[&id];
        let was_ended = job.life().ended().cloned();
        let requeued = transition == Transition::Requeue;
        let mut allocated = None;
        match &mut transition {
            Transition::Allocate(run) => {
                run.charge = self.charge_for(&job.shape, run);
                allocated = Some(run.allocated);
            }
            Transition::Stop(outcome) => self.settle_usage(id, outcome.at),
            _ if requeued => {
                self.changes.past_attempts.push(job.job.clone());
                self.changes.new_rows.insert(id);
            }
            _ => {}
        }
        self.edit(id, |status| {
            status.life = std::mem::take(&mut status.life).after(transition);
            if !matches!(status.life, Life::Pending) {
                status.ticket = None;
            }
            if requeued {
                status.attempt = Attempt(status.attempt.0 + 1);
                status.retries_used += u32::from(was_ended.as_ref().is_some_and(|end| end.then == Afterwards::Retry));
                status.gates.eligible = None;
            }
        });
        if let Some(at) = allocated {
            self.consume(id, Sign::Plus, at);
        }
        self.occupy_nodes(id);
        self.count_in_array(id, was_ended);
    }

    fn count_in_array(&mut self, id: JobId, was_ended: Option<Outcome>) {
        let job = &self.jobs[&id];
        let Some(array) = job.array().and_then(|array| self.arrays.get_mut(&array)) else { return };
        let tasks = job.multiplicity();
        if array.note_start_of(job) {
            self.changes.arrays.insert(array.id);
        }
        let failed = |outcome: &Outcome| if outcome.state == EndState::Completed { 0 } else { tasks };
        match (was_ended, job.life().ended()) {
            (None, Some(outcome)) => {
                array.ended += tasks;
                array.failed += failed(outcome);
                array.last_ended = Some(id);
                if outcome.then == Afterwards::Stay {
                    array.highest_exit = array.highest_exit.max(outcome.exit);
                    array.lowest_exit = Some(array.lowest_exit.map_or(outcome.exit, |exit| exit.min(outcome.exit)));
                    array.has_timed_out |= outcome.state == EndState::Timeout;
                }
            }
            (Some(outcome), None) => {
                self.bugs.count("an array's ended tasks", &mut array.ended, Sign::Minus, tasks);
                self.bugs.count("an array's failed tasks", &mut array.failed, Sign::Minus, failed(&outcome));
            }
            (Some(before), Some(after)) => {
                self.bugs.count("an array's failed tasks", &mut array.failed, Sign::Minus, failed(&before));
                array.failed += failed(after);
            }
            (None, None) if array.first_started.is_none() && matches!(job.life(), Life::Running(_)) => {
                array.first_started = Some(job.run_key());
            }
            (None, None) => return,
        }
        self.changes.arrays.insert(array.id);
    }
}

fn change_link(link: &mut Link, change: LinkChange) {
    match change {
        LinkChange::Connecting => link.connected = false,
        LinkChange::Connected(at) => {
            link.connected = true;
            link.answering_since = at;
            link.has_dropped = false;
            link.offered = None;
            link.strays.clear();
        }
        LinkChange::Dropped => {
            link.connected = false;
            link.has_dropped = true;
        }
        LinkChange::AnsweringAgain(at) => link.answering_since = at,
        LinkChange::Heard(at) => {
            link.heard = Some(at);
            link.inquiry = None;
        }
        LinkChange::GivenUp => {
            link.heard = None;
            link.inquiry = None;
        }
        LinkChange::Inquiry(inquiry) => link.inquiry = Some(inquiry),
        LinkChange::ToldTime(has_told_time) => link.has_told_time = has_told_time,
        LinkChange::Offered(candidates) => link.offered = Some(candidates),
        LinkChange::Problem(problem) => link.problem = problem,
        LinkChange::RunGone(run) => link.last_gone = Some(run),
        LinkChange::StrayFound(run) => _ = link.strays.insert(run),
        LinkChange::StrayGone(run) => _ = link.strays.remove(&run),
    }
}
