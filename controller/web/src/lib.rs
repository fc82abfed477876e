//! The status page and `/metrics`.
//!
//! This is one more client of the controller's socket, on a thread of its own, so it can never hold up
//! scheduling. It only reads, and never asks for a script or an environment.

mod cache;
mod hosts;
mod jobs;
mod metrics;
mod node_state;
mod page;
mod routes;
mod source;
mod views;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;

pub use metrics::{Call, Metrics, Outcome};

/// Anybody on the host can connect, and must not use up the controller's memory or descriptors. Further callers wait.
const MAX_CONNECTIONS: usize = 128;
const LONGEST_CONNECTION: Duration = Duration::from_secs(60);

/// Serves until the process ends. `socket` is the controller's, and need not exist yet. `hosts` are the names to which
/// the page answers beside this host's own.
pub fn spawn(listen: SocketAddr, hosts: Vec<String>, socket: &Path, metrics: Metrics) -> io::Result<()> {
    let listener = TcpListener::bind(listen).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot serve the status page at {listen}; change web.listen: {error}"))
    })?;
    listener.set_nonblocking(true)?;
    let runtime = muster_proto::client::runtime()?;
    let socket = socket.to_owned();
    let serve = async move {
        let source = Arc::new(source::Source::new(&socket));
        let routes = routes::router(source, metrics, hosts::Hosts::new(hosts));
        accept(listener, routes).await
    };
    std::thread::Builder::new().name("web".into()).spawn(move || {
        if let Err(error) = runtime.block_on(serve) {
            tracing::error!("the status page has stopped: {error}");
        }
    })?;
    tracing::info!("status page at http://{listen}/");
    Ok(())
}

async fn accept(listener: TcpListener, routes: axum::Router) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(LONGEST_CONNECTION, connection).await;
            drop(place);
        });
    }
    Ok(())
}
