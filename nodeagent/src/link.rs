//! The stream to the controller, dialled again whenever it breaks or another controller leads.

use std::net::IpAddr;
use std::time::Duration;

use muster_proto::pb::agents_client::AgentsClient;
use muster_proto::pb::report::Report;
use muster_proto::{MAX_MESSAGE_BYTES, own_host, pb, tls};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;
use tonic::{Code, Response, Status};
use tracing::{info, warn};

use crate::controllers::Controllers;
use crate::pause::Pause;

/// Between the tries of a host that is no node, and may become one.
const LOGIN_HOST_PAUSE: Duration = Duration::from_secs(5);
/// A connection that was begun while the network was away would wait out the kernel's ever longer retries.
const OPENING_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_OPENING_TIMEOUT: Duration = Duration::from_secs(16);
const ORDERS_IN_HAND: usize = 256;

pub enum News {
    Order(pb::order::Order),
    Broken,
    /// The cluster has no node of this name, so no configuration will come.
    NoNode,
}

enum Message {
    Opened(mpsc::UnboundedSender<pb::Report>, Option<IpAddr>),
    News(News),
}

/// Dropping it ends the stream, and whatever that had still to deliver.
pub struct Link {
    task: JoinHandle<()>,
    messages: mpsc::Receiver<Message>,
    reports: Option<mpsc::UnboundedSender<pb::Report>>,
    /// From which this host reaches the controller.
    pub own_address: Option<IpAddr>,
}

impl Link {
    pub fn dial(controllers: Controllers) -> Self {
        let (sender, messages) = mpsc::channel(ORDERS_IN_HAND);
        Self { task: tokio::spawn(follow_leaders(controllers, sender)), messages, reports: None, own_address: None }
    }

    pub async fn next(&mut self) -> Option<News> {
        loop {
            match self.messages.recv().await? {
                Message::Opened(reports, own_address) => {
                    self.reports = Some(reports);
                    self.own_address = own_address;
                }
                Message::News(news) => return Some(news),
            }
        }
    }

    /// Lost if the stream is broken, and the next Hello then says it again.
    pub fn send(&self, report: Report) {
        if let Some(reports) = &self.reports {
            let _ = reports.send(pb::Report { report: Some(report) });
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn follow_leaders(controllers: Controllers, agent: mpsc::Sender<Message>) {
    let mut routes = controllers.routes();
    loop {
        let endpoint = routes.borrow_and_update().endpoint.clone();
        tokio::select! {
            () = keep_attached(&controllers, endpoint, &agent) => {}
            _ = routes.changed() => {}
        }
        let _ = agent.send(Message::News(News::Broken)).await;
    }
}

async fn keep_attached(controllers: &Controllers, endpoint: Endpoint, agent: &mpsc::Sender<Message>) {
    let mut pause = Pause::default();
    let mut time_limit = OPENING_TIMEOUT;
    let mut last_trouble = String::new();
    loop {
        let status = match tokio::time::timeout(time_limit, attach(controllers, &endpoint)).await {
            Ok(Ok((reports, orders))) => {
                let own_address = tokio::time::timeout(OPENING_TIMEOUT, own_address(&endpoint)).await.ok().flatten();
                let _ = agent.send(Message::Opened(reports, own_address)).await;
                let (status, heard) = follow(controllers, orders, agent).await;
                let _ = agent.send(Message::News(News::Broken)).await;
                if heard {
                    pause = Pause::default();
                    time_limit = OPENING_TIMEOUT;
                    last_trouble.clear();
                }
                status
            }
            Ok(Err(status)) => status,
            Err(_) => {
                time_limit = (time_limit + OPENING_TIMEOUT).min(LONGEST_OPENING_TIMEOUT);
                Status::unavailable("it does not answer")
            }
        };
        let trouble =
            if std::error::Error::source(&status).is_some() { tls::explain(&status) } else { status.message().into() };
        let is_news = std::mem::replace(&mut last_trouble, trouble) != last_trouble;
        if status.code() == Code::NotFound {
            if is_news {
                info!("{last_trouble}; this host only vouches for its users");
                let _ = agent.send(Message::News(News::NoNode)).await;
            }
            tokio::time::sleep(LOGIN_HOST_PAUSE).await;
        } else if status.code() == Code::PermissionDenied {
            is_news.then(|| warn!("the controller refuses this host: {last_trouble}"));
            tokio::time::sleep(LOGIN_HOST_PAUSE).await;
        } else {
            is_news.then(|| warn!("no link to the controller at {}: {last_trouble}; trying again", endpoint.uri()));
            pause.wait().await;
        }
    }
}

async fn attach(
    controllers: &Controllers,
    endpoint: &Endpoint,
) -> Result<(mpsc::UnboundedSender<pb::Report>, tonic::Streaming<pb::Order>), Status> {
    let channel = endpoint.connect().await.map_err(|error| Status::unavailable(tls::explain(&error)))?;
    let (reports, outgoing) = mpsc::unbounded_channel();
    let _ = reports.send(pb::Report { report: Some(Report::Greeting(pb::Empty {})) });
    let mut client = AgentsClient::new(channel)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let answer = client.attach(UnboundedReceiverStream::new(outgoing)).await;
    controllers.learn_from(answer.as_ref().map_or_else(Status::metadata, Response::metadata));
    Ok((reports, answer?.into_inner()))
}

/// The channel does not show its socket. Connecting a UDP socket makes the same choice of address, and sends nothing.
async fn own_address(endpoint: &Endpoint) -> Option<IpAddr> {
    let mut targets = tokio::net::lookup_host(endpoint.uri().authority()?.as_str()).await.ok()?;
    targets.find_map(own_host::source_towards)
}

/// Returns why the stream ended, and whether it had worked.
async fn follow(
    controllers: &Controllers,
    mut orders: tonic::Streaming<pb::Order>,
    agent: &mpsc::Sender<Message>,
) -> (Status, bool) {
    let mut heard = false;
    loop {
        match orders.message().await {
            Ok(Some(pb::Order { order: Some(order) })) => {
                if let pb::order::Order::Configure(configure) = &order
                    && let Err(cause) = controllers.admit(configure.term)
                {
                    return (Status::unavailable(cause), heard);
                }
                heard |= matches!(order, pb::order::Order::Heard(_));
                let _ = agent.send(Message::News(News::Order(order))).await;
            }
            Ok(Some(_)) => warn!("the controller sent an order that this version does not know; upgrade musterd"),
            Ok(None) => return (Status::unavailable("it closed the stream"), heard),
            Err(status) => return (status, heard),
        }
    }
}
