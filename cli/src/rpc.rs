//! Blocking calls to the controller, for commands that ask and then print.

use std::sync::OnceLock;
use std::time::Duration;

use muster_frontend::accounts::book::Book;
use muster_proto::client::{self, Client, Control};
use muster_proto::limits::Described;
use muster_proto::pb::control_jobs_request::Action;
use muster_proto::{pb, site};
use muster_slurm::{Failure, Result};
use nix::sys::signal::{SigSet, Signal};
use tokio::runtime::Runtime;
use tonic::{Response, Status, Streaming};

static CLUSTER_NAME: OnceLock<String> = OnceLock::new();

/// Must not be made or used inside a runtime.
pub struct Controller {
    pub client: Client,
    pub runtime: Runtime,
}

impl Controller {
    pub fn connect() -> Result<Self> {
        let runtime = client::runtime().map_err(|cause| Failure::new(format!("cannot start: {cause}")))?;
        let client = runtime.block_on(async { Client::new() })?;
        Ok(Self { client, runtime })
    }

    pub fn with_patience(self, patience: Duration) -> Self {
        Self { client: self.client.with_patience(patience), ..self }
    }

    pub fn call<Q: Clone + Described, T, F>(
        &self,
        request: &Q,
        rpc: impl Fn(Control, Q) -> F,
    ) -> std::result::Result<T, Status>
    where
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        self.runtime.block_on(self.client.call(request, rpc))
    }

    /// All of a stream that ends by itself.
    pub fn collect<Q: Clone + Described, T, F>(
        &self,
        request: &Q,
        rpc: impl Fn(Control, Q) -> F,
    ) -> std::result::Result<Vec<T>, Status>
    where
        F: Future<Output = std::result::Result<Response<Streaming<T>>, Status>>,
    {
        self.runtime.block_on(self.client.collect(request, rpc))
    }

    pub fn ping(&self) -> Result<pb::Pong> {
        Ok(self.call(&pb::Empty {}, async |mut control, request| control.ping(request).await)?)
    }

    /// Without its reservations, of which there may be very many.
    pub fn cluster(&self) -> Result<pb::Cluster> {
        self.part_of_cluster(&pb::ClusterFilter::without_reservations())
    }

    pub fn part_of_cluster(&self, filter: &pb::ClusterFilter) -> Result<pb::Cluster> {
        Ok(self.call(filter, site::read_cluster)?)
    }

    pub fn book(&self, part: &pb::AccountsFilter) -> Result<Book> {
        Ok(Book::new(self.call(part, site::read_accounts)?))
    }

    pub fn edit_accounts(&self, edits: &[pb::account_edit::Edit]) -> Result {
        let edits = edits.iter().map(|edit| pb::AccountEdit { edit: Some(edit.clone()) }).collect();
        let request = pb::EditAccountsRequest { edits };
        Ok(self.call(&request, async |mut control, request| control.edit_accounts(request).await).map(drop)?)
    }

    pub fn fair_shares(&self) -> Result<Vec<pb::FairShare>> {
        let pages = self.collect(&pb::Empty {}, async |mut control, request| control.get_fair_shares(request).await)?;
        Ok(pages.into_iter().flat_map(|page| page.rows).collect())
    }

    /// With one entry for each resource, there and in each member.
    pub fn usage_report(&self, request: &pb::UsageReportRequest) -> Result<pb::UsageReport> {
        let pages = self.collect(request, async |mut control, request| control.get_usage_report(request).await)?;
        let mut pages = pages.into_iter();
        let mut report = pages.next().unwrap_or_default();
        report.members.extend(pages.flat_map(|page| page.members));
        Ok(report)
    }

    pub fn node_events(&self, from: i64, until: i64) -> Result<Vec<pb::NodeEvent>> {
        let request = pb::NodeEventsRequest { from, until };
        let pages = self.collect(&request, async |mut control, request| control.list_node_events(request).await)?;
        Ok(pages.into_iter().flat_map(|page| page.events).collect())
    }

    pub fn cluster_name(&self) -> Result<&'static str> {
        if CLUSTER_NAME.get().is_none() {
            let _ = CLUSTER_NAME.set(self.ping()?.cluster);
        }
        Ok(known_cluster_name())
    }

    pub fn control_jobs(&self, filter: pb::JobFilter, action: Action) -> Result<pb::ControlJobsReply> {
        // A job that ends itself may get its SIGTERM before the reply, and its script would take that for a failure.
        if matches!(action, Action::Cancel(_) | Action::Requeue(_) | Action::SpecialExit(_))
            && std::env::var_os("SLURM_JOB_ID").is_some()
        {
            let _ = SigSet::from(Signal::SIGTERM).thread_block();
        }
        let request = pb::ControlJobsRequest {
            filter: Some(filter),
            action: Some(action),
            idempotency_key: client::idempotency_key(),
        };
        Ok(self.call(&request, async |mut control, request| control.control_jobs(request).await)?)
    }
}

/// For a table's fields: empty until [`Controller::cluster_name`] has been called.
pub fn known_cluster_name() -> &'static str {
    CLUSTER_NAME.get().map_or("", String::as_str)
}

/// For `--clusters`: the list may name only this cluster, or `all`.
pub fn require_own_cluster(list: &str) -> Result {
    let mut names =
        list.split(',').filter(|name| !["all", "-1", ""].contains(&name.to_lowercase().as_str())).peekable();
    if names.peek().is_none() {
        return Ok(());
    }
    let own = Controller::connect()?.cluster_name()?;
    match names.find(|name| !name.eq_ignore_ascii_case(own)) {
        Some(other) => {
            Err(Failure::new(format!("No cluster '{other}' known: this one is {own}, and reaches no other")))
        }
        None => Ok(()),
    }
}
