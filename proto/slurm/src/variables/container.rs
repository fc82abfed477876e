//! The variables through which a job's container, or a step's, becomes that of the steps that are started from it.

use muster_proto::pb::ContainerOptions;

use crate::container::mounts;

pub const IMAGE: &str = "SLURM_CONTAINER_IMAGE";
pub const NAME: &str = "SLURM_CONTAINER_NAME";
/// The user's own. It is not passed on into a container, whose steps would each write over the file.
pub const USERS_SAVE: &str = "PYXIS_CONTAINER_SAVE";

/// Whether the container is made or removed is the business of whoever named it first.
pub fn name_for_steps(name: &str) -> &str {
    name.split(':').next().unwrap_or(name)
}

/// The options but for the image and the name.
pub fn for_steps(options: &ContainerOptions) -> impl Iterator<Item = (&'static str, String)> + use<> {
    let switch = |value: Option<bool>| value.map(|is_on| u8::from(is_on).to_string());
    let values = [
        ("SLURM_CONTAINER_MOUNTS", Some(mounts::text(&options.mounts))),
        ("SLURM_CONTAINER_WORKDIR", options.work_dir.clone()),
        ("SLURM_CONTAINER_SAVE", options.save.clone()),
        ("SLURM_CONTAINER_MOUNT_HOME", switch(options.mount_home)),
        ("SLURM_CONTAINER_REMAP_ROOT", switch(options.remap_root)),
        ("SLURM_CONTAINER_ENTRYPOINT", switch(options.entrypoint)),
        ("SLURM_CONTAINER_ENTRYPOINT_LOG", switch(options.entrypoint_log)),
        ("SLURM_CONTAINER_WRITABLE", switch(options.writable)),
        ("SLURM_CONTAINER_ENV", Some(options.variables.join(","))),
    ];
    values.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)))
}

/// As [`for_steps`], from within the container: its own end is what is saved.
pub fn for_inner_steps(options: &ContainerOptions) -> impl Iterator<Item = (&'static str, String)> + use<> {
    for_steps(&ContainerOptions { save: None, ..options.clone() })
}
