//! Blocking calls to the controller, for commands that ask and then print.

use std::time::Duration;

use muster_proto::client::{self, Client, Control};
use muster_proto::pb;
use tokio::runtime::Runtime;
use tonic::{Response, Status, Streaming};

use super::failure::{Failure, Result};

/// Must not be made or used inside a runtime.
pub struct Controller {
    pub client: Client,
    pub runtime: Runtime,
}

impl Controller {
    pub fn connect() -> Result<Self> {
        let runtime = client::runtime().map_err(|cause| Failure::new(format!("cannot start: {cause}")))?;
        let client = runtime.block_on(async { Client::new() })?;
        Ok(Self { client, runtime })
    }

    pub fn with_patience(self, patience: Duration) -> Self {
        Self { client: self.client.with_patience(patience), ..self }
    }

    pub fn call<Q: Clone, T, F>(&self, request: &Q, rpc: impl Fn(Control, Q) -> F) -> std::result::Result<T, Status>
    where
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        self.runtime.block_on(self.client.call(request, rpc))
    }

    /// All of a stream that ends by itself.
    pub fn collect<Q: Clone, T, F>(
        &self,
        request: &Q,
        rpc: impl Fn(Control, Q) -> F,
    ) -> std::result::Result<Vec<T>, Status>
    where
        F: Future<Output = std::result::Result<Response<Streaming<T>>, Status>>,
    {
        self.runtime.block_on(self.client.collect(request, rpc))
    }

    pub fn ping(&self) -> Result<pb::Pong> {
        Ok(self.call(&pb::Empty {}, async |mut control, request| control.ping(request).await)?)
    }
}

/// For `--clusters`: the list may name only this cluster, or `all`.
pub fn require_own_cluster(list: &str) -> Result {
    let mut names =
        list.split(',').filter(|name| !["all", "-1", ""].contains(&name.to_lowercase().as_str())).peekable();
    if names.peek().is_none() {
        return Ok(());
    }
    let own = Controller::connect()?.ping()?.cluster;
    match names.find(|name| !name.eq_ignore_ascii_case(&own)) {
        Some(other) => {
            Err(Failure::new(format!("No cluster '{other}' known: this one is {own}, and reaches no other")))
        }
        None => Ok(()),
    }
}
