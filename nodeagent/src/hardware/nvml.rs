//! NVIDIA's cards, from its management library. That is loaded at run time, so that the agent also runs without it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::card::{Card, DriverError, Vendor, as_type, memory_fault, read_number};
use super::mig;
use super::reading::{Process, Reading};

/// The name without a version comes only with the development files.
const LIBRARY: &str = "libnvidia-ml.so.1";

pub fn open() -> Result<Nvml, NvmlError> {
    Nvml::builder().lib_path(LIBRARY.as_ref()).init()
}

/// The cards that answer, in the order of the bus, and the first error.
pub fn cards(sys: &Path) -> (Vec<Card>, Option<DriverError>) {
    let library = match open() {
        Ok(library) => library,
        Err(error) => return (Vec::new(), Some(driver_error(&error))),
    };
    let count = match library.device_count() {
        Ok(count) => count,
        Err(error) => return (Vec::new(), Some(driver_error(&error))),
    };
    let mut cards = Vec::new();
    let mut first_error = None;
    for index in 0..count {
        match describe(&library, index, sys) {
            Ok(found) => cards.extend(found),
            // A container's filter hides the card from CUDA too.
            Err(NvmlError::NoPermission | NvmlError::OperatingSystem) => {}
            Err(error) => {
                let message = format!("NVIDIA's GPU {index}: {error}");
                first_error.get_or_insert(DriverError { message, absent: false });
            }
        }
    }
    (cards, first_error)
}

/// The card, or its MIG instances in its place.
fn describe(library: &Nvml, index: u32, sys: &Path) -> Result<Vec<Card>, NvmlError> {
    let device = library.device_by_index(index)?;
    let bus = device.pci_info().ok().map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
    let card = Card {
        vendor: Some(Vendor::Nvidia),
        kind: as_type(&device.name().unwrap_or_default()),
        file: device.minor_number().ok().map(|minor| format!("/dev/nvidia{minor}")),
        numa: bus.as_ref().and_then(|bus| read_number(&sys.join(format!("bus/pci/devices/{bus}/numa_node")))),
        memory: device.memory_info().map_or(0, |memory| memory.total >> 20),
        bus,
        uuid: device.uuid().ok(),
        fault: device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile).ok().and_then(memory_fault),
        ..Card::default()
    };
    Ok(match mig::instances(&device, &card)? {
        None => vec![card],
        Some(instances) if instances.is_empty() => vec![Card { awaits_instances: true, ..card }],
        Some(instances) => instances,
    })
}

pub fn read(library: &Nvml, card: &Card, since: SystemTime) -> Option<Reading> {
    let device = library.device_by_uuid(card.uuid.as_deref()?).ok()?;
    // The driver has utilisation and power only for a whole card.
    let whole = card.instance.is_none().then_some(&device);
    let work = whole.map(|device| work_of_processes(device, since)).unwrap_or_default();
    let processes = device.running_compute_processes().ok().map(|mut running| {
        running.extend(device.running_graphics_processes().unwrap_or_default());
        // One that has worked may have ended since.
        let mut memory: BTreeMap<u32, Option<u64>> = work.keys().map(|&pid| (pid, Some(0))).collect();
        let bytes = |used| if let UsedGpuMemory::Used(bytes) = used { Some(bytes) } else { None };
        memory.extend(running.into_iter().map(|process| (process.pid, bytes(process.used_gpu_memory))));
        let process =
            |(pid, bytes)| Process { percent: work.get(&pid).copied().unwrap_or(0), ..Process::new(pid, bytes) };
        memory.into_iter().map(process).collect()
    });
    // The card's figure covers only its kernels, and only the last second at most.
    let least = u32::from(!work.is_empty());
    Some(Reading {
        percent: whole.and_then(|device| device.utilization_rates().ok()).map(|rates| rates.gpu.max(least)),
        milliwatts: whole.and_then(|device| device.power_usage().ok()).map(u64::from),
        memory_bytes: device.memory_info().ok().map(|memory| memory.used),
        processes,
    })
}

/// The utilisation of each process that has computed, encoded or decoded since then, if the driver says.
fn work_of_processes(device: &Device, since: SystemTime) -> BTreeMap<u32, u32> {
    let micros = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    let samples = device.process_utilization_stats(micros).unwrap_or_default().into_iter();
    let work = samples.map(|sample| (sample.pid, sample.sm_util.max(sample.enc_util).max(sample.dec_util)));
    work.filter(|&(_, percent)| percent > 0).collect()
}

fn driver_error(error: &NvmlError) -> DriverError {
    let (message, absent) = match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => (format!("{LIBRARY} is not installed"), true),
        NvmlError::DriverNotLoaded => ("NVIDIA's driver is not loaded".into(), true),
        NvmlError::LibRmVersionMismatch => {
            ("NVIDIA's GPU driver and library have a version mismatch; reload the driver, or reboot".into(), false)
        }
        error => (format!("NVIDIA's GPU driver: {error}"), false),
    };
    DriverError { message, absent }
}
