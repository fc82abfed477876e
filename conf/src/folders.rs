//! Removes the folders that a trial cluster has made.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

/// An image in a node's cache has read-only folders, which only root can empty as they are. No link is followed.
pub fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Command::new("chmod").args(["-Rf", "u+rwX", "--"]).arg(folder).status()?;
            fs::remove_dir_all(folder)
        }
        outcome => outcome,
    }
}
