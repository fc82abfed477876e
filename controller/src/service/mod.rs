//! The gRPC services. They find out who is calling, translate, and leave the deciding to the engine.

mod admin;
mod agents;
mod allowance;
mod callers;
mod control;
mod enrolment;
mod intake;
mod jobs;
mod listing;
mod site;
mod steps;

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use muster_conf::Config;
use muster_engine::Revocations;
use muster_proto::pb;
use muster_proto::tls::ClusterKey;
use muster_store::{self as store, History};
use muster_wire::request::{self, Filter};
use muster_wire::status;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::Stream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use self::allowance::Allowances;
use self::callers::Callers;
pub use self::intake::Intake;
use crate::runner::Handle;

pub struct Shared {
    pub key: Arc<ClusterKey>,
    engine: Handle,
    callers: Callers,
    allowances: Allowances,
    enrolment_turns: Semaphore,
    config_path: PathBuf,
    store_path: PathBuf,
    /// The configuration at the start, for what a reload cannot change.
    initial: Config,
}

/// Implements each of the gRPC services.
#[derive(Clone)]
pub struct Services(pub Arc<Shared>);

type Streamed<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

impl Shared {
    pub fn new(
        engine: Handle,
        revocations: Revocations,
        key: Arc<ClusterKey>,
        config_path: PathBuf,
        config: &Config,
    ) -> Self {
        Self {
            key,
            callers: Callers::new(engine.clone(), revocations),
            engine,
            allowances: Allowances::default(),
            enrolment_turns: Semaphore::new(enrolment::TURNS),
            config_path,
            store_path: store::path_in(&config.state_dir),
            initial: config.clone(),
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
