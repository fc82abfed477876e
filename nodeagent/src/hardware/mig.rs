//! The instances into which MIG divides one of NVIDIA's cards.
#![allow(unsafe_code)]

use std::path::Path;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

use super::card::{Card, Instance, as_type};

/// Each line is a capability, such as `gpu0/gi1/ci0/access`, and the minor number of its device file.
const CAPABILITIES: &str = "/proc/driver/nvidia-caps/mig-minors";

/// `None` unless the card is in MIG mode.
pub fn instances(device: &Device, card: &Card) -> Result<Option<Vec<Card>>, NvmlError> {
    if !device.mig_mode().is_ok_and(|mode| mode.current == 1) {
        return Ok(None);
    }
    let capabilities = std::fs::read_to_string(CAPABILITIES).ok();
    let minor = device.minor_number()?;
    let mut instances = Vec::new();
    for index in 0..device.mig_device_count()? {
        let instance = match device.mig_device_by_index(index) {
            Err(NvmlError::NotFound) => continue,
            found => found?,
        };
        let name = instance.name()?;
        let profile = name.rsplit_once("MIG ").map_or(&*name, |(_, profile)| profile);
        let profile = profile.split('.').map(as_type).collect::<Vec<_>>().join(".");
        let (gpu_instance, compute_instance) = ids(&instance)?;
        let gpu_instance = format!("gpu{minor}/gi{gpu_instance}");
        let needed = [format!("{gpu_instance}/access"), format!("{gpu_instance}/ci{compute_instance}/access")];
        let files: Vec<String> =
            needed.iter().filter_map(|capability| device_file(capabilities.as_ref()?, capability)).collect();
        // A file that is made after a job has started would not be denied to that job.
        let lacks_files =
            capabilities.is_some() && files.iter().filter(|file| Path::new(file).exists()).count() < needed.len();
        let fault =
            lacks_files.then(|| "a MIG instance without its files in /dev/nvidia-caps; run nvidia-smi as root".into());
        instances.push(Card {
            kind: format!("{}_{profile}", card.kind),
            uuid: Some(instance.uuid()?),
            memory: instance.memory_info().map_or(0, |memory| memory.total >> 20),
            instance: Some(Instance { profile, files }),
            fault: card.fault.clone().or(fault),
            ..card.clone()
        });
    }
    Ok(Some(instances))
}

/// Of its GPU instance and of its compute instance. nvml-wrapper has no call for them.
fn ids(instance: &Device) -> Result<(u32, u32), NvmlError> {
    let library = instance.nvml().lib();
    let ask = |symbol| {
        let call = nvml_sym(symbol)?;
        let mut id = 0;
        // SAFETY: The handle lives as long as the library, and both calls only write one number through the pointer.
        nvml_try(unsafe { (call as &unsafe extern "C" fn(_, *mut u32) -> _)(instance.handle(), &raw mut id) })?;
        Ok::<_, NvmlError>(id)
    };
    Ok((ask(library.nvmlDeviceGetGpuInstanceId.as_ref())?, ask(library.nvmlDeviceGetComputeInstanceId.as_ref())?))
}

fn device_file(capabilities: &str, capability: &str) -> Option<String> {
    let minor = capabilities.lines().find_map(|line| line.strip_prefix(capability)?.trim().parse::<u32>().ok())?;
    Some(format!("/dev/nvidia-caps/nvidia-cap{minor}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_has_the_file_of_its_own_line() {
        let lines = "config 1\ngpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\ngpu0/gi10/access 93\n";
        let found = ["gpu0/gi1/ci0/access", "gpu0/gi10/access", "gpu1/gi1/access"].map(|name| device_file(lines, name));
        assert_eq!(
            found,
            [Some("/dev/nvidia-caps/nvidia-cap13".into()), Some("/dev/nvidia-caps/nvidia-cap93".into()), None]
        );
    }
}
