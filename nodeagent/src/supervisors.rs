//! The agent's supervisors: forking them, using them again, and finding those that an earlier agent left.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream as StdStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use muster_model::{RunKey, Span, StepId, Timestamp};
use muster_proto::pb::supervisor_notice::Notice;
use muster_proto::pb::supervisor_order::Order;
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::frame::{self, Inbox};
use muster_proto::step::{fault, run_key};
use muster_spool::journal::SUPERVISORS;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::warn;

use crate::cgroups::Cgroups;
use crate::events::{Event, Events, StepKey, SupervisorId};
use crate::leftovers::Marker;

/// How long a supervisor waits for another step of the same user. In a burst of short jobs, that saves each a fork.
const IDLE_LIFE: Span = Span(500);
/// From when the unused supervisor is taken until another is forked, which should not slow the step's start.
const FORK_DELAY: Span = Span(20);
/// Longer than a supervisor ever waits for anything but events.
const GREETING_TIMEOUT: Duration = Duration::from_secs(8);
/// Of `scontrol notify`, for one supervisor. A user can send them faster than a slow file takes them.
const MAX_UNSENT_LINES: usize = 256;

/// An encoded order. A line for the user holds a place among its supervisor's unsent lines.
type Unsent = (Vec<u8>, Option<OwnedSemaphorePermit>);

struct Supervisor {
    orders: mpsc::UnboundedSender<Unsent>,
    unsent_lines: Arc<Semaphore>,
    /// The one user whom it serves, since its memory keeps traces of their environment.
    uid: Option<u32>,
    step: Option<StepKey>,
    greeted: bool,
    /// From its hello. One of an earlier release does not say.
    pid: u32,
    /// It may be of an older version, so it gets no further step.
    adopted: bool,
}

pub enum News {
    Ended(RunKey, pb::SupervisorEnded),
    Died(StepKey, pb::Fault),
    Listed(StepKey, pb::StepProcesses),
    Measured(StepKey, pb::Usage),
    Entrance(RunKey, pb::Entrance),
    Stuck(StepKey),
    Resident(StepKey, u64),
    Weight(StepKey, u64),
    Footprint(StepKey, pb::Footprint),
}

pub struct Supervisors {
    program: PathBuf,
    spool: PathBuf,
    marker: Marker,
    events: Events,
    fork_server: Option<(Child, StdStream)>,
    all: HashMap<SupervisorId, Supervisor>,
    by_step: HashMap<StepKey, SupervisorId>,
    /// With the time since which, earliest first.
    idle: Vec<(SupervisorId, Timestamp)>,
    /// Forked ahead, so that a step on a quiet node need not wait for that. It has served nobody.
    unused: Option<SupervisorId>,
    fork_due: Option<Timestamp>,
    /// Those that hold an outcome which the spool did not take.
    holding: Vec<(SupervisorId, RunKey)>,
    last_id: u64,
}

impl Supervisors {
    pub fn new(spool: &Path, marker: Marker, events: Events) -> anyhow::Result<Self> {
        let program = std::env::current_exe()?.with_file_name("muster-step");
        ensure!(program.is_file(), "{} is missing; it belongs beside musterd", program.display());
        let (all, by_step, idle, holding) = Default::default();
        Ok(Self {
            program,
            spool: spool.into(),
            marker,
            events,
            fork_server: None,
            all,
            by_step,
            idle,
            unused: None,
            // At the first tick, when the last agent's leftovers have been ended.
            fork_due: Some(Timestamp(0)),
            holding,
            last_id: 0,
        })
    }

    /// Returns the steps that are still being supervised, each with its lease.
    pub async fn adopt(&mut self) -> io::Result<Vec<(StepKey, Timestamp)>> {
        let folder = File::open(self.spool.join(SUPERVISORS))?;
        // The spool's own path may be too long for a socket's address.
        let short = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        let mut calls = JoinSet::new();
        for entry in fs::read_dir(&short)?.flatten() {
            calls.spawn(timeout(GREETING_TIMEOUT, call(entry.path())));
        }
        let mut steps = Vec::new();
        for (stream, inbox, hello) in calls.join_all().await.into_iter().flatten().flatten() {
            let step = (run_key(hello.run), StepId(hello.step));
            let id = self.add(stream, inbox, Some(hello));
            self.assign(id, step);
            steps.push((step, Timestamp(hello.lease)));
        }
        if steps.is_empty() {
            self.marker.end_leftovers(self.fork_server.as_ref().and_then(|(server, _)| server.id())).await?;
        }
        Ok(steps)
    }

