//! Keeps the key that signs the REST API's tokens. It is in a file on each controller, and never in the store or a backup.
//!
//! A file that is missing is copied from another controller. If none has one, the leader makes it. A file that is there is
//! never replaced, since it may be the only copy of a portal's key.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb;
use muster_rest::{KeyState, SigningKey};

use crate::daemon::Daemon;

/// How soon a key that has been replaced stops counting.
const INTERVAL: Duration = Duration::from_secs(1);
const INTERVAL_WHILE_AWAITED: Duration = Duration::from_millis(100);
const PEER_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn keep(daemon: Arc<Daemon>, path: PathBuf) {
    let mut is_compared = false;
    loop {
        let state = match provide(&daemon, &path).await {
            Ok(key) => key.map_or(KeyState::Awaited, KeyState::Ready),
            Err(error) => KeyState::Unusable(format!("cannot use the key for tokens, {}: {error:#}", path.display())),
        };
        let is_new = *daemon.token_key.borrow() != state;
        match &state {
            KeyState::Unusable(cause) if is_new => tracing::error!("{cause}"),
            // An interval after the change, when the others have had time to read theirs.
            KeyState::Ready(own) if !is_new && !is_compared => warn_of_other_keys(&daemon, own, &path).await,
            _ => {}
        }
        is_compared = !is_new;
        let pause = if state == KeyState::Awaited { INTERVAL_WHILE_AWAITED } else { INTERVAL };
        if is_new {
            daemon.token_key.send_replace(state);
        }
        tokio::time::sleep(pause).await;
    }
}

async fn provide(daemon: &Daemon, path: &Path) -> anyhow::Result<Option<SigningKey>> {
    let (cluster_key, file) = (daemon.key.clone(), path.to_owned());
    if let Some(key) = tokio::task::spawn_blocking(move || SigningKey::load(&file, &cluster_key)).await?? {
        return Ok(Some(key));
    }
    let (key, origin) = match keys_of_others(daemon).await.pop() {
        Some((controller, key)) => (key, format!("copied from {controller}")),
        None if daemon.replication.leadership().borrow().is_sender => (SigningKey::generate()?, "made".into()),
        None => return Ok(None),
    };
    let (cluster_key, file) = (daemon.key.clone(), path.to_owned());
    let saved =
        tokio::task::spawn_blocking(move || key.save(&file).and_then(|()| SigningKey::load(&file, &cluster_key)));
    let saved = saved.await??;
    tracing::info!("the key for tokens, {}, has been {origin}", path.display());
    Ok(saved)
}

/// Of those that answer and have one.
async fn keys_of_others(daemon: &Daemon) -> Vec<(String, SigningKey)> {
    let pb::ControllerList { controllers, seen_from, .. } = daemon.replication.list();
    let mut keys = Vec::new();
    for name in controllers.into_iter().map(|info| info.name).filter(|name| *name != seen_from) {
        if let Ok(mut other) = daemon.other_controller(&name)
            && let Ok(Ok(reply)) = tokio::time::timeout(PEER_TIMEOUT, other.read_token_key(pb::Empty {})).await
            && !reply.get_ref().data.is_empty()
        {
            keys.push((name, SigningKey::from_bytes(reply.into_inner().data)));
        }
    }
    keys
}

async fn warn_of_other_keys(daemon: &Daemon, own: &SigningKey, path: &Path) {
    for (controller, _) in keys_of_others(daemon).await.iter().filter(|(_, key)| key != own) {
        tracing::warn!(
            "{controller} has another key for tokens, so neither takes the other's; copy {} from the one to the other",
            path.display()
        );
    }
}
