//! The stored form of each of the core's types. These types, as JSON, are the store's format.
//!
//! Each declaration gives a field's stored name, and then the core's. The conversions both ways take their type apart
//! without `..`, so a field of the core may be renamed freely, and one that is added does not compile until it is here.
//! The values of `muster-model` and `muster-conf` keep the form that `muster.toml` gives them.

pub mod control;
pub mod job;
pub mod node;
pub mod period;
pub mod request;
pub mod run;
pub mod site;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use muster_conf::{Acquire, Group, License, Partition, PartitionState, PreemptMode};
use muster_core::domain::Name;
use muster_model::{Arch, Attempt, Gid, Indices, JobId, Memory, RunKey, Span, TimeLimit, Timestamp, Uid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

pub trait Storable: Sized {
    type Stored: Serialize + DeserializeOwned;

    fn to_stored(&self) -> Self::Stored;
    fn from_stored(stored: Self::Stored) -> Self;
}

pub fn encode<T: Storable>(value: &T) -> Bytes {
    to_json(&value.to_stored())
}

pub fn decode<T: Storable>(body: &[u8]) -> Result<T, Error> {
    Ok(T::from_stored(serde_json::from_slice(body)?))
}

pub fn to_json(stored: &impl Serialize) -> Bytes {
    serde_json::to_vec(stored).expect("stored types have only names and numbers as keys").into()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares a stored struct. An `optional` field is left out while it has its default, so a new field goes there and
/// needs no migration. A field that is `elsewhere` has rows of its own. An unknown field is an error, because the next
/// write would drop it.
macro_rules! stored_struct {
    (
        $(#[$attribute:meta])*
        $name:ident = $core:path { $($key:literal => $field:ident: $type:ty,)* }
        $(optional { $($optional_key:literal => $optional:ident: $optional_type:ty,)* })?
        $(elsewhere { $($elsewhere:ident,)* })?
    ) => {
        $(#[$attribute])*
        #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $(#[serde(rename = $key)] pub(crate) $field: $type,)*
            $($(
                #[serde(rename = $optional_key, default, skip_serializing_if = "crate::stored::is_default")]
                pub(crate) $optional: $optional_type,
            )*)?
        }

        impl crate::stored::Storable for $core {
            type Stored = $name;

            fn to_stored(&self) -> $name {
                let Self { $($field,)* $($($optional,)*)? $($($elsewhere: _,)*)? } = self;
                $name { $($field: $field.to_stored(),)* $($($optional: $optional.to_stored(),)*)? }
            }

            fn from_stored(stored: $name) -> Self {
                let $name { $($field,)* $($($optional,)*)? } = stored;
                Self {
                    $($field: crate::stored::Storable::from_stored($field),)*
                    $($($optional: crate::stored::Storable::from_stored($optional),)*)?
                    $($($elsewhere: Default::default(),)*)?
                }
            }
        }
    };
}

/// Declares a stored enum. The names within a variant's parentheses are not stored, and those within its braces are.
macro_rules! stored_enum {
    (
        $(#[$attribute:meta])*
        $name:ident = $core:path {
            $(
                $(#[$variant_attribute:meta])*
                $key:literal => $variant:ident
                $(($($item:ident: $item_type:ty),*))?
                $({ $($field_key:literal => $field:ident: $field_type:ty),* })?,
            )*
        }
    ) => {
        $(#[$attribute])*
        #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub enum $name {
            $(
                $(#[$variant_attribute])*
                #[serde(rename = $key)]
                $variant $(($($item_type),*))? $({ $(#[serde(rename = $field_key)] $field: $field_type),* })?,
            )*
        }

        impl crate::stored::Storable for $core {
            type Stored = $name;

            fn to_stored(&self) -> $name {
                match self {
                    $(
                        Self::$variant $(($($item),*))? $({ $($field),* })? =>
                            $name::$variant $(($($item.to_stored()),*))? $({ $($field: $field.to_stored()),* })?,
                    )*
                }
            }

            fn from_stored(stored: $name) -> Self {
                match stored {
                    $(
                        $name::$variant $(($($item),*))? $({ $($field),* })? => Self::$variant
                            $(($(crate::stored::Storable::from_stored($item)),*))?
                            $({ $($field: crate::stored::Storable::from_stored($field)),* })?,
                    )*
                }
            }
        }
    };
}

/// For the core's types that only give a value a name.
macro_rules! stored_as_inner {
    ($($core:ty: $inner:ty,)*) => {$(
        impl crate::stored::Storable for $core {
            type Stored = $inner;

            fn to_stored(&self) -> $inner {
                self.0.to_stored()
            }

            fn from_stored(stored: $inner) -> Self {
                Self(stored)
            }
        }
    )*};
}

use {stored_as_inner, stored_enum, stored_struct};

macro_rules! stored_as_it_is {
    ($($type:ty),*) => {$(
        impl Storable for $type {
            type Stored = Self;

            fn to_stored(&self) -> Self {
                self.clone()
            }

            fn from_stored(stored: Self) -> Self {
                stored
            }
        }
    )*};
}

stored_as_it_is!(bool, u16, u32, u64, i32, i64, [u64; 2], String, Name, IpAddr, SocketAddr);
stored_as_it_is!(Arch, Attempt, Gid, Indices, JobId, Memory, RunKey, Span, TimeLimit, Timestamp, Uid);
stored_as_it_is!(Acquire, Group, License, Partition, PartitionState, PreemptMode);

impl<T: Storable> Storable for Option<T> {
    type Stored = Option<T::Stored>;

    fn to_stored(&self) -> Self::Stored {
        self.as_ref().map(T::to_stored)
    }

    fn from_stored(stored: Self::Stored) -> Self {
        stored.map(T::from_stored)
    }
}

impl<A: Storable, B: Storable> Storable for (A, B) {
    type Stored = (A::Stored, B::Stored);

    fn to_stored(&self) -> Self::Stored {
        (self.0.to_stored(), self.1.to_stored())
    }

    fn from_stored((a, b): Self::Stored) -> Self {
        (A::from_stored(a), B::from_stored(b))
    }
}

impl<T: Storable> Storable for Vec<T> {
    type Stored = Vec<T::Stored>;

    fn to_stored(&self) -> Self::Stored {
        self.iter().map(T::to_stored).collect()
    }

    fn from_stored(stored: Self::Stored) -> Self {
        stored.into_iter().map(T::from_stored).collect()
    }
}

impl<T: Storable + Ord> Storable for BTreeSet<T> {
    type Stored = Vec<T::Stored>;

    fn to_stored(&self) -> Self::Stored {
        self.iter().map(T::to_stored).collect()
    }

    fn from_stored(stored: Self::Stored) -> Self {
        stored.into_iter().map(T::from_stored).collect()
    }
}

impl<T: Storable> Storable for BTreeMap<String, T> {
    type Stored = BTreeMap<String, T::Stored>;

    fn to_stored(&self) -> Self::Stored {
        self.iter().map(|(name, value)| (name.clone(), value.to_stored())).collect()
    }

    fn from_stored(stored: Self::Stored) -> Self {
        stored.into_iter().map(|(name, value)| (name, T::from_stored(value))).collect()
    }
}

impl<T: Storable> Storable for Box<T> {
    type Stored = T::Stored;

    fn to_stored(&self) -> Self::Stored {
        T::to_stored(self)
    }

    fn from_stored(stored: Self::Stored) -> Self {
        Self::new(T::from_stored(stored))
    }
}

impl<T: Storable> Storable for Arc<T> {
    type Stored = T::Stored;

    fn to_stored(&self) -> Self::Stored {
        T::to_stored(self)
    }

    fn from_stored(stored: Self::Stored) -> Self {
        Self::new(T::from_stored(stored))
    }
}
