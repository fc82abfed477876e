//! A `.sif` file is Apptainer's to run, and has no keeper.

use std::path::Path;

use muster_proto::pb;
use muster_slurm::container::mounts::{TMPFS, UMOUNT};

/// The programs that can run one, the first that is found.
pub const PROGRAMS: [&str; 2] = ["apptainer", "singularity"];
pub const MISSING: &str = "a .sif image needs Apptainer, which is not on the job's PATH on this node; install it, or use a \
                           registry's image or a .sqsh file";

/// What goes between the program's name and the task's command.
pub fn arguments(setup: &pb::ContainerSetup, file: &Path) -> Result<Vec<String>, String> {
    let options = setup.options.clone().unwrap_or_default();
    let lacking = |what: &str| format!("{what} is not possible with a .sif image, which Apptainer runs");
    if !options.name.is_empty() || options.save.is_some() {
        return Err(lacking("naming or saving the container"));
    }
    let mut arguments = vec![if options.entrypoint() { "run" } else { "exec" }.to_owned()];
    let switches = [
        ("--no-home", options.mount_home == Some(false)),
        ("--fakeroot", options.remap_root()),
        ("--writable-tmpfs", options.writable != Some(false)),
        ("--nv", setup.has_nvidia_gpus),
        ("--rocm", setup.has_amd_gpus),
    ];
    arguments.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(switch, _)| switch.into()));
    arguments.extend(options.work_dir.iter().map(|folder| format!("--pwd={folder}")));

    let job_files = pb::ContainerMount {
        source: setup.job_files.clone(),
        target: setup.job_files.clone(),
        flags: vec!["ro".into()],
    };
    for pb::ContainerMount { source, target, flags } in [&job_files].into_iter().chain(&options.mounts) {
        let has_other_flags = flags.iter().any(|flag| !["ro", "rw", "rbind"].contains(&flag.as_str()));
        if [TMPFS, UMOUNT].contains(&source.as_str())
            || has_other_flags
            || [source, target].iter().any(|path| path.contains([',', ':']))
        {
            return Err(lacking(&format!("the mount at {target}")));
        }
        arguments.push(format!(
            "--bind={source}:{target}{}",
            if flags.iter().any(|flag| flag == "ro") { ":ro" } else { "" }
        ));
    }
    arguments.push(file.to_string_lossy().into());
    Ok(arguments)
}

/// Apptainer lets a variable under this name beat the image's.
pub fn overriding_name(name: &str) -> String {
    format!("APPTAINERENV_{name}")
}
