//! Whole documents: what each is about, and Slurm's envelope beside that.

use super::{
    InVersion, List, Number, Tres, Version, accounts, controllers, history, nodes, partitions, queue, reservations,
};
use crate::moment;

objects! {
    Document<T> {
        #[serde(flatten)] subject: T,
        meta: Meta, errors: Vec<Error>, warnings: Vec<Warning>,
    }
    #[derive(Debug, Clone)]
    Error { description: String, error_number: i32, error: &'static str, source: String }
    #[derive(Clone)]
    Warning { description: String, source: String }

    Meta { plugin: Plugin, client: Client, command: Vec<String>, slurm: Slurm }
    Plugin { r#type: String, name: String, data_parser: String, accounting_storage: String }
    #[derive(Clone)]
    Client { source: String, user: String, group: String }
    Slurm { version: Release, release: &'static str, cluster: String }
    Release { major: &'static str, minor: &'static str, micro: &'static str }

    Shares { shares: ShareTree }
    ShareTree { shares: Vec<accounts::Share>, total_shares: u64 }
}

impl Meta {
    pub fn new(version: Version, cluster: &str, client: Client) -> Self {
        let plugin = Plugin { data_parser: format!("data_parser/{version}"), ..Plugin::default() };
        let version = Release { major: "26", minor: "05", micro: "0" };
        Self {
            plugin,
            client,
            command: Vec::new(),
            slurm: Slurm { version, release: "26.05.0", cluster: cluster.into() },
        }
    }
}

impl Shares {
    pub fn of(shares: Vec<accounts::Share>) -> Self {
        let total_shares = shares.iter().map(|share| share.shares.number.unsigned_abs()).sum();
        Self { shares: ShareTree { shares, total_shares } }
    }
}

/// The time at which a listing was begun.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Now(Number);

impl Default for Now {
    fn default() -> Self {
        Self(moment::now().into())
    }
}

/// Declares subjects that are a list, and perhaps some times.
macro_rules! listings {
    ($($name:ident { $(#[$attribute:meta])* $key:ident: $item:ty $(, $time:ident)* })*) => {$(
        objects! { $name<'a> { $(#[$attribute])* $key: List<'a, $item> $(, $time: Now)* } }

        impl<'a> $name<'a> {
            pub fn of(items: impl IntoIterator<Item = $item> + 'a) -> Self {
                List::new(items).into()
            }
        }

        impl<'a> From<List<'a, $item>> for $name<'a> {
            fn from($key: List<'a, $item>) -> Self {
                Self { $key $(, $time: Now::default())* }
            }
        }
    )*};
}

listings! {
    Jobs { jobs: InVersion<queue::Job>, last_backfill, last_update }
    JobStates { jobs: queue::JobState }
    Steps { steps: queue::Step, last_update }
    PastJobs { jobs: history::JobWithSteps }
    Nodes { nodes: InVersion<nodes::Node>, last_update }
    Summaries { sinfo: nodes::Summary }
    Licenses { licenses: InVersion<nodes::License>, last_update }
    Partitions { partitions: InVersion<partitions::Partition>, last_update }
    Reservations { reservations: InVersion<reservations::Reservation>, last_update }
    Pings { pings: InVersion<controllers::Ping> }
    AccountingPings { pings: InVersion<controllers::AccountingPing> }
    Accounts { accounts: accounts::Account }
    Associations { associations: accounts::Association }
    Users { users: InVersion<accounts::User> }
    QosList { qos: accounts::Qos }
    Clusters { clusters: InVersion<accounts::Cluster> }
    TresList { #[serde(rename = "TRES")] tres: Tres }
}
