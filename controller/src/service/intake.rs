//! Stands before the `Control` service. It holds each request to the limits before that is decoded, and charges the
//! request and its reply to the caller's allowance.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as HttpBody, Frame};
use hyper::{HeaderMap, Request, Response};
use muster_proto::MAX_MESSAGE_BYTES;
use muster_proto::limits::{self, CONTROL_REQUESTS, Excess, MAX_REQUEST_BYTES};
use muster_proto::pb::control_server::ControlServer;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;

use super::allowance::Charge;
use super::{Services, Shared};
use crate::runner::Handle;

/// What a call takes beside its messages.
const CALL_BYTES: usize = 8 << 10;
/// Before each message of gRPC: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

pub async fn serve(shared: Arc<Shared>, request: Request<Body>) -> Result<Response<Body>, Status> {
    let (head, body) = request.into_parts();
    let known = CONTROL_REQUESTS.iter().find(|(path, _)| *path == head.uri.path());
    let (_, schema) = known.ok_or_else(|| Status::unimplemented("this controller does not have that call"))?;
    let payers = shared.callers.payers(&tonic::Request::from_http(Request::from_parts(head.clone(), ())))?;
    let charge = Arc::new(shared.allowances.open(payers));
    charge.add(CALL_BYTES)?;

    let message = read_message(body, &charge).await?;
    charge.add(limits::check_encoded(schema, &message[PREFIX_BYTES..])?)?;

    let mut unanswered = Unanswered { engine: shared.engine.clone(), charge: Some(charge.clone()) };
    let mut control = ControlServer::new(Services(shared))
        .max_decoding_message_size(MAX_REQUEST_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let Ok(response) = control.call(Request::from_parts(head, Full::new(message))).await;
    unanswered.charge = None;
    Ok(response.map(|body| Body::new(Reply { body, charge, largest_frame: 0 })))
}

/// The one message of a request, with its prefix.
async fn read_message(mut body: Body, charge: &Charge) -> Result<Bytes, Status> {
    let mut message = Vec::new();
    let mut whole_length = None;
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame?.into_data() else { continue };
        message.extend_from_slice(&data);
        if whole_length.is_none()
            && let Some(&[_, length @ ..]) = message.first_chunk::<PREFIX_BYTES>()
        {
            let length = u32::from_be_bytes(length) as usize;
            limits::check_bytes("request", length, MAX_REQUEST_BYTES)?;
            // The decoder makes a copy.
            charge.add(2 * length)?;
            message.reserve_exact((PREFIX_BYTES + length).saturating_sub(message.len()));
            whole_length = Some(PREFIX_BYTES + length);
        }
        if whole_length.is_some_and(|length| message.len() > length) {
            break;
        }
    }
    if whole_length == Some(message.len()) { Ok(message.into()) } else { Err(Excess::Malformed.into()) }
}

/// A caller that hangs up may leave its request in the engine's queue, so its charge follows it there.
struct Unanswered {
    engine: Handle,
    charge: Option<Arc<Charge>>,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(charge) = self.charge.take() {
            self.engine.keep_in_queue(charge);
        }
    }
}

/// A stream is a frame or two ahead of its reader, so a reply is charged for its largest.
struct Reply {
    body: Body,
    charge: Arc<Charge>,
    largest_frame: usize,
}

impl HttpBody for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else { return Poll::Ready(None) };
        let data = match frame?.into_data() {
            Ok(data) => data,
            Err(trailers) => return Poll::Ready(Some(Ok(trailers))),
        };
        // A small reply is paid for already, so what has taken effect is always answered.
        let growth = data.len().saturating_sub(self.largest_frame.max(CALL_BYTES));
        if let Err(refusal) = self.charge.add(growth) {
            self.body = Body::empty();
            let mut trailers = HeaderMap::new();
            return Poll::Ready(Some(refusal.add_header(&mut trailers).map(|()| Frame::trailers(trailers))));
        }
        self.largest_frame = self.largest_frame.max(data.len());
        let unsent = Unsent { data, _charge: self.charge.clone() };
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(unsent)))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// The connection keeps a frame after the reply has ended, until the caller reads it.
struct Unsent {
    data: Bytes,
    _charge: Arc<Charge>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
