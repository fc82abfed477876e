//! The GPU driver's own libraries and programs, which must be the node's: from a CDI file, or as NVIDIA's tool lists them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use muster_proto::pb;
use serde::Deserialize;

use super::mounts::{Mount, make_mount_point};
use crate::{namespaces, read_text, tell};

/// The first beats the second.
const CDI_FOLDERS: [&str; 2] = ["/var/run/cdi", "/etc/cdi"];
const NVIDIA_TOOL: &str = "nvidia-container-cli";
/// Ubuntu's `ldconfig` is a script that would tell dpkg.
const LDCONFIGS: [&str; 2] = ["/sbin/ldconfig.real", "/sbin/ldconfig"];

#[derive(Default)]
pub struct Drivers {
    pub mounts: Vec<Mount>,
    pub variables: Vec<String>,
    /// Each link's target, and its own path.
    links: Vec<(PathBuf, PathBuf)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    devices: Option<Vec<Device>>,
    container_edits: Option<Edits>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    container_edits: Option<Edits>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edits {
    env: Option<Vec<String>>,
    device_nodes: Option<Vec<DeviceNode>>,
    mounts: Option<Vec<CdiMount>>,
    hooks: Option<Vec<Hook>>,
}

#[derive(Deserialize)]
struct DeviceNode {
    path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CdiMount {
    host_path: PathBuf,
    container_path: PathBuf,
    options: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Hook {
    args: Option<Vec<String>>,
}

impl Drivers {
    pub fn find(setup: &pb::ContainerSetup) -> Result<Self> {
        let mut drivers = Self::default();
        if setup.has_amd_gpus {
            // ROCm is whole in the image, so it may have no file.
            drivers.add_from_cdi("amd.com/gpu", setup)?;
        }
        let has_cards = !setup.granted_devices.is_empty() && !setup.has_amd_gpus || setup.has_nvidia_gpus;
        if has_cards
            && !drivers.add_from_cdi("nvidia.com/gpu", setup)?
            && !drivers.add_from_tool()?
            && setup.has_nvidia_gpus
        {
            tell(format_args!(
                "warning: {}: the container gets the GPUs but not the driver's libraries; install NVIDIA's container toolkit there",
                setup.node
            ));
        }
        Ok(drivers)
    }

    /// Returns whether the node has a file of that kind.
    fn add_from_cdi(&mut self, kind: &str, setup: &pb::ContainerSetup) -> Result<bool> {
        let Some((file, spec)) = find_spec(kind)? else { return Ok(false) };
        let is_granted = |edits: &Edits| {
            let has_any = |files: &[String]| edits.device_nodes.iter().flatten().any(|node| files.contains(&node.path));
            has_any(&setup.granted_devices) && !has_any(&setup.withheld_devices)
        };
        let of_devices =
            spec.devices.into_iter().flatten().filter_map(|device| device.container_edits).filter(is_granted);
        for edits in spec.container_edits.into_iter().chain(of_devices) {
            self.variables.extend(edits.env.into_iter().flatten());
            self.links
                .extend(edits.hooks.into_iter().flatten().flat_map(|hook| links_of(&hook.args.unwrap_or_default())));
            for CdiMount { host_path, container_path, options } in edits.mounts.into_iter().flatten() {
                ensure!(
                    host_path.try_exists().unwrap_or(true),
                    "{} names {}, which is gone; make it again, with `nvidia-ctk cdi generate` for NVIDIA's driver",
                    file.display(),
                    host_path.display()
                );
                self.mounts.push(
                    Mount::bind(host_path, container_path).with_flags(options.unwrap_or_default()).if_source_exists(),
                );
            }
        }
        Ok(true)
    }

    /// Returns whether the node has the tool.
    fn add_from_tool(&mut self) -> Result<bool> {
        let listed = Command::new(NVIDIA_TOOL)
            .args(["list", "--libraries", "--binaries", "--ipcs"])
            .stdin(Stdio::null())
            .output();
        let Ok(output) = listed else { return Ok(false) };
        ensure!(output.status.success(), "{NVIDIA_TOOL} failed: {}", String::from_utf8_lossy(&output.stderr));
        let listing = String::from_utf8_lossy(&output.stdout);
        let files = listing.lines().filter(|line| line.starts_with('/') && !line.starts_with("/dev/"));
        self.mounts.extend(files.map(|file| Mount::same(file).with_flags(vec!["ro".into()]).if_source_exists()));
        Ok(true)
    }

    /// The thread's root must be the container's. An image's own file is left as it is.
    pub fn make_links(&self, added: &mut Vec<PathBuf>) {
        for (target, path) in self.links.iter().filter(|(_, path)| !path.starts_with("/dev")) {
            if path.is_symlink() {
                let _ = fs::remove_file(path);
            }
            if make_mount_point(path.parent().unwrap_or(path), true, added).and_then(|()| symlink(target, path)).is_ok()
            {
                added.push(path.clone());
            }
        }
    }

    /// Has the node's `ldconfig` give the libraries their usual names, and put them in the container's cache.
    pub fn register_libraries(&self, root: &Path) {
        let is_library = |path: &&PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
        let libraries = self.mounts.iter().map(|mount| &mount.target).filter(is_library);
        let folders: BTreeSet<&Path> = libraries.filter_map(|path| path.parent()).collect();
        if folders.is_empty() {
            return;
        }
        let program = LDCONFIGS.into_iter().find(|program| Path::new(program).exists()).unwrap_or("ldconfig");
        let run = || {
            // Some images let nobody write in their folders of libraries.
            namespaces::hand_down_file_access()?;
            let output = Command::new(program).arg("-r").arg(root).args(folders).stdin(Stdio::null()).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        };
        if let Err(error) = namespaces::on_own_thread(run) {
            tell(format_args!(
                "warning: programs in the container may not find the GPU driver's libraries: {program}: {error}"
            ));
        }
    }
}

fn find_spec(kind: &str) -> Result<Option<(PathBuf, Spec)>> {
    for folder in CDI_FOLDERS {
        let files: BTreeSet<PathBuf> =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        for file in
            files.into_iter().filter(|file| file.extension().is_some_and(|ending| ending == "yaml" || ending == "json"))
        {
            // Another vendor's file may be as it likes.
            let Some(text) = read_text(&file).ok().flatten().filter(|text| text.contains(kind)) else { continue };
            let spec: Spec =
                serde_saphyr::from_str(&text).with_context(|| format!("{} is not a valid CDI file", file.display()))?;
            if spec.kind == kind {
                return Ok(Some((file, spec)));
            }
        }
    }
    Ok(None)
}

/// Hooks are for root, and are not run. That of NVIDIA's which makes links has arguments like `--link TARGET::PATH`.
fn links_of(arguments: &[String]) -> Vec<(PathBuf, PathBuf)> {
    let values =
        arguments.iter().skip_while(|word| *word != "create-symlinks").map(|word| word.trim_start_matches("--link="));
    values
        .filter_map(|value| value.split_once("::"))
        .map(|(target, path)| (target.into(), Path::new("/").join(path)))
        .collect()
}
