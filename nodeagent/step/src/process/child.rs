//! What a forked child does to become a user's program: cgroup, cores, mounts, uid, files, directory, limits, exec.
//!
//! Every path that a job names is touched here, once the child has become the user. `unforked.rs` takes the same steps
//! for most batch scripts, so a step that is added here is added there, or rules that out.

use std::env::set_current_dir;
use std::ffi::{CStr, CString, OsStr};
use std::fmt::Display;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;

use muster_agent_logic::supervisor::lines;
use muster_container::apptainer;
use muster_container::task::{self, NoEntry};
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::fault;
use muster_slurm::variables::{DEFAULT_PATH, Environment};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::setrlimit;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{
    AccessFlags, Gid, Pid, Uid, access, execve, fchdir, geteuid, setgid, setgroups, setpgid, setresuid, setsid,
};

use super::limits::Limit;
use super::spec::{Container, LaunchSpec, PMI_FD, StepSetup, Stream};
use super::start_faults::StartFaults;
use super::sys::describe;
use super::{hooks, interpreter, sys};

/// Returns only with the status of a failure.
pub fn run(spec: LaunchSpec<'_>, faults: &StartFaults) -> i32 {
    // A script's own files are the node's, or output in /tmp would be removed with the job.
    let node_root = (spec.is_script && spec.setup.has_private_folders).then(|| File::open("/").ok()).flatten();
    if let Err(fault) = confine(&spec).and_then(|()| open_streams(&spec.streams, node_root)) {
        faults.send(&fault);
        return 1;
    }
    let LaunchSpec { setup, program, .. } = spec;
    if spec.controlling_terminal {
        sys::adopt_terminal();
    }
    enter_work_dir(&setup);
    let mut environment = program.environment.merged();
    if setup.login_environment {
        environment = hooks::over_login_environment(&environment, &setup.user, print_error);
    }
    environment.set("SLURM_TASK_PID", std::process::id());
    if !matches!(setup.container, Some(Container::Own(_))) || !setup.prologs.is_empty() {
        provide_temporary_folder(&mut environment);
    }
    let _ = io::stderr().write_all(program.affinity.description.as_bytes());
    for prolog in &setup.prologs {
        if let Err(cause) = hooks::run_prolog(prolog, &mut environment) {
            print_error(format_args!("the task prolog {prolog} failed: {cause}"));
            return 1;
        }
    }
    if let Some(Container::Own(link)) = &setup.container {
        if let Err(NoEntry(cause)) = task::enter(link, &mut environment) {
            if let Some(cause) = cause {
                // A script's fault goes on its job's record, and a task's to srun.
                if spec.is_script {
                    print_error(&cause);
                }
                faults.send(&fault(FaultKind::User, cause));
            }
            return 1;
        }
        provide_temporary_folder(&mut environment);
    }
    if let Some(socket) = spec.pmi
        && let Err(errno) = sys::hand_down(socket, PMI_FD)
    {
        print_error(format_args!("cannot pass on the PMI socket: {}", errno.desc()));
        return 1;
    }
    // An argument with a NUL in it leaves none, which is an error below.
    let arguments: Result<Vec<CString>, _> =
        Rc::unwrap_or_clone(program.arguments).into_iter().map(CString::new).collect();
    let arguments = arguments.unwrap_or_default();
    if let Some(Container::Apptainer(own)) = &setup.container {
        return execute_in_apptainer(own, &arguments, &environment, &setup.limits);
    }
    let errno = execute(&arguments, &environment, &setup.limits);
    let name = arguments.first().map(|name| name.to_string_lossy()).unwrap_or_default();
    print_error(format_args!("execve(): {name}: {}", errno.desc()));
    let place = if setup.container.is_some() { "the image" } else { "this node" };
    let file = arguments.first().and_then(|name| candidates(name, &environment).find(|file| path(file).is_file()));
    if let Some(cause) = file.and_then(|file| interpreter::explain(path(&file), errno, place)) {
        print_error(cause);
    } else if errno == Errno::ENOENT && setup.container.is_some() && name.contains('/') {
        print_error(task::explain_missing());
    } else if errno == Errno::ENOENT && setup.has_private_folders && name.starts_with("/tmp/") {
        print_error(OWN_TMP);
    }
    errno as i32
}

