//! The options of NVIDIA's Pyxis, but for the image and the name, which the job keeps.
//!
//! As in Pyxis, a variable counts only where no option is given, in a directive either. `SLURM_CONTAINER_*` is how a job's
//! own options reach its steps, and beats the user's `PYXIS_CONTAINER_*`.

use std::path::{Path, PathBuf};

use muster_proto::pb::ContainerOptions;

use super::id;
use crate::container::{ContainerName, Image, mounts};
use crate::job::values::{self, Value};
use crate::job::{JobOptions, Name, Source};
use crate::option::{Opt, OptionId, long_name};
use crate::{Failure, Result};

const MOUNTS: &str = "--container-mounts=SRC[:DST[:FLAGS]],...";
const VARIABLES: &str = "--container-env=NAME,...";

/// A row that sets a field of `ContainerOptions` to what `$read` makes of its value.
macro_rules! row {
    ($spec:literal, $help:literal, $field:ident = $read:expr) => {
        Opt::works($spec, $help, |options: &mut JobOptions, text| {
            let value = Value { option: long_name($spec), text, submitter: options.submitter };
            let is_stood_in_for = options.container.$field.is_some() || text.is_empty();
            if options.applying != Source::Environment || !is_stood_in_for {
                options.container.$field = value.read($read)?.into();
            }
            Ok(())
        })
        .own()
    };
}

pub const ROWS: &[Opt<JobOptions>] = &[
    Opt::works(MOUNTS, "show the node's files in the container; flags are like ro+rprivate", add_mounts)
        .env("SLURM_CONTAINER_MOUNTS +PYXIS_CONTAINER_MOUNTS")
        .own(),
    row!(
        "--container-workdir=PATH",
        "working directory in the container; by default the image's",
        work_dir = values::text
    )
    .env("SLURM_CONTAINER_WORKDIR +PYXIS_CONTAINER_WORKDIR"),
    row!("--container-save=FILE", "at the end, write the container to a squashfs file", save = file_to_save)
        .env("SLURM_CONTAINER_SAVE +PYXIS_CONTAINER_SAVE"),
    row!(
        "--container-mount-home[=0|1]",
        "show the home folder in the container (default)",
        mount_home = values::switch
    )
    .env("SLURM_CONTAINER_MOUNT_HOME +PYXIS_CONTAINER_MOUNT_HOME"),
    row!("--no-container-mount-home", "do not show the home folder", mount_home = values::off),
    row!("--container-remap-root[=0|1]", "seem to be root in the container", remap_root = values::switch)
        .env("SLURM_CONTAINER_REMAP_ROOT +PYXIS_CONTAINER_REMAP_ROOT"),
    row!("--no-container-remap-root", "keep one's own uid (default)", remap_root = values::off),
    row!("--container-entrypoint[=0|1]", "run the image's entrypoint before the tasks", entrypoint = values::switch)
        .env("SLURM_CONTAINER_ENTRYPOINT +PYXIS_CONTAINER_ENTRYPOINT"),
    row!("--no-container-entrypoint", "do not run the entrypoint (default)", entrypoint = values::off),
    row!("--container-entrypoint-log[=0|1]", "show the entrypoint's output", entrypoint_log = values::switch)
        .env("SLURM_CONTAINER_ENTRYPOINT_LOG +PYXIS_CONTAINER_ENTRYPOINT_LOG"),
    row!(
        "--container-writable[=0|1]",
        "let the tasks change the container's files (default)",
        writable = values::switch
    )
    .env("SLURM_CONTAINER_WRITABLE +PYXIS_CONTAINER_WRITABLE"),
    row!("--container-readonly", "let them change only /tmp and what is mounted", writable = values::off),
    Opt::works(VARIABLES, "variables for which the job's value beats the image's", add_variables)
        .env("SLURM_CONTAINER_ENV +PYXIS_CONTAINER_ENV")
        .own(),
];

/// Empty text is kept: it asks for no container where the job or a template has one.
pub(super) fn set_image(options: &mut JobOptions, value: Value) -> Result {
    let text = value.text.trim();
    if !text.is_empty() {
        text.parse::<Image>().map_err(|cause| values::invalid(value.option, cause))?;
    }
    give(options.applying, &mut options.request.labels.container_image, text);
    Ok(())
}

pub(super) fn set_name(options: &mut JobOptions, value: Value) -> Result {
    let text = value.text.trim();
    if !text.is_empty() {
        text.parse::<ContainerName>().map_err(|cause| values::invalid(value.option, cause))?;
    }
    give(options.applying, &mut options.request.labels.container_name, text);
    Ok(())
}

fn give(source: Source, field: &mut Option<Name>, text: &str) {
    if source != Source::Environment || field.is_none() {
        *field = Some(text.into());
    }
}

