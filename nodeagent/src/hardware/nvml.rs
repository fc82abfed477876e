//! NVIDIA's management library, loaded at run time so that the agent also runs without it.

use nvml_wrapper::Nvml;

pub struct Device {
    pub name: String,
    /// The number in its device file's name.
    pub minor: Option<u32>,
    /// On the PCI bus, as the kernel writes it.
    pub address: String,
}

/// In the order of the bus. Empty without the library or the driver.
pub fn devices() -> Vec<Device> {
    // The name without a version comes only with the development files.
    let Ok(library) = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init() else { return Vec::new() };
    let describe = |index| {
        let device = library.device_by_index(index).ok()?;
        let address = device.pci_info().map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
        Some(Device {
            name: device.name().unwrap_or_default(),
            minor: device.minor_number().ok(),
            address: address.unwrap_or_default(),
        })
    };
    (0..library.device_count().unwrap_or(0)).filter_map(describe).collect()
}