/// Until its exec, the user cannot read the process's memory, which is a copy of the supervisor's.
pub fn become_user(user: &pb::Identity) -> nix::Result<()> {
    let uid = Uid::from_raw(user.uid);
    if geteuid().is_root() {
        let groups: Vec<Gid> = user.groups.iter().copied().map(Gid::from_raw).collect();
        setgroups(&groups)?;
        setgid(Gid::from_raw(user.gid))?;
        // The change of user makes a process as dumpable as `fs.suid_dumpable` says. A saved uid of root keeps the
        // user's debugger out until that is undone.
        setresuid(uid, uid, Uid::from_raw(0))?;
        prctl::set_dumpable(false)?;
    }
    setresuid(uid, uid, uid)
}

fn confine(spec: &LaunchSpec<'_>) -> Result<(), pb::Fault> {
    let affinity = &spec.program.affinity;
    let cannot = |what: &str, error: io::Error| fault(FaultKind::Node, format!("cannot {what}: {}", describe(&error)));
    // First, so that all the memory that the child touches is charged to the job.
    if let Some(cgroup) = spec.cgroup {
        fs::write(cgroup.join("cgroup.procs"), "0").map_err(|error| cannot("enter the step's cgroup", error))?;
    }
    // The supervisor's session holds nothing but this step, so only a terminal needs another.
    if spec.controlling_terminal {
        let _ = setsid();
    } else {
        let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
    }
    let _ = SigSet::empty().thread_set_mask();
    if !affinity.cpus.is_empty() {
        cpu_set(&affinity.cpus)
            .and_then(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus))
            .map_err(|errno| cannot("use the step's cores", errno.into()))?;
    }
    if !affinity.memory_nodes.is_empty() {
        sys::bind_memory(&affinity.memory_nodes, affinity.prefer_memory)
            .map_err(|errno| fault(FaultKind::User, format!("cannot follow --mem-bind: {}", errno.desc())))?;
    }
    if let Some(namespace) = &spec.setup.namespace {
        namespace.enter().map_err(|errno| cannot("enter the step's mount namespace", errno.into()))?;
    }
    become_user(&spec.setup.user).map_err(|errno| cannot("become the job's user", errno.into()))?;
    // After the change of user, which clears it.
    let _ = prctl::set_pdeathsig(Signal::SIGKILL);
    umask(Mode::from_bits_truncate(spec.setup.umask));
    Ok(())
}

pub fn cpu_set(cpus: &[u32]) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu as usize)?;
    }
    Ok(set)
}

/// Paths are taken from `root`, if there is one. It is then left as the working directory.
fn open_streams(streams: &[Stream<'_>; 3], root: Option<File>) -> Result<(), pb::Fault> {
    let is_relative = root.is_some_and(|root| fchdir(root).is_ok());
    for ((stream, name), number) in streams.iter().zip(["stdin", "stdout", "stderr"]).zip(0..) {
        if let Err(error) = open_stream(stream, number, is_relative) {
            let path = match stream {
                Stream::Read(path) | Stream::Write { path, .. } => path,
                Stream::Descriptor(_) | Stream::WithOutput => Path::new("a pipe"),
            };
            let cause = format!("Could not open {name} file {}: {}", path.display(), describe(&error));
            return Err(fault(FaultKind::User, cause));
        }
    }
    Ok(())
}

fn open_stream(stream: &Stream<'_>, number: RawFd, is_relative: bool) -> io::Result<()> {
    let place = |path| if is_relative { Path::strip_prefix(path, "/").unwrap_or(path) } else { path };
    let file = match *stream {
        Stream::Descriptor(descriptor) => return Ok(sys::hand_down(descriptor, number)?),
        Stream::WithOutput => return Ok(sys::hand_down(io::stdout().as_fd(), number)?),
        Stream::Read(path) => OpenOptions::new().read(true).custom_flags(libc::O_NOCTTY).open(place(path))?,
        Stream::Write { path, truncate } => open_output(place(path), truncate)?,
    };
    Ok(sys::hand_down(file.as_fd(), number)?)
}

/// Always appending, so that the lines of several writers do not overwrite each other.
fn open_output(path: &Path, truncate: bool) -> io::Result<File> {
    let flags = libc::O_NOCTTY | if truncate { libc::O_TRUNC } else { 0 };
    let open = || OpenOptions::new().append(true).create(true).custom_flags(flags).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder)?;
            open()
        }
        (result, _) => result,
    }
}

