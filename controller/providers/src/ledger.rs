//! A record of what has been launched, for providers that have nobody to ask.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::{Error, Instance, Launch};

/// A token is repeated only soon after its first use.
const TOKENS_KEPT: usize = 256;

/// A reload makes a second provider for a ledger while the first may still be at work.
static TURN: Mutex<()> = Mutex::const_new(());

/// Where ledgers are kept, by name. Only the controller that leads can read or write there.
#[async_trait::async_trait]
pub trait Ledgers: Send + Sync {
    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, String>;

    /// It is durable when this returns. After an error it may be so or not.
    async fn write(&self, name: &str, body: Vec<u8>) -> Result<(), String>;

    /// This host's copy, for a controller that has stopped leading.
    async fn read_copy(&self, name: &str) -> Result<Option<Vec<u8>>, String>;
}

#[derive(Clone)]
pub struct Ledger {
    ledgers: Arc<dyn Ledgers>,
    name: String,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entries {
    pub instances: Vec<Instance>,
    tokens: VecDeque<String>,
}

impl Entries {
    /// The answer to a launch that has been made before.
    pub fn repeated(&self, request: &Launch) -> Option<Result<Vec<Instance>, Error>> {
        let own = self.instances.iter().filter(|instance| instance.token.as_ref() == Some(&request.token));
        let own: Vec<_> = own.cloned().collect();
        let gone = Error::Shortfall("the nodes of this launch have gone".into());
        self.tokens.contains(&request.token).then_some(if own.is_empty() { Err(gone) } else { Ok(own) })
    }

    pub fn add(&mut self, request: &Launch, instances: &[Instance]) {
        self.instances.extend_from_slice(instances);
        self.tokens.push_front(request.token.clone());
        self.tokens.truncate(TOKENS_KEPT);
    }
}

impl Ledger {
    pub fn new(ledgers: Arc<dyn Ledgers>, kind: &str, group: &str) -> Self {
        Self { ledgers, name: format!("{kind}/{group}") }
    }

    /// What `edit` changes is durable before this returns. It may block.
    pub async fn edit<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Entries) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let _turn = TURN.lock().await;
        let before = self.decode(self.ledgers.read(&self.name).await)?;
        let mut after = before.clone();
        let edited = tokio::task::spawn_blocking(move || (edit(&mut after), after)).await;
        let (result, after) = edited.map_err(|error| Error::Failed(error.to_string()))?;
        if after != before {
            let body = serde_json::to_vec(&after).map_err(|error| Error::Failed(error.to_string()))?;
            let unsure = |cause| Error::Unknown(format!("the ledger {} may not have been saved: {cause}", self.name));
            self.ledgers.write(&self.name, body).await.map_err(unsure)?;
        }
        Ok(result)
    }

    /// See [`Ledgers::read_copy`].
    pub async fn copy(&self) -> Result<Entries, Error> {
        self.decode(self.ledgers.read_copy(&self.name).await)
    }

    fn decode(&self, read: Result<Option<Vec<u8>>, String>) -> Result<Entries, Error> {
        let parse = |body: Vec<u8>| serde_json::from_slice(&body).map_err(|error| error.to_string());
        let entries = read.and_then(|body| body.map_or(Ok(Entries::default()), parse));
        entries.map_err(|cause| Error::Failed(format!("cannot read the ledger {}: {cause}", self.name)))
    }
}
