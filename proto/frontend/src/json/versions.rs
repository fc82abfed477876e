//! The versions of Slurm's data parser, and writing an object or its schema as one of them has it.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, schema_for_value};
use serde::ser::{Error, Serialize, Serializer};
use serde_json::{Value, json};

/// What happened to a key in the version with this number.
#[derive(Clone, Copy)]
pub enum Change {
    New(u8),
    Dropped(u8),
    /// Before, it had this value, which may be of another type.
    Was(u8, fn() -> Value),
}

pub trait Differs {
    /// Each change, with the paths of its keys.
    const DIFFERENCES: &[(Change, &[&str])];
}

/// The last number of `v0.0.45`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8);

/// In a schema, the key under which an object has its schema in each version.
const BY_VERSION: &str = "x-by-version";

impl Version {
    pub const ALL: [Self; 4] = [Self(42), Self(43), Self(44), Self::LATEST];
    pub const LATEST: Self = Self(45);

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.to_string() == name)
    }

    pub fn of<T: Differs>(self, object: T) -> InVersion<T> {
        InVersion { version: self, object }
    }

    /// Makes a schema in which there are [`InVersion`]s that of this version.
    pub fn settle(self, schema: &mut Value) {
        if let Some(mut all) = schema.as_object_mut().and_then(|object| object.remove(BY_VERSION)) {
            // The object may have been flattened into one with further keys.
            for lacking in all[self.to_string()]["lacks"].as_array().into_iter().flatten() {
                if let Some((parent, key)) = lacking.as_str().and_then(|path| parent_schema(schema, path)) {
                    remove_property(parent, key);
                }
            }
            for (path, earlier) in all[self.to_string()]["had"].as_object_mut().into_iter().flatten() {
                if let Some((parent, key)) = parent_schema(schema, path) {
                    parent["properties"][key] = earlier.take();
                }
            }
        }
        match schema {
            Value::Object(object) => object.values_mut().for_each(|inner| self.settle(inner)),
            Value::Array(items) => items.iter_mut().for_each(|inner| self.settle(inner)),
            _ => {}
        }
    }

    /// The paths at which this version is not as the type says. Each has another value, or else is left out.
    fn departures<T: Differs>(self) -> impl Iterator<Item = (&'static str, Option<fn() -> Value>)> {
        let paths = T::DIFFERENCES.iter().flat_map(|(change, paths)| paths.iter().map(move |path| (*change, *path)));
        paths.filter_map(move |(change, path)| match change {
            Change::New(since) => (self.0 < since).then_some((path, None)),
            Change::Dropped(since) => (self.0 >= since).then_some((path, None)),
            Change::Was(until, value) => (self.0 < until).then_some((path, Some(value))),
        })
    }
}

impl Default for Version {
    fn default() -> Self {
        Self::LATEST
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v0.0.{}", self.0)
    }
}

/// The schema of the object that has the path's last key, and that key.
fn parent_schema<'s, 'p>(mut schema: &'s mut Value, path: &'p str) -> Option<(&'s mut Value, &'p str)> {
    let mut keys = path.split('/');
    let last = keys.next_back()?;
    for key in keys {
        schema = schema.get_mut("properties")?.get_mut(key)?;
    }
    Some((schema, last))
}

fn remove_property(schema: &mut Value, key: &str) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.remove(key);
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| name != key);
    }
}

/// An object, as one version writes it.
#[derive(Default)]
pub struct InVersion<T> {
    version: Version,
    object: T,
}

impl<T: Differs + Serialize> Serialize for InVersion<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut departures = self.version.departures::<T>().peekable();
        if departures.peek().is_none() {
            return self.object.serialize(serializer);
        }
        let mut value = serde_json::to_value(&self.object).map_err(Error::custom)?;
        for (path, earlier) in departures {
            let mut keys = path.split('/');
            let last = keys.next_back().unwrap_or_default();
            let Some(Value::Object(parent)) = keys.try_fold(&mut value, |value, key| value.get_mut(key)) else {
                continue;
            };
            match earlier {
                Some(earlier) => parent.insert(last.into(), earlier()),
                None => parent.remove(last),
            };
        }
        value.serialize(serializer)
    }
}

/// For a generator that puts every schema in place. [`Version::settle`] completes it.
impl<T: Differs + JsonSchema> JsonSchema for InVersion<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        std::any::type_name::<Self>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let describe = |version: Version| {
            let mut described = json!({ "lacks": [], "had": {} });
            for (path, earlier) in version.departures::<T>() {
                if let Some(earlier) = earlier {
                    let mut schema = schema_for_value!(earlier());
                    schema.ensure_object().retain(|key, _| key == "type" || key == "items");
                    described["had"][path] = schema.into();
                } else if let Some(lacks) = described["lacks"].as_array_mut() {
                    lacks.push(path.into());
                }
            }
            (version.to_string(), described)
        };
        let mut schema = T::json_schema(generator);
        schema.insert(BY_VERSION.into(), Version::ALL.into_iter().map(describe).collect());
        schema
    }
}
