//! Starts the tasks that srun has asked this node for.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use muster_model::Span;
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::{fault, layout};
use muster_slurm::variables::{Environment, TaskEnvironment, describe_node};

use super::container::{self, Occasion};
use super::{host_name, placement, setup};
use crate::process::program::Program;
use crate::process::spawn::as_task;
use crate::process::spec::{StepSetup, Stream};
use crate::process::sys::describe;
use crate::process::tasks::Tasks;
use crate::receive::RECEIVE_MODE;
use crate::srun::Session;
use crate::srun::streams::Streams;
use crate::{pmi, pmix};

/// A failure here fails the step, and leaves its job and the node as they are.
pub fn start(
    order: &pb::Supervise,
    mut launch: pb::TaskLaunch,
    session: &mut Session,
    tasks: &mut Tasks<'_>,
) -> Result<(), pb::Fault> {
    let refuse = |cause: String| fault(FaultKind::User, cause);
    let failed = |error: io::Error| refuse(format!("cannot start a task: {}", describe(&error)));
    if let Some(granted) = order.launch.as_ref().and_then(|step| step.tasks)
        && launch.tasks.len() > granted as usize
    {
        return Err(refuse(format!("srun sent {} tasks, and the step has {granted} here", launch.tasks.len())));
    }
    let mut context = launch.context.take().unwrap_or_default();
    let work_dir = Path::new("/").join(OsStr::from_bytes(&launch.work_dir));
    tasks.setup = setup(order, &context, work_dir, [&launch.task_prolog, &launch.task_epilog]).map_err(refuse)?;
    if launch.receives_file {
        // The site's task hooks are for the user's programs.
        let setup = Rc::make_mut(&mut tasks.setup);
        (setup.prologs, setup.epilogs) = Default::default();
        context =
            pb::UserContext { arguments: vec![b"/proc/self/exe".into(), RECEIVE_MODE.into()], ..Default::default() };
    }
    let ranks: Vec<u32> = launch.tasks.iter().map(|task| task.rank).collect();
    let affinities =
        placement::affinities(order, &launch.placement.take().unwrap_or_default(), &ranks).map_err(refuse)?;
    tasks.confine(order, &affinities.iter().map(|affinity| &affinity.cpus[..]).collect::<Vec<_>>()).map_err(failed)?;

    let mut shared = Environment::from_iter(context.environment);
    describe_node(&mut shared, order, &host_name(), launch.node_index, &ranks);
    let hides_gpus = container::hides_gpus(context.container.as_deref());
    if let Some(options) = context.container {
        let occasion = Occasion {
            is_first_node: launch.is_first_of_part,
            shows_progress: launch.shows_progress,
            has_commands: launch.terminal.is_some(),
        };
        container::provide(order, *options, occasion, &mut shared, tasks)?;
    }
    if let Some(world) = launch.world.take() {
        let size = layout::size(&world.layout);
        let size = size.ok_or_else(|| refuse("srun sent a layout of ranks that no step has".into()))?;
        let mpi_bytes = session.max_mpi_bytes;
        session.survives_aborts = size == 1 && world.pmi && world.pmix;
        if world.pmi && world.pmix {
            // MPICH 5 refuses to choose. A build that has only PMIx takes this to mean its default.
            shared.suggest("MPIR_CVAR_PMI_VERSION", 1);
        }
        session.pmi = world.pmi.then(|| pmi::Service::new(&world, &ranks, tasks.setup.user.uid, mpi_bytes));
        session.pmix =
            pmix::Service::open(order, world, launch.node_index, &ranks, &affinities, &shared).map_err(failed)?;
    }
    if let Some(pmix) = &session.pmix {
        pmix.advertise(&mut shared);
    }
    session.streams = Streams::new(launch.whole_lines);

    let truncate = !launch.append && !truncate_if_shared(&launch.tasks, &tasks.setup);
    // The last task takes these over, which spares a lone task a copy.
    let common = std::iter::repeat_n((Rc::new(shared), Rc::new(context.arguments)), ranks.len());
    for (index, ((task, affinity), (shared, arguments))) in
        launch.tasks.into_iter().zip(affinities).zip(common).enumerate()
    {
        let mut environment = TaskEnvironment::over(shared);
        environment.describe_task(order, task.rank, index, &affinity.gpus, hides_gpus);
        let pmi =
            session.pmi.as_mut().map(|pmi| pmi.offer(&mut environment.own)).transpose().map_err(failed)?.flatten();
        if session.pmix.is_some() {
            environment.own.set("PMIX_RANK", task.rank);
        }
        let files = &files_of(&task, &tasks.setup.work_dir);
        let terminal = launch.terminal.filter(|_| task.rank == 0);
        let ends = ends_of(task.rank, files, terminal, launch.unbuffered, &tasks.setup.user, &mut session.streams)
            .map_err(failed)?;
        let streams = [0, 1, 2].map(|number| match (&ends[number], &files[number]) {
            (Some(end), _) => Stream::Descriptor(end.as_fd()),
            (None, Some(path)) if number == 0 => Stream::Read(path),
            (None, Some(path)) if number == 1 || files[1] != files[2] => Stream::Write { path, truncate },
            (None, _) => Stream::WithOutput,
        });
        let arguments =
            if task.arguments.is_empty() || launch.receives_file { arguments } else { Rc::new(task.arguments) };
        let program = Program { arguments, environment, affinity };
        tasks.start(task.rank, program, streams, terminal.is_some(), pmi.as_ref().map(AsFd::as_fd)).map_err(failed)?;
    }
    Ok(())
}

