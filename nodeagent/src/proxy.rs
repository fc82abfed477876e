//! The node's local socket: passes commands' calls on to the controller, with the caller's identity from the kernel.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, Incoming};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use muster_proto::tls;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tonic::Status;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

const SERVICE: &str = "/muster.v1.Control/";
/// Each `srun` holds one, and a job may run one on every core.
const MAX_CONNECTIONS_PER_USER: usize = 2048;
/// Connections beyond those, which are told why they are refused. Any further ones are just closed.
const MAX_REFUSALS_PER_USER: usize = 64;
const MAX_CALLS_PER_CONNECTION: u32 = 8;
/// What a caller that stops reading can make the agent hold, for each call.
const CALL_WINDOW_BYTES: u32 = 128 << 10;
/// As large as HTTP/2 allows, so that such callers hold up nobody else.
const SHARED_WINDOW_BYTES: u32 = i32::MAX.unsigned_abs();
/// While calls are open. TCP alone would notice a lost connection minutes after the link is back, and by then the
/// controller has taken the `srun`s and `salloc`s of this host for gone.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// The socket is replaced in one step and outlives the agent, because commands wait for a daemon only if it is there.
pub fn serve(socket: &Path, controller: Endpoint) -> anyhow::Result<()> {
    let listen = || {
        socket.parent().map_or(Ok(()), fs::create_dir_all)?;
        let fresh = socket.with_extension("new");
        let _ = fs::remove_file(&fresh);
        let listener = UnixListener::bind(&fresh)?;
        fs::set_permissions(&fresh, Permissions::from_mode(0o666))?;
        fs::rename(&fresh, socket).map(|()| listener)
    };
    let listener = listen().with_context(|| {
        format!("cannot listen at {}; run_dir or --run-dir can name another folder", socket.display())
    })?;
    let controller = controller
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(SHARED_WINDOW_BYTES)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    tokio::spawn(accept(listener, controller.connect_lazy()));
    Ok(())
}

async fn accept(listener: UnixListener, controller: Channel) {
    // Each connection holds a reference to its user's token.
    let mut tokens: HashMap<u32, Arc<()>> = HashMap::new();
    loop {
        match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((caller, stream)) => {
                tokens.retain(|_, token| Arc::strong_count(token) > 1);
                let token = tokens.entry(caller.uid()).or_default();
                let open = Arc::strong_count(token);
                if open <= MAX_CONNECTIONS_PER_USER + MAX_REFUSALS_PER_USER {
                    let controller = (open <= MAX_CONNECTIONS_PER_USER).then(|| controller.clone());
                    tokio::spawn(converse(stream, caller, controller, token.clone()));
                }
            }
            // Out of descriptors, most likely.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(stream: UnixStream, caller: UCred, controller: Option<Channel>, _token: Arc<()>) {
    let service = hyper::service::service_fn(move |request| forward(request, caller, controller.clone()));
    let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    server
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .max_send_buf_size(CALL_WINDOW_BYTES as usize)
        .auto_date_header(false);
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

async fn forward(
    mut request: Request<Incoming>,
    caller: UCred,
    controller: Option<Channel>,
) -> Result<Response<Body>, Infallible> {
    let Some(controller) = controller else {
        let refusal = format!("you have {MAX_CONNECTIONS_PER_USER} commands running on this node, which is the limit");
        return Ok(Status::resource_exhausted(refusal).into_http());
    };
    // The node's certificate opens more than this, and none of that is for its users.
    if !request
        .uri()
        .path()
        .strip_prefix(SERVICE)
        .is_some_and(|method| method.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    {
        return Ok(Status::unimplemented("this socket serves only muster.v1.Control").into_http());
    }
    // Inserting replaces every value that the caller gave.
    request.headers_mut().insert("muster-uid", caller.uid().into());
    request.headers_mut().insert("muster-gid", caller.gid().into());
    Ok(match controller.oneshot(request.map(Body::new)).await {
        Ok(response) => response.map(|body| Body::new(Relayed(body))),
        Err(error) => away(&error).into_http(),
    })
}

fn away(error: &(dyn std::error::Error + 'static)) -> Status {
    Status::unavailable(format!("this node's agent cannot reach the controller: {}", tls::explain(error)))
}

/// An answer that, if it breaks off, ends in a status that tells the caller to try again.
struct Relayed(Body);

impl HttpBody for Relayed {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        match std::task::ready!(Pin::new(&mut self.0).poll_frame(context)) {
            Some(Err(broken)) => {
                let mut trailers = HeaderMap::new();
                Poll::Ready(Some(away(&broken).add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
            }
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}