fn file_to_save(value: Value) -> Result<Option<String>> {
    if value.text.ends_with('/') {
        return Err(values::invalid(value.option, format_args!("{:?} is a folder; name a file", value.text)));
    }
    if matches!(value.text.parse(), Ok(Image::Sif(_))) {
        return Err(values::invalid(
            value.option,
            "what is saved is a squashfs file, and no .sif; end its name with .sqsh",
        ));
    }
    values::text(value)
}

fn add_mounts(options: &mut JobOptions, text: &str) -> Result {
    let more = mounts::parse(text).map_err(|cause| values::invalid(long_name(MOUNTS), cause))?;
    add(options, (MOUNTS, "SLURM_CONTAINER_MOUNTS"), |container| &mut container.mounts, more)
}

fn add_variables(options: &mut JobOptions, text: &str) -> Result {
    let names: Vec<String> = text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect();
    if let Some(assignment) = names.iter().find(|name| name.contains('=')) {
        let cause = format_args!("{assignment:?} is more than a name; export the variable, and name it here");
        return Err(values::invalid(long_name(VARIABLES), cause));
    }
    add(options, (VARIABLES, "SLURM_CONTAINER_ENV"), |container| &mut container.variables, names)
}

/// Options add up, and add to the job's list. They replace the list of the user's own variable.
fn add<T>(
    options: &mut JobOptions,
    (spec, jobs_variable): (&'static str, &str),
    list: fn(&mut ContainerOptions) -> &mut Vec<T>,
    more: Vec<T>,
) -> Result {
    let earlier = options.source(OptionId(spec));
    if options.applying == Source::Environment && earlier.is_some() {
        options.lists_from_options.extend((earlier != Some(Source::Environment)).then_some(spec));
        return Ok(());
    }
    let is_jobs = options.submitter.variable(jobs_variable)?.is_some();
    if earlier == Some(Source::Environment) && !is_jobs && !options.lists_from_options.contains(&spec) {
        list(&mut options.container).clear();
    }
    list(&mut options.container).extend(more);
    Ok(())
}

impl JobOptions {
    /// Once all options have been applied, and the working directory is known.
    pub fn settle_container(&mut self) -> Result {
        let labels = &mut self.request.labels;
        let base = PathBuf::from(labels.work_dir.as_deref().unwrap_or("/"));
        let home = self.submitter.variable("HOME")?;
        let absolute = |path: &str| -> Result<String> {
            let path = match (path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')), &home) {
                (Some(rest), Some(home)) => PathBuf::from(format!("{home}{rest}")),
                (Some(_), None) => return Err(Failure::new(format!("{path} needs the variable HOME"))),
                (None, _) => base.join(path),
            };
            Ok(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
        };
        if let Some(image) = labels.container_image.as_mut().filter(|image| Image::is_path(image)) {
            *image = absolute(image)?.into();
        }
        let container = &mut self.container;
        container.save = container.save.as_deref().map(absolute).transpose()?;
        for mount in &mut container.mounts {
            if ![mounts::TMPFS, mounts::UMOUNT].contains(&mount.source.as_str()) {
                mount.source = absolute(&mount.source)?;
            }
            let target = if mount.target.is_empty() { &mount.source } else { &mount.target };
            mount.target = Path::new("/").join(target).components().collect::<PathBuf>().to_string_lossy().into_owned();
        }
        self.leave_jobs_container()?;
        self.warn_of_idle_container_options();
        Ok(())
    }

    pub fn has_typed_container_work_dir(&self) -> bool {
        self.given.iter().any(|given| given.opt.name() == "container-workdir" && given.source == Source::CommandLine)
    }

    /// A step that names another image than its job's does not want the job's named container, which would hide it.
    fn leave_jobs_container(&mut self) -> Result {
        let jobs_image = self.submitter.variable("SLURM_CONTAINER_IMAGE")?;
        let has_other_image = self.is_on_command_line(id::CONTAINER_IMAGE)
            && self.request.labels.container_image.as_deref() != jobs_image.as_deref();
        let has_jobs_name = self.source(id::CONTAINER_NAME) == Some(Source::Environment)
            && self.request.labels.container_name.as_deref()
                == self.submitter.variable("SLURM_CONTAINER_NAME")?.as_deref();
        if has_other_image && has_jobs_name {
            self.request.labels.container_name = None;
        }
        Ok(())
    }

    fn warn_of_idle_container_options(&self) {
        let may_have_container = self.request.labels.has_container() || self.request.template.is_some();
        let typed = self.given.iter().filter(|given| given.source != Source::Environment);
        for given in typed.filter(|given| !may_have_container && ROWS.iter().any(|row| row.spec == given.opt.spec)) {
            let name = given.opt.name();
            self.submitter.warn(&format!("--{name} has no effect without --container-image or --container-name"));
        }
        if self.container.entrypoint_log == Some(true) && self.container.entrypoint != Some(true) && may_have_container
        {
            self.submitter.warn("--container-entrypoint-log has no effect without --container-entrypoint");
        }
    }
}

impl super::Labels {
    pub fn has_container(&self) -> bool {
        [&self.container_image, &self.container_name].into_iter().flatten().any(|text| !text.is_empty())
    }
}