fn files_of(task: &pb::TaskPlan, work_dir: &Path) -> [Option<PathBuf>; 3] {
    [&task.stdin, &task.stdout, &task.stderr]
        .map(|name| name.as_ref().map(|name| work_dir.join(OsStr::from_bytes(name))))
}

/// Where tasks share a file, one that truncated it as it started would wipe out what another had written.
fn truncate_if_shared(tasks: &[pb::TaskPlan], setup: &StepSetup) -> bool {
    let mut all: Vec<&Path> = Vec::new();
    for task in tasks {
        let paths = [&task.stdout, &task.stderr].into_iter().flatten().map(|name| Path::new(OsStr::from_bytes(name)));
        let paths = paths.filter(|path| *path != Path::new("/dev/null"));
        // Relative, so that the folder's name is not held once for each task.
        let paths = paths.map(|path| path.strip_prefix(&setup.work_dir).or(path.strip_prefix(".")).unwrap_or(path));
        all.extend(paths.collect::<HashSet<&Path>>());
    }
    let distinct: HashSet<&Path> = all.iter().copied().collect();
    let shared = distinct.len() < all.len();
    if shared {
        as_task(setup, Span::from_secs(5), || {
            for path in distinct.iter().map(|path| setup.work_dir.join(path)).filter(|path| path.is_file()) {
                let _ = std::fs::OpenOptions::new().write(true).truncate(true).open(path);
            }
        });
    }
    shared
}

/// The task's ends of the streams that go through srun.
fn ends_of(
    rank: u32,
    files: &[Option<PathBuf>; 3],
    terminal: Option<pb::WindowSize>,
    unbuffered: bool,
    user: &pb::Identity,
    streams: &mut Streams,
) -> io::Result<[Option<OwnedFd>; 3]> {
    if let Some(size) = terminal {
        let end = streams.terminal(rank, size, user)?;
        return Ok([Some(end.try_clone()?), Some(end), None]);
    }
    let input = files[0].is_none().then(|| streams.input(user)).transpose()?;
    let output = files[1]
        .is_none()
        .then(|| if unbuffered { streams.unbuffered_output(rank, user) } else { streams.output(rank, false, user) });
    let output = output.transpose()?;
    Ok([input, output, files[2].is_none().then(|| streams.output(rank, true, user)).transpose()?])
}
