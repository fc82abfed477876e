//! A step's side of its conversation with srun: streams, PMI, signals and exit statuses.

mod link;
pub mod streams;

use std::io;

use muster_proto::pb::to_node::Message as Down;
use muster_proto::pb::to_srun::Message as Up;
use muster_proto::pb::{self, RankStage};

use muster_proto::step::frame::MAX_FRAME_BYTES;

use self::link::Link;
use self::streams::Streams;
use crate::channel::{Source, Watch};
use crate::process::tasks::{Ended, Tasks};
use crate::{notice, pmi, pmix};

/// While this much waits for srun, the tasks' output is left in their pipes, which holds them up.
const BACKLOG_BYTES: usize = 256 << 10;

pub struct Session {
    /// Absent once srun has gone.
    link: Option<Link>,
    pub streams: Streams,
    pub pmi: Option<pmi::Service>,
    pub pmix: Option<pmix::Gate>,
    /// The status of this node's rank that aborted.
    pub abort_code: Option<u32>,
    /// No rank waits for the step's one task, and nobody asked for MPI, so `MPI_Abort` ends only its own program.
    pub survives_aborts: bool,
}

/// What srun wants of the step as a whole.
pub enum Request {
    Launch(Box<pb::TaskLaunch>),
    Signal(i32),
    Stop(pb::StopStep),
    Vanished(io::Error),
}

impl Session {
    pub fn dial(order: &pb::Supervise, launch: &pb::LaunchStep) -> io::Result<Self> {
        let link = Some(Link::dial(order, launch)?);
        Ok(Self { link, streams: Streams::new(false), pmi: None, pmix: None, abort_code: None, survives_aborts: false })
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

    pub fn ready(&mut self, source: Source, tasks: &mut Tasks<'_>) -> Vec<Request> {
        let (mut requests, mut news) = (Vec::new(), Vec::new());
        match (source, &mut self.pmi, &mut self.pmix) {
            (Source::Pmi(connection), Some(pmi), _) => pmi.ready(connection, &mut news),
            (Source::PmiPort(task), Some(pmi), _) => pmi.accept(task, &mut news),
            (Source::Pmix, _, Some(pmix)) => pmix.ready(tasks, &mut news),
            (Source::Output(outlet), ..) => drop(self.streams.read(outlet, &mut news)),
            (Source::Input, ..) => self.streams.write(&mut news),
            (Source::Srun, ..) => {
                if let Err(error) = self.listen(&mut requests, &mut news) {
                    self.link = None;
                    requests.push(Request::Vanished(error));
                }
            }
            _ => {}
        }
        news.into_iter().for_each(|message| self.tell(message));
        requests
    }

    fn listen(&mut self, requests: &mut Vec<Request>, news: &mut Vec<Up>) -> io::Result<()> {
        let Some(link) = &mut self.link else { return Ok(()) };
        link.channel.flush()?;
        link.channel.fill()?;
        if link.channel.outbox.len() > MAX_FRAME_BYTES {
            return Err(io::Error::other("it sends, and does not read"));
        }
        while let Some(message) = link.next()? {
            match (message, &mut self.pmi, &mut self.pmix) {
                (Down::Launch(launch), ..) => {
                    // What follows needs the tasks' streams, and waits in the inbox for the next call.
                    requests.push(Request::Launch(launch));
                    break;
                }
                (Down::Signal(signal), ..) => requests.push(Request::Signal(signal)),
                (Down::Stop(stop), ..) => requests.push(Request::Stop(stop)),
                (Down::Input(piece), ..) => self.streams.feed(piece, news)?,
                (Down::Resize(size), ..) => self.streams.resize(size),
                (Down::Fence(fence), Some(pmi), _) if !fence.pmix => pmi.fence_done(&fence.data)?,
                (Down::Fence(fence), _, Some(pmix)) => pmix.pass_on(pb::pmix_message::Message::Fence(fence))?,
                (Down::Fetch(fetch), _, Some(pmix)) => pmix.pass_on(pb::pmix_message::Message::Fetch(fetch))?,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn tell(&mut self, mut message: Up) {
        if let Up::Abort(abort) = &message {
            if abort.called && self.survives_aborts {
                message = Up::Line(notice::error(format_args!("task {}: {}", abort.rank, abort.cause)));
            } else {
                self.abort_code.get_or_insert(abort.code);
            }
        }
        if let Some(link) = &mut self.link {
            link.send(message);
        }
    }

    /// What the task wrote and said comes first.
    pub fn task_ended(&mut self, Ended { index, mut exit }: Ended) {
        let mut news = Vec::new();
        self.streams.read_last_words(exit.rank, &mut news);
        let pmi = self.pmi.as_mut().map_or(RankStage::Silent, |pmi| pmi.last_stage(index, &mut news));
        let pmix = self.pmix.as_mut().map_or(RankStage::Silent, |pmix| pmix.last_stage(exit.rank, &mut news));
        exit.set_stage(pmi.max(pmix));
        news.into_iter().chain([Up::Exit(exit)]).for_each(|message| self.tell(message));
    }

    /// With no process left: passes on the rest of the output, and returns whether that is all of it.
    pub fn drain(&mut self) -> bool {
        while self.has_room() {
            let mut news = Vec::new();
            let more = self.streams.drain(&mut news);
            news.into_iter().for_each(|message| self.tell(message));
            if !more {
                return true;
            }
        }
        false
    }

    pub fn flush(&mut self) {
        if let Some(link) = &mut self.link {
            let _ = link.channel.flush();
        }
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_some()
    }

    /// Whether srun has answered the knock.
    pub fn is_answered(&self) -> bool {
        self.link.as_ref().is_some_and(Link::is_sealed)
    }

    fn has_room(&self) -> bool {
        self.link.as_ref().is_none_or(|link| link.channel.outbox.len() < BACKLOG_BYTES)
    }
}
