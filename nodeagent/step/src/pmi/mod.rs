//! PMI-1 and PMI-2, at a port of each task's own or on a socket that it inherits.
//!
//! The socket is what `--mpi=pmi2` means in Slurm. It serves one program, since MPICH shuts it down when it finalises,
//! and only one that has been handed it. So by default there is a port, which any of the task's processes can call.

mod caller;
mod mapping;
mod programs;
mod server;
mod store;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::pb::{self, RankStage};
use muster_proto::step::{FOR_INDEPENDENT_TASKS, layout};
use muster_slurm::variables::Environment;
use nix::poll::PollFlags;

pub use self::programs::{Member, Programs};
use crate::channel::{Channel, Source, Watch};
use crate::process::spec::PMI_FD;
use crate::process::sys::describe;

/// The MPI data of one node's ranks: all that they put by PMI, or one message of PMIx.
pub const MAX_NODE_BYTES: usize = 32 << 20;
/// Beyond one for each task. Further callers wait until there is room.
const SPARE_CONNECTIONS: usize = 1024;
/// How `init` and `initack` begin.
const GREETING: &[u8] = b"cmd=init";

pub struct Service {
    programs: Programs,
    name: String,
    size: u32,
    uid: u32,
    uses_ports: bool,
    /// For each task that has started, until it ends.
    ports: Vec<Option<TcpListener>>,
    connections: BTreeMap<usize, Connection>,
    by_member: BTreeMap<Member, usize>,
    last_connection: usize,
}

struct Connection {
    channel: Channel,
    task: usize,
    /// Absent until a caller has greeted, so that a look at the port is not taken for a program.
    member: Option<Member>,
}

impl Service {
    pub fn new(world: &pb::World, ranks: &[u32], uid: u32, max_fenced_bytes: usize) -> Self {
        Self {
            programs: Programs::new(world, ranks, max_fenced_bytes),
            name: server::public_name(world).into(),
            size: layout::size(&world.layout).unwrap_or(0),
            uid,
            uses_ports: world.pmix,
            ports: Vec::new(),
            connections: BTreeMap::new(),
            by_member: BTreeMap::new(),
            last_connection: 0,
        }
    }

    /// Tells the next task where to find the service. Returns its end of the socket, if it is to inherit one.
    pub fn offer(&mut self, environment: &mut Environment) -> io::Result<Option<OwnedFd>> {
        let task = self.ports.len();
        environment.set("PMI_RANK", self.programs.rank(task));
        environment.set("PMI_SIZE", self.size);
        environment.set("PMI_JOBID", &self.name);
        if self.uses_ports {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(|error| {
                io::Error::other(format!("no port for PMI: {}; {FOR_INDEPENDENT_TASKS}", describe(&error)))
            })?;
            port.set_nonblocking(true)?;
            environment.set("PMI_PORT", port.local_addr()?);
            // The port says who calls, but MPICH 5 runs as rank 0 of 1 unless it has an id to greet with.
            environment.set("PMI_ID", self.programs.rank(task));
            self.ports.push(Some(port));
            return Ok(None);
        }
        let (ours, theirs) = UnixStream::pair()?;
        environment.set("PMI_FD", PMI_FD);
        self.ports.push(None);
        let id = self.add(task, Channel::new(ours));
        self.join(id, task, &mut Vec::new());
        Ok(Some(theirs.into()))
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        for (&id, Connection { channel, member, .. }) in &self.connections {
            if member.is_some_and(|member| self.programs.is_in_lookup(member)) {
                continue;
            }
            // A task that does not read its answers is not heard.
            let interest = if channel.outbox.is_empty() { PollFlags::POLLIN } else { PollFlags::POLLOUT };
            watch.add(Source::Pmi(id), channel, interest);
        }
        if self.connections.len() < self.ports.len() + SPARE_CONNECTIONS {
            for (task, port) in self.ports.iter().enumerate() {
                if let Some(port) = port {
                    watch.add(Source::PmiPort(task), port, PollFlags::POLLIN);
                }
            }
        }
    }

    /// Anybody on the node can call, but only the job's user is answered.
    pub fn accept(&mut self, task: usize, messages: &mut Vec<ToSrun>) {
        let Some(Some(port)) = self.ports.get(task) else { return };
        let caller = port.accept().and_then(|(stream, _)| Ok((caller::uid(&stream)?, stream)));
        match caller {
            Ok((uid, stream)) if uid == Some(self.uid) => {
                let _ = stream.set_nodelay(true);
                self.add(task, Channel::new(stream));
            }
            Ok(_) => {}
            Err(error) if [io::ErrorKind::WouldBlock, io::ErrorKind::ConnectionAborted].contains(&error.kind()) => {}
            Err(error) => {
                self.ports[task] = None;
                let cause = format!(
                    "its node cannot take a PMI call: {}; use --mpi=pmi2, or {FOR_INDEPENDENT_TASKS}",
                    describe(&error)
                );
                messages.push(abort(self.programs.rank(task), cause));
            }
        }
    }

