//! What the other controllers say of themselves. Each is asked a few times a second, whether or not it is a member.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use muster_proto::pb::replication_client::ReplicationClient;
use muster_proto::{pb, tls};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tonic::Code;
use tonic::transport::{Channel, ClientTlsConfig};

use crate::MAX_PEER_MESSAGE_BYTES;

const INTERVAL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(1);
/// A connection that has been cut is given up this soon, since TCP would try it again ever more rarely.
const PING_INTERVAL: Duration = Duration::from_millis(500);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

pub const OTHER_KEY: &str = "wrong key: its muster.key is not this controller's";

pub const STARTING: &str = "it is starting";
const SILENT: &str = "it does not answer";
/// At a start, one that is slow or starting too is asked for this long, since it may have the cluster's history.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);

pub type Client = ReplicationClient<Channel>;

/// A controller's status, or why there is none.
pub type Answer = Result<pb::ReplicaStatus, String>;

#[derive(Clone)]
pub struct Dialler {
    pub port: u16,
    pub tls: ClientTlsConfig,
}

impl Dialler {
    pub fn client(&self, name: &str) -> Result<Client, String> {
        let endpoint = tls::endpoint(name, self.port, self.tls.clone()).map_err(|error| error.to_string())?;
        let endpoint =
            endpoint.connect_timeout(TIMEOUT).http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT);
        Ok(Client::new(endpoint.connect_lazy()).max_encoding_message_size(MAX_PEER_MESSAGE_BYTES))
    }

    pub async fn ask_all(&self, names: impl Iterator<Item = &String>) -> BTreeMap<String, Answer> {
        let mut asking = JoinSet::new();
        for name in names.cloned() {
            let client = self.client(&name);
            asking.spawn(async move { (name, ask_patiently(client).await) });
        }
        asking.join_all().await.into_iter().collect()
    }
}

async fn ask(client: Result<Client, String>) -> Answer {
    match tokio::time::timeout(TIMEOUT, client?.get_status(pb::Empty {})).await {
        Ok(Ok(status)) => Ok(status.into_inner()),
        Ok(Err(status)) if status.code() == Code::Unimplemented => {
            Err("its release cannot replicate; upgrade it".into())
        }
        Ok(Err(status)) if tls::is_wrong_key(&status) => Err(OTHER_KEY.into()),
        Ok(Err(status)) => Err(tls::explain(&status)),
        Err(_) => Err(SILENT.into()),
    }
}

async fn ask_patiently(client: Result<Client, String>) -> Answer {
    let began = Instant::now();
    loop {
        match ask(client.clone()).await {
            Err(cause) if [SILENT, STARTING].contains(&&*cause) && began.elapsed() < FIRST_PATIENCE => {
                tokio::time::sleep(INTERVAL / 4).await
            }
            answer => return answer,
        }
    }
}

pub struct Peers {
    dialler: Dialler,
    pollers: BTreeMap<String, AbortHandle>,
    answers: watch::Sender<BTreeMap<String, Answer>>,
}

impl Peers {
    pub fn new(dialler: Dialler) -> Self {
        Self { dialler, pollers: BTreeMap::new(), answers: watch::Sender::default() }
    }

    pub fn poll_only(&mut self, names: BTreeSet<String>) {
        for (_, poller) in self.pollers.iter().filter(|(name, _)| !names.contains(*name)) {
            poller.abort();
        }
        self.pollers.retain(|name, _| names.contains(name));
        self.answers.send_modify(|answers| answers.retain(|name, _| names.contains(name)));
        for name in names {
            let answers = self.answers.clone();
            let dialler = &self.dialler;
            self.pollers.entry(name).or_insert_with_key(|name| {
                tokio::spawn(poll(name.clone(), dialler.client(name), answers)).abort_handle()
            });
        }
    }

    pub fn answers(&self) -> BTreeMap<String, Answer> {
        self.answers.borrow().clone()
    }

    pub fn have_all_been_asked(&self) -> bool {
        self.answers.borrow().len() == self.pollers.len()
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.poll_only(BTreeSet::new());
    }
}

async fn poll(name: String, client: Result<Client, String>, answers: watch::Sender<BTreeMap<String, Answer>>) {
    let mut answer = ask_patiently(client.clone()).await;
    loop {
        match (answers.borrow().get(&name), &answer) {
            (None | Some(Ok(_)), Err(cause)) => tracing::warn!("controller {name} is down: {cause}"),
            (Some(Err(_)), Ok(_)) => tracing::info!("controller {name} is up"),
            _ => {}
        }
        answers.send_modify(|answers| _ = answers.insert(name.clone(), answer));
        tokio::time::sleep(INTERVAL).await;
        answer = ask(client.clone()).await;
    }
}
