//! Reading what has become of the nodes: their conditions over time, and their maintenance.

use std::ops::Range;

use muster_core::domain::{NodeCondition, NodeId};
use muster_model::Timestamp;
use rusqlite::params;

use crate::jobs::decode_at;
use crate::{Error, History, NOT_ENDED};

/// So many rows are read at a time.
const PAGE: usize = 2000;

pub struct NodePeriod {
    pub node: NodeId,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub condition: NodeCondition,
}

impl History {
    /// A page of those that reach into `window`, in the order in which they began. `cursor` starts at 0, and the last
    /// page is empty.
    pub fn node_periods(&self, window: &Range<Timestamp>, cursor: &mut i64) -> Result<Vec<NodePeriod>, Error> {
        let sql = "SELECT id, subject, started, ended, body FROM periods
                   WHERE id > ? AND typeof(subject) = 'integer' AND ended >= ? AND started <= ? ORDER BY id";
        let mut statement = self.0.prepare_cached(sql)?;
        let mut rows = statement.query(params![*cursor, window.start.0, window.end.0])?;
        let mut periods = Vec::new();
        while periods.len() < PAGE
            && let Some(row) = rows.next()?
        {
            *cursor = row.get(0)?;
            let end = Some(Timestamp(row.get(3)?)).filter(|end| end.0 != NOT_ENDED);
            match decode_at(row, 4) {
                Ok(condition) => periods.push(NodePeriod {
                    node: NodeId(row.get(1)?),
                    start: Timestamp(row.get(2)?),
                    end,
                    condition,
                }),
                Err(cause) => tracing::error!("a node's period is left out of history: {cause}"),
            }
        }
        Ok(periods)
    }

    /// Each with its nodes, in order of start.
    pub(crate) fn for_each_maintenance(
        &self,
        window: &Range<Timestamp>,
        mut take: impl FnMut(Range<Timestamp>, Vec<NodeId>),
    ) -> Result<(), Error> {
        let sql = "SELECT started, ended, body FROM periods
                   WHERE typeof(subject) = 'text' AND ended >= ? AND started <= ? ORDER BY started";
        let mut statement = self.0.prepare(sql)?;
        let mut rows = statement.query([window.start.0, window.end.0])?;
        while let Some(row) = rows.next()? {
            match decode_at(row, 2) {
                Ok(nodes) => take(Timestamp(row.get(0)?)..Timestamp(row.get(1)?), nodes),
                Err(cause) => tracing::error!("a period of maintenance is left out of history: {cause}"),
            }
        }
        Ok(())
    }

    /// When the earliest node's period that is on record began.
    pub(crate) fn first_period(&self) -> Result<Option<Timestamp>, Error> {
        let sql = "SELECT min(started) FROM periods WHERE typeof(subject) = 'integer'";
        Ok(self.0.query_row(sql, [], |row| row.get::<_, Option<i64>>(0))?.map(Timestamp))
    }
}
