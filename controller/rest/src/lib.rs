//! Slurm's REST API, and its tokens.
//!
//! This is a client of the `Control` service within the controller's own process, on threads of its own. It finds out who
//! is calling and translates; what they may do is decided where it is for a command.

mod admission;
mod call;
mod exchange;
mod heading;
mod input;
mod openapi;
mod problem;
mod reply;
mod routes;
mod schema;
mod server;
mod tokens;
mod watched;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use muster_conf::Rest;
use muster_proto::pb;
use tonic::body::Body;

pub use self::tokens::{KeyState, SigningKey};

/// How long a client may take over a handshake, a request's head or its body, or to read the next piece of a reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Put on each call to the `Control` service. Nothing from outside the process can have it.
#[derive(Debug, Clone, Copy)]
pub struct TokenUser {
    pub uid: u32,
    pub gid: u32,
}

pub type ControlService = tower::util::BoxCloneSyncService<hyper::Request<Body>, hyper::Response<Body>, Infallible>;

/// What the API has of its controller.
pub struct Controller {
    /// It leads to the leader.
    pub control: ControlService,
    pub list_controllers: Box<dyn Fn() -> pb::ControllerList + Send + Sync>,
    pub key: tokio::sync::watch::Receiver<KeyState>,
}

/// Serves until the process ends.
pub fn spawn(config: &Rest, controller: Controller) -> anyhow::Result<()> {
    let server = server::Server::bind(config)?;
    let verifier = tokens::Verifier::new(config, controller.key.clone())?;
    let api = Arc::new(exchange::Api::new(controller, verifier, config.requests_per_second));
    let runtime = muster_proto::client::runtime()?;
    let serve = move || {
        let Err(error) = runtime.block_on(server.run(api));
        tracing::error!("the REST API has stopped: {error}");
    };
    std::thread::Builder::new().name("rest".into()).spawn(serve).context("cannot start a thread")?;
    tracing::info!("REST API at {}", config.url());
    Ok(())
}
