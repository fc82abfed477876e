//! The one way in which a user's program is started: cgroup, cores, limits, groups, uid, files, directory, exec.
//!
//! Every path that a job names is touched here, in the child, once that has become the user.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use muster_model::Span;
use muster_proto::pb;
use muster_proto::step::environment::Environment;
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, AccessFlags, Gid, Pid, Uid};

use super::{cgroup, hooks, sys};
use crate::channel::{Source, Watch};
use crate::launch::placement::Seat;
use crate::notice;

/// Where a task finds its PMI socket: above the numbers that shell scripts use.
pub const PMI_FD: RawFd = 13;
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What the tasks of a step have in common.
#[derive(Default)]
pub struct Setting {
    pub user: pb::Identity,
    pub umask: u32,
    pub limits: Vec<pb::SoftLimit>,
    pub work_dir: PathBuf,
    pub login_environment: bool,
    pub prologs: Vec<String>,
    pub epilogs: Vec<String>,
}

/// One task's part.
#[derive(Clone, Default)]
pub struct Program {
    pub arguments: Vec<Vec<u8>>,
    pub environment: Environment,
    pub seat: Seat,
}

pub enum Stream<'a> {
    Descriptor(BorrowedFd<'a>),
    Read(&'a Path),
    Write {
        path: &'a Path,
        truncate: bool,
    },
    /// For standard error.
    WithOutput,
}

pub struct LaunchSpec<'a> {
    pub setting: &'a Setting,
    /// Only the child's copy is changed.
    pub program: &'a mut Program,
    pub cgroup: Option<&'a Path>,
    pub streams: [Stream<'a>; 3],
    pub controlling_terminal: bool,
    pub pmi: Option<BorrowedFd<'a>>,
}

/// A failure before the task has its error output goes to `complaints`, as an encoded frame of a `Fault`.
pub fn spawn(mut spec: LaunchSpec<'_>, complaints: &File) -> io::Result<Pid> {
    sys::fork(|| match spec.confine().and_then(|()| spec.open_streams()) {
        Ok(()) => spec.run(),
        Err(mut fault) => {
            // Short enough for the pipe to take whole.
            fault.message = fault.message.chars().take(900).collect();
            let _ = muster_proto::step::frame::write(&mut &*complaints, &fault);
            1
        }
    })
}

/// Does something with the user's files, in a child. One that hangs is left to be killed with the step.
pub fn as_user(user: &pb::Identity, patience: Span, work: impl FnOnce()) {
    let Ok((ended, alive)) = io::pipe() else { return };
    let _ = sys::fork(|| i32::from(become_user(user).map(|()| work()).is_err()));
    drop(alive);
    let mut watch = Watch::default();
    watch.add(Source::Signals, &ended, PollFlags::POLLIN);
    watch.wait(Some(patience));
}

fn become_user(user: &pb::Identity) -> io::Result<()> {
    if Uid::effective().is_root() {
        unistd::setgroups(&user.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        unistd::setgid(Gid::from_raw(user.gid))?;
    }
    Ok(unistd::setuid(Uid::from_raw(user.uid))?)
}

/// Without the "(os error 2)".
pub fn describe(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), |number| Errno::from_raw(number).desc().into())
}

/// Always appending, so that the lines of several writers do not overwrite each other.
pub fn open_output(path: &Path, truncate: bool) -> io::Result<File> {
    let flags = libc::O_APPEND | libc::O_NOCTTY;
    let open = || OpenOptions::new().write(true).create(true).truncate(truncate).custom_flags(flags).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder).and_then(|()| open())
        }
        (result, _) => result,
    }
}

fn complain(text: impl std::fmt::Display) {
    let _ = io::stderr().write_all((notice::error(text) + "\n").as_bytes());
}

impl LaunchSpec<'_> {
    fn confine(&self) -> Result<(), pb::Fault> {
        use pb::FaultKind::{Node, User};
        let failed = |kind, what| {
            move |error: io::Error| muster_proto::step::fault(kind, format!("cannot {what}: {}", describe(&error)))
        };
        let seat = &self.program.seat;
        let _ = unistd::setsid();
        let _ = SigSet::empty().thread_set_mask();
        self.cgroup.map_or(Ok(()), cgroup::enter).map_err(failed(Node, "enter the step's cgroup"))?;
        pin(&seat.cpus).map_err(failed(Node, "use the step's cores"))?;
        if !seat.memory_nodes.is_empty() {
            sys::bind_memory(&seat.memory_nodes, seat.prefer_memory).map_err(failed(User, "follow --mem-bind"))?;
        }
        become_user(&self.setting.user).map_err(failed(Node, "become the job's user"))?;
        // After the change of user, which clears it.
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        umask(Mode::from_bits_truncate(self.setting.umask));
        Ok(())
    }

    fn open_streams(&self) -> Result<(), pb::Fault> {
        for (stream, number) in self.streams.iter().zip(0..) {
            let (path, opened) = match *stream {
                Stream::Descriptor(descriptor) => (Path::new("a pipe"), sys::hand_down(descriptor, number)),
                Stream::WithOutput => (Path::new("the output"), sys::hand_down(io::stdout().as_fd(), number)),
                Stream::Read(path) => (path, File::open(path).and_then(|file| sys::hand_down(file.as_fd(), number))),
                Stream::Write { path, truncate } => {
                    (path, open_output(path, truncate).and_then(|file| sys::hand_down(file.as_fd(), number)))
                }
            };
            opened.map_err(|error| {
                let name = ["stdin", "stdout", "stderr"][number as usize];
                let message = format!("Could not open {name} file {}: {}", path.display(), describe(&error));
                muster_proto::step::fault(pb::FaultKind::User, message)
            })?;
        }
        Ok(())
    }

    /// Returns only with the status of a failure.
    fn run(&mut self) -> i32 {
        // Each page that the child writes to has to be copied first, so it allocates and frees little.
        let mut environment = std::mem::take(&mut self.program.environment);
        let (setting, program) = (self.setting, &*self.program);

        if self.controlling_terminal {
            let _ = sys::adopt_terminal();
        }
        if let Err(errno) = unistd::chdir(&setting.work_dir) {
            complain(format_args!(
                "couldn't chdir to `{}': {}: going to /tmp instead",
                setting.work_dir.display(),
                errno.desc()
            ));
            // Anywhere but the spool.
            let _ = unistd::chdir("/tmp").or_else(|_| unistd::chdir("/"));
        }

        if setting.login_environment {
            environment = hooks::over_login_environment(environment, &setting.user, complain);
        }
        environment.set("SLURM_TASK_PID", Pid::this());
        provide_temporary_folder(&mut environment);
        let _ = io::stderr().write_all(program.seat.description.as_bytes());
        for prolog in &setting.prologs {
            if let Err(cause) = hooks::run_prolog(prolog, &mut environment) {
                complain(format_args!("the task prolog {prolog} failed: {cause}"));
                return 1;
            }
        }
        if let Some(Err(error)) = self.pmi.map(|socket| sys::hand_down(socket, PMI_FD)) {
            complain(format_args!("cannot pass on the PMI socket: {error}"));
            return 1;
        }
        set_limits(&setting.limits);
        let errno = execute(&program.arguments, &environment);
        let name = program.arguments.first().map(|name| String::from_utf8_lossy(name)).unwrap_or_default();
        complain(format_args!("execve(): {name}: {}", errno.desc()));
        errno as i32
    }
}

