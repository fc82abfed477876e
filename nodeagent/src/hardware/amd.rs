//! AMD's cards, from the files of the kernel's compute driver.

use std::fs;
use std::path::{Path, PathBuf};

use super::card::{Card, Vendor, as_type, memory_fault, read_number};
use super::reading::{Process, Reading};

/// The `gfx_target_version` of the Radeons in processors: gfx902, 909, 90c, 1013, 1033, 1035, 1036, 1103 and 1150-1153.
const INTEGRATED_TARGETS: [u32; 12] =
    [90002, 90009, 90012, 100103, 100303, 100305, 100306, 110003, 110500, 110501, 110502, 110503];
/// In `gpu_metrics`, this byte is the format: 1 for cards and for the MI300A, and higher for processors.
const METRICS_FORMAT_BYTE: usize = 2;

fn nodes(sys: &Path) -> impl Iterator<Item = PathBuf> {
    (0..).map(move |node| sys.join(format!("class/kfd/kfd/topology/nodes/{node}"))).take_while(|node| node.is_dir())
}

pub fn cards(sys: &Path) -> Vec<Card> {
    nodes(sys).filter_map(|node| describe(&node, sys)).collect()
}

/// From lines such as `simd_count 416` and `ue: 0`.
fn value_in(lines: &str, name: &str) -> Option<u32> {
    lines.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?.trim().parse().ok()
}

/// The driver lists CPUs and GPUs alike, and only GPUs have SIMD units.
fn describe(node: &Path, sys: &Path) -> Option<Card> {
    let properties = fs::read_to_string(node.join("properties")).ok()?;
    let property = |name: &str| value_in(&properties, name);
    if property("simd_count")? == 0 {
        return None;
    }
    let render = format!("renderD{}", property("drm_render_minor")?);
    let device = sys.join(format!("class/drm/{render}/device"));
    let names = [device.join("product_name"), node.join("name")].into_iter().flat_map(fs::read_to_string);
    let metrics = fs::read(device.join("gpu_metrics")).unwrap_or_default();
    let errors = fs::read_to_string(device.join("ras/umc_err_count")).unwrap_or_default();
    // No one sign holds for every generation of processor and kernel.
    let integrated = property("cpu_cores_count").is_some_and(|cores| cores > 0)
        || property("gfx_target_version").is_some_and(|target| INTEGRATED_TARGETS.contains(&target))
        || metrics.get(METRICS_FORMAT_BYTE).is_some_and(|&format| format > 1);
    Some(Card {
        vendor: Some(Vendor::Amd),
        kind: names.map(|name| as_type(&name)).find(|name| !name.is_empty()).unwrap_or_default(),
        file: Some(format!("/dev/dri/{render}")),
        numa: read_number(&device.join("numa_node")),
        memory: read_number::<u64>(&device.join("mem_info_vram_total")).unwrap_or(0) >> 20,
        integrated,
        bus: fs::read_link(&device).ok().and_then(|target| Some(target.file_name()?.to_str()?.into())),
        fault: value_in(&errors, "ue:").and_then(|count| memory_fault(count.into())),
        ..Card::default()
    })
}

pub fn read(sys: &Path, card: &Card) -> Option<Reading> {
    let minor: u32 = card.file.as_ref()?.strip_prefix("/dev/dri/renderD")?.parse().ok()?;
    let device = sys.join(format!("class/drm/renderD{minor}/device"));
    let monitors = fs::read_dir(device.join("hwmon")).into_iter().flatten().flatten();
    let mut power_files =
        monitors.flat_map(|folder| ["power1_average", "power1_input"].map(|name| folder.path().join(name)));
    Some(Reading {
        percent: read_number(&device.join("gpu_busy_percent")),
        memory_bytes: read_number(&device.join("mem_info_vram_used")),
        milliwatts: power_files.find_map(|file| read_number::<u64>(&file)).map(|microwatts| microwatts / 1000),
        processes: processes(sys, minor),
    })
}

