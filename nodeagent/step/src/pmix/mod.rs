//! PMIx, served by the system's libpmix in a process of the user's.
//!
//! Starting that library takes tens of milliseconds, and most programs never speak to it. So tasks are given the
//! address of a plain listening socket, the gate, and the host process starts only when somebody connects. It relays
//! each connection to the library's own port.

mod host;
mod library;
mod places;
mod uplink;
mod version;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use muster_model::limits::MAX_TASKS_ON_NODE;
use muster_model::{Span, hostlist};
use muster_proto::limits;
use muster_proto::pb::pmix_message::Message;
use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::pb::{self, RankStage};
use muster_proto::step::{FOR_INDEPENDENT_TASKS, layout, seal};
use muster_slurm::variables::{Environment, TaskEnvironment};
use nix::poll::PollFlags;
use nix::sys::socket::{Backlog, listen};

use crate::channel::{Channel, Source, Watch};
use crate::launch::placement::Affinity;
use crate::pmi;
use crate::process::program::Program;
use crate::process::spawn::as_task;
use crate::process::spec::{StepSetup, Stream};
use crate::process::tasks::Tasks;

pub use self::host::host;
pub use self::version::{VERSION_MODE, check_version, find_version, print_version};

pub const HOST_MODE: &str = "--host-pmix";
const LIBRARY_VARIABLE: &str = "MUSTER_PMIX_LIBRARY";
const SYSTEM_LIBRARY: &str = "libpmix.so.2";
/// What the server calls itself.
const SERVER_NAME: &str = "muster-step";

pub struct Service {
    name: String,
    node: String,
    /// Two parts of a heterogeneous step are on one node.
    shares_a_node: bool,
    node_index: u32,
    port: u16,
    version: &'static version::Version,
    folder: PathBuf,
    /// The host's two descriptors, until it is started.
    unstarted: Option<(TcpListener, UnixStream)>,
    /// Absent once the host has gone, or has been told to.
    link: Option<Channel>,
    /// A rank of this node's, for failures that are no one rank's.
    first_rank: u32,
    /// The step has one task.
    is_alone: bool,
    ranks: HashMap<u32, Progress>,
    /// The most programs that a rank here has begun, and the fewest that one had when it ended.
    most_begun: u64,
    fewest_at_end: u64,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    programs_begun: u64,
    stage: RankStage,
}

/// Each part of a step has its own server on a node, and PMIx allows one to a host. So a node that comes up again gets
/// another name.
fn host_names(world: &pb::World) -> Vec<String> {
    let mut seen = HashSet::new();
    let names = hostlist::expand(&world.nodes).unwrap_or_default().into_iter().enumerate();
    names.map(|(index, name)| if seen.insert(name.clone()) { name } else { format!("{name}+{index}") }).collect()
}

/// The host runs as the user, and is believed no more than srun.
fn take_messages(link: &mut Channel, messages: &mut Vec<Message>) -> io::Result<()> {
    while let Some(content) = link.inbox.take(pmi::MAX_NODE_BYTES)? {
        messages.extend(limits::decode::<pb::PmixMessage>(content)?.message);
    }
    link.inbox.release();
    Ok(())
}

