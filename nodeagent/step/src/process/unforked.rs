//! Starts a batch script from the supervisor's own memory, which spares it a fork's copying. An array of trivial jobs
//! runs a third faster that way; `docs/performance.md` has the method.
//!
//! Unlike with vfork the supervisor goes on, since the child may hang on a user's file and must then be killed. So the
//! child shares the heap and `errno` with a running process, and may touch neither: all is prepared for it, and it only
//! makes system calls. It does what `child.rs` does when all goes well. If a call fails it gives up, and the script is
//! forked after all, which mends the fault or reports it.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};

use libc::{AT_FDCWD, O_APPEND, O_CLOEXEC, O_CREAT, O_NOCTTY, O_RDONLY, O_TRUNC, O_WRONLY};
use muster_model::Memory;
use muster_slurm::variables::{Environment, TaskEnvironment};
use nix::sched::CpuSet;
use nix::unistd::Pid;
use syscalls::{Errno, Sysno, syscall};

use super::child::cpu_set;
use super::spec::{Script, StepSetup};

/// Many times what the child needs. Pages that it does not touch cost nothing.
const STACK_WORDS: usize = 4 << 10;
const PID_VARIABLE: &str = "SLURM_TASK_PID";
/// Out of memory, the kernel kills whoever shares its victim's. An exec needs far less than this for its arguments.
const LEAST_MEMORY: Memory = Memory(64);

/// With `fs.suid_dumpable = 1`, a change of user marks the supervisor's own memory as open to debuggers for a moment. On
/// 32-bit systems the calls below take only 16 bits of a uid.
static MAY_SHARE_MEMORY: LazyLock<bool> = LazyLock::new(|| {
    let setting = std::fs::read_to_string("/proc/sys/fs/suid_dumpable").unwrap_or_default();
    ["0", "2"].contains(&setting.trim()) && cfg!(target_pointer_width = "64")
});

/// A child, and the memory that it may still be using. That is freed only by [`Self::free`].
pub struct Unforked {
    pub pid: Pid,
    plan: ManuallyDrop<Rc<Plan>>,
    stack: ManuallyDrop<Box<[MaybeUninit<u128>]>>,
}

struct Plan {
    setup: Rc<StepSetup>,
    cgroup_procs: Option<CString>,
    cpus: Option<CpuSet>,
    work_dir: CString,
    temporary_folder: Option<CString>,
    input: CString,
    output: CString,
    errors: Option<CString>,
    output_flags: c_int,
    /// What the two lists point into.
    _texts: (Vec<CString>, Rc<Environment>),
    argument_list: Vec<*const c_char>,
    variable_list: Vec<*const c_char>,
    /// The last of the variables, which only the child can fill in.
    pid_variable: Vec<AtomicU8>,
    has_failed: AtomicBool,
}

impl Unforked {
    /// `None` if the script has to be forked. No other process of the step may be running.
    pub fn start(setup: &Rc<StepSetup>, script: &mut Script, cgroup: Option<&Path>) -> Option<Self> {
        let affinity = &script.program.affinity;
        let runs_hooks = setup.login_environment || !setup.prologs.is_empty();
        let binds_more = !affinity.memory_nodes.is_empty() || !affinity.description.is_empty();
        let is_tight = cgroup.is_some() && script.memory < LEAST_MEMORY;
        if runs_hooks
            || binds_more
            || is_tight
            || setup.namespace.is_some()
            || setup.container.is_some()
            || !*MAY_SHARE_MEMORY
        {
            return None;
        }
        let plan = Rc::new(Plan::new(setup, script, cgroup)?);
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK_WORDS);
        let top = stack.as_mut_ptr_range().end.cast();
        // SAFETY: the stack is the child's alone, the plan changes only through atomics, and both are kept until the child
        // has exited. It has its own descriptors, and the supervisor has no signal handlers for it to inherit.
        let pid =
            unsafe { libc::clone(enter, top, libc::CLONE_VM | libc::SIGCHLD, Rc::as_ptr(&plan).cast_mut().cast()) };
        (pid > 0).then(|| Self {
            pid: Pid::from_raw(pid),
            plan: ManuallyDrop::new(plan),
            stack: ManuallyDrop::new(stack),
        })
    }

    /// It has not run the script, and will not.
    pub fn has_given_up(&self) -> bool {
        self.plan.has_failed.load(SeqCst)
    }

    /// Once the child has been reaped.
    pub fn free(self) {
        drop(ManuallyDrop::into_inner(self.stack));
        drop(ManuallyDrop::into_inner(self.plan));
    }
}

extern "C" fn enter(plan: *mut c_void) -> c_int {
    // SAFETY: `start` has passed a plan that outlives this process's use of the memory.
    let plan = unsafe { &*plan.cast::<Plan>() };
    let _ = plan.run();
    plan.has_failed.store(true, SeqCst);
    1
}

