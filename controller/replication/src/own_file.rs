//! This controller's `muster.toml` as it is on disk now, so that the others can tell whether it differs.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;

use crate::Roster;

const INTERVAL: Duration = Duration::from_millis(200);
const UNREADABLE: &[u8] = b"unreadable";

/// Follows the file's digest until the receiver is dropped. It has a thread of its own, since the file's disk may hang.
pub fn follow(path: PathBuf) -> std::io::Result<watch::Receiver<Vec<u8>>> {
    let (digest, receiver) = watch::channel(Vec::new());
    std::thread::Builder::new().name("file".into()).spawn(move || {
        let mut last_stamp = None;
        while !digest.is_closed() {
            let stamp =
                Some(path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())));
            if std::mem::replace(&mut last_stamp, stamp) != stamp {
                let loaded = muster_conf::load(&path);
                digest.send_replace(loaded.map_or(UNREADABLE.into(), |loaded| Roster::of(&loaded.config).digest));
            }
            std::thread::sleep(INTERVAL);
        }
    })?;
    Ok(receiver)
}
