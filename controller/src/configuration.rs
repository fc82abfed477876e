//! Which configuration is in force, and what a reload may change.
//!
//! A controller that runs alone starts from its file. Several start from the one in their store, and only a reload
//! changes that.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use muster_conf::{Config, Loaded};
use muster_proto::client::Client;
use muster_proto::pb::controllers_client::ControllersClient;
use muster_proto::{MAX_MESSAGE_BYTES, pb, tls};
use tonic::Status;
use tonic::transport::Channel;

use crate::daemon::Daemon;

const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Configuration {
    pub config: Arc<Config>,
    pub text: String,
}

impl Configuration {
    pub fn from_file(path: &Path) -> Result<Self, muster_conf::Error> {
        let Loaded { config, text, warnings } = muster_conf::load(path)?;
        for warning in &warnings {
            tracing::warn!("{warning}");
        }
        Ok(Self { config: Arc::new(config), text })
    }

    /// `own` is this controller's file.
    pub fn of_cluster(text: &str, own: &Config) -> Result<Self, muster_conf::Error> {
        let Loaded { config, text, .. } = muster_conf::parse(text, "the cluster's configuration")?;
        Ok(Self { config: Arc::new(config.with_host_keys_of(own)), text })
    }
}

/// Through its own socket, which leads to the leader.
pub async fn reload_at_signal(socket: PathBuf) {
    let client = Client::at(&socket);
    if let Err(status) = client.call(&pb::Empty {}, async |mut control, empty| control.reconfigure(empty).await).await {
        tracing::error!("the configuration stays as it was: {}", status.message());
    }
}

impl Daemon {
    /// The whole file is checked.
    pub async fn read_own_file(&self) -> Result<Configuration, Status> {
        let path = self.config_path.clone();
        let read = tokio::task::spawn_blocking(move || Configuration::from_file(&path)).await;
        let read = read.map_err(|_| Status::unavailable("the controller is stopping"))?;
        let configuration = read.map_err(|error| Status::invalid_argument(error.to_string()))?;
        let old = &self.initial;
        let new = &configuration.config;
        let fixed = [
            ("port", old.port == new.port),
            ("listen", old.listen == new.listen),
            ("key_file", old.key_file == new.key_file),
            ("state_dir", old.state_dir == new.state_dir),
            ("run_dir", old.run_dir == new.run_dir),
            ("web", old.web == new.web),
            ("rest", old.rest == new.rest),
        ];
        match fixed.iter().find(|(_, is_same)| !is_same) {
            None => Ok(configuration),
            Some((key, _)) => Err(Status::failed_precondition(format!(
                "a change to {key} takes a restart of the controller; nothing was reloaded"
            ))),
        }
    }

    pub fn other_controller(&self, name: &str) -> Result<ControllersClient<Channel>, String> {
        let endpoint = tls::endpoint(name, self.initial.port, self.credentials.to_controller());
        let channel = endpoint.map_err(|error| error.to_string())?.connect_lazy();
        Ok(ControllersClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    pub async fn read_file_of(&self, controller: &str) -> Result<Configuration, Status> {
        if controller == self.replication.own_name() {
            return self.read_own_file().await;
        }
        let failed =
            |cause: String| Status::failed_precondition(format!("the file of controller {controller}: {cause}"));
        let mut client = self.other_controller(controller).map_err(failed)?;
        let reply = tokio::time::timeout(READ_TIMEOUT, client.read_file(pb::Empty {})).await;
        let file =
            reply.map_err(|_| failed("it does not answer".into()))?.map_err(|status| failed(tls::explain(&status)))?;
        Configuration::of_cluster(&file.into_inner().text, &self.initial).map_err(|error| failed(error.to_string()))
    }

    /// For a reload from a host that has no controller. To take any one file might undo an earlier reload.
    pub async fn read_agreed_file(&self, controllers: &[String]) -> Result<Configuration, Status> {
        let advice = "run this on the controller whose file should count; nothing was reloaded";
        let own = self.read_own_file().await?;
        let own_name = self.replication.own_name();
        for other in controllers.iter().filter(|name| **name != own_name) {
            let read = self.read_file_of(other).await;
            let theirs =
                read.map_err(|status| Status::failed_precondition(format!("{}; {advice}", status.message())))?;
            if theirs.config != own.config {
                return Err(Status::failed_precondition(format!(
                    "the files of {own_name} and {other} differ; {advice}"
                )));
            }
        }
        Ok(own)
    }
}
