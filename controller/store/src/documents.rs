//! What the store keeps for others than the core, without looking into it.

use bytes::Bytes;
use muster_model::Uid;
use rusqlite::{OptionalExtension, params};

use crate::write_set::{Key, Kind, Write, WriteSet};
use crate::{Error, Store};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Document {
    /// The text of the `muster.toml` in force.
    Configuration,
    /// What a provider that has nobody to ask has launched, by a name that the provider chooses.
    Ledger(String),
    /// How far this store has followed the controllers' log. No backup has it.
    Replica,
    /// The time, in digits, before which this user's tokens for the REST API do not count.
    RevokedTokens(Uid),
    /// This user's table of recurring jobs.
    Crontab(Uid),
}

impl Document {
    pub(crate) fn row(&self) -> (Kind, Key) {
        match self {
            Self::Configuration => (Kind::Configuration, Key::Only),
            Self::Ledger(name) => (Kind::Ledger, Key::Text(name.clone())),
            Self::Replica => (Kind::Replica, Key::Only),
            Self::RevokedTokens(uid) => (Kind::RevokedTokens, Key::Number(uid.0)),
            Self::Crontab(uid) => (Kind::Crontab, Key::Number(uid.0)),
        }
    }
}

impl Store {
    pub fn document(&self, document: &Document) -> Result<Option<Bytes>, Error> {
        let (kind, key) = document.row();
        let sql = "SELECT CAST(body AS BLOB) FROM records WHERE kind = ? AND key = ?";
        let mut statement = self.connection.prepare_cached(sql)?;
        let body = statement.query_row(params![kind.name(), key], |row| row.get::<_, Vec<u8>>(0));
        Ok(body.optional()?.map(Bytes::from))
    }

    pub fn configuration(&self) -> Result<Option<String>, Error> {
        Ok(self.document(&Document::Configuration)?.map(|text| String::from_utf8_lossy(&text).into()))
    }
}

impl WriteSet {
    pub fn put(&mut self, document: &Document, body: Bytes) {
        let (kind, key) = document.row();
        self.writes.push(Write::PutRecord(kind, key, body));
    }

    pub fn has_configuration(&self) -> bool {
        self.writes.iter().any(|write| matches!(write, Write::PutRecord(Kind::Configuration, ..)))
    }
}
