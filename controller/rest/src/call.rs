//! What a route works with: the request's input, its user's way to the controller, and the remarks for the reply.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use muster_frontend::json::Version;
use muster_frontend::json::documents::{Error, Warning};
use muster_frontend::view::job::Job;
use muster_frontend::view::pages::Joiner;
use muster_model::text::shortened;
use muster_proto::limits::{self, Described};
use muster_proto::pb::control_client::ControlClient;
use muster_proto::{MAX_MESSAGE_BYTES, client, pb, site};
use muster_slurm::{Failure, errors};
use nix::unistd::User;
use tokio::runtime::Handle;
use tonic::{Response, Status, Streaming};
use tower::ServiceExt;

use crate::heading::Heading;
use crate::input::{self, Given, Table};
use crate::problem::{Problem, Result};
use crate::{ControlService, Controller, TokenUser};

/// For which a call is repeated while no controller leads.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_WARNINGS: usize = 100;

pub type Control = ControlClient<ControlService>;

#[derive(Clone)]
pub struct Caller {
    controller: Arc<Controller>,
    pub user: User,
}

impl Caller {
    pub fn new(controller: Arc<Controller>, user: User) -> Self {
        Self { controller, user }
    }

    fn control(&self) -> Control {
        let user = TokenUser { uid: self.user.uid.as_raw(), gid: self.user.gid.as_raw() };
        let vouching = self.controller.control.clone().map_request(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(user);
            request
        });
        ControlClient::new(ControlService::new(vouching)).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Every try sends the same request, so one that has an idempotency key takes effect once.
    pub async fn call<Q, T, F>(&self, request: &Q, rpc: impl Fn(Control, Q) -> F) -> std::result::Result<T, Status>
    where
        Q: Clone + Described,
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        limits::check_request(request)?;
        client::retry_for(PATIENCE, || rpc(self.control(), request.clone())).await.map(Response::into_inner)
    }
}

/// Its methods block, and are for the request's own thread.
pub struct Call {
    pub caller: Caller,
    pub heading: Heading,
    /// What stands in the path for a job's id or a name.
    pub name: String,
    pub query: Given,
    pub body: Given,
    warnings: RefCell<Vec<Warning>>,
    errors: RefCell<Vec<Error>>,
    runtime: Handle,
}

impl Call {
    pub fn new(caller: Caller, heading: Heading, name: String) -> Self {
        Self {
            caller,
            heading,
            name,
            query: Given::default(),
            body: Given::default(),
            warnings: RefCell::default(),
            errors: RefCell::default(),
            runtime: Handle::current(),
        }
    }

    /// Each with its table.
    pub fn read_input(&mut self, (parameters, query): (Table, &str), (fields, body): (Table, Bytes)) -> Result<()> {
        let warn = |source: &str, text: &str| self.warn(source, text);
        let query = input::from_query(parameters, query, &warn)?;
        let body = input::from_body(fields, &body, &warn)?;
        (self.query, self.body) = (query, body);
        Ok(())
    }

    pub fn version(&self) -> Version {
        self.heading.version
    }

    pub fn cluster_name(&self) -> &str {
        &self.heading.cluster
    }

    pub fn warn(&self, source: &str, text: impl Display) {
        let mut warnings = self.warnings.borrow_mut();
        let (source, text) = match warnings.len() {
            ..MAX_WARNINGS => (source, text.to_string()),
            MAX_WARNINGS => ("", "there are more warnings".into()),
            _ => return,
        };
        warnings.push(Warning { description: shortened(&text).into(), source: shortened(source).into() });
    }

    /// Before a removal. To pass over a condition would remove more than was meant, and a misspelt signal would cancel.
    pub fn refuse_what_was_not_read(&self) -> Result<()> {
        let refusal = |unread: &Warning| {
            let cause = format!("{}, and so nothing was done", unread.description);
            Err(Problem::refused(errors::INVALID_QUERY, cause).at(&unread.source))
        };
        self.warnings.borrow().first().map_or(Ok(()), refusal)
    }

    /// For an error that leaves the status at 200.
    pub fn report(&self, problem: Problem) {
        self.errors.borrow_mut().push(problem.into());
    }

    pub fn remarks(&self) -> (Vec<Error>, Vec<Warning>) {
        (self.errors.borrow().clone(), self.warnings.borrow().clone())
    }

    pub fn controllers(&self) -> pb::ControllerList {
        (self.caller.controller.list_controllers)()
    }

    pub fn rpc<Q, T, F>(&self, request: &Q, rpc: impl Fn(Control, Q) -> F) -> Result<T>
    where
        Q: Clone + Described,
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        self.rpc_as(&self.caller, request, rpc)
    }

    pub fn rpc_as<Q, T, F>(&self, caller: &Caller, request: &Q, rpc: impl Fn(Control, Q) -> F) -> Result<T>
    where
        Q: Clone + Described,
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        Ok(self.runtime.block_on(caller.call(request, rpc))?)
    }

    pub fn cluster(&self, filter: &pb::ClusterFilter) -> Result<pb::Cluster> {
        self.rpc(filter, site::read_cluster)
    }

    /// The jobs of a listing. A page is fetched when the last has been written.
    pub fn jobs<Q, F, R>(&self, request: &Q, mut joiner: Joiner, rpc: R) -> Result<Pages>
    where
        Q: Clone + Described,
        F: Future<Output = std::result::Result<Response<Streaming<pb::JobPage>>, Status>>,
        R: Fn(Control, Q) -> F,
    {
        let open = async |control, request| {
            let mut stream = rpc(control, request).await?.into_inner();
            Ok(Response::new((stream.message().await?, stream)))
        };
        let (first, stream) = self.rpc(request, open)?;
        let page = joiner.whole_jobs(first.unwrap_or_default()).into_iter();
        Ok(Pages { stream, page, joiner, runtime: self.runtime.clone() })
    }
}

pub struct Pages {
    stream: Streaming<pb::JobPage>,
    page: std::vec::IntoIter<Job>,
    joiner: Joiner,
    runtime: Handle,
}

impl Iterator for Pages {
    type Item = muster_slurm::Result<Job>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(job) = self.page.next() {
                return Some(Ok(job));
            }
            match self.runtime.block_on(self.stream.message()) {
                Ok(page) => self.page = self.joiner.whole_jobs(page?).into_iter(),
                Err(status) => return Some(Err(Failure::from(status))),
            }
        }
    }
}
