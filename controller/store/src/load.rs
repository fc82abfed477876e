//! Reading the live state back.
//!
//! A record that cannot be read is set aside: it stays as it is, is reported at each start, and the cluster goes on
//! without it. That is not done where going on would lift a limit or a revocation, or mix up ids.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_core::Record;
use muster_core::domain::{
    AccountRow, Array, ControlId, ControlProgress, ControlRequest, GroupId, GroupRecord, HostRecord, Job, Membership,
    Name, NodeId, NodeRecord,
};
use muster_core::state::{Consumer, Consumption, Counters, Site};
use muster_model::{JobId, Timestamp};
use rusqlite::{Connection, Row};

use crate::jobs::{JOB_COLUMNS, JobReader, bytes_at, decode_at, job_id};
use crate::write_set::Kind;
use crate::{Error, Store};

pub struct Loaded {
    pub records: Vec<Record>,
    /// The store is a backup that was taken at this time, and is being opened for the first time.
    pub backup_taken: Option<Timestamp>,
    /// A line for each thing that was set aside.
    pub set_aside: Vec<String>,
}

#[derive(Default)]
struct Loader {
    counters: Counters,
    /// What has never been changed has no row.
    site: Site,
    groups: Vec<GroupRecord>,
    nodes: Vec<NodeRecord>,
    hosts: Vec<(Name, HostRecord)>,
    usage: BTreeMap<Consumer, Consumption>,
    arrays: BTreeMap<JobId, Array>,
    jobs: BTreeMap<JobId, Job>,
    controls: Vec<(ControlId, Arc<ControlRequest>)>,
    control_progress: BTreeMap<ControlId, ControlProgress>,
    backup_taken: Option<Timestamp>,
    set_aside: Vec<String>,
}

impl Store {
    pub fn load(&self) -> Result<Loaded, Error> {
        load(&self.connection)
    }
}

pub(crate) fn load(connection: &Connection) -> Result<Loaded, Error> {
    let mut loader = Loader::default();
    // An account comes before its associations, and a group before its nodes.
    let sql = "SELECT kind, key, body, CAST(key AS TEXT) FROM records ORDER BY kind, key";
    let mut statement = connection.prepare(sql)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let name: String = row.get(0)?;
        let kind =
            Kind::named(&name).ok_or_else(|| damaged(format!("it has a record of the unknown kind {name:?}")))?;
        let can_be_set_aside =
            matches!(kind, Kind::Array | Kind::Control | Kind::ControlProgress | Kind::Reservation | Kind::Usage);
        match loader.read_record(kind, row) {
            Err(Error::Unreadable(cause)) if can_be_set_aside => {
                loader.set_aside.push(format!("{name} {}: {cause}", row.get::<_, String>(3)?));
            }
            other => other?,
        }
    }

    let sql = format!("SELECT {JOB_COLUMNS} FROM jobs INDEXED BY jobs_live WHERE live");
    let mut statement = connection.prepare(&sql)?;
    let mut rows = statement.query([])?;
    let mut reader = JobReader::default();
    while let Some(row) = rows.next()? {
        match reader.read(connection, row).and_then(|job| loader.add_job(job)) {
            Err(Error::Unreadable(cause)) => loader.set_aside.push(format!("job {}: {cause}", job_id(row.get(0)?))),
            other => other?,
        }
    }
    if !loader.set_aside.is_empty() {
        loader.set_aside_incomplete_jobs();
    }
    Ok(loader.finish())
}

