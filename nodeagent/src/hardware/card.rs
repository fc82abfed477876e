//! A card as its driver describes it, whether or not it is offered.

use std::path::Path;

use muster_proto::pb::{self, GpuVendor};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
}

/// Running jobs have copies in the spool, so a field may be added, and none renamed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub vendor: Option<Vendor>,
    #[serde(rename = "type")]
    pub kind: String,
    pub file: Option<String>,
    pub numa: Option<u32>,
    /// In MiB; 0 if the driver does not say.
    pub memory: u64,
    /// Part of the processor.
    pub integrated: bool,
    /// Its PCI address, if a driver has listed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bus: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// It is a part of the card that has `bus` and `file`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<Instance>,
    /// It is in MIG mode and has no instance, so nothing can compute on it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_instances: bool,
    /// Why it is not fit for jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// `3g.20gb`.
    pub profile: String,
    /// The device files of its capabilities.
    pub files: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverError {
    pub message: String,
    /// The driver is not there at all, which is as it should be on a host without such cards.
    pub absent: bool,
}

impl Card {
    /// It is offered without being declared.
    pub fn is_for_jobs(&self) -> bool {
        !self.integrated && !self.awaits_instances
    }

    /// A copy that an earlier release put in the spool has no UUID.
    pub fn is_same_as(&self, earlier: &Self) -> bool {
        self.file == earlier.file && (earlier.uuid.is_none() || self.uuid == earlier.uuid)
    }

    pub fn for_step(&self, granted: bool, by_uuid: bool) -> pb::StepGpu {
        let vendor = match self.vendor {
            Some(Vendor::Nvidia) => GpuVendor::Nvidia,
            Some(Vendor::Amd) => GpuVendor::Amd,
            None => GpuVendor::Unknown,
        };
        let files =
            self.file.iter().chain(self.instance.iter().flat_map(|instance| &instance.files)).cloned().collect();
        pb::StepGpu {
            granted,
            vendor: vendor.into(),
            files,
            numa: self.numa,
            uuid: self.uuid.clone().filter(|_| by_uuid),
        }
    }
}

pub fn memory_fault(uncorrected_errors: u64) -> Option<String> {
    (uncorrected_errors > 0).then(|| format!("uncorrected memory errors ({uncorrected_errors} since its last reset)"))
}

/// As Slurm spells a detected type: `nvidia_h100_80gb_hbm3`.
pub fn as_type(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// `None` also for -1, which the kernel writes for a device that is near no one NUMA node.
pub fn read_number<T: std::str::FromStr>(file: &Path) -> Option<T> {
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}
