//! `muster token` on the head node, and `muster join` on the new one.

use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use muster_conf::Config;
use muster_model::{Span, Timestamp};
use muster_proto::tls::ClusterKey;
use muster_proto::token;
use nix::unistd::{AccessFlags, access};

use super::{load_with_key, print, services, short_host_name};

pub const USUAL_VALIDITY: Span = Span::from_mins(60);

#[derive(clap::Args)]
pub struct TokenOptions {
    /// For how long hosts can join with it
    #[arg(long, value_name = "TIME", default_value_t = USUAL_VALIDITY)]
    valid: Span,
}

#[derive(clap::Args)]
pub struct Options {
    /// As printed by `muster init` or `muster token`
    #[arg(env = "MUSTER_JOIN_TOKEN", hide_env_values = true)]
    token: String,
    /// This node's name; by default, its short host name
    #[arg(long)]
    name: Option<String>,
    /// Enrol, but do not start musterd
    #[arg(long)]
    no_start: bool,
}

pub fn token(options: &TokenOptions) -> anyhow::Result<()> {
    let (config, key) = load_with_key(&muster_conf::default_path())?;
    print(command(&config, &key, options.valid))
}

pub fn command(config: &Config, key: &ClusterKey, valid: Span) -> String {
    let now = Timestamp(jiff::Timestamp::try_from(SystemTime::now()).unwrap_or_default().as_millisecond());
    format!("muster join {}", token::for_join(key, &config.controller, config.port, now + valid))
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let conf = muster_conf::default_path();
    if conf.exists() {
        bail!(
            "this host has a configuration of its own, {}, which musterd would use; if the key is beside it, just start \
             musterd, and otherwise remove it to join",
            conf.display()
        );
    }
    let folder = std::path::absolute(&conf)?.with_file_name("");
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}; run this as root", folder.display()))?;
    ensure!(access(&folder, AccessFlags::W_OK).is_ok(), "cannot write in {}; run this as root", folder.display());
    let name = options.name.map_or_else(short_host_name, Ok)?;
    let enrolled = token::enrol(&options.token, &name).await?;
    enrolled.save(&folder)?;
    print(format_args!("Joined the cluster at {} as {}.", enrolled.host, enrolled.node))?;
    services::start(&["musterd"], !options.no_start).map(drop)
}
