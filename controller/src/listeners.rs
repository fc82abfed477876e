//! The listeners: a Unix socket for this host's commands, a TLS port for agents and other controllers, and those that the
//! configuration asks for.

mod connections;

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use muster_conf::Config;
use muster_proto::pb::agents_server::AgentsServer;
use muster_proto::pb::control_server::ControlServer;
use muster_proto::pb::controllers_server::ControllersServer;
use muster_proto::pb::enrolment_server::EnrolmentServer;
use muster_rest::ControlService;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::{TcpListenerStream, UnixListenerStream};
use tonic::transport::Server;

use self::connections::Connections;
use crate::front::Front;
use crate::service::Services;
use crate::token_key;

/// Room for every agent of a large cluster to dial at once.
const BACKLOG: u32 = 8192;

/// Callers wait in the kernel's queues until it is served.
pub struct Bound {
    network: std::net::TcpListener,
    socket: UnixListener,
}

impl Bound {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self { network: bind_network(config)?, socket: bind_socket(&socket_path(config))? })
    }

    /// Commands are served on the runtime of the calling thread.
    pub fn serve(self, front: &Front) -> anyhow::Result<()> {
        let daemon = front.daemon();
        let config = &daemon.initial;
        let socket_path = socket_path(config);
        serve_network(self.network, front)?;
        tokio::spawn(serve_socket(self.socket, front.clone()));
        if let Some(web) = &config.web {
            let hosts = web.hosts.iter().chain(config.controller.iter()).cloned().collect();
            muster_web::spawn(web.listen, hosts, &socket_path, daemon.metrics.clone())?;
        }
        if let Some(rest) = &config.rest {
            tokio::spawn(token_key::keep(daemon.clone(), rest.key_path(&config.state_dir)));
            let own = daemon.clone();
            let controller = muster_rest::Controller {
                control: ControlService::new(front.before::<ControlServer<Services>>()),
                list_controllers: Box::new(move || own.replication.list()),
                key: daemon.token_key.subscribe(),
            };
            muster_rest::spawn(rest, controller)?;
        }
        tracing::info!(
            "controller of cluster {} is listening at port {} and {}",
            config.cluster,
            config.port,
            socket_path.display()
        );
        Ok(())
    }
}

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(32).build()
}

/// Each agent and each waiting command holds a connection.
pub fn raise_file_limit() {
    if let Err(error) =
        getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
    {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

pub fn socket_path(config: &Config) -> PathBuf {
    Path::new(&config.run_dir.to_string_lossy().replace("%n", "")).join("controller.sock")
}

/// The socket's file is replaced in one step and never removed: that it exists tells commands to keep trying.
fn bind_socket(path: &Path) -> anyhow::Result<UnixListener> {
    let bind = || {
        let fresh = path.with_extension("new");
        path.parent().map(fs::create_dir_all).transpose()?;
        let _ = fs::remove_file(&fresh);
        let listener = UnixListener::bind(&fresh)?;
        fs::set_permissions(&fresh, fs::Permissions::from_mode(0o666))?;
        fs::rename(&fresh, path).map(|()| listener)
    };
    bind().with_context(|| format!("cannot listen at {}; run as root, or set run_dir", path.display()))
}

fn bind_network(config: &Config) -> anyhow::Result<std::net::TcpListener> {
    let bind = |address: IpAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        if address == Ipv6Addr::UNSPECIFIED {
            nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::Ipv6V6Only, &false)?;
        }
        socket.bind(SocketAddr::new(address, config.port))?;
        socket.listen(BACKLOG)?.into_std()
    };
    let listener = config
        .listen
        .map_or_else(|| bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into())), bind);
    listener.with_context(|| {
        format!("cannot listen at port {}; is another controller running? Otherwise set port", config.port)
    })
}

/// A failed accept, as when descriptors run out, must neither end the server nor spin.
async fn patiently<T>(accepted: std::io::Result<T>) -> Option<std::io::Result<T>> {
    if let Err(error) = &accepted {
        tracing::warn!("cannot accept a connection: {error}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    accepted.is_ok().then_some(accepted)
}

async fn serve_socket(listener: UnixListener, front: Front) {
    let mut connections = Connections::default();
    let accepted = UnixListenerStream::new(listener).then(patiently).filter_map(|accepted| accepted);
    let incoming = accepted.filter_map(move |stream| stream.map(|stream| connections.admit(stream)).transpose());
    let mut server = Server::builder().max_concurrent_streams(64);
    let router = server.add_service(front.before::<ControlServer<Services>>()).add_service(controllers_service(&front));
    tracing::error!("stopped serving commands: {:?}", router.serve_with_incoming(Box::pin(incoming)).await);
    std::process::exit(1)
}

/// None of its requests has more than a flag.
fn controllers_service(front: &Front) -> ControllersServer<Front> {
    ControllersServer::new(front.clone()).max_decoding_message_size(1 << 10)
}

fn serve_network(listener: std::net::TcpListener, front: &Front) -> anyhow::Result<()> {
    let tls = front.daemon().credentials.server().timeout(Duration::from_secs(30));
    // An agent's one connection carries the calls of all its host's users.
    let server = Server::builder().tls_config(tls)?.max_concurrent_streams(65_536);
    let router =
        (server.http2_keepalive_interval(Some(Duration::from_secs(60))).initial_connection_window_size(8 << 20))
            .add_service(front.before::<ControlServer<Services>>())
            .add_service(front.before::<AgentsServer<Services>>())
            .add_service(front.before::<EnrolmentServer<Services>>())
            .add_service(controllers_service(front))
            .add_service(front.daemon().replication.service());
    let serve = async {
        let accepted =
            TcpListenerStream::new(TcpListener::from_std(listener)?).then(patiently).filter_map(|accepted| accepted);
        let incoming = accepted.map(|stream| stream.inspect(|stream| _ = stream.set_nodelay(true)));
        anyhow::Ok(router.serve_with_incoming(Box::pin(incoming)).await?)
    };
    let runtime = runtime()?;
    std::thread::Builder::new().name("agents".into()).spawn(move || {
        tracing::error!("stopped serving agents: {:?}", runtime.block_on(serve));
        std::process::exit(1)
    })?;
    Ok(())
}
