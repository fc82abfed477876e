//! The process that hosts libpmix. Standard input is its link to the supervisor, and standard output the gate.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use muster_proto::pb;
use muster_proto::pb::pmix_message::Message;
use muster_proto::step::{FOR_INDEPENDENT_TASKS, frame, layout};

use super::library::Library;
use super::uplink;

const GREETING_BYTES: usize = 4096;
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

struct Host {
    setup: pb::PmixSetup,
    /// Started by the first rank that connects, with its address. `None` if that failed.
    server: OnceLock<Option<(Library, SocketAddr)>>,
}

pub fn host() -> io::Result<()> {
    let mut link = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let gate = TcpListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    let Some(Message::Setup(setup)) = frame::read::<pb::PmixMessage>(&mut link)?.message else {
        return Err(io::Error::other("the first message is not the set-up"));
    };
    uplink::open(link.try_clone()?, setup.node_index);
    let host = Arc::new(Host { setup, server: OnceLock::new() });
    let acceptor = host.clone();
    thread::Builder::new().spawn(move || {
        for client in gate.incoming().map_while(Result::ok) {
            let host = acceptor.clone();
            let _ = thread::Builder::new().spawn(move || host.relay(client));
        }
    })?;
    while let Ok(message) = frame::read::<pb::PmixMessage>(&mut link) {
        host.handle(message.message);
    }
    if let Some(Some((library, _))) = host.server.get() {
        library.stop();
    }
    let _ = fs::remove_dir_all(&host.setup.folder);
    Ok(())
}

impl Host {
    fn handle(&self, message: Option<Message>) {
        match message {
            Some(Message::Fence(fence)) => {
                if let Some(reply) = uplink::take_fence(&fence.ranks) {
                    reply(0, fence.data);
                }
            }
            Some(Message::Fetch(pb::Fetch { id, status: Some(status), data, .. })) => {
                if let Some(reply) = uplink::take_fetch(id) {
                    reply(status, data);
                }
            }
            Some(Message::Fetch(request)) => {
                if let Some((library, _)) = self.server() {
                    library.fetch(request);
                }
            }
            _ => {}
        }
    }

    fn server(&self) -> Option<&(Library, SocketAddr)> {
        let start = || {
            DirBuilder::new()
                .mode(0o700)
                .create(&self.setup.folder)
                .map_err(|error| format!("{}: {error}", self.setup.folder))?;
            Library::start(&self.setup)
        };
        let abort_step = |cause: String| {
            let nodes = self.setup.world.iter().flat_map(|world| layout::expand(&world.layout));
            let rank = nodes.take_while(|&node| node != self.setup.node_index).count() as u32;
            let cause = format!(
                "the program speaks PMIx, which this node cannot serve: {cause}. Install libpmix 3.2 or later on the nodes, or start the program with mpirun, or with --mpi=pmi2 if its MPI was built for that; {FOR_INDEPENDENT_TASKS}"
            );
            uplink::send(Message::Abort(pb::RankAbort { rank, code: 1, cause, called: false }));
        };
        self.server.get_or_init(|| start().map_err(abort_step).ok()).as_ref()
    }

    /// Anybody on the node can connect, but only the step's ranks know the name that a greeting must hold.
    fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        let name = self.setup.world.as_ref().map_or(&[][..], |world| world.name.as_bytes());
        let mut greeting = [0; GREETING_BYTES];
        let mut length = 0;
        client.set_read_timeout(Some(GREETING_TIMEOUT))?;
        while !greeting[..length].windows(name.len().max(1)).any(|window| window == name) {
            if length == GREETING_BYTES {
                return Ok(());
            }
            match client.read(&mut greeting[length..])? {
                0 => return Ok(()),
                count => length += count,
            }
        }
        client.set_read_timeout(None)?;
        let Some((library, address)) = self.server() else {
            // A rank that was turned away would carry on alone. It waits instead for the step's end.
            return io::copy(&mut client, &mut io::sink()).map(drop);
        };
        if self.setup.world.as_ref().is_some_and(|world| layout::size(&world.layout) == Some(1)) {
            library.count_lone_rank_again().map_err(io::Error::other)?;
        }
        let mut server = TcpStream::connect(address)?;
        server.set_nodelay(true)?;
        client.set_nodelay(true)?;
        server.write_all(&greeting[..length])?;
        let pump = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        };
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || pump(&server, &client))?;
            pump(&client, &server);
            Ok(())
        })
    }
}