fn pin(cpus: &[u32]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu as usize))?;
    if !cpus.is_empty() {
        sched_setaffinity(Pid::from_raw(0), &set)?;
    }
    Ok(())
}

/// The submitter's, as far as the node's hard limits allow. Unless it is named, locked memory is the
/// node's, which InfiniBand needs.
fn set_limits(limits: &[pb::SoftLimit]) {
    let resource = |name: &str| match name {
        "AS" => Some(Resource::RLIMIT_AS),
        "CORE" => Some(Resource::RLIMIT_CORE),
        "CPU" => Some(Resource::RLIMIT_CPU),
        "DATA" => Some(Resource::RLIMIT_DATA),
        "FSIZE" => Some(Resource::RLIMIT_FSIZE),
        "MEMLOCK" => Some(Resource::RLIMIT_MEMLOCK),
        "NOFILE" => Some(Resource::RLIMIT_NOFILE),
        "NPROC" => Some(Resource::RLIMIT_NPROC),
        "RSS" => Some(Resource::RLIMIT_RSS),
        "STACK" => Some(Resource::RLIMIT_STACK),
        _ => None,
    };
    let wanted = limits.iter().filter_map(|limit| Some((resource(&limit.name)?, limit.value)));
    for (resource, value) in [(Resource::RLIMIT_MEMLOCK, u64::MAX)].into_iter().chain(wanted) {
        if let Ok((soft, hard)) = getrlimit(resource)
            && soft != value.min(hard)
        {
            let _ = setrlimit(resource, value.min(hard), hard);
        }
    }
}

/// The submitter's TMPDIR may be a folder of the login host's.
fn provide_temporary_folder(environment: &mut Environment) {
    let Some(folder) = environment.get("TMPDIR").map(|folder| Path::new(OsStr::from_bytes(folder))) else {
        return environment.set("TMPDIR", "/tmp");
    };
    let usable = || unistd::access(folder, AccessFlags::W_OK | AccessFlags::X_OK).map_err(io::Error::from);
    if let Err(error) = usable().or_else(|_| fs::create_dir_all(folder).and_then(|()| usable())) {
        complain(format_args!(
            "Unable to create TMPDIR [{}]: {}. Setting TMPDIR to /tmp",
            folder.display(),
            describe(&error)
        ));
        environment.set("TMPDIR", "/tmp");
    }
}

/// A bare name is looked for on the task's PATH, then in its working directory.
fn execute(arguments: &[Vec<u8>], environment: &Environment) -> Errno {
    let Some(name) = arguments.first() else { return Errno::ENOENT };
    let candidates: Vec<Vec<u8>> = if name.contains(&b'/') {
        vec![name.clone()]
    } else {
        let folders = environment.get("PATH").unwrap_or(DEFAULT_PATH.as_bytes()).split(|&byte| byte == b':');
        folders
            .filter(|folder| !folder.is_empty())
            .chain([&b"."[..]])
            .map(|folder| [folder, b"/", name].concat())
            .collect()
    };
    let Ok(arguments) = arguments.iter().cloned().map(CString::new).collect::<Result<Vec<_>, _>>() else {
        return Errno::EINVAL;
    };
    let mut block = Vec::with_capacity(environment.0.iter().map(|entry| entry.len() + 1).sum());
    for entry in environment.0.iter().filter(|entry| !entry.contains(&0)) {
        block.extend(entry);
        block.push(0);
    }
    let environment: Vec<&CStr> =
        block.split_inclusive(|&byte| byte == 0).flat_map(CStr::from_bytes_with_nul).collect();
    let mut failure = Errno::ENOENT;
    for candidate in candidates.into_iter().flat_map(CString::new) {
        match unistd::execve(&candidate, &arguments, &environment) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => {}
            // A folder on the PATH that cannot be searched does not hold the program.
            Err(Errno::EACCES) if !name.contains(&b'/') && unistd::access(&*candidate, AccessFlags::F_OK).is_err() => {}
            Err(Errno::EACCES) => failure = Errno::EACCES,
            Err(errno) => return errno,
        }
    }
    failure
}