/// The driver lists each process for every card that it could open, so only those with memory on this one count.
fn processes(sys: &Path, render_minor: u32) -> Option<Vec<Process>> {
    let is_its = |node: &PathBuf| {
        fs::read_to_string(node.join("properties"))
            .is_ok_and(|lines| value_in(&lines, "drm_render_minor") == Some(render_minor))
    };
    let gpu: u64 = read_number(&nodes(sys).find(is_its)?.join("gpu_id"))?;
    let process = |folder: fs::DirEntry| {
        let bytes = read_number(&folder.path().join(format!("vram_{gpu}"))).filter(|&bytes: &u64| bytes > 0)?;
        Some(Process::new(folder.file_name().to_str()?.parse().ok()?, Some(bytes)))
    };
    Some(fs::read_dir(sys.join("class/kfd/kfd/proc")).ok()?.flatten().filter_map(process).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(properties: &str, files: &[(&str, &str)]) -> Vec<Card> {
        cards(made_up_sys(properties, files).path())
    }

    /// With a CPU, and a GPU that has these further properties and files.
    fn made_up_sys(properties: &str, files: &[(&str, &str)]) -> tempfile::TempDir {
        let sys = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            fs::create_dir_all(sys.path().join(file).parent().unwrap()).unwrap();
            fs::write(sys.path().join(file), text).unwrap();
        };
        write("class/kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 8\nsimd_count 0\ndrm_render_minor 0\n");
        write(
            "class/kfd/kfd/topology/nodes/1/properties",
            &format!("simd_count 416\ndrm_render_minor 129\n{properties}\n"),
        );
        for (file, text) in files {
            write(&format!("class/drm/renderD129/device/{file}"), text);
        }
        write("class/kfd/kfd/topology/nodes/1/gpu_id", "4711\n");
        write("class/kfd/kfd/proc/1/vram_4711", "2048\n");
        write("class/kfd/kfd/proc/2/vram_4711", "0\n");
        sys
    }

    #[test]
    fn use_and_memory_errors_come_from_the_kernels_files() {
        let files = [
            ("gpu_busy_percent", "87\n"),
            ("mem_info_vram_used", "4096\n"),
            ("hwmon/hwmon3/power1_input", "250000000\n"),
            ("ras/umc_err_count", "ue: 2\nce: 9\n"),
        ];
        let sys = made_up_sys("", &files);
        let card = &cards(sys.path())[0];
        assert_eq!(card.fault, memory_fault(2));
        let processes = Some(vec![Process::new(1, Some(2048))]);
        let reading = Reading { percent: Some(87), memory_bytes: Some(4096), milliwatts: Some(250_000), processes };
        assert_eq!(read(sys.path(), card), Some(reading));
        assert_eq!(read(made_up_sys("", &[]).path(), card).unwrap().percent, None);
    }

    #[test]
    fn gpus_are_told_from_the_cpus_in_the_same_list() {
        let files = [
            ("product_name", "AMD Instinct MI210\n"),
            ("numa_node", "1\n"),
            ("mem_info_vram_total", "68719476736\n"),
            ("gpu_metrics", "x\0\x01\x03"),
        ];
        let card = Card {
            vendor: Some(Vendor::Amd),
            kind: "amd_instinct_mi210".into(),
            file: Some("/dev/dri/renderD129".into()),
            numa: Some(1),
            memory: 65536,
            ..Card::default()
        };
        assert_eq!(found("cpu_cores_count 0\ngfx_target_version 90010", &files), [card]);
    }

    #[test]
    fn a_radeon_in_the_processor_is_known_by_any_of_its_signs() {
        assert!(found("cpu_cores_count 8", &[])[0].integrated);
        assert!(found("cpu_cores_count 0\ngfx_target_version 100306", &[])[0].integrated);
        assert!(found("cpu_cores_count 0\ngfx_target_version 130000", &[("gpu_metrics", "x\0\x03\0")])[0].integrated);
    }
}
