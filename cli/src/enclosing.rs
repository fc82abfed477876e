//! A command that runs in a container asks for things on the node, where paths and variables are not the container's.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use muster_proto::pb;
use muster_proto::step::ENCLOSURE_FILE;
use muster_slurm::job::{JobOptions, id};
use muster_slurm::variables::Environment;
use prost::Message;

/// `None` outside a container.
static ENCLOSURE: LazyLock<Option<pb::Enclosure>> =
    LazyLock::new(|| Message::decode(&std::fs::read(ENCLOSURE_FILE).ok()?[..]).ok());

/// Where the node has this folder. For one of the image's own, that is where the container was started from.
pub fn folder_on_node(folder: &Path) -> PathBuf {
    let Some(enclosure) = &*ENCLOSURE else { return folder.into() };
    through_mounts(enclosure, folder).unwrap_or_else(|| enclosure.work_dir.clone().into())
}

/// `None` for one of the image's own.
pub fn file_on_node(file: &Path) -> Option<PathBuf> {
    let Some(enclosure) = &*ENCLOSURE else { return Some(file.into()) };
    through_mounts(enclosure, file).or_else(|| file.starts_with("/dev/shm").then(|| file.into()))
}

fn through_mounts(enclosure: &pb::Enclosure, folder: &Path) -> Option<PathBuf> {
    let on_node =
        |mount: &pb::ContainerMount| Some(Path::new(&mount.source).join(folder.strip_prefix(&mount.target).ok()?));
    enclosure.mounts.iter().rev().find_map(on_node).filter(|path| path.is_absolute())
}

/// Where this process finds a file of the node's. What it wrote anywhere else in a container would be thrown away.
pub fn file_in_reach(file: &Path) -> io::Result<PathBuf> {
    let Some(enclosure) = &*ENCLOSURE else { return Ok(file.into()) };
    let inside =
        |mount: &pb::ContainerMount| Some(Path::new(&mount.target).join(file.strip_prefix(&mount.source).ok()?));
    let is_shared = file.starts_with("/dev") || through_mounts(enclosure, file).is_some();
    let found = enclosure.mounts.iter().rev().find_map(inside).or_else(|| is_shared.then(|| file.into()));
    found.ok_or_else(|| {
        io::Error::other("srun is in a container that does not have that folder; add it to --container-mounts")
    })
}

/// Takes out what the image has set, unless that has been changed since.
pub fn restore_variables(environment: &mut Environment) {
    for variable in ENCLOSURE.iter().flat_map(|enclosure| &enclosure.variables) {
        if environment.get(&variable.name) == variable.inside.as_deref() {
            environment.unset(&variable.name);
            if let Some(value) = &variable.outside {
                environment.put(&[variable.name.as_bytes(), value].join(&b'='));
            }
        }
    }
}

/// A step in the same image goes on from where its script has got to, as a step on the host does.
pub fn carry_into_step(options: &mut JobOptions) {
    let Some(enclosure) = ENCLOSURE.as_ref().filter(|_| !options.is_on_command_line(id::CONTAINER_IMAGE)) else {
        return;
    };
    for variable in &enclosure.variables {
        let value = std::env::var_os(&variable.name);
        let is_changed = value.is_some_and(|value| Some(value.as_encoded_bytes()) != variable.inside.as_deref());
        if is_changed && !options.container.variables.contains(&variable.name) {
            options.container.variables.push(variable.name.clone());
        }
    }
    // A folder that the script has made in its own root is not in the step's.
    let here = std::env::current_dir().ok().filter(|here| through_mounts(enclosure, here).is_some());
    if let Some(here) = here.filter(|_| !options.has_typed_container_work_dir()) {
        options.container.work_dir = Some(here.to_string_lossy().into());
    }
}
