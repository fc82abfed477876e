//! The listener, with or without TLS.

mod connections;
mod tls;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use muster_conf::Rest;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use self::connections::Connections;
pub use self::connections::{Connection, InUse};
use crate::CLIENT_TIMEOUT;
use crate::exchange::Api;

const MAX_HEAD_BYTES: usize = 32 << 10;

pub struct Server {
    listener: std::net::TcpListener,
    tls: Option<watch::Receiver<Option<TlsAcceptor>>>,
}

impl Server {
    pub fn bind(config: &Rest) -> anyhow::Result<Self> {
        let listener = std::net::TcpListener::bind(config.listen)
            .with_context(|| format!("cannot serve the REST API at {}; change rest.listen", config.listen))?;
        listener.set_nonblocking(true)?;
        nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN)?;
        Ok(Self { listener, tls: tls::acceptor(config)? })
    }

    pub async fn run(self, api: Arc<Api>) -> io::Result<Infallible> {
        let listener = TcpListener::from_std(self.listener)?;
        let connections = Connections::default();
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                // Out of descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            };
            let tls = match self.tls.as_ref().map(|acceptor| acceptor.borrow().clone()) {
                // The certificate cannot be used.
                Some(None) => continue,
                tls => tls.flatten(),
            };
            let Some(connection) = connections.admit() else { continue };
            let serving = serve(stream, tls, peer, connection.clone(), api.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = connection.evicted() => {}
                    outcome = serving => if let Err(error) = outcome {
                        tracing::debug!("a REST connection from {peer} has failed: {error}");
                    },
                }
            });
        }
    }
}

async fn serve(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    peer: SocketAddr,
    connection: Arc<Connection>,
    api: Arc<Api>,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    // The kernel ends a connection whose peer reads nothing.
    setsockopt(&stream, sockopt::TcpUserTimeout, &(CLIENT_TIMEOUT.as_millis() as u32))?;
    match tls {
        Some(tls) => {
            speak(tokio::time::timeout(CLIENT_TIMEOUT, tls.accept(stream)).await??, peer, connection, api).await?
        }
        None => speak(stream, peer, connection, api).await?,
    }
    Ok(())
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    peer: SocketAddr,
    connection: Arc<Connection>,
    api: Arc<Api>,
) -> hyper::Result<()> {
    let service = service_fn(|request| {
        let answering = api.clone().answer(request, peer, connection.clone());
        async { Ok::<_, Infallible>(answering.await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(CLIENT_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    http.serve_connection(TokioIo::new(stream), service).await
}
