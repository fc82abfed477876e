//! The store must be on a local disk: SQLite's locks and its write-ahead log are not safe over a network.

use std::path::Path;

use anyhow::{Context, bail};
use nix::sys::statfs::statfs;

/// By the numbers that statfs(2) gives them.
const NETWORK_FILE_SYSTEMS: [(u32, &str); 4] =
    [(0x6969, "NFS"), (0x517b, "SMB"), (0xff53_4d42, "CIFS"), (0xfe53_4d42, "SMB")];

/// A folder that does not exist yet is judged by the nearest above it that does.
pub fn require(state_dir: &Path) -> anyhow::Result<()> {
    let Some(folder) = state_dir.ancestors().find(|folder| folder.exists()) else { return Ok(()) };
    let found = statfs(folder).with_context(|| format!("cannot examine {}", folder.display()))?;
    let number = found.filesystem_type().0 as u32;
    if let Some((_, name)) = NETWORK_FILE_SYSTEMS.iter().find(|(known, _)| *known == number) {
        bail!(
            "{} is on {name}, where the store could be damaged; set state_dir to a folder on a local disk, and move \
             muster.db* there, and the folder providers if there is one",
            state_dir.display()
        );
    }
    Ok(())
}
