//! A file of what has been launched, for providers that have nobody to ask.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use muster_conf::Config;
use serde::{Deserialize, Serialize};

use crate::{Error, Instance, Launch};

/// A token is repeated only soon after its first use.
const TOKENS_KEPT: usize = 256;

/// A reload makes a second provider for a file while the first may still be at work.
static TURN: Mutex<()> = Mutex::new(());

#[derive(Clone)]
pub struct Ledger(Arc<PathBuf>);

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
    pub fn new(config: &Config, kind: &str, group: &str) -> Self {
        Self(config.state_dir.join(format!("providers/{kind}/{group}.json")).into())
    }

    /// A file beside it.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.0.with_file_name(name)
    }

    /// What `edit` changes is on disk before this returns.
    pub async fn edit<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Entries) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let ledger = self.clone();
        let done = tokio::task::spawn_blocking(move || ledger.edit_now(edit)).await.map_err(io::Error::other).flatten();
        done.map_err(|error| Error::Failed(format!("{}: {error}", self.0.display())))
    }

    fn edit_now<T>(&self, edit: impl FnOnce(&mut Entries) -> T) -> io::Result<T> {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        fs::create_dir_all(self.beside(""))?;
        let before: Entries = match fs::read(&*self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Entries::default(),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        let mut after = before.clone();
        let result = edit(&mut after);
        if after != before {
            let draft = self.0.with_extension("new");
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(&after)?)?;
            file.sync_all()?;
            fs::rename(draft, &*self.0)?;
        }
        Ok(result)
    }
}
