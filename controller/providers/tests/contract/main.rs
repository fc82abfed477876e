//! What the controller relies on, asked of every provider alike.

#[cfg(feature = "ec2")]
mod ec2;
mod programs;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use muster_conf::Config;
use muster_providers::{Error, Instance, Launch, Ledgers, Local, NodeTicket, Provider, build};
use tempfile::TempDir;

#[derive(Default)]
struct Store {
    ledgers: Mutex<BTreeMap<String, Vec<u8>>>,
    refuses_writes: AtomicBool,
}

#[async_trait::async_trait]
impl Ledgers for Store {
    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        Ok(self.ledgers.lock().unwrap().get(name).cloned())
    }

    async fn write(&self, name: &str, body: Vec<u8>) -> Result<(), String> {
        if self.refuses_writes.load(Ordering::Relaxed) {
            return Err("this controller no longer leads".into());
        }
        self.ledgers.lock().unwrap().insert(name.into(), body);
        Ok(())
    }

    async fn read_copy(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        self.read(name).await
    }
}

struct Site(TempDir, Arc<Store>);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), Arc::default())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Written by another process: a file that one of our threads has open for writing cannot be run.
    fn script(&self, name: &str, body: &str) -> PathBuf {
        let path = self.path(name);
        let write = std::process::Command::new("sh")
            .args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#])
            .arg(&path)
            .arg(body)
            .status();
        assert!(write.unwrap().success());
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `@` in the provider's keys is this site's folder.
    fn config(&self, provider: &str) -> Config {
        let text = format!(
            "state_dir = '@'\nspool_dir = '@/spool'\nrun_dir = '@/run'\n\
             [groups.n]\nmax = 9\ncpus = 1\nmemory = '1G'\ninterruptible = true\nprovider = {{ {provider} }}"
        );
        muster_conf::parse(&text.replace('@', self.0.path().to_str().unwrap()), "test").unwrap().config
    }

    fn provider(&self, provider: &str) -> Arc<dyn Provider> {
        build("n", &self.config(provider), self.1.clone()).unwrap()
    }
}

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging/providers").join(name)
}

fn request(token: &str, numbers: &[u32], min: u32) -> Launch {
    let ticket =
        |number| NodeTicket { name: format!("n-{number}"), join_token: format!("ticket-{number}"), is_up: false };
    Launch { token: token.into(), nodes: numbers.iter().map(ticket).collect(), min, is_repeat: false }
}

fn sorted(mut instances: Vec<Instance>) -> Vec<Instance> {
    instances.sort_by(|a, b| a.node.cmp(&b.node));
    instances
}

fn names(instances: &[Instance]) -> Vec<&str> {
    instances.iter().map(|instance| instance.node.as_str()).collect()
}

/// `start` makes the provider as a new run of the controller would. With `room_for_three`, it has no more.
async fn contract(start: impl Fn() -> Arc<dyn Provider>, room_for_three: bool) {
    let provider = start();
    assert_eq!(provider.list().await.unwrap(), []);
    let mut all = sorted(provider.launch(&request("a", &[1, 2], 2)).await.unwrap());
    assert_eq!(names(&all), ["n-1", "n-2"]);
    assert!(all[0].id != all[1].id && all.iter().all(|instance| instance.token.as_deref() == Some("a")));

    let provider = start();
    assert_eq!(sorted(provider.list().await.unwrap()), all, "found again after a restart");
    assert_eq!(sorted(provider.launch(&request("a", &[1, 2], 2)).await.unwrap()), all, "a repeated token");
    if room_for_three {
        let short = provider.launch(&request("b", &[3, 4], 2)).await;
        assert!(matches!(short, Err(Error::Shortfall(_))), "{short:?}");
        assert_eq!(sorted(provider.list().await.unwrap()), all, "a shortfall leaves nothing");
        all.extend(provider.launch(&request("c", &[3, 4], 1)).await.unwrap());
        assert_eq!(names(&all), ["n-1", "n-2", "n-3"]);
    }

    let old = all.remove(0);
    provider.release(std::slice::from_ref(&old)).await.unwrap();
    assert_eq!(sorted(provider.list().await.unwrap()), all);
    all.splice(..0, provider.launch(&request("d", &[1], 1)).await.unwrap());
    provider.release(&[old]).await.unwrap();
    assert_eq!(sorted(provider.list().await.unwrap()), all, "a late release spares the name's next instance");
    provider.release(&all).await.unwrap();
    assert_eq!(provider.list().await.unwrap(), []);
}

#[tokio::test]
async fn local() {
    let site = Site::new();
    let config = site.config("kind = 'local', capacity = 3");
    let agent = site.script("agent", "exec sleep 120");
    contract(|| Arc::new(Local::new("n", &config, agent.clone(), site.1.clone())), true).await;
}
