//! The process that hosts libpmix. Standard input is its link to the supervisor, and standard output the gate.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use muster_proto::pb;
use muster_proto::pb::pmix_message::Message;
use muster_proto::step::{FOR_INDEPENDENT_TASKS, frame, layout};

use super::library::{Library, Reply};

const GREETING_BYTES: usize = 4096;
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

/// The library's calls carry no context, so what they need is global.
static STATE: Mutex<State> =
    Mutex::new(State { link: None, node_index: 0, fences: Vec::new(), fetches: BTreeMap::new(), last_fetch: 0 });

struct State {
    link: Option<UnixStream>,
    node_index: u32,
    /// Under way, oldest first, with the ranks that take part.
    fences: Vec<(Vec<u32>, Reply)>,
    fetches: BTreeMap<u64, Reply>,
    last_fetch: u64,
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn send(message: Message) {
    if let Some(link) = &mut state().link {
        let _ = frame::write(link, &pb::PmixMessage { message: Some(message) });
    }
}

pub(super) fn fence(ranks: Vec<u32>, data: Vec<u8>, reply: Reply) {
    state().fences.push((ranks.clone(), reply));
    send(Message::Fence(pb::Fence { pmix: true, ranks, data }));
}

pub(super) fn fetch(rank: u32, reply: Reply) {
    let mut state = state();
    state.last_fetch += 1;
    let (id, asker) = (state.last_fetch, state.node_index);
    state.fetches.insert(id, reply);
    drop(state);
    send(Message::Fetch(pb::Fetch { asker, id, rank, ..Default::default() }));
}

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
    state().link = Some(link.try_clone()?);
    state().node_index = setup.node_index;
    let host = Arc::new(Host { setup, server: OnceLock::new() });
    let doorman = host.clone();
    thread::Builder::new().spawn(move || {
        for client in gate.incoming().map_while(Result::ok) {
            let host = doorman.clone();
            let _ = thread::Builder::new().spawn(move || host.relay(client));
        }
    })?;
    while let Ok(message) = frame::read::<pb::PmixMessage>(&mut link) {
        host.follow(message.message);
    }
    if let Some(Some((library, _))) = host.server.get() {
        library.stop();
    }
    let _ = fs::remove_dir_all(&host.setup.folder);
    Ok(())
}

impl Host {
    fn follow(&self, message: Option<Message>) {
        match message {
            Some(Message::Fence(fence)) => {
                let mut state = state();
                let Some(oldest) = state.fences.iter().position(|(ranks, _)| *ranks == fence.ranks) else { return };
                let (_, reply) = state.fences.remove(oldest);
                drop(state);
                reply.give(0, fence.data);
            }
            Some(Message::Fetch(pb::Fetch { id, status: Some(status), data, .. })) => {
                let reply = state().fetches.remove(&id);
                reply.into_iter().for_each(|reply| reply.give(status, data.clone()));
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
        let complain = |cause: String| {
            let nodes = self.setup.world.iter().flat_map(|world| layout::expand(&world.layout));
            let rank = nodes.take_while(|&node| node != self.setup.node_index).count() as u32;
            let cause = format!(
                "the program speaks PMIx, which this node cannot serve: {cause}. Install libpmix 4.2 or later on the nodes, or start the program with mpirun; {FOR_INDEPENDENT_TASKS}"
            );
            send(Message::Abort(pb::RankAbort { rank, code: 1, cause, called: false }));
        };
        self.server.get_or_init(|| start().map_err(complain).ok()).as_ref()
    }

    /// Anybody on the node can connect, but only the step's ranks know the name that a greeting must hold.
    fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        let name = self.setup.world.as_ref().map_or(&[][..], |world| world.name.as_bytes());
        let (mut greeting, mut length) = ([0; GREETING_BYTES], 0);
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
