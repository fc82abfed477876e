//! Writing a reply. A short one goes out whole, and a long one in pieces, no faster than the client reads them.

use std::io::{self, Write};

use bytes::Bytes;
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Response, StatusCode};
use muster_frontend::json::documents::{Document, Warning};
use muster_slurm::errors;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use crate::CLIENT_TIMEOUT;
use crate::call::Call;
use crate::heading::Heading;
use crate::problem::Problem;

const PIECE_BYTES: usize = 64 << 10;

type Piece = io::Result<Frame<Bytes>>;
pub type ReplyBody = Either<Full<Bytes>, StreamBody<ReceiverStream<Piece>>>;

pub fn whole(status: StatusCode, body: Bytes) -> Response<ReplyBody> {
    respond(status, Either::Left(Full::new(body)))
}

fn respond(status: StatusCode, body: ReplyBody) -> Response<ReplyBody> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let for_status = match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    let always = [
        (header::CONTENT_TYPE, "application/json"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let headers = always.into_iter().chain(for_status);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// It has the keys of the route's usual reply, since typed clients read it as one.
pub fn refusal(heading: &Heading, problem: Problem, warnings: Vec<Warning>) -> Response<ReplyBody> {
    let status = problem.status;
    let subject = (heading.blank_reply)();
    let document = Document { subject, meta: heading.meta(), errors: vec![problem.into()], warnings };
    whole(status, serde_json::to_vec(&document).unwrap_or_default().into())
}

pub fn wrong_method(heading: &Heading, allowed: &[Method]) -> Response<ReplyBody> {
    let allowed = allowed.iter().map(Method::as_str).collect::<Vec<_>>().join(", ");
    let problem =
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, errors::INVALID_QUERY, format!("this route takes {allowed}"));
    let mut response = refusal(heading, problem, Vec::new());
    response.headers_mut().extend(allowed.parse().ok().map(|allowed| (header::ALLOW, allowed)));
    response
}

/// Where a request's own thread puts the reply.
pub struct Outlet {
    /// Until the head has gone.
    head: Option<oneshot::Sender<Response<ReplyBody>>>,
    pieces: Option<mpsc::Sender<Piece>>,
    buffer: Vec<u8>,
    runtime: Handle,
}

impl Outlet {
    pub fn new(runtime: Handle) -> (Self, oneshot::Receiver<Response<ReplyBody>>) {
        let (head, response) = oneshot::channel();
        (Self { head: Some(head), pieces: None, buffer: Vec::new(), runtime }, response)
    }

    pub fn send(mut self, call: &Call, subject: impl Serialize) {
        let (errors, warnings) = call.remarks();
        let document = Document { subject, meta: call.heading.meta(), errors, warnings };
        if let Err(error) = serde_json::to_writer(&mut self, &document) {
            return self.refuse(call, Problem::unavailable(format!("the list is not complete: {error}")));
        }
        self.buffer.push(b'\n');
        match self.head.take() {
            Some(head) => drop(head.send(whole(StatusCode::OK, self.buffer.into()))),
            None if self.flush().is_err() => self.break_off(),
            None => {}
        }
    }

    pub fn refuse(mut self, call: &Call, problem: Problem) {
        match self.head.take() {
            Some(head) => drop(head.send(refusal(&call.heading, problem, call.remarks().1))),
            None => self.break_off(),
        }
    }

    /// The connection ends without the last chunk, so that no client takes a part of a list for the whole.
    fn break_off(self) {
        if let Some(pieces) = self.pieces {
            self.runtime.spawn(async move { pieces.send(Err(io::ErrorKind::Interrupted.into())).await });
        }
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() < PIECE_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(head) = self.head.take() {
            let (pieces, receiver) = mpsc::channel(1);
            self.pieces = Some(pieces);
            let _ = head.send(respond(StatusCode::OK, Either::Right(StreamBody::new(receiver.into()))));
        }
        let piece = std::mem::replace(&mut self.buffer, Vec::with_capacity(PIECE_BYTES + 1024));
        let pieces = self.pieces.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        let sending = pieces.send_timeout(Ok(Frame::data(piece.into())), CLIENT_TIMEOUT);
        self.runtime.block_on(sending).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
