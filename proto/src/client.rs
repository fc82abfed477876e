//! How a command reaches the daemon on its own host.

use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status, Streaming};

use crate::MAX_MESSAGE_BYTES;
use crate::limits::{self, Described};
use crate::pb::control_client::ControlClient;
use crate::pb::controllers_client::ControllersClient;

/// Names the socket, in place of the usual ones.
pub const SOCKET_VARIABLE: &str = "MUSTER_SOCKET";
/// The seconds for which a command goes on trying while the controller is away.
pub const PATIENCE_VARIABLE: &str = "MUSTER_RETRY_SECONDS";

const USUAL_SOCKETS: [&str; 2] = ["/run/muster/controller.sock", "/run/muster/agent.sock"];
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);
/// A flow-control window so large that a long listing never waits for the reader's acknowledgement.
const WINDOW_BYTES: u32 = 16 << 20;
/// Slurm's phrase, which tools match on.
const UNREACHABLE: &str = "Unable to contact slurm controller (connect failure)";

/// The generated client, on which each call is made once.
pub type Control = ControlClient<Channel>;

/// A runtime on the calling thread, which costs a short command no thread start.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// A key that is random and not 0. Make it once, outside the closure that is retried.
pub fn idempotency_key() -> u64 {
    RandomState::new().hash_one(std::process::id()).max(1)
}

/// Whether the same call may succeed later: the daemon said so, or the connection failed.
pub fn is_transient(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}

/// Connects at the first call, and again whenever the connection has been lost.
#[derive(Debug, Clone)]
pub struct Client {
    channel: Channel,
    socket: PathBuf,
    patience: Duration,
}

impl Client {
    /// A client for this host's socket. Fails at once if there is none. Must be called inside a runtime.
    pub fn new() -> Result<Self, Status> {
        let named = std::env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty());
        let candidates = named.map_or_else(|| USUAL_SOCKETS.map(PathBuf::from).to_vec(), |path| vec![path.into()]);
        let existing: Vec<PathBuf> =
            candidates.iter().filter(|path| path.try_exists().unwrap_or(true)).cloned().collect();
        let Some((socket, others)) = existing.split_first() else {
            return Err(Status::unavailable(format!(
                "{UNREACHABLE}: {} does not exist; start musterctld or musterd on this host, or set {SOCKET_VARIABLE}",
                candidates[0].display()
            )));
        };
        Ok(Self::at_either(socket, others.first().cloned()).with_patience(patience_from_environment()?))
    }

    /// A client for a socket that need not exist yet. Must be called inside a runtime.
    pub fn at(socket: &Path) -> Self {
        Self::at_either(socket, None)
    }

    /// While the controller on this host is away, its agent may reach another.
    fn at_either(socket: &Path, fallback: Option<PathBuf>) -> Self {
        let path = socket.to_owned();
        let connector = tower::service_fn(move |_| {
            let path = path.clone();
            let fallback = fallback.clone();
            async move {
                let stream = match fallback {
                    None => UnixStream::connect(path).await,
                    Some(fallback) => connect_to_either(&path, &fallback).await,
                };
                stream.map(TokioIo::new)
            }
        });
        let channel = Endpoint::from_static("http://muster")
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .connect_with_connector_lazy(connector);
        Self { channel, socket: socket.to_owned(), patience: DEFAULT_PATIENCE }
    }

    /// Sets how long calls are repeated. `Duration::ZERO` tries once, and `Duration::MAX` for ever.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn control(&self) -> Control {
        ControlClient::new(self.channel.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn controllers(&self) -> ControllersClient<Channel> {
        ControllersClient::new(self.channel.clone())
    }

    /// Makes a call, and repeats it while the controller is away:
    /// `client.call(&request, async |mut control, request| control.submit(request).await)`.
    pub async fn call<Q, T, F>(&self, request: &Q, rpc: impl Fn(Control, Q) -> F) -> Result<T, Status>
    where
        Q: Clone + Described,
        F: Future<Output = Result<Response<T>, Status>>,
    {
        limits::check_request(request)?;
        self.retry(|| rpc(self.control(), request.clone())).await.map(Response::into_inner)
    }

    /// As [`Self::call`], for a stream that ends by itself. One that breaks off is read again from its start.
    pub async fn collect<Q, T, F>(&self, request: &Q, rpc: impl Fn(Control, Q) -> F) -> Result<Vec<T>, Status>
    where
        Q: Clone + Described,
        F: Future<Output = Result<Response<Streaming<T>>, Status>>,
    {
        limits::check_request(request)?;
        self.retry(|| {
            let opening = rpc(self.control(), request.clone());
            async move {
                let mut stream = opening.await?.into_inner();
                let mut messages = Vec::new();
                while let Some(message) = stream.message().await? {
                    messages.push(message);
                }
                Ok(messages)
            }
        })
        .await
    }

    pub async fn retry<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let outcome = retry_for(self.patience, attempt).await;
        outcome.map_err(|status| if is_transient(&status) { self.unreachable(&status) } else { status })
    }

    fn unreachable(&self, status: &Status) -> Status {
        Status::unavailable(match root_cause(status) {
            Some(cause) => format!("{UNREACHABLE}: {}: {cause}; is the daemon running?", self.socket.display()),
            None if status.message().starts_with(UNREACHABLE) => status.message().into(),
            None => format!("{UNREACHABLE}: {}", status.message()),
        })
    }
}

/// Repeats `attempt` while it fails in a way that may pass. The patience counts from the first failure.
pub async fn retry_for<T, F>(patience: Duration, mut attempt: impl FnMut() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    let mut first_failure = None;
    let mut pause = FIRST_PAUSE;
    loop {
        let status = match attempt().await {
            Err(status) if is_transient(&status) => status,
            result => return result,
        };
        let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
        if waited >= patience || is_hopeless(&status) {
            return Err(status);
        }
        tokio::time::sleep(pause.min(patience - waited)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// A daemon speaks first, so one that does not is stopped or hung.
async fn connect_to_either(first: &Path, fallback: &Path) -> io::Result<UnixStream> {
    let stream = match UnixStream::connect(first).await {
        Ok(stream) if tokio::time::timeout(GREETING_TIMEOUT, stream.readable()).await.is_ok() => return Ok(stream),
        stream => stream,
    };
    UnixStream::connect(fallback).await.or(stream)
}

fn root_cause(status: &Status) -> Option<&(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&error| error.source()).last()
}

/// A socket that we may not open, or whose path is too long, will stay so.
fn is_hopeless(status: &Status) -> bool {
    let kind = root_cause(status).and_then(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidInput | io::ErrorKind::NotADirectory))
}

/// In a job's script a command waits for ever, since giving up would fail the job, and the time limit ends the wait.
/// Prologs and epilogs have the job's variables too, and must not hang.
fn is_in_job_script() -> bool {
    let is_set = |name: &str| std::env::var_os(name).is_some();
    is_set("SLURM_JOB_ID") && !is_set("SLURM_SCRIPT_CONTEXT") && !io::stdin().is_terminal()
}

fn patience_from_environment() -> Result<Duration, Status> {
    let Some(text) = std::env::var_os(PATIENCE_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(if is_in_job_script() { Duration::MAX } else { DEFAULT_PATIENCE });
    };
    let seconds = text.to_str().and_then(|text| text.trim().parse().ok());
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or_else(|| {
        Status::invalid_argument(format!("{PATIENCE_VARIABLE} is {text:?}; set it to a number of seconds"))
    })
}
