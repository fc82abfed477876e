//! The OpenAPI document, from the table of routes and the types of their replies.

use std::sync::LazyLock;

use bytes::Bytes;
use muster_frontend::json::Version;
use serde_json::{Map, Value, json};

use crate::routes::{ROUTES, Route};
use crate::{input, schema};

pub fn document() -> Bytes {
    static DOCUMENT: LazyLock<Bytes> = LazyLock::new(|| build().to_string().into());
    DOCUMENT.clone()
}

fn build() -> Value {
    let mut paths = Map::new();
    let mut schemas = Map::new();
    for route in ROUTES.iter() {
        let reply = (route.reply_schema)();
        for version in Version::ALL.into_iter().filter(|version| *version >= route.since) {
            let name = format!("{version}_{}", route.reply_name);
            schemas.entry(&name).or_insert_with(|| {
                let mut schema = reply.clone();
                version.settle(&mut schema);
                schema
            });
            let operations = paths.entry(route.path_in(version)).or_insert(json!({}));
            operations[route.method.as_str().to_lowercase()] = operation(route, version, &name);
        }
    }
    json!({
        "openapi": "3.0.3",
        // Clients look for Slurm's release in the version.
        "info": { "title": "Slurm REST API", "description": "As Muster serves it.", "version": "Slurm-26.05.0" },
        "servers": [{ "url": "/" }],
        "security": [{ "token": [] }, { "user": [], "token": [] }, { "bearerAuth": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "token": { "type": "apiKey", "in": "header", "name": "X-SLURM-USER-TOKEN" },
                "user": { "type": "apiKey", "in": "header", "name": "X-SLURM-USER-NAME" },
                "bearerAuth": { "type": "http", "scheme": "bearer", "bearerFormat": "JWT" },
            },
        },
    })
}

fn operation(route: &Route, version: Version, reply: &str) -> Value {
    let content = |schema: Value| json!({ "application/json": { "schema": schema } });
    let reply = content(json!({ "$ref": format!("#/components/schemas/{reply}") }));
    let text = json!({ "type": "string" });
    let in_path = route.parameter().map(|name| json!({ "name": name, "in": "path", "required": true, "schema": text }));
    let in_query = input::fields(route.query).map(|field| json!({ "name": field.path, "in": "query", "schema": text }));
    let mut operation = json!({
        "tags": [route.family()],
        "summary": route.summary,
        "operationId": format!("{}_v00{}_{}", route.family(), version.0, route.operation),
        "parameters": in_path.into_iter().chain(in_query).collect::<Value>(),
        "responses": {
            "200": { "description": "What was asked for.", "content": reply },
            "default": { "description": "A refusal, with its cause in `errors`.", "content": reply },
        },
    });
    if !route.body.is_empty() {
        operation["requestBody"] = json!({ "required": true, "content": content(schema::of_table(route.body)) });
    }
    operation
}