    pub fn start(&mut self, order: pb::Supervise, now: Timestamp, cgroups: Option<&Cgroups>) -> io::Result<()> {
        let uid = order.user.as_ref().map(|user| user.uid);
        let has_served_user = |id: &SupervisorId| self.all.get(id).is_some_and(|supervisor| supervisor.uid == uid);
        let id = match self.idle.iter().rposition(|(id, _)| has_served_user(id)) {
            Some(position) => self.idle.remove(position).0,
            None => {
                self.fork_due = Some(now + FORK_DELAY);
                self.unused.take().map_or_else(|| self.fork(cgroups), Ok)?
            }
        };
        self.all.entry(id).and_modify(|supervisor| supervisor.uid = uid);
        self.assign(id, (run_key(order.run), StepId(order.step)));
        self.send(id, Order::Supervise(order.into()));
        Ok(())
    }

    /// Ahead of the first step, and from the same release as the agent.
    pub fn start_fork_server(&mut self, cgroups: Option<&Cgroups>) -> io::Result<()> {
        let (ours, theirs) = StdStream::pair()?;
        let mut command = Command::new(&self.program);
        command.arg("--serve").current_dir(&self.spool).env_clear().stdin(OwnedFd::from(theirs));
        command.stdout(self.marker.for_output()?);
        let child = command.envs(std::env::var_os("TZ").map(|zone| ("TZ", zone))).spawn()?;
        if let Some((cgroups, pid)) = cgroups.zip(child.id()) {
            cgroups.move_out_of_unit(pid)?;
        }
        self.fork_server = Some((child, ours));
        Ok(())
    }

    fn fork(&mut self, cgroups: Option<&Cgroups>) -> io::Result<SupervisorId> {
        let (ours, theirs) = StdStream::pair()?;
        if self.request_fork(&theirs).is_err() {
            self.start_fork_server(cgroups)?;
            self.request_fork(&theirs)?;
        }
        ours.set_nonblocking(true)?;
        Ok(self.add(UnixStream::from_std(ours)?, Inbox::default(), None))
    }

    fn request_fork(&self, socket: &StdStream) -> io::Result<()> {
        let (_, server) = self.fork_server.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let rights = [ControlMessage::ScmRights(&[socket.as_raw_fd()])];
        sendmsg::<()>(server.as_raw_fd(), &[IoSlice::new(b"f")], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
        Ok(())
    }

    /// One that is adopted has said hello already.
    fn add(&mut self, stream: UnixStream, inbox: Inbox, hello: Option<pb::SupervisorHello>) -> SupervisorId {
        let adopted = hello.is_some();
        let pid = hello.map_or(0, |hello| hello.pid);
        self.last_id += 1;
        let id = SupervisorId(self.last_id);
        let (orders, queue) = mpsc::unbounded_channel();
        tokio::spawn(relay(id, stream, inbox, adopted, queue, self.events.clone()));
        let unsent_lines = Arc::new(Semaphore::new(MAX_UNSENT_LINES));
        self.all.insert(id, Supervisor { orders, unsent_lines, uid: None, step: None, greeted: adopted, pid, adopted });
        id
    }

    fn assign(&mut self, id: SupervisorId, step: StepKey) {
        self.by_step.insert(step, id);
        self.all.entry(id).and_modify(|supervisor| supervisor.step = Some(step));
    }

    fn send(&self, id: SupervisorId, order: Order) {
        let Some(supervisor) = self.all.get(&id) else { return };
        let mut place = None;
        if let (Order::Notify(_), Some((run, _))) = (&order, supervisor.step) {
            place = supervisor.unsent_lines.clone().try_acquire_owned().ok();
            if place.is_none() {
                return warn!("job {} is {MAX_UNSENT_LINES} messages behind, so one was dropped", run.job);
            }
        }
        let _ = supervisor.orders.send((frame::encoded(&pb::SupervisorOrder { order: Some(order) }), place));
    }

    pub fn tell(&self, step: StepKey, order: Order) {
        if let Some(&id) = self.by_step.get(&step) {
            self.send(id, order);
        }
    }

    pub fn steps(&self) -> impl Iterator<Item = StepKey> + '_ {
        self.by_step.keys().copied()
    }

    pub fn steps_by_pid(&self) -> BTreeMap<u32, StepKey> {
        let all = self.all.values().filter(|own| own.pid != 0).filter_map(|own| Some((own.pid, own.step?)));
        // The processes of sessions do not descend from their supervisor.
        all.filter(|(_, (_, step))| *step != StepId::SESSIONS).collect()
    }

