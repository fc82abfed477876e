//! The controllers of a trial cluster. Several have a loopback address, a file and folders each.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use muster_conf::{Config, Rest, Web};
use muster_proto::client::Client;
use muster_proto::pb::{self, ControllerRole};

use super::Place;

const MOST: usize = 5;
const POLL: Duration = Duration::from_millis(50);
/// A controller that takes longer to answer is taken to be frozen.
const PATIENCE: Duration = Duration::from_secs(1);

/// One of them, counted from 0. The first has the files that a single controller has, so a kept cluster can grow.
#[derive(Clone, Copy, PartialEq)]
pub struct ControllerIndex(pub usize);

impl ControllerIndex {
    pub fn all(count: usize) -> impl Iterator<Item = Self> + Clone {
        (0..count).map(Self)
    }

    fn numbered(self, stem: &str) -> String {
        if self.0 == 0 { stem.into() } else { format!("{stem}-{}", self.0 + 1) }
    }

    /// Of its log and its pid file.
    pub fn name(self) -> String {
        self.numbered("musterctld")
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(127, 0, 0, self.0 as u8 + 1)
    }

    pub fn conf(self, place: &Place) -> PathBuf {
        place.conf().with_file_name(format!("{}.toml", self.numbered("trial")))
    }

    pub fn state_dir(self, place: &Place) -> PathBuf {
        place.files().join(self.numbered("state"))
    }

    /// As one of several.
    pub fn client(self, place: &Place) -> Client {
        Client::at(&place.sockets().join(self.name()).join("controller.sock"))
    }

    /// `shared` with this controller's own keys.
    pub fn config(self, shared: &Config, place: &Place) -> Config {
        let web = |web: Web| Web { listen: SocketAddr::new(self.address().into(), web.listen.port()), ..web };
        let rest = |rest: Rest| Rest { listen: SocketAddr::new(self.address().into(), rest.listen.port()), ..rest };
        Config {
            listen: Some(self.address().into()),
            state_dir: self.state_dir(place),
            run_dir: if shared.controller.are_several() { place.sockets().join(self.name()) } else { place.sockets() },
            web: shared.web.clone().map(web),
            rest: shared.rest.clone().map(rest),
            ..shared.clone()
        }
    }
}

pub fn parse_count(text: &str) -> Result<usize, String> {
    match text.trim().parse() {
        Ok(count @ (1 | 3 | MOST)) => Ok(count),
        Ok(2) => Err("two controllers cannot work: neither could tell the other's death from a cut link, so losing \
                      either would stop both; give 1, 3 or 5"
            .into()),
        _ => Err("give 1, 3 or 5".into()),
    }
}

/// How many to run. A kept cluster needs those that have its store.
pub fn count(wanted: Option<usize>, place: &Place) -> anyhow::Result<usize> {
    let last = ControllerIndex::all(MOST).filter(|index| index.state_dir(place).exists()).last();
    let kept = last.map_or(1, |index| (index.0 + 1) | 1);
    let count = wanted.unwrap_or(kept);
    ensure!(
        count >= kept,
        "the cluster in this folder has {kept} controllers, and cannot start with fewer; leave out --controllers, or \
         choose another folder"
    );
    Ok(count)
}

/// Lets several controllers be used as one is: through one socket, and with one file to edit.
pub struct SharedAccess {
    socket: PathBuf,
    conf: PathBuf,
    /// The file of each, and the configuration with which it was started.
    files: Vec<(PathBuf, Config)>,
}

impl SharedAccess {
    pub fn new(shared: &Config, place: &Place) -> Self {
        let files =
            ControllerIndex::all(shared.controller.len()).map(|index| (index.conf(place), index.config(shared, place)));
        Self { socket: place.socket(), conf: place.conf(), files: files.collect() }
    }

    pub async fn run(self) {
        if let Err(error) = tokio::try_join!(self.point_socket_at_live_one(), self.copy_edits()) {
            crate::console::tell(format_args!("error: {error:#}"));
        }
    }

    /// Keeps the commands' socket a link to that of the first controller that answers.
    async fn point_socket_at_live_one(&self) -> anyhow::Result<()> {
        let sockets = self.files.iter().map(|(_, own)| own.run_dir.join("controller.sock"));
        let clients: Vec<(Client, PathBuf)> = sockets.map(|socket| (Client::at(&socket), socket)).collect();
        loop {
            for (client, socket) in &clients {
                if let Ok(Ok(_)) = tokio::time::timeout(PATIENCE, client.controllers().list(pb::Empty {})).await {
                    if !fs::read_link(&self.socket).is_ok_and(|target| target == *socket) {
                        replace(&self.socket, |draft| std::os::unix::fs::symlink(socket, draft))?;
                    }
                    break;
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// The user edits the first controller's file, and a reload may take any controller's.
    async fn copy_edits(&self) -> anyhow::Result<()> {
        let mut last = fs::read(&self.conf).ok();
        loop {
            tokio::time::sleep(POLL).await;
            let Some(bytes) = fs::read(&self.conf).ok().filter(|bytes| Some(bytes) != last.as_ref()) else { continue };
            let loaded = muster_conf::load(&self.conf);
            for (file, own) in &self.files[1..] {
                // A mistake is copied too, so that any controller refuses the reload.
                let copy = loaded.as_ref().map_or_else(
                    |_| bytes.clone(),
                    |loaded| muster_conf::to_toml(&loaded.config.clone().with_host_keys_of(own)).into(),
                );
                replace(file, |draft| fs::write(draft, &copy))?;
            }
            last = Some(bytes);
        }
    }
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> anyhow::Result<()> {
    let draft = path.with_extension("draft");
    make(&draft).and_then(|()| fs::rename(&draft, path)).with_context(|| format!("cannot write {}", path.display()))
}

/// Several controllers start from the configuration in their store, and this run's may be another.
pub async fn reload(client: &Client) -> anyhow::Result<()> {
    match client.call(&pb::Empty {}, async |mut control, empty| control.reconfigure(empty).await).await {
        Ok(_) => Ok(()),
        Err(status) => bail!("the controllers do not take this configuration: {}", status.message()),
    }
}

/// What one controller knows of them all. Empty if it does not answer.
pub async fn roles(client: &Client) -> Vec<(ControllerIndex, ControllerRole)> {
    let Ok(Ok(list)) = tokio::time::timeout(PATIENCE, client.controllers().list(pb::Empty {})).await else {
        return Vec::new();
    };
    let index = |name: &str| ControllerIndex::all(MOST).find(|index| index.address().to_string() == name);
    list.get_ref().controllers.iter().filter_map(|info| Some((index(&info.name)?, info.role()))).collect()
}

/// The names of those of the first `count` that have no vote yet.
pub async fn without_vote(client: &Client, count: usize) -> Vec<String> {
    let roles = roles(client).await;
    let votes = |index: ControllerIndex| {
        [ControllerRole::Leader, ControllerRole::Standby].iter().any(|role| roles.contains(&(index, *role)))
    };
    ControllerIndex::all(count).filter(|index| !votes(*index)).map(ControllerIndex::name).collect()
}

/// Waits a moment for a leader to see that the standbys have stopped. It would wait longer for one to take over.
pub async fn await_no_standby(leader: &Client) {
    let waiting = async {
        while roles(leader).await.iter().any(|(_, role)| *role == ControllerRole::Standby) {
            tokio::time::sleep(POLL).await;
        }
    };
    let _ = tokio::time::timeout(PATIENCE, waiting).await;
}
