//! What is read from files that a site replaces while the controller runs: a certificate, an identity provider's keys.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;

const INTERVAL: Duration = Duration::from_secs(1);

/// `None` until they can be read, since the controller must schedule all the same. If a later reading fails, as half-way
/// through a renewal, the last good one stays.
pub fn read<T: Send + Sync + 'static>(
    files: Vec<PathBuf>,
    load: impl Fn() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<watch::Receiver<Option<T>>> {
    let stamps = move || -> Vec<_> {
        let all = files.iter().map(|file| file.metadata().ok());
        all.map(|facts| facts.map(|facts| (facts.ino(), facts.size(), facts.ctime(), facts.ctime_nsec()))).collect()
    };
    let mut seen = stamps();
    let load = move || load().inspect_err(|error| tracing::error!("{error:#}; it is read again when it changes")).ok();
    let (sender, receiver) = watch::channel(load());
    std::thread::Builder::new().name("rest files".into()).spawn(move || {
        while !sender.is_closed() {
            std::thread::sleep(INTERVAL);
            let now = stamps();
            if now == seen {
                continue;
            }
            seen = now;
            if let Some(new) = load() {
                sender.send_replace(Some(new));
            }
        }
    })?;
    Ok(receiver)
}
