//! The processes of Muster's own that run beside a step's tasks, as the user: the PMIx server and the container's keeper.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;

use muster_container::link::{self, Link};
use muster_container::{KEEP_MODE, SWEEP_MODE};
use muster_proto::pb;
use muster_slurm::variables::{Environment, TaskEnvironment};
use nix::unistd::{Pid, geteuid};

use super::{Tasks, beside_tasks, no_streams};
use crate::launch::placement::Affinity;
use crate::process::cgroup::Cgroup;
use crate::process::family;
use crate::process::keeper::Keeper;
use crate::process::program::Program;
use crate::process::spawn::spawn;
use crate::process::spec::{Container, StepSetup, Stream};

impl Tasks<'_> {
    /// Starts a program of Muster's own as the user.
    pub fn start_helper(&mut self, program: Program, streams: [Stream<'_>; 3]) -> io::Result<()> {
        let namespace = self.setup.private_namespace();
        let setup = StepSetup { user: self.setup.user.clone(), umask: 0o077, namespace, ..StepSetup::default() };
        self.spared = Some(self.spawn_helper(setup, program, streams)?);
        Ok(())
    }

    /// The tasks that start after this enter its container. It has their variables, for proxies, certificates and the like.
    pub fn start_keeper(
        &mut self,
        container: &pb::ContainerSetup,
        environment: Rc<Environment>,
        affinity: Affinity,
    ) -> io::Result<()> {
        let (link, keepers_end) = Link::pair()?;
        let description = link::enclose(container)?;
        let arguments = Rc::new(vec![b"/proc/self/exe".into(), KEEP_MODE.into()]);
        let program = Program { arguments, environment: TaskEnvironment::over(environment), affinity };
        let StepSetup { user, umask, login_environment, .. } = &*self.setup;
        let setup = StepSetup {
            user: user.clone(),
            umask: *umask,
            login_environment: *login_environment,
            namespace: self.setup.private_namespace(),
            ..StepSetup::default()
        };
        let quiet = Stream::Write { path: Path::new("/dev/null"), truncate: false };
        let pid = self.spawn_helper(
            setup,
            program,
            [Stream::Descriptor(description.as_fd()), Stream::Descriptor(keepers_end.as_fd()), quiet],
        )?;
        let link = Rc::new(link);
        self.keeper = Some(Keeper::new(pid, link.clone(), container));
        self.set_container(Container::Own(link));
        // Without root, that has a user namespace, from which only a container that was made in it could be entered.
        if !geteuid().is_root() && !self.setup.has_private_folders {
            Rc::make_mut(&mut self.setup).namespace = None;
        }
        Ok(())
    }

    pub fn set_container(&mut self, container: Container) {
        Rc::make_mut(&mut self.setup).container = Some(container);
    }

    /// Returns whether a process is at work on that now.
    pub fn close_container(&mut self, saves: bool) -> bool {
        if let Some(cache) = self.unswept.take() {
            let arguments = Rc::new(vec![b"/proc/self/exe".into(), SWEEP_MODE.into(), cache.into()]);
            let setup = StepSetup { user: self.setup.user.clone(), ..StepSetup::default() };
            return self.spawn_helper(setup, Program { arguments, ..Program::default() }, no_streams()).is_ok();
        }
        self.keeper.as_mut().is_some_and(|keeper| keeper.close(saves))
    }

    /// A helper may load the user's code, so it is confined with the job.
    fn spawn_helper(&mut self, setup: StepSetup, program: Program, streams: [Stream<'_>; 3]) -> io::Result<Pid> {
        if self.helper_cgroup.is_none() {
            self.helper_cgroup = self.cgroup.as_ref().map(Cgroup::for_helper).transpose()?;
        }
        let cgroup = self.helper_cgroup.as_ref().map(|cgroup| cgroup.of_task(0));
        spawn(beside_tasks(StepSetup { work_dir: "/".into(), ..setup }, program, cgroup, streams), self.start_faults)
    }

    /// The helpers that get none of the step's signals.
    pub(super) fn helpers(&self) -> Vec<Pid> {
        self.spared.into_iter().chain(self.keeper.as_ref().and_then(Keeper::spared)).collect()
    }

    /// The supervisor's children, but for those helpers.
    pub(super) fn children(&self) -> Vec<Pid> {
        let helpers = self.helpers();
        family::children(Pid::this()).into_iter().filter(|pid| !helpers.contains(pid)).collect()
    }

    /// When it has some child. An open keeper is not waited for, since it waits for the others.
    pub(super) fn has_processes_left(&self) -> bool {
        let Some(keeper) = self.keeper.as_ref().and_then(Keeper::spared).filter(|_| self.are_over()) else {
            return true;
        };
        family::children(Pid::this()) != [keeper]
    }
}
