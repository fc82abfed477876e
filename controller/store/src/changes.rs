//! From what a turn has changed in the core to the rows that follow it.

use std::collections::HashMap;

use bytes::Bytes;
use muster_core::domain::{
    AccountRow, Condition, Dependency, Digest, Gates, Job, Labels, Member, Membership, Node, Reservation, Revision,
    Shape, Status, Step,
};
use muster_core::state::{Site, SiteKey};
use muster_core::{Changes, State};
use muster_model::{JobId, StepId, Timestamp};

use crate::stored::{self, Storable, encode};
use crate::write_set::{ContentKey, JobRow, Key, Kind, PeriodRow, RowKey, Write, WriteSet};
use crate::{WAITING_TASKS, content_key, digest, imported_key, job_key, row_key};

impl WriteSet {
    /// `contents` are the scripts and environments of the jobs that are new.
    pub fn of(state: &State, changes: &Changes, contents: Vec<(Digest, Bytes)>, at: Timestamp) -> Self {
        let mut writer = Writer::default();
        for (digest, body) in contents {
            writer.writes.push(Write::PutContent(content_key(digest), body));
        }
        writer.records(state, changes);
        for key in &changes.site {
            writer.site(&state.site, key);
        }
        writer.periods(state, changes);
        writer.jobs(state, changes);
        for (id, revision) in changes.revisions.iter().filter(|(id, _)| !changes.dependencies.contains(id)) {
            writer.revision(*id, revision);
        }
        for &id in &changes.dependencies {
            writer.dependency(id, state.job(id).and_then(Job::dependency));
        }
        Self { at, writes: writer.writes }
    }
}

#[derive(Default)]
struct Writer<'a> {
    writes: Vec<Write>,
    /// Those that are in the set already.
    shapes: HashMap<&'a Shape, ContentKey>,
    labels: HashMap<&'a Labels, ContentKey>,
}

fn text(name: &str) -> Key {
    Key::Text(name.into())
}

fn json_key(key: &impl serde::Serialize) -> Key {
    text(&String::from_utf8_lossy(&stored::to_json(key)))
}

impl<'a> Writer<'a> {
    fn record(&mut self, kind: Kind, key: Key, value: Option<&impl Storable>) {
        self.writes.push(match value {
            Some(value) => Write::PutRecord(kind, key, encode(value)),
            None => Write::DeleteRecord(kind, key),
        });
    }

    fn records(&mut self, state: &State, changes: &Changes) {
        if changes.counters {
            self.record(Kind::Counters, Key::Only, Some(&state.counters));
            // If the store was a backup, the counters now reflect the restore.
            self.writes.push(Write::DeleteRecord(Kind::Backup, Key::Only));
        }
        for &id in &changes.groups {
            self.record(Kind::Group, Key::Number(id.0), Some(&state.group(id).record));
        }
        for &id in &changes.nodes {
            self.record(Kind::Node, Key::Number(id.0), Some(&state.node(id).record));
        }
        for name in &changes.hosts {
            self.record(Kind::Host, text(name), state.host(name));
        }
        for &id in &changes.arrays {
            self.record(Kind::Array, Key::Number(id.0), state.array(id));
        }
        for id in &changes.controls {
            self.record(Kind::Control, Key::Number(id.0), state.controls.get(id).map(|(request, _)| request));
        }
        for id in &changes.control_progress {
            self.record(Kind::ControlProgress, Key::Number(id.0), state.controls.get(id).map(|(_, progress)| progress));
        }
        for consumer in &changes.consumers {
            self.record(Kind::Usage, json_key(&consumer.to_stored()), state.consumption.get(consumer));
        }
    }

    fn site(&mut self, site: &Site, key: &SiteKey) {
        let Site { accounts, reservations, partitions, license_totals, last_configured, restore, spent_tokens, arch } =
            site;
        match key {
            SiteKey::Account(key) => self.account_row(accounts.row(key)),
            SiteKey::Reservation(name) => self.record(Kind::Reservation, text(name), reservations.get(name)),
            SiteKey::Partition(name) => self.record(Kind::Partition, text(name), partitions.get(name)),
            SiteKey::LicenseTotal(name) => self.record(Kind::License, text(name), license_totals.get(name)),
            SiteKey::SpentToken(id) => self.record(Kind::Token, text(id), spent_tokens.get(id)),
            SiteKey::Restore => self.record(Kind::Restore, Key::Only, restore.as_ref()),
            SiteKey::Arch => self.record(Kind::Arch, Key::Only, arch.as_ref()),
            SiteKey::LastConfigured => self.record(Kind::Configured, Key::Only, last_configured.as_ref()),
        }
    }

    fn account_row(&mut self, row: AccountRow) {
        match row {
            AccountRow::Account(name, account) => self.record(Kind::Account, text(&name), account.as_ref()),
            AccountRow::Member(Membership { account, user, partition }, association) => {
                let names: Vec<_> = [account, user].into_iter().chain(partition).collect();
                self.record(Kind::Association, json_key(&names), association.as_ref())
            }
            AccountRow::User(name, user) => self.record(Kind::User, text(&name), user.as_ref()),
            AccountRow::Qos(number, qos) => self.record(Kind::Qos, Key::Number(number), qos.as_ref()),
        }
    }

