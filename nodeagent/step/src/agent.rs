//! A supervisor's link to the agent, which a restarted agent picks up again, and its entry in the spool.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;

use muster_proto::pb;
use muster_proto::pb::run_entry::Entry;
use muster_proto::pb::supervisor_notice::Notice;
use muster_proto::pb::supervisor_order::Order;
use muster_proto::step::{VERSION, run_key};
use muster_spool::journal;
use nix::poll::PollFlags;

use crate::channel::{Channel, Source, Watch};

/// A smaller change is not worth a message.
const FOOTPRINT_STEP_BYTES: u64 = 64 << 10;

pub struct Agent {
    link: Option<Channel>,
    /// Where a restarted agent connects.
    listener: UnixListener,
    /// What the next agent is told.
    hello: pb::SupervisorHello,
    /// An outcome that the spool did not take.
    held: Option<pb::SupervisorEnded>,
    /// As last told.
    footprint: Option<pb::Footprint>,
}

impl Agent {
    /// The agent sends no step before the greeting, so no step runs that a later agent could not find.
    pub fn greet(link: OwnedFd) -> io::Result<Self> {
        let _ = fs::remove_file(socket_path());
        let listener = UnixListener::bind(socket_path())?;
        listener.set_nonblocking(true)?;
        let hello = pb::SupervisorHello { version: VERSION, pid: std::process::id(), ..Default::default() };
        let mut agent = Self { link: Some(Channel::new(link)), listener, hello, held: None, footprint: None };
        agent.tell(Notice::Hello(hello));
        Ok(agent)
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        match &self.link {
            Some(link) => watch.add(Source::Agent, link, link.interest()),
            // Not before: the last agent's orders come first.
            None => watch.add(Source::NewAgent, &self.listener, PollFlags::POLLIN),
        }
    }

    pub fn on_ready(&mut self) {
        if let Some(link) = &mut self.link {
            let _ = link.flush();
            if link.fill().is_err() {
                self.link = None;
            }
        } else if let Ok((socket, _)) = self.listener.accept() {
            self.link = Some(Channel::new(socket));
            self.tell(Notice::Hello(self.hello));
            if let Some(footprint) = self.footprint {
                self.tell(Notice::Footprint(footprint));
            }
            if let Some(ended) = self.held.clone() {
                self.tell(Notice::Ended(ended));
            }
        }
    }

    /// Orders of a later version than this one's are passed over.
    pub fn next_order(&mut self) -> Option<Order> {
        loop {
            let Some(order) = self.link.as_mut()?.inbox.message::<pb::SupervisorOrder>().ok()??.order else { continue };
            match &order {
                Order::Supervise(step) => {
                    self.hello =
                        pb::SupervisorHello { run: step.run, step: step.step, lease: step.lease, ..self.hello };
                }
                Order::Lease(until) => self.hello.lease = *until,
                _ => {}
            }
            return Some(order);
        }
    }

    pub fn tell(&mut self, notice: Notice) {
        if let Some(link) = &mut self.link {
            link.send(&pb::SupervisorNotice { notice: Some(notice) });
        }
    }

    pub fn tell_footprint(&mut self, footprint: pb::Footprint) {
        if self.footprint.is_none_or(|told| told.bytes.abs_diff(footprint.bytes) >= FOOTPRINT_STEP_BYTES) {
            self.footprint = Some(footprint);
            self.tell(Notice::Footprint(footprint));
        }
    }

    pub fn report(&mut self, outcome: pb::StepOutcome) {
        self.footprint = None;
        let path = format!("{}/{}", journal::RUNS, run_key(self.hello.run));
        let mut entry = Vec::new();
        journal::encode(Entry::StepEnded(outcome.clone().into()), &mut entry);
        let stored = OpenOptions::new().append(true).open(path).and_then(|mut file| file.write_all(&entry));
        let spool_error = stored.as_ref().err().map(io::Error::to_string).unwrap_or_default();
        let ended = pb::SupervisorEnded { outcome: Some(outcome), spool_error };
        match stored {
            Ok(()) => self.release(),
            Err(_) => self.held = Some(ended.clone()),
        }
        self.tell(Notice::Ended(ended));
    }

    pub fn release(&mut self) {
        self.held = None;
        self.hello.run = None;
    }

    /// With no step running, whether there is a reason to stay.
    pub fn is_needed(&self) -> bool {
        self.link.is_some() || self.held.is_some()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = fs::remove_file(socket_path());
    }
}

fn socket_path() -> String {
    format!("{}/{}", journal::SUPERVISORS, std::process::id())
}
