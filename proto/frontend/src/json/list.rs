//! A list whose items are made as it is written, so that a long one takes little memory.

use std::borrow::Cow;
use std::cell::RefCell;

use muster_slurm::Result;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::ser::{Error, Serialize, SerializeSeq, Serializer};

/// It can be written once.
pub struct List<'a, T>(RefCell<Box<dyn Iterator<Item = Result<T>> + 'a>>);

impl<'a, T: 'a> List<'a, T> {
    pub fn new(items: impl IntoIterator<Item = T> + 'a) -> Self {
        Self::fallible(items.into_iter().map(Ok))
    }

    /// A failure breaks the document off.
    pub fn fallible(items: impl Iterator<Item = Result<T>> + 'a) -> Self {
        Self(RefCell::new(Box::new(items)))
    }
}

impl<'a, T: 'a> Default for List<'a, T> {
    fn default() -> Self {
        Self::new([])
    }
}

impl<T: Serialize> Serialize for List<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut items = self.0.borrow_mut();
        let mut items = items.by_ref().peekable();
        // An empty list is written on one line only if its length is known.
        let mut list = serializer.serialize_seq(items.peek().is_none().then_some(0))?;
        for item in items {
            list.serialize_element(&item.map_err(Error::custom)?)?;
        }
        list.end()
    }
}

impl<T: JsonSchema> JsonSchema for List<'_, T> {
    fn schema_name() -> Cow<'static, str> {
        Vec::<T>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<T>::json_schema(generator)
    }
}
