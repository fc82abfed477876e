//! What `--json` and `--yaml` print, in the shape of Slurm's data parser. Fields are written in the order declared.

use std::cell::RefCell;

use muster_model::signal;
use muster_proto::pb;
use serde::ser::{Serialize, SerializeStruct, Serializer};

/// Declares JSON objects: structs with public fields.
macro_rules! objects {
    ($($(#[$attribute:meta])* $name:ident $(<$item:ident>)? { $($(#[$field_attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
        $(#[$attribute])*
        pub struct $name $(<$item>)? {
            $($(#[$field_attribute])* pub $field: $type,)*
        }
    )*};
}

pub mod accounts;
pub mod cluster;
pub mod history;
pub mod queue;

pub const PARSER: &str = "v0.0.45";

/// Slurm writes a state as a list of flags.
pub type Flags = Vec<&'static str>;

/// A list whose items are made as it is written, so that a long one takes little memory. It can be written once.
pub struct Lazy<I>(RefCell<I>);

impl<I> Lazy<I> {
    pub fn new(items: I) -> Self {
        Self(RefCell::new(items))
    }
}

impl<I: Iterator<Item: Serialize>> Serialize for Lazy<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

/// A number that may be unset or infinite.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Number {
    #[default]
    Unset,
    Infinite,
    Whole(i128),
    Real(f64),
}

impl Number {
    /// From seconds, where 0 is unlimited.
    pub fn minutes(seconds: u64) -> Self {
        if seconds == 0 { Self::Infinite } else { seconds.div_ceil(60).into() }
    }

    /// `None` is no limit.
    pub fn limit(most: Option<impl Into<Self>>) -> Self {
        most.map_or(Self::Infinite, Into::into)
    }
}

macro_rules! whole_numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Number {
            fn from(number: $type) -> Self {
                Self::Whole(number.into())
            }
        }
    )*};
}
whole_numbers!(u32, u64, i64);

impl From<f64> for Number {
    fn from(number: f64) -> Self {
        if number.is_finite() { Self::Real(number) } else { Self::Infinite }
    }
}

impl<T: Into<Self>> From<Option<T>> for Number {
    fn from(number: Option<T>) -> Self {
        number.map_or(Self::Unset, Into::into)
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Number", 3)?;
        object.serialize_field("set", &matches!(self, Self::Whole(_) | Self::Real(_)))?;
        object.serialize_field("infinite", &matches!(self, Self::Infinite))?;
        match self {
            Self::Whole(number) => object.serialize_field("number", number)?,
            Self::Real(number) => object.serialize_field("number", number)?,
            Self::Unset | Self::Infinite => object.serialize_field("number", &0)?,
        }
        object.end()
    }
}

objects! {
    /// What stands beside the items of every document.
    Envelope { meta: Meta, last_update: Number, errors: Vec<String>, warnings: Vec<String> }
    Meta { plugin: Plugin, client: Client, command: Vec<String>, slurm: Slurm }
    Plugin { r#type: String, name: String, data_parser: String, accounting_storage: String }
    Client { source: String, user: String, group: String }
    Slurm { version: Version, release: &'static str, cluster: String }
    Version { major: &'static str, minor: &'static str, micro: &'static str }

    ExitCode { status: Flags, return_code: Number, signal: Signal }
    Signal { id: Number, name: String }

    /// An amount of a trackable resource.
    Tres { r#type: String, name: String, id: u32, count: u64 }

    /// Names an association.
    AssociationId { account: String, cluster: String, partition: String, user: String }
}

impl Envelope {
    pub fn new(cluster: &str, client: Client, command: Vec<String>, now: i64) -> Self {
        let plugin = Plugin { data_parser: format!("data_parser/{PARSER}"), ..Plugin::default() };
        let version = Version { major: "26", minor: "05", micro: "0" };
        let slurm = Slurm { version, release: "26.05.0", cluster: cluster.into() };
        Self { meta: Meta { plugin, client, command, slurm }, last_update: now.into(), ..Self::default() }
    }
}

impl From<Option<pb::ExitStatus>> for ExitCode {
    fn from(exit: Option<pb::ExitStatus>) -> Self {
        let pb::ExitStatus { code, signal } = exit.unwrap_or_default();
        if signal > 0 {
            let name = signal::name(signal as i32).unwrap_or_default().into();
            return Self {
                status: vec!["SIGNALED"],
                return_code: Number::Unset,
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
        Self { account: account.into(), cluster: cluster.into(), partition: String::new(), user: user.into() }
    }
}
