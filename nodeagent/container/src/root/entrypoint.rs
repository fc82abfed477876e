//! An image's entrypoint runs once, before the tasks, with a command that only writes down its variables.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use muster_slurm::variables::{Environment, is_of_job};
use nix::unistd::geteuid;

use super::OWN_FOLDER;
use crate::{job_variables, seccomp};

/// Of its hidden output, shown if it fails.
const LAST_WORDS_BYTES: usize = 600;

/// The thread must be in the container. Returns the variables that the entrypoint has handed on.
pub fn run(entrypoint: &[String], environment: &Environment, shows_output: bool) -> Result<Environment> {
    let [record, log] = ["environment", "entrypoint.log"].map(|name| Path::new(OWN_FOLDER).join(name));
    let output = if shows_output { io::stderr().as_fd().try_clone_to_owned()?.into() } else { File::create(&log)? };
    if geteuid().is_root() {
        seccomp::pretend_to_change_ids()?;
    }
    let mut command = Command::new(&entrypoint[0]);
    command.args(&entrypoint[1..]).args(["/bin/sh", "-c", "cat /proc/$$/environ >\"$0\""]).arg(&record);
    let of_job = job_variables::all().iter().filter(|(name, _)| is_of_job(name.as_encoded_bytes()));
    command.env_clear().envs(environment.pairs()).envs(of_job);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let status = command.status().with_context(|| format!("cannot run the image's entrypoint, {}", entrypoint[0]))?;

    let Some(recorded) = fs::read(&record).ok().filter(|_| status.success()) else {
        let words = fs::read(log).unwrap_or_default();
        let words = String::from_utf8_lossy(&words[words.len().saturating_sub(LAST_WORDS_BYTES)..]);
        let how = if status.success() { "does not run its arguments".into() } else { format!("has failed ({status})") };
        bail!("the image's entrypoint {how}; leave --container-entrypoint out, or mend it. {words}");
    };
    let mut handed_on: Environment = recorded.split(|&byte| byte == 0).filter(|entry| entry.contains(&b'=')).collect();
    for name in ["OLDPWD", "SHLVL", "_"] {
        handed_on.unset(name);
    }
    Ok(handed_on)
}