impl Loader {
    fn read_record(&mut self, kind: Kind, row: &Row) -> Result<(), Error> {
        let name = || row.get::<_, String>(1).map(Name::from);
        let site = &mut self.site;
        let accounts = &mut site.accounts;
        match kind {
            Kind::Counters => self.counters = decode_at(row, 2)?,
            Kind::Backup => self.backup_taken = decode_at(row, 2)?,
            Kind::Group => push_at(&mut self.groups, row.get(1)?, decode_at(row, 2)?)?,
            Kind::Node => {
                let node: NodeRecord = decode_at(row, 2)?;
                if node.group.0 as usize >= self.groups.len() {
                    return Err(damaged("a node's group is missing"));
                }
                push_at(&mut self.nodes, row.get(1)?, node)?;
            }
            Kind::Host => self.hosts.push((name()?, decode_at(row, 2)?)),
            Kind::Usage => _ = self.usage.insert(decode_at(row, 1)?, decode_at(row, 2)?),
            Kind::Array => _ = self.arrays.insert(JobId(row.get(1)?), decode_at(row, 2)?),
            Kind::Control => self.controls.push((ControlId(row.get(1)?), decode_at(row, 2)?)),
            Kind::ControlProgress => _ = self.control_progress.insert(ControlId(row.get(1)?), decode_at(row, 2)?),
            Kind::Account => accounts.put(AccountRow::Account(name()?, Some(decode_at(row, 2)?))),
            Kind::Association => {
                let mut names = serde_json::from_slice::<Vec<Name>>(bytes_at(row, 1)?)?.into_iter();
                let (account, user) =
                    names.next().zip(names.next()).ok_or_else(|| damaged("an association has no user"))?;
                accounts.account(&account).ok_or_else(|| damaged("an account is missing"))?;
                accounts.put(AccountRow::Member(
                    Membership { account, user, partition: names.next() },
                    Some(decode_at(row, 2)?),
                ));
            }
            Kind::User => accounts.put(AccountRow::User(name()?, Some(decode_at(row, 2)?))),
            Kind::Qos => accounts.put(AccountRow::Qos(row.get(1)?, Some(decode_at(row, 2)?))),
            Kind::Reservation => site.reservations.insert(decode_at(row, 2)?),
            Kind::Partition => _ = site.partitions.insert(name()?, decode_at(row, 2)?),
            Kind::License => _ = site.license_totals.insert(name()?, decode_at(row, 2)?),
            Kind::Token => _ = site.spent_tokens.insert(name()?, decode_at(row, 2)?),
            Kind::Configured => site.last_configured = decode_at(row, 2)?,
            Kind::Restore => site.restore = decode_at(row, 2)?,
            Kind::Arch => site.arch = decode_at(row, 2)?,
            Kind::Configuration | Kind::Ledger | Kind::Replica | Kind::RevokedTokens | Kind::Crontab => {}
        }
        Ok(())
    }

    fn add_job(&mut self, job: Job) -> Result<(), Error> {
        if let Some(run) = job.life().run()
            && (run.allocations.is_empty()
                || run.allocations.iter().any(|allocation| allocation.node.0 as usize >= self.nodes.len()))
        {
            return Err(Error::Unreadable("one of its nodes is missing".into()));
        }
        self.jobs.insert(job.id, job);
        Ok(())
    }

    /// What cannot do without something that was set aside goes with it.
    fn set_aside_incomplete_jobs(&mut self) {
        let is_whole = |job: &Job| {
            let has_parts = job.life().ended().is_some() || job.parts().all(|part| self.jobs.contains_key(&part));
            has_parts && job.array().is_none_or(|array| self.arrays.contains_key(&array))
        };
        let broken: Vec<JobId> = self.jobs.values().filter(|job| !is_whole(job)).map(|job| job.id).collect();
        for id in broken {
            self.jobs.remove(&id);
            self.set_aside.push(format!("job {id}: its array or another of its parts cannot be read"));
        }
        let arrays: BTreeSet<JobId> = self.jobs.values().filter_map(Job::array).collect();
        self.arrays.retain(|id, _| arrays.contains(id));
    }

    fn finish(mut self) -> Loaded {
        let mut records = vec![Record::Counters(self.counters), Record::Site(Box::new(self.site))];
        records.extend((0..).zip(self.groups).map(|(id, group)| Record::Group(GroupId(id), Box::new(group))));
        records.extend((0..).zip(self.nodes).map(|(id, node)| Record::Node(NodeId(id), Box::new(node))));
        records.extend(self.hosts.into_iter().map(|(name, host)| Record::Host(name, host)));
        records.extend(self.usage.into_iter().map(|(consumer, used)| Record::Consumption(consumer, used)));
        records.extend(self.arrays.into_values().map(Record::Array));
        records.extend(self.jobs.into_values().map(|job| Record::Job(Box::new(job))));
        // A command whose progress was set aside begins again.
        for (id, request) in self.controls {
            records.push(Record::Control(id, request, self.control_progress.remove(&id).unwrap_or_default()));
        }
        Loaded { records, backup_taken: self.backup_taken, set_aside: self.set_aside }
    }
}

/// For records whose key is their position.
fn push_at<T>(list: &mut Vec<T>, position: usize, item: T) -> Result<(), Error> {
    if position != list.len() {
        return Err(damaged("a node or a group is missing"));
    }
    list.push(item);
    Ok(())
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::Other(format!("it is damaged: {what}"))
}