impl Service {
    pub fn open(
        order: &pb::Supervise,
        world: pb::World,
        node_index: u32,
        ranks: &[u32],
        affinities: &[Affinity],
        environment: &Environment,
    ) -> io::Result<Option<Self>> {
        if !world.pmix {
            return Ok(None);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listen(&listener, Backlog::MAXCONN)?;
        let (ours, theirs) = UnixStream::pair()?;
        // On the node's own memory, whatever TMPDIR is: MPI libraries map files here.
        let base = if Path::new("/dev/shm").is_dir() { "/dev/shm" } else { "/tmp" };
        let folder = format!("{base}/muster-pmix.{:032x}", u128::from_le_bytes(seal::nonce()?));
        let library = environment.get(LIBRARY_VARIABLE).map_or(OsStr::new(SYSTEM_LIBRARY), OsStr::from_bytes);
        let mut link = Channel::new(ours);
        let name = world.name.clone();
        let names = host_names(&world);
        let is_alone = layout::size(&world.layout) == Some(1);
        let setup = pb::PmixSetup {
            world: Some(world),
            node_index,
            folder: folder.clone(),
            library: library.to_string_lossy().into(),
            places: places::places(&order.cores, affinities),
        };
        link.send(&pb::PmixMessage { message: Some(Message::Setup(setup)) });
        Ok(Some(Self {
            name,
            node: names.get(node_index as usize).unwrap_or(&order.node).clone(),
            shares_a_node: names.iter().any(|name| name.contains('+')),
            node_index,
            port: listener.local_addr()?.port(),
            version: version::assumed(library == SYSTEM_LIBRARY),
            folder: folder.into(),
            unstarted: Some((listener, theirs)),
            link: Some(link),
            first_rank: ranks.first().copied().unwrap_or(0),
            is_alone,
            ranks: HashMap::new(),
            most_begun: 0,
            fewest_at_end: u64::MAX,
        }))
    }

    /// The variables that `PMIx_server_setup_fork` would give, for clients of every version since 2, but `PMIX_RANK`.
    pub fn advertise(&self, environment: &mut Environment) {
        environment.set("PMIX_NAMESPACE", &self.name);
        for version in self.version.formats {
            let address = format_args!("{SERVER_NAME}.{};tcp4://127.0.0.1:{}", self.node_index, self.port);
            environment.set(&format!("PMIX_SERVER_URI{version}"), address);
        }
        environment.set("PMIX_SECURITY_MODE", "native");
        environment.set("PMIX_GDS_MODULE", "hash");
        environment.set("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC");
        environment.set("PMIX_SERVER_TMPDIR", self.folder.display());
        environment.set("PMIX_HOSTNAME", &self.node);
        if self.shares_a_node {
            // Open MPI names its shared memory after the host and the local rank, which each part counts from 0.
            for name in ["OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory"] {
                environment.suggest(name, self.folder.display());
            }
        }
        environment.set("PMIX_VERSION", self.version.name);
        // An Open MPI that also has Slurm's libraries may prefer those, which need what only --mpi=pmi2 gives.
        environment.suggest("OMPI_MCA_pmix", "^s1,s2");
    }

    pub fn has_host(&self) -> bool {
        self.unstarted.is_none()
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        match (&self.unstarted, &self.link) {
            (Some((listener, _)), Some(_)) => watch.add(Source::Pmix, listener, PollFlags::POLLIN),
            (None, Some(link)) => watch.add(Source::Pmix, link, link.interest()),
            (_, None) => {}
        }
    }

    pub fn on_ready(&mut self, tasks: &mut Tasks<'_>, messages: &mut Vec<ToSrun>) {
        let Some((listener, socket)) = self.unstarted.take_if(|_| self.link.is_some()) else {
            return self.listen(messages);
        };
        let mut environment = Environment::default();
        environment.set("PMIX_MCA_gds", "hash");
        // The library reads the topology, and needs none of the plug-ins that make that slow.
        environment.set("HWLOC_PLUGINS_PATH", "");
        let program = Program {
            arguments: Rc::new(vec![b"/proc/self/exe".into(), HOST_MODE.into()]),
            environment: TaskEnvironment::over(Rc::new(environment)),
            ..Program::default()
        };
        let quiet = Stream::Write { path: Path::new("/dev/null"), truncate: false };
        if let Err(error) = tasks
            .start_helper(program, [Stream::Descriptor(socket.as_fd()), Stream::Descriptor(listener.as_fd()), quiet])
        {
            self.fail(&format!("could not be started: {error}"), messages);
        }
    }

    fn listen(&mut self, messages: &mut Vec<ToSrun>) {
        let Some(link) = self.link.as_mut().filter(|_| self.unstarted.is_none()) else { return };
        let _ = link.flush();
        let mut failure = link.fill().is_err().then(|| "ended early".to_owned());
        let mut from_host = Vec::new();
        if let Err(error) = take_messages(link, &mut from_host) {
            failure = Some(format!("sent what its supervisor does not take: {error}"));
        }
        for message in from_host {
            match message {
                Message::Fence(fence) => messages.push(ToSrun::Fence(fence)),
                Message::Fetch(fetch) => messages.push(ToSrun::Fetch(fetch)),
                Message::Abort(abort) => messages.push(ToSrun::Abort(abort)),
                Message::Connected(rank) if self.ranks.len() <= MAX_TASKS_ON_NODE => self.connected(rank, messages),
                Message::Finalised(rank) => {
                    self.ranks.entry(rank).and_modify(|progress| progress.stage = RankStage::Finalised);
                }
                _ => {}
            }
        }
        if let Some(how) = failure {
            self.fail(&how, messages);
        }
    }

    fn connected(&mut self, rank: u32, messages: &mut Vec<ToSrun>) {
        if self.ranks.is_empty() {
            messages.push(ToSrun::Joined(pb::Empty {}));
        }
        let progress = self.ranks.entry(rank).or_default();
        if progress.stage == RankStage::Initialised && !self.is_alone {
            messages.push(pmi::overlapped(rank));
        }
        progress.stage = RankStage::Initialised;
        progress.programs_begun += 1;
        self.most_begun = self.most_begun.max(progress.programs_begun);
        self.report_a_wait_in_vain(messages);
    }

    /// The library passes a fence on only when all of the node's ranks are in it, so srun would not see this one.
    fn report_a_wait_in_vain(&self, messages: &mut Vec<ToSrun>) {
        if self.most_begun > self.fewest_at_end && !self.is_alone {
            messages.push(ToSrun::Waiting(pb::Empty {}));
        }
    }

    fn fail(&mut self, how: &str, messages: &mut Vec<ToSrun>) {
        self.link = None;
        messages.push(pmi::abort(self.first_rank, format!("its node's PMIx server {how}; {FOR_INDEPENDENT_TASKS}")));
    }

    pub fn pass_on(&mut self, message: Message, max_unread_bytes: usize) -> io::Result<()> {
        match &mut self.link {
            Some(link) if link.unsent_bytes() > max_unread_bytes => {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "the PMIx server does not read its data"));
            }
            Some(link) => link.send(&pb::PmixMessage { message: Some(message) }),
            None => {}
        }
        Ok(())
    }

    /// Of a rank that has ended. The host says that a rank has finalised before it lets that rank go on.
    pub fn last_stage(&mut self, rank: u32, messages: &mut Vec<ToSrun>) -> RankStage {
        self.listen(messages);
        let progress = self.ranks.get(&rank).copied().unwrap_or_default();
        self.fewest_at_end = self.fewest_at_end.min(progress.programs_begun);
        self.report_a_wait_in_vain(messages);
        progress.stage
    }

    /// Tells the host to tidy up and go. Returns whether there is one.
    pub fn close(&mut self) -> bool {
        self.link = None;
        self.unstarted.is_none()
    }

    /// Returns whether that took a process.
    pub fn remove_files(self, setup: &StepSetup) -> bool {
        let left = self.unstarted.is_none() && (setup.has_private_folders || self.folder.symlink_metadata().is_ok());
        if left {
            as_task(setup, Span::from_secs(2), || drop(std::fs::remove_dir_all(&self.folder)));
        }
        left
    }
}