    fn periods(&mut self, state: &State, changes: &Changes) {
        let reservations = &state.site.reservations;
        if changes.offers {
            self.writes.extend(state.nodes().iter().map(|node| node_period(state, node)));
            let all = reservations.iter().filter(|reservation| reservation.maintenance);
            self.writes.extend(all.map(|reservation| maintenance_period(&reservation.name, Some(reservation))));
        } else {
            self.writes.extend(changes.nodes.iter().map(|&id| node_period(state, state.node(id))));
        }
        for key in &changes.site {
            if let SiteKey::Reservation(name) = key {
                self.writes.push(maintenance_period(name, reservations.get(name)));
            }
        }
    }

    fn jobs(&mut self, state: &'a State, changes: &'a Changes) {
        for &run in &changes.renumbered {
            self.writes.push(Write::DeleteJob(row_key(run)));
        }
        for job in changes.jobs.iter().filter_map(|&id| state.job(id)) {
            if changes.new_rows.contains(&job.id) {
                self.job(job, true);
            } else {
                let ended = job.life().ended().map(|outcome| outcome.at);
                self.writes.push(Write::PutStatus { key: row_key(job.run_key()), ended, status: status(job, true) });
            }
        }
        // After a restore, a step that has ended on one node may then turn out to be running on another.
        for (run, id, step) in &changes.past_steps {
            self.step(row_key(*run), *id, step, false);
        }
        for ((job, rank), id, step) in &changes.imported_steps {
            self.step(imported_key(*job, *rank), *id, step, false);
        }
        for &(id, step_id) in &changes.running_steps {
            if let Some(job) = state.job(id)
                && let Some(step) = job.life().run().and_then(|run| run.steps.get(&step_id))
            {
                self.step(job_key(job), step_id, step, true);
            }
        }
        for job in &changes.past_attempts {
            self.job(job, false);
        }
        for &run in &changes.forgotten {
            self.writes.push(Write::Retire(row_key(run)));
        }
    }

    fn job(&mut self, job: &'a Job, is_live: bool) {
        let writes = &mut self.writes;
        let mut put = |body: Bytes| {
            let key = content_key(digest(&body));
            writes.push(Write::PutContent(key, body));
            key
        };
        let stored_shape = || stored::to_json(&stored::request::Shape::of(&job.shape));
        let shape = *self.shapes.entry(&job.shape).or_insert_with(|| put(stored_shape()));
        let labels = *self.labels.entry(&job.labels).or_insert_with(|| put(encode(&job.labels)));
        let position = match &job.status.member {
            Member::Task { index, .. } => *index,
            Member::Waiting { .. } => WAITING_TASKS,
            Member::Alone | Member::Part { .. } => job.id.0 - job.leader().0,
        };
        self.writes.push(Write::PutJob(Box::new(JobRow {
            key: job_key(job),
            family: job.family(),
            position,
            uid: job.shape.owner.uid,
            submitted: job.status.submitted,
            ended: job.life().ended().map(|outcome| outcome.at),
            is_live,
            shape,
            labels,
            script: job.labels.script.map(content_key),
            context: job.labels.context.map(content_key),
            status: status(job, is_live),
        })));
    }

    fn step(&mut self, job: RowKey, id: StepId, step: &Step, is_running: bool) {
        self.writes.push(Write::PutStep { job, step: id, is_running, body: encode(step) });
    }

    fn dependency(&mut self, job: JobId, dependency: Option<&Dependency>) {
        self.writes.push(Write::DeleteConditions(job));
        for (rank, one) in (0..).zip(dependency.into_iter().flat_map(Dependency::as_written)) {
            self.writes.push(Write::PutCondition { job, condition: condition_key(&one), rank, failed: one.failed });
        }
    }

    fn revision(&mut self, job: JobId, Revision { met, marked }: &Revision) {
        for one in met {
            self.writes.push(Write::DeleteCondition { job, condition: condition_key(one) });
        }
        for one in marked {
            self.writes.push(Write::SetConditionFailed { job, condition: condition_key(one), failed: one.failed });
        }
    }
}

fn node_period(state: &State, node: &Node) -> Write {
    let next = state.condition_of(node).map(|condition| PeriodRow { start: None, end: None, body: encode(&condition) });
    Write::SetPeriod { subject: Key::Number(node.id.0), next }
}

/// A reservation that repeats is changed at the end of each occurrence, so it has a period for each.
fn maintenance_period(name: &str, reservation: Option<&Reservation>) -> Write {
    let row = |Reservation { start, end, nodes, .. }: &Reservation| PeriodRow {
        start: Some(*start),
        end: Some(*end),
        body: encode(nodes),
    };
    Write::SetPeriod { subject: text(name), next: reservation.filter(|reservation| reservation.maintenance).map(row) }
}

fn condition_key(condition: &Condition) -> Bytes {
    stored::to_json(&(condition.when.to_stored(), condition.target.to_stored()))
}

fn status(job: &Job, is_live: bool) -> Bytes {
    let status = &job.status;
    let Some(dependency) = job.dependency().filter(|_| is_live) else { return encode(status) };
    // Its conditions have rows of their own, and may be too many to copy at each change.
    let dependency = Some(Box::new(Dependency::new(dependency.any, [])));
    let gates = Gates { dependency, failed_launch: status.gates.failed_launch.clone(), ..status.gates };
    let member = status.member.clone();
    encode(&Status {
        gates,
        member,
        ticket: status.ticket.clone(),
        life: status.life.clone(),
        failures: status.failures.clone(),
        images: status.images.clone(),
        ..*status
    })
}
