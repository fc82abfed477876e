//! A program of the site's that speaks JSON. `docs/elastic.md` gives the contract.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use muster_model::{Span, topology};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::program::IfAbandoned;
use crate::{Error, Instance, Launch, Provider, Scope, program};

const CONTRACT_VERSION: u32 = 1;
const DEFAULT_TIMEOUT: Span = Span::from_mins(5);
const MAX_CAUSE_CHARS: usize = 255;

pub struct Command {
    scope: Scope,
    program: PathBuf,
    args: Vec<String>,
    timeout: Duration,
    inherited: OnceLock<Vec<Instance>>,
    /// Set once the program has been told of those.
    told: OnceCell<()>,
}

#[derive(Deserialize)]
struct Reply {
    instances: Vec<Instance>,
}

/// A cause as it can be shown in a terminal. An empty one is none.
fn one_line(cause: &str) -> Option<String> {
    let line: String = cause.replace(char::is_control, " ").trim().chars().take(MAX_CAUSE_CHARS).collect();
    (!line.is_empty()).then_some(line)
}

impl Scope {
    /// What every request starts from.
    fn request(&self) -> Value {
        json!({ "version": CONTRACT_VERSION, "cluster": self.cluster, "group": self.group })
    }

    pub(crate) fn launch_request(&self, launch: &Launch) -> Value {
        let mut request = self.request();
        request["token"] = json!(launch.token);
        request["min"] = json!(launch.min);
        request["max"] = json!(launch.nodes.len());
        request["nodes"] = json!(launch.nodes);
        request
    }

    pub(crate) fn release_request(&self, instances: &[Instance]) -> Value {
        let mut request = self.request();
        request["instances"] =
            instances.iter().map(|instance| json!({ "node": instance.node, "id": instance.id })).collect();
        request
    }
}

impl Command {
    pub(crate) fn new(scope: Scope, program: &Path, args: &[String], timeout: Option<Span>) -> Self {
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT).into();
        Self {
            scope,
            program: program.into(),
            args: args.into(),
            timeout,
            inherited: OnceLock::new(),
            told: OnceCell::new(),
        }
    }

    async fn run(&self, verb: &str, request: &Value) -> Result<Vec<u8>, Error> {
        let args: Vec<&str> = self.args.iter().map(String::as_str).chain([verb]).collect();
        let if_abandoned = if verb == "release" { IfAbandoned::IsKilled } else { IfAbandoned::GoesOn };
        program::run(&self.program, &args, request, self.timeout, if_abandoned).await
    }

    /// A program that keeps notes on its host would otherwise take another leader's instances for gone.
    async fn call(&self, verb: &str, request: &Value) -> Result<Vec<u8>, Error> {
        if let Some(inherited) = self.inherited.get().filter(|inherited| !inherited.is_empty()) {
            let tell = async || {
                let mut request = self.scope.request();
                request["known"] = json!(inherited);
                self.run("list", &request).await.map(drop)
            };
            self.told.get_or_try_init(tell).await?;
        }
        self.run(verb, request).await
    }

    async fn instances(&self, verb: &str, request: &Value) -> Result<Vec<Instance>, Error> {
        let wrong =
            |why: String| Error::Unknown(format!("the reply of `{} {verb}` is wrong: {why}", self.program.display()));
        let output = self.call(verb, request).await?;
        let Reply { mut instances } = serde_json::from_slice(&output).map_err(|error| {
            let start = String::from_utf8_lossy(&output[..output.len().min(80)]).into_owned();
            wrong(format!("{error}; it starts {start:?}, and should be like {{\"instances\": [{{\"node\": \"a\", \"id\": \"1\"}}]}}"))
        })?;
        for instance in &mut instances {
            // A place is not worth losing track of an instance for.
            if let Some(Err(error)) =
                instance.topology.as_deref().filter(|path| !path.is_empty()).map(topology::check_path)
            {
                tracing::warn!("{} gave a topology that has no effect: {error}", self.program.display());
            }
            instance.topology.take_if(|path| topology::check_path(path).is_err());
        }
        let is_text = |text: &String| (1..=255).contains(&text.len()) && !text.contains(char::is_control);
        if instances.iter().all(|instance| is_text(&instance.node) && is_text(&instance.id)) {
            return Ok(instances);
        }
        Err(wrong("each node and id must be 1 to 255 printable characters".into()))
    }
}

#[async_trait::async_trait]
impl Provider for Command {
    fn inherit(&self, instances: Vec<Instance>) {
        let _ = self.inherited.set(instances);
    }

    async fn launch(&self, request: &Launch) -> Result<Vec<Instance>, Error> {
        let mut instances = self.instances("launch", &self.scope.launch_request(request)).await?;
        for instance in &mut instances {
            instance.token = Some(request.token.clone());
        }
        let mut wanted: HashSet<&str> = request.nodes.iter().map(|ticket| ticket.name.as_str()).collect();
        if let Some(stray) = instances.iter().find(|instance| !wanted.remove(instance.node.as_str())) {
            let program = self.program.display();
            return Err(Error::Unknown(format!(
                "{program} gave {}, which was not asked for or came twice",
                stray.node
            )));
        }
        if instances.len() >= request.min.max(1) as usize {
            return Ok(instances);
        }
        if !instances.is_empty() {
            self.release(&instances)
                .await
                .map_err(|error| Error::Unknown(format!("cannot undo a short launch: {error}")))?;
        }
        Err(Error::Shortfall(format!("no capacity: {} needed, {} to be had", request.min, instances.len())))
    }

    async fn release(&self, instances: &[Instance]) -> Result<(), Error> {
        self.call("release", &self.scope.release_request(instances)).await.map(drop)
    }

    async fn list(&self) -> Result<Vec<Instance>, Error> {
        let mut instances = self.instances("list", &self.scope.request()).await?;
        for instance in &mut instances {
            instance.failure = instance.failure.as_deref().and_then(one_line);
        }
        Ok(instances)
    }
}
