//! For `muster doctor`: whether the calling user could start a container here.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::namespaces;
use crate::root::overlay::{self, Lifetime};

/// The error is a cause, a semicolon and the fix. Nothing outside the process changes.
pub fn check() -> Result<()> {
    namespaces::create(false)?;
    let place = Path::new("/tmp");
    overlay::mount_tmpfs(place)?;
    let [lower, root] = ["lower", "root"].map(|name| place.join(name));
    fs::create_dir(&lower)?;
    fs::create_dir(&root)?;
    overlay::mount(&[lower], place, &root, Lifetime::Step)
}