const OWN_TMP: &str = "this job has a /tmp of its own, which began empty and is removed at its end";

/// A container has a working directory of its own, and the job's may be a folder of another container.
fn enter_work_dir(setup: &StepSetup) {
    let folder = &setup.work_dir;
    if let Err(error) = set_current_dir(folder) {
        if !matches!(setup.container, Some(Container::Own(_))) {
            let cause = describe(&error);
            print_error(format_args!("couldn't chdir to `{}': {cause}: going to /tmp instead", folder.display()));
            if setup.has_private_folders {
                print_error(OWN_TMP);
            }
        }
        // Anywhere but the spool.
        let _ = set_current_dir("/tmp").or_else(|_| set_current_dir("/"));
    }
}

/// The submitter's TMPDIR may be a folder of the login host's.
fn provide_temporary_folder(environment: &mut Environment) {
    let Some(folder) = environment.get("TMPDIR") else { return environment.set("TMPDIR", "/tmp") };
    let folder = Path::new(OsStr::from_bytes(folder));
    // Without any `/.` at its end, over which `create_dir_all` fails.
    let create = || fs::create_dir_all(folder.components().as_path());
    let check = || access(folder, AccessFlags::W_OK | AccessFlags::X_OK).map_err(io::Error::from);
    if let Err(error) = check().or_else(|_| create().and_then(|()| check())) {
        let cause = describe(&error);
        print_error(format_args!("Unable to create TMPDIR [{}]: {cause}. Setting TMPDIR to /tmp", folder.display()));
        environment.set("TMPDIR", "/tmp");
    }
}

/// Returns only with the status of a failure.
fn execute_in_apptainer(own: &[String], command: &[CString], environment: &Environment, limits: &[Limit]) -> i32 {
    for program in apptainer::PROGRAMS {
        let words = [program].into_iter().chain(own.iter().map(String::as_str));
        let Ok(mut arguments) = words.map(CString::new).collect::<Result<Vec<_>, _>>() else { break };
        arguments.extend_from_slice(command);
        let errno = execute(&arguments, environment, limits);
        if errno != Errno::ENOENT {
            print_error(format_args!("execve(): {program}: {}", errno.desc()));
            return errno as i32;
        }
    }
    print_error(apptainer::MISSING);
    1
}

/// Returns only if it fails. A bare name is looked for on the task's PATH, then in its working directory.
fn execute(arguments: &[CString], environment: &Environment, limits: &[Limit]) -> Errno {
    let Some(name) = arguments.first() else { return Errno::EINVAL };
    let variables: Vec<&CStr> = environment.c_strings().collect();
    for limit in limits {
        let _ = setrlimit(limit.resource, limit.soft, limit.hard);
    }
    if name.as_bytes().contains(&b'/') {
        let Err(errno) = execve(name, arguments, &variables);
        return if errno == Errno::ENOTDIR { Errno::ENOENT } else { errno };
    }
    let mut failure = Errno::ENOENT;
    for candidate in candidates(name, environment) {
        let Err(errno) = execve(&candidate, arguments, &variables);
        match errno {
            Errno::ENOENT | Errno::ENOTDIR => {}
            // A folder on the PATH that cannot be searched does not hold the program.
            Errno::EACCES if access(candidate.as_c_str(), AccessFlags::F_OK).is_err() => {}
            Errno::EACCES => failure = Errno::EACCES,
            errno => return errno,
        }
    }
    failure
}

/// The files that a program's name may mean, in order.
fn candidates(name: &CStr, environment: &Environment) -> impl Iterator<Item = CString> {
    let is_bare = !name.to_bytes().contains(&b'/');
    let folders = environment.get("PATH").unwrap_or(DEFAULT_PATH.as_bytes()).split(|&byte| byte == b':');
    let folders = folders.filter(|folder| !folder.is_empty()).chain([&b"."[..]]).filter(move |_| is_bare);
    let found = folders.filter_map(|folder| CString::new([folder, b"/", name.to_bytes()].concat()).ok());
    found.chain((!is_bare).then(|| name.into()))
}

fn path(file: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(file.to_bytes()))
}

/// In one write, so that the lines of several tasks do not mix.
fn print_error(text: impl Display) {
    let _ = io::stderr().write_all((lines::error(text) + "\n").as_bytes());
}
