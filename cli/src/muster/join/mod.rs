//! `muster join`, on a new host.

mod controller;

use std::io::{BufRead, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use muster_proto::token::{self, Token};
use nix::unistd::{AccessFlags, access};

use crate::console::{print, tell};
use crate::setup::join_line::WITH_PDSH;
use crate::setup::{services, short_host_name};

const MAX_INPUT_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Options {
    /// Other users can read a token that is given here, so it is good only once. Leave it out, and it is read from
    /// MUSTER_JOIN_TOKEN or else from standard input
    token: Option<String>,
    /// This node's name; by default, its short host name
    #[arg(long)]
    name: Option<String>,
    /// With a controller's token: do not make this host a node as well
    #[arg(long)]
    no_jobs: bool,
    /// Enrol, but start nothing
    #[arg(long)]
    no_start: bool,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let token = match &options.token {
        Some(argument) => Token::parse(argument, true)?,
        None => Token::parse(&private_token()?, false)?,
    };
    let folder = match check_options(&options, &token).and_then(|()| enrolment_folder(&token)) {
        Ok(folder) => folder,
        Err(error) => {
            if token.spend().await {
                tell("the token was on the command line, and is now spent; `muster token` prints another");
            } else if options.token.is_some() {
                tell(
                    "warning: no controller took the token back, so it is NOT spent. Until it expires, whoever has read this \
                     command line can use it. Once a controller leads, run this again to spend it",
                );
            }
            return Err(error);
        }
    };
    if let Some(name) = token.controller() {
        return controller::join(&token, &name, &folder, &options).await;
    }
    let name = options.name.map_or_else(short_host_name, Ok)?;
    let enrolled = token.enrol(&name, &folder).await?;
    print(format_args!("Joined the cluster at {} as {}.", enrolled.hosts.join(", "), enrolled.node))?;
    services::start(&["musterd"], !options.no_start).map(drop)
}

fn check_options(options: &Options, token: &Token) -> anyhow::Result<()> {
    let Some(name) = token.controller() else {
        ensure!(!options.no_jobs, "--no-jobs goes with the token that `muster token --controller NAME` prints");
        return Ok(());
    };
    ensure!(
        options.token.is_none(),
        "a controller's token is never accepted from a command line, where others can read it; run \
         `muster token --controller {}`, and then its line as it is printed",
        name.escape_debug()
    );
    ensure!(options.name.is_none(), "a controller's host is known by its own name as a node too; leave out --name");
    Ok(())
}

fn private_token() -> anyhow::Result<String> {
    let mut text = std::env::var(token::VARIABLE).unwrap_or_default();
    if !text.trim().is_empty() {
        return Ok(text);
    }
    let mut input = std::io::stdin().lock().take(MAX_INPUT_BYTES);
    let read = if std::io::stdin().is_terminal() {
        tell("paste the line that `muster token` printed on the head node, and press Enter");
        input.read_line(&mut text)
    } else {
        input.read_to_string(&mut text)
    };
    read.context("cannot read the token from standard input")?;
    ensure!(
        !text.trim().is_empty(),
        "no token was given; run the line that `muster token` prints on the head node, or for many hosts, there: {WITH_PDSH}"
    );
    Ok(text)
}

fn enrolment_folder(token: &Token) -> anyhow::Result<PathBuf> {
    let conf = muster_conf::default_path();
    if conf.exists() && token.controller().is_some() {
        bail!(
            "this host has a configuration of its own, {}; if it lists the controllers and the key is beside it, just \
             start musterctld, and otherwise remove it to join",
            conf.display()
        );
    }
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
    Ok(folder)
}
