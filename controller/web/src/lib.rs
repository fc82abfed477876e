//! The status page and `/metrics`.
//!
//! This is one more client of the controller's socket, on a thread of its own, so it can never hold up
//! scheduling. It only reads, and never asks for a script or an environment.

mod history;
mod metrics;
mod queue;
mod routes;
mod source;
mod status;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

pub use metrics::{Call, Metrics, Outcome};

/// Serves until the process ends. `socket` is the controller's, and need not exist yet.
pub fn spawn(listen: SocketAddr, socket: &Path, metrics: Metrics) -> io::Result<()> {
    let listener = TcpListener::bind(listen).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot serve the status page at {listen}; change web.listen: {error}"))
    })?;
    listener.set_nonblocking(true)?;
    let (runtime, socket) = (muster_proto::client::runtime()?, socket.to_owned());
    let serve = async move {
        let source = Arc::new(source::Source::new(&socket));
        tokio::spawn(Arc::clone(&source).keep_history());
        let routes = routes::router(source, metrics, listen.ip().is_loopback());
        axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
    };
    std::thread::Builder::new().name("web".into()).spawn(move || {
        if let Err(error) = runtime.block_on(serve) {
            tracing::error!("the status page has stopped: {error}");
        }
    })?;
    tracing::info!("status page at http://{listen}/");
    Ok(())
}
