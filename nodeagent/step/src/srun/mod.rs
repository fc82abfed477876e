//! A step's side of its conversation with srun: streams, PMI, signals and exit statuses.

mod link;
pub mod streams;

use std::collections::VecDeque;
use std::io;

use muster_agent_logic::supervisor::{Connection, EndedTask, SrunRequest, lines};
use muster_proto::limits::MAX_LAUNCH_BYTES;
use muster_proto::pb::to_node::Message as ToNode;
use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::pb::{self, RankStage};
use muster_proto::step::frame::{Inbox, MAX_FRAME_BYTES};

pub use self::link::Link;
use self::streams::Streams;
use crate::channel::{Source, Watch};
use crate::process::tasks::Tasks;
use crate::{pmi, pmix};

/// While this much waits for srun, the tasks' output is left in their pipes, which holds them up.
const BACKLOG_BYTES: usize = 256 << 10;
/// With more than this waiting, srun is taken for gone. A node's MPI data fits.
const MAX_UNSENT_BYTES: usize = 2 * pmi::MAX_NODE_BYTES;
/// Any frame but the launch and MPI data.
const SMALL_FRAME_BYTES: usize = 128 << 10;

pub struct Session {
    /// Absent once srun has gone.
    link: Option<Link>,
    pub streams: Streams,
    pub pmi: Option<pmi::Service>,
    pub pmix: Option<pmix::Service>,
    /// The status of this node's rank that aborted.
    pub abort_code: Option<u32>,
    /// No rank waits for the step's one task, and nobody asked for MPI, so `MPI_Abort` ends only its own program.
    pub survives_aborts: bool,
    /// The MPI data that the step's nodes may have together.
    pub max_mpi_bytes: usize,
    has_launch: bool,
    /// What srun sends is thrown away.
    ignores_srun: bool,
    /// Of tasks whose last output has to wait for room.
    untold_exits: VecDeque<pb::TaskExit>,
}

impl Session {
    pub fn dial(order: &pb::Supervise, launch: &pb::LaunchStep) -> io::Result<Self> {
        let from_nodes = launch.node_count.map_or(usize::MAX, |nodes| nodes as usize * pmi::MAX_NODE_BYTES);
        Ok(Self {
            link: Some(Link::dial(order, launch)?),
            streams: Streams::new(false),
            pmi: None,
            pmix: None,
            abort_code: None,
            survives_aborts: false,
            max_mpi_bytes: from_nodes.min(MAX_FRAME_BYTES),
            has_launch: false,
            ignores_srun: false,
            untold_exits: VecDeque::new(),
        })
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        if let Some(link) = &self.link {
            watch.add(Source::Srun, &link.channel, link.channel.interest());
        }
        self.streams.watch(watch, self.has_room());
        if let Some(pmi) = &self.pmi {
            pmi.watch(watch);
        }
        if let Some(pmix) = self.pmix.as_ref().filter(|_| self.has_room()) {
            pmix.watch(watch);
        }
    }

