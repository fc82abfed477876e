//! All that is needed to start one of a user's programs.

use std::os::fd::{BorrowedFd, RawFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use muster_container::link::Link;
use muster_model::Memory;
use muster_proto::pb;

use super::limits::Limit;
use super::mounts::Namespace;
use super::program::Program;

/// Where a task finds its PMI socket: above the numbers that shell scripts use.
pub const PMI_FD: RawFd = 13;

/// What the tasks of a step have in common.
#[derive(Clone, Default)]
pub struct StepSetup {
    pub user: pb::Identity,
    pub umask: u32,
    pub limits: Vec<Limit>,
    pub work_dir: PathBuf,
    pub login_environment: bool,
    pub prologs: Vec<String>,
    pub epilogs: Vec<String>,
    pub namespace: Option<Rc<Namespace>>,
    /// The namespace has the job's own `/tmp` or the like.
    pub has_private_folders: bool,
    pub container: Option<Container>,
}

impl StepSetup {
    /// The namespace, if a process beside the tasks needs it to find their files.
    pub fn private_namespace(&self) -> Option<Rc<Namespace>> {
        self.namespace.clone().filter(|_| self.has_private_folders)
    }
}

#[derive(Clone)]
pub enum Container {
    /// To its keeper.
    Own(Rc<Link>),
    /// The arguments that go before a task's own.
    Apptainer(Vec<String>),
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
    pub setup: Rc<StepSetup>,
    pub program: Program,
    pub cgroup: Option<&'a Path>,
    pub streams: [Stream<'a>; 3],
    pub controlling_terminal: bool,
    pub is_script: bool,
    pub pmi: Option<BorrowedFd<'a>>,
}

/// A batch script, with its files.
pub struct Script {
    pub program: Program,
    pub input: PathBuf,
    pub output: PathBuf,
    /// `None` sends them to the output.
    pub errors: Option<PathBuf>,
    pub truncate: bool,
    /// The most that its cgroup allows, if it has one.
    pub memory: Memory,
}
