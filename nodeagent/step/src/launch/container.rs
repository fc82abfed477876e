//! The stage of a launch that gives the tasks a container. The supervisor passes the user's words on, and follows none.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown};
use std::path::Path;
use std::rc::Rc;

use muster_container::apptainer;
use muster_proto::pb::{self, FaultKind, GpuVendor};
use muster_proto::step::{fault, run_key};
use muster_slurm::container::Image;
use muster_slurm::variables::{Environment, gpus};
use muster_spool::folders::is_agents_own;
use nix::unistd::{getegid, geteuid};

use super::placement::Affinity;
use crate::process::spec::{Container, StepSetup};
use crate::process::sys::describe;
use crate::process::tasks::Tasks;

/// What only the kind of step decides.
pub struct Occasion {
    pub is_first_node: bool,
    pub shows_progress: bool,
    /// Somebody will type commands, or a script has them.
    pub has_commands: bool,
}

/// Whether the tasks will have only their own GPUs' device files.
pub fn hides_gpus(options: Option<&pb::ContainerOptions>) -> bool {
    options.is_some_and(|options| sif_of(options).is_none())
}

fn sif_of(options: &pb::ContainerOptions) -> Option<std::path::PathBuf> {
    if let Ok(Image::Sif(file)) = options.image.parse() { Some(file) } else { None }
}

/// Once the step is confined, and before its first task starts. No failure here is held against the node.
pub fn provide(
    order: &pb::Supervise,
    options: pb::ContainerOptions,
    occasion: Occasion,
    environment: &mut Environment,
    tasks: &mut Tasks<'_>,
) -> Result<(), pb::Fault> {
    let refuse = |cause: String| fault(FaultKind::User, cause);
    let mut setup = describe_for_keeper(order, options.clone(), &occasion, &tasks.setup);
    if let Some(file) = sif_of(&options) {
        for name in &options.variables {
            if let Some(value) = environment.get(name) {
                environment.put(&[apptainer::overriding_name(name).as_bytes(), value].join(&b'='));
            }
        }
        tasks.set_container(Container::Apptainer(apptainer::arguments(&setup, &file).map_err(refuse)?));
        return Ok(());
    }
    let settings = setup.settings.get_or_insert_default();
    // A container has one uid and one gid, and cannot change files that have another.
    let uid = tasks.setup.user.uid;
    let gid = if geteuid().is_root() { tasks.setup.user.gid } else { getegid().as_raw() };
    let cache = Path::new(&settings.cache_dir).join(format!("{uid}-{gid}"));
    provide_cache(&cache, uid, gid).map_err(|error| {
        refuse(format!("cannot make the cache of images, {}: {}", cache.display(), describe(&error)))
    })?;
    settings.cache_dir = cache.to_string_lossy().into();
    tasks
        .start_keeper(&setup, Rc::new(environment.clone()), Affinity::whole(&order.cores, &order.gpus))
        .map_err(|error| refuse(format!("cannot start the container: {}", describe(&error))))
}

fn describe_for_keeper(
    order: &pb::Supervise,
    options: pb::ContainerOptions,
    occasion: &Occasion,
    StepSetup { user, work_dir, .. }: &StepSetup,
) -> pb::ContainerSetup {
    let granted = || order.gpus.iter().filter(|card| card.granted);
    pb::ContainerSetup {
        options: Some(options),
        settings: order.containers.as_deref().cloned(),
        job: run_key(order.run).job.0,
        node: order.node.clone(),
        user: user.name.clone(),
        home: user.home.clone(),
        work_dir: work_dir.to_string_lossy().into(),
        is_first_node: occasion.is_first_node,
        shows_progress: occasion.shows_progress,
        has_commands: occasion.has_commands,
        job_files: Path::new(&order.script_path).parent().unwrap_or(Path::new("/")).to_string_lossy().into(),
        hosts_file: order.hosts_path.clone(),
        granted_devices: granted().flat_map(|card| card.files.clone()).collect(),
        withheld_devices: gpus::withheld_files(&order.gpus),
        has_nvidia_gpus: granted().any(|card| card.vendor() == GpuVendor::Nvidia),
        has_amd_gpus: granted().any(|card| card.vendor() == GpuVendor::Amd),
    }
}

/// The user's own empty folder, in one that only the agent's user can change. Root never looks inside it.
fn provide_cache(cache: &Path, uid: u32, gid: u32) -> io::Result<()> {
    let all = cache.parent().unwrap_or(cache);
    if !all.exists() {
        DirBuilder::new().recursive(true).mode(0o755).create(all)?;
        fs::set_permissions(all, Permissions::from_mode(0o711))?;
    }
    if !is_agents_own(all) {
        return Err(io::Error::other(
            "other users could change containers.cache_dir; make it the agent's user's own, with mode 711",
        ));
    }
    match DirBuilder::new().mode(0o700).create(cache) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => lchown(cache, Some(uid), Some(gid)),
    }
}
