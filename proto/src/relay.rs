//! Passing a command's call on to the controller that leads, as agents and standbys do.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame};
use hyper::{HeaderMap, Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use crate::tls;

/// The caller, as the kernel of the relay's host names them.
pub const UID_HEADER: &str = "muster-uid";
pub const GID_HEADER: &str = "muster-gid";
/// In the answer to an agent's `Attach`: the controllers, with commas between them.
pub const CONTROLLERS_HEADER: &str = "muster-controllers";

/// What a caller that stops reading can make the relay hold for each call.
const CALL_WINDOW_BYTES: u32 = 64 << 10;
/// As large as HTTP/2 allows, so that such callers hold up nobody else.
const SHARED_WINDOW_BYTES: u32 = i32::MAX.unsigned_abs();
/// While calls are open. TCP alone would notice a lost connection minutes after the link is back, and by then the
/// controller has taken the `srun`s and `salloc`s of this host for gone.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

type Moved = Pin<Box<dyn Future<Output = ()> + Send>>;

/// One connection for the calls of all of a host's users. It is made at the first call.
pub fn channel(controller: Endpoint) -> Channel {
    controller
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(SHARED_WINDOW_BYTES)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .connect_lazy()
}

/// Inserting replaces every value that the caller gave.
pub fn vouch<B>(request: &mut Request<B>, uid: u32, gid: u32) {
    request.headers_mut().insert(UID_HEADER, uid.into());
    request.headers_mut().insert(GID_HEADER, gid.into());
}

/// One call on its way through.
pub struct Relay {
    /// What messages call the relay.
    pub name: &'static str,
    pub controller: Channel,
    /// Resolves when another controller leads. A frozen or cut-off one would never answer, so the call then ends.
    pub moved: Moved,
    /// Kept until the caller has read the answer.
    pub place: Arc<dyn Any + Send + Sync>,
}

impl Relay {
    pub async fn forward(self, request: Request<Body>) -> Response<Body> {
        let Self { name, controller, mut moved, place } = self;
        tokio::select! {
            biased;
            answer = controller.oneshot(request) => match answer {
                Ok(response) => response.map(|body| Body::new(Relayed { name, body, moved: Some(moved), place })),
                Err(error) => away(name, &error).into_http(),
            },
            () = &mut moved => has_moved().into_http(),
        }
    }
}

fn away(name: &str, error: &(dyn std::error::Error + 'static)) -> Status {
    Status::unavailable(format!("{name} cannot reach the controller: {}", tls::explain(error)))
}

fn has_moved() -> Status {
    Status::unavailable("the controllers' leader has changed")
}

/// An answer that, if it breaks off, ends in a status that tells the caller to try again.
struct Relayed {
    name: &'static str,
    body: Body,
    /// `None` once it has resolved.
    moved: Option<Moved>,
    place: Arc<dyn Any + Send + Sync>,
}

/// The connection keeps a frame after the answer has ended, until the caller reads it.
struct Unsent {
    data: Bytes,
    _place: Arc<dyn Any + Send + Sync>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl HttpBody for Relayed {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let ending = match Pin::new(&mut self.body).poll_frame(context) {
            Poll::Ready(Some(Ok(frame))) => {
                let counted = |data| Bytes::from_owner(Unsent { data, _place: self.place.clone() });
                return Poll::Ready(Some(Ok(frame.map_data(counted))));
            }
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Ready(Some(Err(broken))) => away(self.name, &broken),
            Poll::Pending => {
                let Some(moved) = &mut self.moved else { return Poll::Ready(None) };
                ready!(moved.as_mut().poll(context));
                self.moved = None;
                has_moved()
            }
        };
        self.body = Body::empty();
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(ending.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