    pub fn on_ready(&mut self, source: Source, tasks: &mut Tasks<'_>) -> Vec<SrunRequest> {
        let mut requests = Vec::new();
        let mut messages = Vec::new();
        let has_room = self.has_room();
        match (source, &mut self.pmi, &mut self.pmix) {
            (Source::Pmi(connection), Some(pmi), _) => pmi.on_ready(connection, &mut messages),
            (Source::PmiPort(task), Some(pmi), _) => pmi.accept(task, &mut messages),
            (Source::Pmix, _, Some(pmix)) => pmix.on_ready(tasks, &mut messages),
            (Source::Output(outlet), ..) if has_room => drop(self.streams.read(outlet, &mut messages)),
            (Source::Input, ..) => self.streams.write(&mut messages),
            (Source::Srun, ..) => match self.listen(&mut requests, &mut messages) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData && self.connection() == Connection::Open => {
                    self.stop_listening();
                    requests.push(SrunRequest::Invalid(error.to_string()));
                }
                Err(error) => {
                    self.link = None;
                    requests.push(SrunRequest::Vanished(error.to_string()));
                }
            },
            _ => {}
        }
        self.tell_all(messages);
        requests
    }

    fn listen(&mut self, requests: &mut Vec<SrunRequest>, messages: &mut Vec<ToSrun>) -> io::Result<()> {
        let most_bytes = self.longest_frame();
        let Some(link) = &mut self.link else { return Ok(()) };
        link.channel.flush()?;
        link.channel.fill()?;
        if self.ignores_srun {
            link.channel.inbox = Inbox::default();
        }
        while let Some(message) = link.next(most_bytes)? {
            if matches!(
                message,
                ToNode::Fence(_) | ToNode::Launch(_) | ToNode::Lookup(pb::Lookup { everything: Some(_), .. })
            ) {
                link.channel.inbox.release();
            }
            match (message, &mut self.pmi, &mut self.pmix) {
                (ToNode::Launch(launch), ..) => {
                    // What follows needs the tasks' streams, and waits in the inbox for the next call.
                    self.has_launch = true;
                    requests.push(SrunRequest::Launch(launch));
                    break;
                }
                (ToNode::Signal(signal), ..) => requests.push(SrunRequest::Signal(signal)),
                (ToNode::Stop(stop), ..) => requests.push(SrunRequest::Stop(stop)),
                (ToNode::Input(piece), ..) => self.streams.feed(piece, messages)?,
                (ToNode::Resize(size), ..) => self.streams.resize(size),
                (ToNode::Fence(fence), Some(pmi), _) if !fence.pmix => pmi.fence_done(&fence, messages)?,
                (ToNode::Lookup(lookup), Some(pmi), _) => pmi.lookup_done(&lookup, messages)?,
                (ToNode::Fence(fence), _, Some(pmix)) => {
                    pmix.pass_on(pb::pmix_message::Message::Fence(fence), self.max_mpi_bytes)?
                }
                (ToNode::Fetch(fetch), _, Some(pmix)) => {
                    pmix.pass_on(pb::pmix_message::Message::Fetch(fetch), self.max_mpi_bytes)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn longest_frame(&self) -> usize {
        let expects_mpi_data = self.pmi.as_ref().is_some_and(pmi::Service::expects_pairs)
            || self.pmix.as_ref().is_some_and(pmix::Service::has_host);
        if !self.has_launch {
            MAX_LAUNCH_BYTES + SMALL_FRAME_BYTES
        } else if expects_mpi_data {
            self.max_mpi_bytes + SMALL_FRAME_BYTES
        } else {
            SMALL_FRAME_BYTES
        }
    }

    /// For a step that is being ended for what it costs. Lets go of what srun has sent and the ranks have put.
    pub fn stop_listening(&mut self) {
        self.ignores_srun = true;
        self.pmi = None;
        if let Some(link) = &mut self.link {
            link.channel.inbox = Inbox::default();
        }
    }

    pub fn tell(&mut self, mut message: ToSrun) {
        if let ToSrun::Abort(abort) = &message {
            if abort.called && self.survives_aborts {
                message = ToSrun::Line(lines::error(format_args!("task {}: {}", abort.rank, abort.cause)));
            } else {
                self.abort_code.get_or_insert(abort.code);
            }
        }
        if let Some(link) = &mut self.link {
            link.send(message);
        }
    }

    fn tell_all(&mut self, messages: Vec<ToSrun>) {
        for message in messages {
            self.tell(message);
        }
    }

    /// What the task wrote and said comes first.
    pub fn task_ended(&mut self, EndedTask { index, mut exit }: EndedTask) {
        let mut messages = Vec::new();
        let is_told_now = self.untold_exits.is_empty() && self.has_room();
        if is_told_now {
            self.streams.read_last_output(exit.rank, &mut messages);
        }
        let pmi = self.pmi.as_mut().map_or(RankStage::Silent, |pmi| pmi.last_stage(index, &mut messages));
        let pmix = self.pmix.as_mut().map_or(RankStage::Silent, |pmix| pmix.last_stage(exit.rank, &mut messages));
        exit.set_stage(pmi.max(pmix));
        if is_told_now {
            messages.push(ToSrun::Exit(exit));
        } else {
            self.untold_exits.push_back(exit);
        }
        self.tell_all(messages);
    }

    /// Leaves either no room or no exit untold.
    fn tell_exits(&mut self) {
        while self.has_room()
            && let Some(exit) = self.untold_exits.pop_front()
        {
            let mut messages = Vec::new();
            self.streams.read_last_output(exit.rank, &mut messages);
            messages.push(ToSrun::Exit(exit));
            self.tell_all(messages);
        }
    }

    /// With no process left: passes on the rest of the output, and returns whether that is all of it.
    pub fn drain(&mut self) -> bool {
        self.tell_exits();
        while self.has_room() {
            let mut messages = Vec::new();
            let more = self.streams.drain(&mut messages);
            self.tell_all(messages);
            if !more {
                return true;
            }
        }
        self.untold_exits.is_empty() && self.streams.have_ended()
    }

    /// An error if srun is given up, because it does not read what cannot be held back.
    pub fn flush(&mut self) -> io::Result<()> {
        self.tell_exits();
        let Some(link) = &mut self.link else { return Ok(()) };
        if link.channel.unsent_bytes() > MAX_UNSENT_BYTES {
            self.link = None;
            return Err(io::Error::other("it does not read"));
        }
        let _ = link.channel.flush();
        Ok(())
    }

    /// Something could be sent now, though no descriptor will say so.
    pub fn has_more_to_tell(&self) -> bool {
        self.has_room() && !self.untold_exits.is_empty()
    }

    pub fn connection(&self) -> Connection {
        match &self.link {
            None => Connection::Closed,
            Some(link) if link.is_sealed() => Connection::Open,
            Some(_) => Connection::Unanswered,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.link.as_ref().is_some_and(|link| rustix::net::getpeername(&link.channel).is_ok())
    }

    fn has_room(&self) -> bool {
        self.link.as_ref().is_none_or(|link| link.channel.unsent_bytes() < BACKLOG_BYTES)
    }
}
