//! What is known of a request, for the envelope of its reply.

use muster_frontend::json::Version;
use muster_frontend::json::documents::{Client, Meta};
use serde_json::{Map, Value};

#[derive(Clone)]
pub struct Heading {
    pub version: Version,
    /// The route is under `/slurmdb`.
    pub is_accounting: bool,
    /// The route's usual reply, with nothing in it.
    pub blank_reply: fn() -> Value,
    /// Empty until the caller is known.
    pub cluster: String,
    pub client: Client,
}

impl Heading {
    pub fn new(client: Client) -> Self {
        let blank_reply = || Value::Object(Map::new());
        Self { version: Version::LATEST, is_accounting: false, blank_reply, cluster: String::new(), client }
    }

    pub fn meta(&self) -> Meta {
        let mut meta = Meta::new(self.version, &self.cluster, self.client.clone());
        meta.plugin.r#type = if self.is_accounting { "openapi/slurmdbd" } else { "openapi/slurmctld" }.into();
        meta.plugin.name = "Muster".into();
        meta
    }
}
