//! What the node has, and what it offers.

mod amd;
mod card;
mod declared;
mod helper;
mod mig;
mod nvml;
mod offer;
mod reader;
mod reading;
mod topology;

use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_model::Indices;
use nix::sched::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};
use sysinfo::{MemoryRefreshKind, System};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tracing::{info, warn};

pub use self::card::Card;
use self::card::{DriverError, Vendor};
pub use self::declared::{Declared, Gpus};
pub use self::helper::DriverTurn;
pub use self::offer::Offer;
pub use self::reader::serve as serve_readings;
#[cfg(test)]
pub use self::reading::Process;
pub use self::reading::Reading;
use self::topology::Core;
use crate::cgroups::Cgroups;

const SMT_CONTROL: &str = "/sys/devices/system/cpu/smt/control";
const SMT_ACTIVE: &str = "/sys/devices/system/cpu/smt/active";
/// NVIDIA's driver can take many seconds to wake its devices.
const DETECTION_TIMEOUT: Duration = Duration::from_secs(120);
/// An agent that starts waits only this long for it, since running jobs need their agent. It then looks again.
const FIRST_GPU_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    Cores,
    Gpus,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Detected {
    cores: Vec<Core>,
    gpus: Vec<Card>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    driver_error: Option<DriverError>,
}

pub fn print(only: Option<Part>, within: Option<&Indices>) -> Result<()> {
    let mut detected = Detected::default();
    if only != Some(Part::Gpus) {
        detected.cores = topology::cores(within)?;
    }
    if only != Some(Part::Cores) {
        // Each vendor's cards come in the order in which its runtime numbers them.
        let sys = Path::new("/sys");
        (detected.gpus, detected.driver_error) = nvml::cards(sys);
        detected.gpus.extend(amd::cards(sys));
    }
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&detected)?)?)
}

impl Detected {
    pub async fn look(cgroups: Option<&Cgroups>) -> Result<Self> {
        let allowed = match cgroups.and_then(Cgroups::threads) {
            Some(threads) => threads,
            None => {
                let own = sched_getaffinity(nix::unistd::Pid::this()).context("cannot read the agent's own CPUs")?;
                (0..CpuSet::count()).filter(|&cpu| own.is_set(cpu) == Ok(true)).map(|cpu| cpu as u32).collect()
            }
        };
        let options = ["--only", "cores", "--within", &allowed.to_string()];
        let (cores, gpus) =
            tokio::join!(Self::ask(&options, DETECTION_TIMEOUT), Self::ask(&["--only", "gpus"], FIRST_GPU_TIMEOUT));
        let mut detected = cores.context("cannot read the hardware; try musterd --print-hardware")?;
        detected.take_gpus(gpus);
        Ok(detected)
    }

    pub async fn look_at_gpus() -> Result<Self> {
        Self::ask(&["--only", "gpus"], DETECTION_TIMEOUT).await
    }

    /// In a child, so that hwloc and NVML leave neither memory nor open devices in the agent.
    async fn ask(options: &[&str], patience: Duration) -> Result<Self> {
        static TURN: DriverTurn = DriverTurn::new();
        let mut command = Command::new("/proc/self/exe");
        command.arg("--print-hardware").args(options).env("HWLOC_PLUGINS_PATH", "").stdin(Stdio::null());
        let mut helper = TURN.spawn(&mut command)?;
        let mut output = Vec::new();
        let finishing = async {
            helper.stdout.take().context("the helper has no pipe")?.read_to_end(&mut output).await?;
            anyhow::Ok(helper.wait().await?)
        };
        let status = tokio::time::timeout(patience, finishing).await.ok().context("the driver does not answer")??;
        ensure!(status.success(), "the helper has ended with {status}");
        Ok(serde_json::from_slice(&output)?)
    }

    /// The cores stay as they were, since running jobs hold them by position. So do the cards while their driver fails,
    /// so that jobs which need them wait instead of being refused.
    pub fn take_gpus(&mut self, later: Result<Self>) {
        let has_nvidia_cards = self.gpus.iter().any(|card| card.vendor == Some(Vendor::Nvidia) && card.uuid.is_some());
        let message = match later {
            Ok(Self { driver_error: Some(error), .. }) if has_nvidia_cards => error.message,
            Ok(later) => return (self.gpus, self.driver_error) = (later.gpus, later.driver_error),
            Err(error) => format!("cannot look at the GPUs: {error}"),
        };
        self.driver_error = Some(DriverError { message, absent: false });
    }

    pub fn has_driver_failed(&self) -> bool {
        self.driver_error.as_ref().is_some_and(|error| !error.absent)
    }

    pub fn cards(&self) -> &[Card] {
        &self.gpus
    }

    pub fn has_siblings(&self) -> bool {
        self.cores.iter().any(|core| core.threads.len() > 1)
            || std::fs::read(SMT_ACTIVE).is_ok_and(|active| active.starts_with(b"1"))
    }
}

/// Only on a node with no job, because it resets every task's affinity.
pub fn switch_smt_off() {
    match std::fs::write(SMT_CONTROL, "off") {
        Ok(()) => info!("switched SMT off"),
        Err(error) => warn!("cannot switch SMT off ({SMT_CONTROL}: {error}); sibling threads are left idle instead"),
    }
}

/// All of it and what is available, in MiB.
pub fn memory() -> (u64, u64) {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    (system.total_memory() >> 20, system.available_memory() >> 20)
}
