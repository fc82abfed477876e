//! The node's local socket: passes commands' calls on to the controller, with the caller's identity from the kernel.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use muster_proto::places::Places;
use muster_proto::relay::{self, Relay};
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tonic::Status;
use tonic::body::Body;

use crate::controllers::Route;

type Routes = watch::Receiver<Route>;

const SERVICE: &str = "/muster.v1.Control/";
const LIST_CONTROLLERS: &str = "/muster.v1.Controllers/List";
/// Each `srun` holds one, and a job may run one on every core.
const MAX_CONNECTIONS_PER_USER: usize = 2048;
/// Connections beyond those, which are told why they are refused. Any further ones are just closed.
const MAX_REFUSALS_PER_USER: usize = 64;
const MAX_CALLS_PER_CONNECTION: u32 = 8;
/// An `srun` has two at most.
const MAX_CALLS_PER_USER: usize = 2 * MAX_CONNECTIONS_PER_USER;
/// With the relay's window, what a caller that stops reading can make the agent hold for each call.
const SEND_BUFFER_BYTES: usize = 16 << 10;
/// What the requests on one connection can make it hold while the controller is slow to read.
const REQUEST_WINDOW_BYTES: u32 = 64 << 10;

/// The socket is replaced in one step and outlives the agent, because commands wait for a daemon only if it is there.
pub fn serve(socket: &Path, routes: Routes) -> anyhow::Result<()> {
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
    tokio::spawn(accept(listener, routes));
    Ok(())
}

async fn accept(listener: UnixListener, routes: Routes) {
    let connections = Places::default();
    let refusals = Places::default();
    let calls = Arc::new(Places::default());
    loop {
        match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((caller, stream)) => {
                if let Some(place) = connections.take(caller.uid(), MAX_CONNECTIONS_PER_USER) {
                    tokio::spawn(serve_connection(stream, caller, Some(routes.clone()), calls.clone(), place));
                } else if let Some(place) = refusals.take(caller.uid(), MAX_REFUSALS_PER_USER) {
                    tokio::spawn(serve_connection(stream, caller, None, calls.clone(), place));
                }
            }
            // Out of descriptors, most likely.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Without `routes`, each call is refused.
async fn serve_connection(
    stream: UnixStream,
    caller: UCred,
    routes: Option<Routes>,
    calls: Arc<Places<u32>>,
    _place: OwnedSemaphorePermit,
) {
    let service = hyper::service::service_fn(move |request| {
        forward(request, caller, routes.clone(), calls.take(caller.uid(), MAX_CALLS_PER_USER))
    });
    let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    server
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .initial_connection_window_size(REQUEST_WINDOW_BYTES)
        .auto_date_header(false);
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

async fn forward(
    mut request: Request<Incoming>,
    caller: UCred,
    routes: Option<Routes>,
    place: Option<OwnedSemaphorePermit>,
) -> Result<Response<Body>, Infallible> {
    let Some(mut routes) = routes else {
        let refusal = format!("you have {MAX_CONNECTIONS_PER_USER} commands running on this node, which is the limit");
        return Ok(Status::resource_exhausted(refusal).into_http());
    };
    let Some(place) = place else {
        let refusal = format!("you have {MAX_CALLS_PER_USER} calls open on this node, which is the limit");
        return Ok(Status::resource_exhausted(refusal).into_http());
    };
    // The node's certificate opens more than this, and none of that is for its users.
    let path = request.uri().path();
    let is_method = |method: &str| method.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !path.strip_prefix(SERVICE).is_some_and(is_method) && path != LIST_CONTROLLERS {
        return Ok(Status::unimplemented("this socket serves only muster.v1.Control").into_http());
    }
    relay::vouch(&mut request, caller.uid(), caller.gid());
    let controller = routes.borrow_and_update().channel.clone();
    let moved = Box::pin(async move { drop(routes.changed().await) });
    Ok(Relay { name: "this node's agent", controller, moved, place: Arc::new(place) }
        .forward(request.map(Body::new))
        .await)
}
