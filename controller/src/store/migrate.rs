//! The ladder that takes a store from the format in which a release wrote it to the present one.
//!
//! A change to what is stored adds a rung, unless the top one is still unreleased. A rung works on rows and JSON, and
//! never on the core's types, which go on changing. Each released format has a fixture in `controller/fixtures`.

use rusqlite::{Connection, Transaction};

use super::Error;

type Rung = fn(&Transaction) -> Result<(), Error>;

/// The first takes format 1 to format 2.
const LADDER: [Rung; 1] = [from_1];

/// `PRAGMA user_version`.
pub const FORMAT: i32 = LADDER.len() as i32 + 1;

/// All rungs are one transaction, so a crash or a full disk leaves the store in its old format.
pub fn migrate(connection: &mut Connection, from: i32) -> Result<(), Error> {
    let transaction = connection.transaction()?;
    for (format, rung) in (1..).zip(LADDER) {
        if format >= from {
            rung(&transaction)?;
        }
    }
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;
    tracing::info!("the store has been converted from format {from} to format {FORMAT}");
    Ok(())
}

/// Format 2 adds fields and variants, which a reader of format 1 would drop. Old records mean what they did.
fn from_1(_: &Transaction) -> Result<(), Error> {
    Ok(())
}
