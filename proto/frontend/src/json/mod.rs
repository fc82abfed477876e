//! The JSON of `--json` and of the REST API, in the shape of Slurm's data parser. Fields are written in the order declared.
//!
//! The types are those of the latest version, and `differences` has how the others differ. A key for something that Muster
//! lacks is there and unset, as in a Slurm that does not use it.

/// Declares JSON objects: structs with public fields.
#[macro_export]
macro_rules! objects {
    ($(
        $(#[$attribute:meta])* $name:ident $(<$item:tt>)? { $($(#[$field_attribute:meta])* $field:ident: $type:ty),* $(,)? }
    )*) => {$(
        #[derive(Default, serde::Serialize, schemars::JsonSchema)]
        $(#[$attribute])*
        pub struct $name $(<$item>)? {
            $($(#[$field_attribute])* pub $field: $type,)*
        }
    )*};
}

pub mod accounts;
pub mod config;
pub mod controllers;
mod differences;
pub mod documents;
pub mod history;
mod list;
pub mod nodes;
mod number;
pub mod partitions;
pub mod queue;
pub mod reservations;
mod versions;

use muster_model::signal;
use muster_proto::pb;

pub use self::list::List;
pub use self::number::Number;
pub use self::versions::{InVersion, Version};

/// Slurm writes a state as a list of flags.
pub type Flags = Vec<&'static str>;

objects! {
    ExitCode { status: Flags, return_code: Number, signal: Signal }
    Signal { id: Number, name: String }

    /// An amount of a trackable resource.
    Tres { r#type: String, name: String, id: u32, count: u64 }

    /// Names an association.
    AssociationId { account: String, cluster: String, partition: String, user: String, id: u32 }
}

/// The names of those that are set.
pub fn flags<const N: usize>(all: [(bool, &'static str); N]) -> Flags {
    all.into_iter().filter(|(is_set, _)| *is_set).map(|(_, name)| name).collect()
}

/// From `off`, `cancel` or `requeue`, in any case. A QOS that goes by the cluster's mode has none of its own.
fn preempt_mode(word: &str) -> Flags {
    vec![["CANCEL", "REQUEUE"].into_iter().find(|mode| mode.eq_ignore_ascii_case(word)).unwrap_or("DISABLED")]
}

impl From<Option<pb::ExitStatus>> for ExitCode {
    fn from(exit: Option<pb::ExitStatus>) -> Self {
        let pb::ExitStatus { code, signal } = exit.unwrap_or_default();
        if signal > 0 {
            let name = signal::name(signal as i32).unwrap_or_default().into();
            return Self {
                status: vec!["SIGNALED"],
                return_code: Number::UNSET,
                signal: Signal { id: signal.into(), name },
            };
        }
        let status = if code > 0 { "ERROR" } else { "SUCCESS" };
        Self { status: vec![status], return_code: code.into(), signal: Signal::default() }
    }
}

impl Tres {
    /// `name` is like `cpu` or `gres/gpu`.
    pub fn new(name: &str, count: u64) -> Self {
        let (kind, rest) = name.split_once('/').unwrap_or((name, ""));
        Self { r#type: kind.into(), name: rest.into(), id: Self::id_of(name), count }
    }

    pub fn list<'a>(amounts: impl IntoIterator<Item = (&'a str, u64)>) -> Vec<Self> {
        amounts.into_iter().map(|(name, count)| Self::new(name, count)).collect()
    }

    /// Slurm's fixed numbers, and the usual ones of GPUs; every other resource has none.
    pub fn id_of(name: &str) -> u32 {
        let known = [
            ("cpu", 1),
            ("mem", 2),
            ("energy", 3),
            ("node", 4),
            ("billing", 5),
            ("fs/disk", 6),
            ("gres/gpu", 1001),
            ("gres/gpumem", 1002),
            ("gres/gpuutil", 1003),
            ("gres/shard", 1004),
        ];
        known.iter().find(|(known, _)| *known == name).map_or(0, |&(_, id)| id)
    }
}

impl AssociationId {
    pub fn new(cluster: &str, account: &str, user: &str) -> Self {
        Self { account: account.into(), cluster: cluster.into(), user: user.into(), ..Self::default() }
    }

    pub fn of(cluster: &str, association: &muster_proto::pb::Association) -> Self {
        Self { partition: association.partition.clone(), ..Self::new(cluster, &association.account, &association.user) }
    }
}