impl Plan {
    /// `None` if a text has a NUL in it.
    fn new(setup: &Rc<StepSetup>, script: &mut Script, cgroup: Option<&Path>) -> Option<Self> {
        let mut environment = std::mem::take(&mut script.program.environment).merged();
        let temporary_folder = environment.get("TMPDIR").and_then(|folder| CString::new(folder).ok());
        environment.suggest("TMPDIR", "/tmp");
        environment.unset(PID_VARIABLE);
        let environment = Rc::new(environment);
        script.program.environment = TaskEnvironment::over(environment.clone());

        let text = |path: &Path| CString::new(path.as_os_str().as_bytes()).ok();
        let optional_text = |path: Option<&Path>| path.map_or(Some(None), |path| text(path).map(Some));
        let arguments = script.program.arguments.iter().map(|argument| CString::new(&argument[..]).ok());
        let arguments: Vec<CString> = arguments.collect::<Option<_>>()?;
        // With room for ten digits and a NUL.
        let pid_variable: Vec<AtomicU8> =
            PID_VARIABLE.bytes().chain([b'=']).chain([0; 11]).map(AtomicU8::new).collect();
        let variables = environment.c_strings().map(|entry| entry.as_ptr()).chain([pid_variable.as_ptr().cast()]);
        let cpus = &script.program.affinity.cpus;
        Some(Self {
            setup: setup.clone(),
            cgroup_procs: optional_text(cgroup.map(|cgroup| cgroup.join("cgroup.procs")).as_deref())?,
            cpus: if cpus.is_empty() { None } else { Some(cpu_set(cpus).ok()?) },
            work_dir: text(&setup.work_dir)?,
            temporary_folder,
            input: text(&script.input)?,
            output: text(&script.output)?,
            errors: optional_text(script.errors.as_deref())?,
            output_flags: O_WRONLY | O_CREAT | O_APPEND | if script.truncate { O_TRUNC } else { 0 },
            argument_list: arguments.iter().map(|argument| argument.as_ptr()).chain([std::ptr::null()]).collect(),
            variable_list: variables.chain([std::ptr::null()]).collect(),
            _texts: (arguments, environment),
            pid_variable,
            has_failed: AtomicBool::new(false),
        })
    }

    /// Returns only if a call fails.
    fn run(&self) -> Result<usize, Errno> {
        let StepSetup { user, umask, limits, .. } = &*self.setup;
        let no_signals = 0u64;
        // SAFETY: each pointer leads to what its call expects, and only `statx` writes, to a struct of integers.
        unsafe {
            if let Some(procs) = &self.cgroup_procs {
                let file = syscall!(Sysno::openat, AT_FDCWD, procs.as_ptr(), O_WRONLY | O_CLOEXEC)?;
                syscall!(Sysno::write, file, c"0".as_ptr(), 1)?;
            }
            syscall!(Sysno::setpgid, 0, 0)?;
            syscall!(Sysno::rt_sigprocmask, libc::SIG_SETMASK, &raw const no_signals, 0, size_of_val(&no_signals))?;
            if let Some(cpus) = &self.cpus {
                syscall!(Sysno::sched_setaffinity, 0, size_of_val(cpus), std::ptr::from_ref(cpus))?;
            }
            if syscall!(Sysno::geteuid)? == 0 {
                syscall!(Sysno::setgroups, user.groups.len(), user.groups.as_ptr())?;
                syscall!(Sysno::setgid, user.gid)?;
                // A saved uid of root keeps the user's debugger out until the memory is closed to it.
                syscall!(Sysno::setresuid, user.uid, user.uid, 0)?;
                syscall!(Sysno::prctl, libc::PR_SET_DUMPABLE, 0)?;
            }
            syscall!(Sysno::setresuid, user.uid, user.uid, user.uid)?;
            syscall!(Sysno::prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL)?;
            syscall!(Sysno::umask, *umask)?;

            syscall!(Sysno::chdir, self.work_dir.as_ptr())?;
            if let Some(folder) = &self.temporary_folder {
                syscall!(Sysno::faccessat, AT_FDCWD, folder.as_ptr(), libc::W_OK | libc::X_OK)?;
            }
            // A named pipe must not be opened twice, as it would be if a later call failed.
            let paths = [&self.input, &self.output].into_iter().chain(&self.errors);
            for path in paths.filter(|path| path.as_c_str() != c"/dev/null") {
                let mut file: libc::statx = std::mem::zeroed();
                let _ = syscall!(Sysno::statx, AT_FDCWD, path.as_ptr(), 0, libc::STATX_TYPE, &raw mut file);
                if u32::from(file.stx_mode) & libc::S_IFMT == libc::S_IFIFO {
                    return Err(Errno::ESPIPE);
                }
            }
            let open = |path: &CString, flags: c_int| {
                syscall!(Sysno::openat, AT_FDCWD, path.as_ptr(), flags | O_NOCTTY | O_CLOEXEC, 0o666)
            };
            syscall!(Sysno::dup3, open(&self.input, O_RDONLY)?, 0, 0)?;
            syscall!(Sysno::dup3, open(&self.output, self.output_flags)?, 1, 0)?;
            let errors = self.errors.as_ref().map_or(Ok(1), |path| open(path, self.output_flags))?;
            syscall!(Sysno::dup3, errors, 2, 0)?;

            self.write_pid(syscall!(Sysno::getpid)?);
            for limit in limits {
                let values = [limit.soft, limit.hard];
                syscall!(Sysno::prlimit64, 0, limit.resource as c_int, values.as_ptr(), 0)?;
            }
            let program = self.argument_list.first().copied().unwrap_or(std::ptr::null());
            syscall!(Sysno::execve, program, self.argument_list.as_ptr(), self.variable_list.as_ptr())
        }
    }

    fn write_pid(&self, pid: usize) {
        let powers = (0..=pid.checked_ilog10().unwrap_or(0)).rev().map(|exponent| 10usize.pow(exponent));
        for (place, power) in self.pid_variable.iter().skip(PID_VARIABLE.len() + 1).zip(powers) {
            place.store(b'0' + (pid / power % 10) as u8, SeqCst);
        }
    }
}
