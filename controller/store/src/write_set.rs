//! All that one transaction writes, as plain data. Making it touches no database, and applying it needs no core.
//!
//! Controllers keep write sets in their logs, by the names of these variants and fields, so those are part of the format.

use bytes::Bytes;
use muster_model::{JobId, StepId, Timestamp, Uid};
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WriteSet {
    pub(crate) at: Timestamp,
    pub(crate) writes: Vec<Write>,
}

/// Of a script, an environment, a request or a set of labels.
pub(crate) type ContentKey = [u8; 16];

/// The key of a row of `jobs`.
pub(crate) type RowKey = i64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Write {
    PutRecord(Kind, Key, Bytes),
    DeleteRecord(Kind, Key),
    PutContent(ContentKey, Bytes),
    PutJob(Box<JobRow>),
    /// For a job whose row has its request already.
    PutStatus {
        key: RowKey,
        ended: Option<Timestamp>,
        status: Bytes,
    },
    /// The job has left memory.
    Retire(RowKey),
    /// With its steps.
    DeleteJob(RowKey),
    PutStep {
        job: RowKey,
        step: StepId,
        is_running: bool,
        body: Bytes,
    },
    /// `condition` is its kind and target, and `rank` its place in the dependency.
    PutCondition {
        job: JobId,
        condition: Bytes,
        rank: u32,
        failed: bool,
    },
    SetConditionFailed {
        job: JobId,
        condition: Bytes,
        failed: bool,
    },
    DeleteCondition {
        job: JobId,
        condition: Bytes,
    },
    DeleteConditions(JobId),
    // A purge is planned ahead, so these three spare a job or a content that has come back into use since.
    PurgeSteps {
        job: RowKey,
        last: StepId,
    },
    PurgeJob(RowKey),
    PurgeContent {
        key: ContentKey,
        unused_since: Timestamp,
    },
    /// Ends the subject's last period at the time of the set, and adds the next. One that is the same just goes on.
    SetPeriod {
        subject: Key,
        next: Option<PeriodRow>,
    },
    PurgePeriod(i64),
    /// Takes some room, and gives it back.
    Probe,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobRow {
    pub key: RowKey,
    pub family: JobId,
    pub position: u32,
    pub uid: Uid,
    pub submitted: Timestamp,
    pub ended: Option<Timestamp>,
    pub is_live: bool,
    pub shape: ContentKey,
    pub labels: ContentKey,
    pub script: Option<ContentKey>,
    pub context: Option<ContentKey>,
    pub status: Bytes,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PeriodRow {
    /// It never begins before the time of its set.
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub body: Bytes,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Key {
    /// There is only one record of its kind.
    Only,
    Number(u32),
    Text(String),
}

macro_rules! kinds {
    ($($kind:ident = $name:literal,)*) => {
        /// Of a row of `records`. `schema.sql` says what each is.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub(crate) enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$kind),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    Account = "account",
    Arch = "arch",
    Array = "array",
    Association = "association",
    Backup = "backup",
    Configuration = "configuration",
    Configured = "configured",
    Control = "control",
    ControlProgress = "control progress",
    Counters = "counters",
    Group = "group",
    Host = "host",
    Ledger = "ledger",
    License = "license",
    Node = "node",
    Partition = "partition",
    Qos = "qos",
    Replica = "replica",
    Reservation = "reservation",
    Restore = "restore",
    RevokedTokens = "revoked tokens",
    Crontab = "crontab",
    Token = "token",
    Usage = "usage",
    User = "user",
}

impl WriteSet {
    pub fn new(at: Timestamp) -> Self {
        Self { at, writes: Vec::new() }
    }

    pub fn at(&self) -> Timestamp {
        self.at
    }

    pub fn encode(&self) -> Result<Bytes, Error> {
        rmp_serde::to_vec_named(self).map(Bytes::from).map_err(|error| Error::Other(error.to_string()))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        rmp_serde::from_slice(bytes).map_err(|error| Error::Unreadable(error.to_string()))
    }

    /// Applying it shows whether writing works again, with some room to spare.
    pub fn probe(at: Timestamp) -> Self {
        Self { at, writes: vec![Write::Probe] }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A log may be read by a later release than the one that wrote it.
    #[test]
    fn every_kind_of_write_is_read_from_a_log_as_it_was_written() {
        let (job, step, at, key) = (JobId(7), StepId(3), Timestamp(1_800_000_000_000), [9; 16]);
        let body = || Bytes::from_static(b"{}");
        let row = JobRow {
            key: 7 << 30,
            family: job,
            position: 1,
            uid: Uid(1000),
            submitted: at,
            ended: None,
            is_live: true,
            shape: key,
            labels: [8; 16],
            script: Some([7; 16]),
            context: None,
            status: body(),
        };
        let mut writes = vec![
            Write::PutRecord(Kind::Node, Key::Number(2), body()),
            Write::PutRecord(Kind::Account, Key::Text("a".into()), body()),
            Write::PutContent(key, body()),
            Write::PutJob(Box::new(row)),
            Write::PutStatus { key: 1, ended: Some(at), status: body() },
            Write::Retire(2),
            Write::DeleteJob(3),
            Write::PutStep { job: 4, step, is_running: true, body: body() },
            Write::PutCondition { job, condition: body(), rank: 5, failed: false },
            Write::SetConditionFailed { job, condition: body(), failed: true },
            Write::DeleteCondition { job, condition: body() },
            Write::DeleteConditions(job),
            Write::PurgeSteps { job: 6, last: step },
            Write::PurgeJob(8),
            Write::PurgeContent { key, unused_since: at },
            Write::Probe,
        ];
        let kinds = "account,arch,array,association,backup,configuration,configured,control,control progress,\
                     counters,group,host,ledger,license,node,partition,qos,replica,reservation,restore,token,usage,user";
        writes.extend(kinds.split(',').map(|name| Write::DeleteRecord(Kind::named(name).unwrap(), Key::Only)));
        let expected = WriteSet { at, writes };
        assert_eq!(WriteSet::decode(&std::fs::read("fixtures/format-2/write-set").unwrap()).unwrap(), expected);
        assert_eq!(WriteSet::decode(&expected.encode().unwrap()).unwrap(), expected);
    }
}
