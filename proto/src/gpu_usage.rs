//! What follows from the samples of a run's or a step's GPUs.

use crate::pb::GpuUsage;

impl GpuUsage {
    /// From 0 to 1: the mean over its GPUs and its time. `None` if it could never be read.
    pub fn utilisation(&self) -> Option<f64> {
        (self.sampled_millis > 0).then(|| self.busy_millis as f64 / self.sampled_millis as f64)
    }

    /// The part of its GPUs' time in which they did nothing at all.
    pub fn idleness(&self) -> Option<f64> {
        (self.sampled_millis > 0).then(|| self.idle_millis as f64 / self.sampled_millis as f64)
    }

    pub fn joules(&self) -> Option<u64> {
        self.millijoules.map(|millijoules| millijoules / 1000)
    }
}
