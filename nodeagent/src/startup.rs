//! What the agent must know before it can call the controller: who it is, where that is, and its own folders.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use muster_conf::{Config, Controllers};
use muster_proto::tls::{ClusterKey, Credentials, Identity};
use muster_proto::token::{self, Enrolled, Token};
use nix::unistd::{Pid, getppid};
use tokio::signal::unix::{SignalKind, signal};
use tracing::warn;

use crate::{Options, spool};

/// How often a trial agent looks whether the process that started it is still there.
const PARENT_CHECK: Duration = Duration::from_secs(1);

pub struct Startup {
    pub node: String,
    pub controllers: Vec<String>,
    pub port: u16,
    pub credentials: Credentials,
    pub spool_dir: PathBuf,
    pub run_dir: PathBuf,
    pub trial: bool,
}

impl Startup {
    pub async fn load(options: Options) -> Result<Self> {
        let name = options.name.clone().map_or_else(short_host_name, Ok)?;
        let conf = options.conf.clone().filter(|path| !path.as_os_str().is_empty());
        let is_given = |text: &String| !text.trim().is_empty();
        let token = match (options.join.clone().filter(is_given), std::env::var(token::VARIABLE).ok().filter(is_given))
        {
            (Some(argument), _) => Some(Token::parse(&argument, true)?),
            (None, Some(variable)) => Some(Token::parse(&variable, false)?),
            (None, None) => None,
        };
        let path = conf.clone().unwrap_or_else(muster_conf::default_path);
        let defaults = Config::default();
        let spool_dir = options.spool_dir.clone().unwrap_or_else(|| defaults.spool_dir.clone());
        let enrolled = match token {
            Some(token) => Some(enrol_once(&token, &name, &folder(&spool_dir, &name)?).await?),
            None if path.exists() => None,
            None => match Enrolled::load(path.parent().unwrap_or(Path::new("/")))? {
                None if conf.is_none() => Enrolled::load(&folder(&spool_dir, &name)?)?,
                found => found,
            },
        };
        let (node, credentials, config) = match enrolled {
            Some(Enrolled { node, hosts, port, credentials }) => {
                (node, credentials, Config { controller: Controllers(hosts), port, ..defaults })
            }
            None => {
                let config = muster_conf::load(&path)?.config;
                let key = ClusterKey::load(config.key_file.as_deref().context("the configuration names no key")?)?;
                (name.clone(), key.credentials(&Identity::Node(name.clone()))?, config)
            }
        };
        let run_dir = folder(options.run_dir.as_ref().unwrap_or(&config.run_dir), &name)?;
        let spool_dir = match &options.spool_dir {
            Some(given) => folder(given, &name)?,
            None => spool::choose(folder(&config.spool_dir, &name)?, &run_dir.join(format!("{name}.spool"))),
        };
        Ok(Self {
            spool_dir,
            run_dir,
            node,
            controllers: config.controller.0,
            port: config.port,
            credentials,
            trial: options.trial,
        })
    }

    pub fn socket(&self) -> PathBuf {
        self.run_dir.join("agent.sock")
    }
}

fn short_host_name() -> Result<String> {
    let name = nix::unistd::gethostname().context("cannot read the host name; give --name")?;
    Ok(name.to_string_lossy().split('.').next().unwrap_or_default().into())
}

pub fn folder(pattern: &Path, node: &str) -> Result<PathBuf> {
    let path = pattern.to_str().map_or_else(|| pattern.into(), |text| PathBuf::from(text.replace("%n", node)));
    std::path::absolute(&path).with_context(|| format!("{} cannot be a folder", path.display()))
}

/// A restart with the same token uses what that gave the first time: it may have expired, and the controller may be away.
async fn enrol_once(token: &Token, name: &str, spool_dir: &Path) -> Result<Enrolled> {
    let used = spool_dir.join("enrolled-with");
    let mark = token.mark().as_bytes();
    if std::fs::read(&used).is_ok_and(|last| last == mark)
        && let Some(enrolled) = Enrolled::load(spool_dir)?
    {
        return Ok(enrolled);
    }
    let mut pause = crate::pause::Pause::default();
    loop {
        match token.enrol(name, spool_dir).await {
            Ok(enrolled) => {
                std::fs::write(&used, mark).with_context(|| format!("cannot write {}", used.display()))?;
                return Ok(enrolled);
            }
            Err(error) if error.is_transient() && pause.is_first() => warn!("{error}; trying again"),
            Err(error) if error.is_transient() => {}
            Err(error) => return Err(error.into()),
        }
        pause.wait().await;
    }
}

/// Resolves on SIGTERM or SIGINT, and for a trial also when the parent has gone.
pub fn stop_request(trial: bool) -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let parent = getppid();
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv(), if trial => {}
            () = orphaned(parent), if trial => {}
        }
    })
}

async fn orphaned(parent: Pid) {
    while getppid() == parent {
        tokio::time::sleep(PARENT_CHECK).await;
    }
}
