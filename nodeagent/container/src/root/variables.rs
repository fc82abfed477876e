//! The variables that a container lays over its tasks' own.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use muster_proto::pb;
use muster_slurm::variables::{Environment, is_of_job};

use super::commands;
use crate::image::Config;
use crate::job_variables;

/// Docker's, for an image that has none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// An image seldom has the locale that the node has.
const OF_THE_NODE: [&str; 3] = ["LANG", "LANGUAGE", "LC_ALL"];

/// `kept` names the variables for which the job's value, which is this process's, beats the image's.
pub fn of_image(config: &Config, of_drivers: &[String], home: &str, kept: &[String]) -> Environment {
    let mut environment = Environment::default();
    environment.set("PATH", DEFAULT_PATH);
    environment.set("HOME", home);
    for variable in config.variables.iter().chain(of_drivers).filter(|variable| variable.contains('=')) {
        environment.put(variable.as_bytes());
    }
    for (name, value) in job_variables::all().iter().filter(|(name, _)| kept.iter().any(|kept| *name == kept.as_str()))
    {
        environment.put(&[name.as_bytes(), value.as_bytes()].join(&b'='));
    }
    environment
}

/// What says which job, rank and GPUs a task has stays its own.
pub fn for_tasks(
    mut environment: Environment,
    work_dir: &Path,
    kept: &[String],
    has_commands: bool,
) -> pb::ContainerEntry {
    environment.set("PWD", work_dir.display());
    let variables = environment.pairs().filter(|(name, _)| !is_of_job(name.as_bytes()));
    pb::ContainerEntry {
        failure: None,
        work_dir: work_dir.to_string_lossy().into(),
        variables: variables.map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'=')).collect(),
        unset: OF_THE_NODE.map(String::from).into(),
        kept: kept.into(),
        path_suffix: has_commands.then(|| commands::FOLDER.into()),
    }
}