    /// `None` is the end of the supervisor's connection.
    pub fn hear(&mut self, id: SupervisorId, notice: Option<Notice>, now: Timestamp) -> Option<News> {
        let supervisor = self.all.get_mut(&id)?;
        match notice {
            Some(Notice::Hello(hello)) => {
                supervisor.greeted = true;
                supervisor.pid = hello.pid;
                None
            }
            Some(Notice::Processes(processes)) => Some(News::Listed(supervisor.step?, processes)),
            Some(Notice::Usage(usage)) => Some(News::Measured(supervisor.step?, usage)),
            Some(Notice::Entrance(entrance)) => Some(News::Entrance(supervisor.step?.0, entrance)),
            Some(Notice::Stuck(_)) => Some(News::Stuck(supervisor.step?)),
            Some(Notice::Resident(bytes)) => Some(News::Resident(supervisor.step?, bytes)),
            Some(Notice::Weight(bytes)) => Some(News::Weight(supervisor.step?, bytes)),
            Some(Notice::Footprint(footprint)) => Some(News::Footprint(supervisor.step?, footprint)),
            Some(Notice::Ended(ended)) => {
                let step = supervisor.step.take()?;
                self.by_step.remove(&step);
                if !ended.spool_error.is_empty() {
                    self.holding.push((id, step.0));
                } else if supervisor.adopted {
                    self.all.remove(&id);
                } else {
                    self.idle.push((id, now));
                }
                Some(News::Ended(step.0, ended))
            }
            None => {
                let supervisor = self.all.remove(&id)?;
                self.idle.retain(|(idle, _)| *idle != id);
                self.unused.take_if(|unused| *unused == id);
                self.by_step.remove(&supervisor.step?);
                let cause = if supervisor.greeted {
                    fault(FaultKind::Lost, "its supervisor died")
                } else {
                    fault(FaultKind::Node, "cannot start a supervisor; the agent's log says why")
                };
                Some(News::Died(supervisor.step?, cause))
            }
        }
    }

    /// The run's end is on record with the controller.
    pub fn release(&mut self, run: RunKey) {
        for (id, _) in self.holding.extract_if(.., |(_, held)| *held == run).collect::<Vec<_>>() {
            self.send(id, Order::Release(pb::Empty {}));
            self.all.remove(&id);
        }
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.idle.first().map(|(_, since)| *since + IDLE_LIFE).into_iter().chain(self.fork_due).min()
    }

    pub fn tick(&mut self, now: Timestamp, cgroups: Option<&Cgroups>) {
        for (id, _) in self.idle.extract_if(.., |(_, since)| *since + IDLE_LIFE <= now) {
            self.all.remove(&id);
        }
        if self.fork_due.take_if(|due| *due <= now).is_some() {
            // The next step tries again, and reports a failure.
            self.unused = self.fork(cgroups).ok();
        }
    }

    /// Lets every supervisor go, and waits for the fork server, which is the last to leave.
    pub async fn dismiss(mut self) {
        for (id, _) in std::mem::take(&mut self.holding) {
            self.send(id, Order::Release(pb::Empty {}));
        }
        self.all.clear();
        if let Some((mut server, socket)) = self.fork_server.take() {
            drop(socket);
            let _ = timeout(GREETING_TIMEOUT, server.wait()).await;
        }
    }
}

/// `None` unless a supervisor with a step answers.
async fn call(socket: PathBuf) -> Option<(UnixStream, Inbox, pb::SupervisorHello)> {
    let connected = UnixStream::connect(&socket).await;
    if connected.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        let _ = fs::remove_file(&socket);
    }
    let mut stream = connected.ok()?;
    let mut inbox = Inbox::default();
    match next_notice(&mut stream, &mut inbox).await? {
        Notice::Hello(hello) if hello.run.is_some() => Some((stream, inbox, hello)),
        _ => None,
    }
}

/// Notices of a later version than this one's are passed over.
async fn next_notice(from: &mut (impl AsyncRead + Unpin), inbox: &mut Inbox) -> Option<Notice> {
    loop {
        match inbox.message::<pb::SupervisorNotice>().ok()? {
            Some(pb::SupervisorNotice { notice: Some(notice) }) => return Some(notice),
            Some(_) => {}
            None => {
                inbox.buffer().reserve(512);
                from.read_buf(inbox.buffer()).await.ok().filter(|&count| count > 0)?;
            }
        }
    }
}

async fn relay(
    id: SupervisorId,
    mut stream: UnixStream,
    mut inbox: Inbox,
    mut greeted: bool,
    mut queue: mpsc::UnboundedReceiver<Unsent>,
    events: Events,
) {
    loop {
        tokio::select! {
            notice = next_notice(&mut stream, &mut inbox) => {
                let closed = notice.is_none();
                greeted = true;
                events.send(Event::Supervisor(id, notice));
                if closed {
                    return;
                }
            }
            order = queue.recv(), if greeted => match order {
                // A failure shows when the socket is next read.
                Some((bytes, _place)) => drop(stream.write_all(&bytes).await),
                None => return,
            }
        }
    }
}
