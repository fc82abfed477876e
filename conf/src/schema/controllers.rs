//! The value of `controller`: one host, or a list of them.

use std::fmt;
use std::ops::Deref;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// `muster init` leaves this file in `state_dir`, so that a new cluster's first controller serves before the others have
/// joined.
pub const FIRST_CONTROLLER: &str = "first-controller";

/// Host names or addresses. A checked configuration has one, three or five.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Controllers(pub Vec<String>);

impl Controllers {
    pub fn are_several(&self) -> bool {
        self.0.len() > 1
    }
}

impl Deref for Controllers {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl From<&str> for Controllers {
    fn from(host: &str) -> Self {
        Self(vec![host.into()])
    }
}

impl fmt::Display for Controllers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(", "))
    }
}

impl Serialize for Controllers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [only] => only.serialize(serializer),
            all => all.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Controllers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrList)
    }
}

struct OneOrList;

impl<'de> Visitor<'de> for OneOrList {
    type Value = Controllers;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a host in \"quotes\", or a list like [\"a\", \"b\", \"c\"]")
    }

    fn visit_str<E: Error>(self, host: &str) -> Result<Controllers, E> {
        Ok(host.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, hosts: A) -> Result<Controllers, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(hosts)).map(Controllers)
    }
}
