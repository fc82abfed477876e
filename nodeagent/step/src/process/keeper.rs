//! A supervisor's hold on the process that keeps its step's container.

use std::rc::Rc;

use muster_agent_logic::supervisor::KeeperEnd;
use muster_container::link::Link;
use muster_proto::pb;
use nix::unistd::Pid;

pub struct Keeper {
    pub pid: Pid,
    pub cache: String,
    link: Rc<Link>,
    is_closed: bool,
}

impl Keeper {
    pub fn new(pid: Pid, link: Rc<Link>, container: &pb::ContainerSetup) -> Self {
        let cache = container.settings.as_ref().map(|settings| settings.cache_dir.clone()).unwrap_or_default();
        Self { pid, cache, link, is_closed: false }
    }

    /// While the tasks run, it gets none of the step's signals.
    pub fn spared(&self) -> Option<Pid> {
        (!self.is_closed).then_some(self.pid)
    }

    /// Returns whether it was still open.
    pub fn close(&mut self, saves: bool) -> bool {
        if !self.is_closed {
            self.link.close(saves);
        }
        !std::mem::replace(&mut self.is_closed, true)
    }
}

pub fn end_of(status: pb::ExitStatus) -> KeeperEnd {
    match status {
        pb::ExitStatus { signal: 1.., .. } => KeeperEnd::Killed,
        pb::ExitStatus { code: 1.., .. } => KeeperEnd::Failed,
        _ => KeeperEnd::Done,
    }
}
