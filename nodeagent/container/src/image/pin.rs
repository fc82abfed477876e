//! A tag is resolved once for a job, and the controller keeps the digest for all its nodes, steps and attempts.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use muster_proto::client::Client;
use muster_proto::pb;
use muster_slurm::container::{RegistryImage, is_digest};
use tokio::runtime::Handle;

/// How long the other nodes wait for the first to resolve it. Each then tries itself, and so learns why it cannot be done.
const PATIENCE: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub fn digest_for_job(
    runtime: &Handle,
    setup: &pb::ContainerSetup,
    socket: &Path,
    image: &RegistryImage,
    resolve: impl FnOnce() -> Result<String>,
) -> Result<String> {
    let client = runtime.block_on(async { Client::at(socket).with_patience(Duration::MAX) });
    let pin = |digest: Option<String>| {
        let request = pb::PinImageRequest { job: setup.job, image: image.to_string(), digest };
        let reply =
            runtime.block_on(client.call(&request, async |mut control, request| control.pin_image(request).await));
        reply.map(|reply| reply.digest).map_err(|status| anyhow!("{}", status.message()))
    };

    let began = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(digest) = pin(None)? {
            return Ok(digest);
        }
        if setup.is_first_node || began.elapsed() > PATIENCE {
            break;
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    let found = resolve()?;
    ensure!(is_digest(&found), "the registry gives it a digest that is not one of SHA-256");
    Ok(pin(Some(found.clone()))?.unwrap_or(found))
}
