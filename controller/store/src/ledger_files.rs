//! The files in which format 1 had providers' ledgers, as `providers/KIND/GROUP.json` beside the store.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rusqlite::{Transaction, params};

use crate::{Document, Error, Store};

/// Other folders there belong to programs that the `command` provider runs.
const KINDS: [&str; 2] = ["local", "slurm-power"];

/// Each with its ledger's name.
fn find(state_dir: &Path) -> Result<Vec<(String, PathBuf)>, Error> {
    let mut found = Vec::new();
    for kind in KINDS {
        let folder = state_dir.join("providers").join(kind);
        let files = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            files => files.map_err(|error| unreadable(&folder, &error))?,
        };
        for file in files {
            let file = file?;
            if let Some(group) = file.file_name().to_str().and_then(|name| name.strip_suffix(".json")) {
                found.push((format!("{kind}/{group}"), file.path()));
            }
        }
    }
    Ok(found)
}

fn unreadable(path: &Path, error: &dyn std::error::Error) -> Error {
    let fix = "repair that, or remove it and see to the nodes that it lists yourself";
    Error::Other(format!("{} cannot be read ({error}); {fix}", path.display()))
}

/// As part of the migration, so the files count until that is committed, and never afterwards.
pub fn take_in(transaction: &Transaction, state_dir: &Path) -> Result<(), Error> {
    for (name, path) in find(state_dir)? {
        let body = fs::read(&path).map_err(|error| unreadable(&path, &error))?;
        serde_json::from_slice::<serde_json::Value>(&body).map_err(|error| unreadable(&path, &error))?;
        transaction.execute("INSERT INTO records VALUES ('ledger', ?, ?)", params![name, body])?;
    }
    Ok(())
}

/// Those that the store has. One that stays does no harm.
pub fn remove_taken(store: &Store, state_dir: &Path) {
    for (name, path) in find(state_dir).unwrap_or_default() {
        if store.document(&Document::Ledger(name)).is_ok_and(|body| body.is_some()) {
            let _ = fs::remove_file(path);
        }
    }
}
