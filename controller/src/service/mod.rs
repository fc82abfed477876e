//! The gRPC services. They find out who is calling, translate, and leave the deciding to the engine.

mod admin;
mod agents;
mod allowance;
mod call_times;
mod callers;
mod control;
mod crontab;
mod enrolment;
pub mod intake;
mod jobs;
mod listing;
mod reload;
mod reports;
mod site;
mod steps;
mod submit_hook;
mod tokens;

use std::net::IpAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use muster_engine::Revocations;
use muster_proto::pb;
use muster_store::{self as store, History};
use muster_wire::request::{self, Filter};
use muster_wire::status;
use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio_stream::Stream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

pub use self::admin::stream_backup;
use self::allowance::Allowances;
use self::call_times::CallTimes;
use self::callers::Callers;
pub use self::callers::{ADDRESS_HEADER, OPEN_CALLS, STANDBY_HEADER, local_caller};
use crate::configuration::Configuration;
use crate::daemon::Daemon;
use crate::runner::Handle;

/// What the services have, for one term.
pub struct Shared {
    /// The one in force.
    pub configuration: watch::Sender<Configuration>,
    daemon: Arc<Daemon>,
    head: Head,
    engine: Handle,
    callers: Callers,
    call_times: CallTimes,
    allowances: Allowances,
    enrolment_turns: Semaphore,
    reloads: Mutex<()>,
    store_path: PathBuf,
}

/// What this controller's host is to the cluster.
#[derive(Debug, Clone, Copy)]
pub enum Head {
    Only,
    /// Other hosts reach it at this address, unless all controllers are on it.
    OneOfSeveral(Option<IpAddr>),
}

impl Head {
    /// With several controllers, "the controller's own host" must not be stored, since the next leader's is another.
    fn own_address(self) -> Option<IpAddr> {
        match self {
            Self::Only => None,
            Self::OneOfSeveral(address) => address,
        }
    }

    fn name_loopback(self, address: IpAddr) -> IpAddr {
        self.own_address().filter(|_| address.is_loopback()).unwrap_or(address)
    }
}

/// Implements each of the gRPC services.
#[derive(Clone)]
pub struct Services(pub Arc<Shared>);

pub type Streamed<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

impl Shared {
    pub fn new(
        daemon: Arc<Daemon>,
        engine: Handle,
        revocations: Revocations,
        head: Head,
        configuration: Configuration,
    ) -> Self {
        Self {
            configuration: watch::Sender::new(configuration),
            head,
            callers: Callers::new(engine.clone(), revocations),
            call_times: CallTimes::default(),
            engine,
            allowances: Allowances::default(),
            enrolment_turns: Semaphore::new(enrolment::TURNS),
            reloads: Mutex::default(),
            store_path: store::path_in(&daemon.initial.state_dir),
            daemon,
        }
    }

    /// On a connection and a thread of its own.
    async fn read_history<T: Send + 'static>(
        &self,
        read: impl FnOnce(History) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T, Status> {
        let path = self.store_path.clone();
        off_thread(move || read(History::open(&path)?)).await
    }
}

/// Where a streamed reply is put, one item ahead of the client and no more.
struct Outlet<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Outlet<T> {
    async fn send(&self, item: T) -> Result<(), Status> {
        self.0.send(Ok(item)).await.map_err(|_| Status::cancelled("the client has gone"))
    }

    /// Runs until the client goes.
    async fn until_closed<R>(&self, work: impl Future<Output = R>) -> Result<R, Status> {
        tokio::select! {
            result = work => Ok(result),
            () = self.0.closed() => Err(Status::cancelled("the client has gone")),
        }
    }
}

fn stream<T: Send + 'static, F: Future<Output = Result<(), Status>> + Send + 'static>(
    produce: impl FnOnce(Outlet<T>) -> F,
) -> Streamed<T> {
    let (sender, receiver) = mpsc::channel(1);
    let producer = produce(Outlet(sender.clone()));
    tokio::spawn(async move {
        if let Err(status) = producer.await {
            let _ = sender.send(Err(status)).await;
        }
    });
    Box::pin(ReceiverStream::new(receiver))
}

/// For work on the disk, and for long work.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, store::Error> + Send + 'static,
) -> Result<T, Status> {
    let result =
        tokio::task::spawn_blocking(work).await.map_err(|_| Status::unavailable("the controller is stopping"))?;
    result.map_err(|error| Status::internal(format!("cannot read the store: {error}")))
}

/// Long lists of tasks or hosts are read on a thread of their own, where they hold up no other call.
async fn read_filter(filter: pb::JobFilter) -> Result<Filter, Status> {
    let is_plain = filter.nodes.is_empty() && filter.jobs.iter().all(|selector| selector.indices.is_none());
    let read = move || request::filter(filter);
    if is_plain { read() } else { off_thread(move || Ok(read())).await? }.map_err(status)
}
