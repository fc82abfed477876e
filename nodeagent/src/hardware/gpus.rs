//! The node's GPUs: NVIDIA's through NVML, and AMD's from the kernel's files.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::nvml;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub vendor: Option<Vendor>,
    #[serde(rename = "type")]
    pub kind: String,
    pub file: Option<String>,
    pub numa: Option<u32>,
}

/// Each vendor's in the order in which its runtime numbers them.
pub fn detect() -> Vec<Gpu> {
    let sys = Path::new("/sys");
    let nvidia = nvml::devices().into_iter().map(|device| Gpu {
        vendor: Some(Vendor::Nvidia),
        kind: as_type(&device.name),
        file: device.minor.map(|minor| format!("/dev/nvidia{minor}")),
        numa: number(&sys.join(format!("bus/pci/devices/{}/numa_node", device.address))),
    });
    nvidia.chain(amd(sys)).collect()
}

/// The compute driver lists CPUs and GPUs alike, and only GPUs have SIMD units.
fn amd(sys: &Path) -> Vec<Gpu> {
    let nodes =
        (0..).map(|node| sys.join(format!("class/kfd/kfd/topology/nodes/{node}"))).take_while(|node| node.is_dir());
    let gpus = nodes.filter_map(|node| {
        let properties = fs::read_to_string(node.join("properties")).ok()?;
        let property = |name| properties.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u32>().ok());
        property("simd_count ").filter(|&count| count > 0)?;
        let render = format!("renderD{}", property("drm_render_minor ")?);
        let device = sys.join(format!("class/drm/{render}/device"));
        let name = [device.join("product_name"), node.join("name")].into_iter().flat_map(fs::read_to_string);
        Some(Gpu {
            vendor: Some(Vendor::Amd),
            kind: name.map(|name| as_type(&name)).find(|name| !name.is_empty()).unwrap_or_default(),
            file: Some(format!("/dev/dri/{render}")),
            numa: number(&device.join("numa_node")),
        })
    });
    gpus.collect()
}

/// As Slurm spells a detected type: `nvidia_h100_80gb_hbm3`.
fn as_type(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// The kernel writes -1 for a device that is near no one NUMA node.
fn number(file: &Path) -> Option<u32> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amd_gpus_are_told_from_the_cpus_in_the_same_list() {
        let sys = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("class/kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 8\nsimd_count 0\ndrm_render_minor 0\n"),
            ("class/kfd/kfd/topology/nodes/1/properties", "cpu_cores_count 0\nsimd_count 416\ndrm_render_minor 129\n"),
            ("class/drm/renderD129/device/product_name", "AMD Instinct MI210\n"),
            ("class/drm/renderD129/device/numa_node", "1\n"),
        ] {
            fs::create_dir_all(sys.path().join(file).parent().unwrap()).unwrap();
            fs::write(sys.path().join(file), text).unwrap();
        }
        let (kind, file) = ("amd_instinct_mi210".into(), Some("/dev/dri/renderD129".into()));
        assert_eq!(amd(sys.path()), [Gpu { vendor: Some(Vendor::Amd), kind, file, numa: Some(1) }]);
    }
}
