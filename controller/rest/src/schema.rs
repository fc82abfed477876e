//! The schemas of replies, from their types, and of bodies, from their tables.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::input::{self, Kind, Table};

/// Everything is in place, since one type may differ from version to version.
fn generator() -> SchemaGenerator {
    SchemaSettings::openapi3().for_serialize().with(|settings| settings.inline_subschemas = true).into_generator()
}

pub fn of_type<T: JsonSchema>() -> Value {
    let mut schema = generator().into_root_schema_for::<T>();
    schema.ensure_object().retain(|key, _| !["$schema", "title", "components"].contains(&key.as_str()));
    schema.into()
}

pub fn of_table(table: Table) -> Value {
    let mut schema = json!({ "type": "object" });
    for field in input::fields(table) {
        let place = field.path.split('/').fold(&mut schema, |object, key| {
            object["type"] = "object".into();
            &mut object["properties"][key]
        });
        *place = match field.kind {
            Kind::Object(table) => of_table(table),
            Kind::Objects(table) => json!({ "type": "array", "items": of_table(table) }),
            kind => kind.schema(&mut generator()).map(Value::from).map(with_nothing_required).unwrap_or_default(),
        };
    }
    schema
}

/// A reply has every key of a number or an amount, and a request needs only some.
fn with_nothing_required(mut schema: Value) -> Value {
    schema.as_object_mut().map(|object| object.remove("required"));
    if let Some(items) = schema.get_mut("items") {
        *items = with_nothing_required(items.take());
    }
    schema
}