    pub fn on_ready(&mut self, id: usize, messages: &mut Vec<ToSrun>) {
        if !self.serve(id, messages) {
            self.close(id);
        }
        self.answer();
    }

    fn close(&mut self, id: usize) {
        if let Some(Connection { member: Some(member), .. }) = self.connections.remove(&id) {
            self.by_member.remove(&member);
            self.programs.leave(member);
        }
    }

    /// Returns whether the connection stays open.
    fn serve(&mut self, id: usize, messages: &mut Vec<ToSrun>) -> bool {
        let Some(Connection { channel, task, member }) = self.connections.get_mut(&id) else { return false };
        if !channel.outbox.is_empty() {
            return channel.flush().is_ok();
        }
        if channel.fill().is_err() {
            return false;
        }
        if member.is_none() {
            let task = *task;
            let heard = channel.inbox.buffer();
            if !heard.starts_with(GREETING) {
                return GREETING.starts_with(heard);
            }
            self.join(id, task, messages);
        }
        let Some(Connection { channel, member: Some(member), .. }) = self.connections.get_mut(&id) else {
            return false;
        };
        self.programs.receive(*member, channel.inbox.buffer(), messages)
    }

    fn add(&mut self, task: usize, channel: Channel) -> usize {
        self.last_connection += 1;
        self.connections.insert(self.last_connection, Connection { channel, task, member: None });
        self.last_connection
    }

    fn join(&mut self, id: usize, task: usize, messages: &mut Vec<ToSrun>) {
        if let (Some(member), Some(connection)) = (self.programs.join(task, messages), self.connections.get_mut(&id)) {
            connection.member = Some(member);
            self.by_member.insert(member, id);
        }
    }

    pub fn expects_pairs(&self) -> bool {
        self.programs.expects_pairs()
    }

    pub fn fence_done(&mut self, fence: &pb::Fence, messages: &mut Vec<ToSrun>) -> io::Result<()> {
        self.programs.fence_done(fence).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        messages.append(&mut self.programs.questions);
        self.answer();
        Ok(())
    }

    pub fn lookup_done(&mut self, lookup: &pb::Lookup, messages: &mut Vec<ToSrun>) -> io::Result<()> {
        self.programs.lookup_done(lookup).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        messages.append(&mut self.programs.questions);
        let answered: Vec<Member> = self.programs.answers.iter().map(|(member, _)| *member).collect();
        // Requests that came behind the get have been read already.
        for member in answered {
            if let Some(&id) = self.by_member.get(&member)
                && let Some(connection) = self.connections.get_mut(&id)
                && !self.programs.receive(member, connection.channel.inbox.buffer(), messages)
            {
                self.close(id);
            }
        }
        self.answer();
        Ok(())
    }

    /// Of a task that has ended, which may have sent its abort just before.
    pub fn last_stage(&mut self, task: usize, messages: &mut Vec<ToSrun>) -> RankStage {
        let own: Vec<usize> = self.by_member.range(Member::all_of(task)).map(|(_, &id)| id).collect();
        for id in own {
            self.on_ready(id, messages);
        }
        if let Some(port) = self.ports.get_mut(task) {
            *port = None;
        }
        self.programs.task_ended(task)
    }

    fn answer(&mut self) {
        for (member, answer) in self.programs.answers.drain(..) {
            if let Some(connection) = self.by_member.get(&member).and_then(|id| self.connections.get_mut(id)) {
                connection.channel.outbox.extend(answer);
                let _ = connection.channel.flush();
            }
        }
    }
}

/// For a rank that cannot be served.
pub fn abort(rank: u32, cause: String) -> ToSrun {
    ToSrun::Abort(pb::RankAbort { rank, code: 1, cause, called: false })
}

pub fn overlapped(rank: u32) -> ToSrun {
    abort(rank, format!("began an MPI program before its last had finalised; {FOR_INDEPENDENT_TASKS}"))
}

/// For a call of `MPI_Abort`.
pub fn aborted(rank: u32, code: i64, message: &[u8]) -> pb::RankAbort {
    // Only eight bits reach a shell, and a failure must not turn into 0.
    let status = if code == 0 { 0 } else { u32::from(code as u8).max(1) };
    let words = if message.is_empty() { String::new() } else { format!(": {}", wire::quoted(message)) };
    pb::RankAbort { rank, code: status, cause: format!("called MPI_Abort with code {code}{words}"), called: true }
}
