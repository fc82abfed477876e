//! A container's `/dev`: the node's, without the GPUs that its step does not have.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use muster_proto::pb;
use nix::unistd::{AccessFlags, access};

use super::OWN_FOLDER;
use super::mounts::Mount;

const DEV: &str = "/dev";

/// After a boot, CUDA has a setuid program make this file, which it could not do in a container.
pub fn provide_device_files(setup: &pb::ContainerSetup) {
    if setup.has_nvidia_gpus && !Path::new("/dev/nvidia-uvm").exists() {
        let _ = Command::new("nvidia-modprobe").args(["-u", "-c0"]).output();
    }
}

pub fn mounts(withheld: &[String], own: &Path) -> Result<Vec<Mount>> {
    let withheld: Vec<&Path> =
        withheld.iter().map(Path::new).filter(|file| file.starts_with(DEV) && file.exists()).collect();
    if withheld.is_empty() {
        return Ok(vec![Mount::same(DEV)]);
    }
    let copy = own.join("dev");
    // The kernel opens a terminal only through a ptmx that has its pts beside it.
    let whole = Path::new(OWN_FOLDER).join("node-dev");
    let mut mounts = vec![Mount::bind(DEV, &whole), Mount::bind(&copy, DEV)];
    mirror(Path::new(DEV), &copy, &withheld, &mut mounts).context("cannot read /dev")?;
    symlink(whole.join("ptmx"), copy.join("ptmx"))?;
    Ok(mounts)
}

fn mirror(folder: &Path, copy: &Path, withheld: &[&Path], mounts: &mut Vec<Mount>) -> Result<()> {
    fs::create_dir_all(copy)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if withheld.contains(&path.as_path()) || path == Path::new("/dev/ptmx") {
            continue;
        }
        let is_usable = [AccessFlags::R_OK, AccessFlags::W_OK].into_iter().any(|how| access(&path, how).is_ok());
        if entry.file_type()?.is_symlink() {
            symlink(fs::read_link(&path)?, copy.join(entry.file_name()))?;
        } else if withheld.iter().any(|file| file.starts_with(&path)) {
            mirror(&path, &copy.join(entry.file_name()), withheld, mounts)?;
        } else if is_usable {
            mounts.push(Mount::same(path).if_possible());
        }
    }
    Ok(())
}
