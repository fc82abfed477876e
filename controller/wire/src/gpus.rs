//! What runs and steps have done with their GPUs, from agents and to commands.

use muster_core::domain::GpuUsage;
use muster_core::verbs::GpuReport;
use muster_model::Span;
use muster_proto::pb;

pub fn report(report: &pb::GpuReport) -> GpuReport {
    GpuReport { usage: usage(&report.usage.unwrap_or_default()), idle_for: Span(report.idle_millis) }
}

pub(crate) fn usage(usage: &pb::GpuUsage) -> GpuUsage {
    GpuUsage {
        gpus: usage.gpus,
        sampled: Span(usage.sampled_millis),
        busy: Span(usage.busy_millis),
        idle: Span(usage.idle_millis),
        peak_percent: usage.peak_percent,
        peak_memory_bytes: usage.peak_memory_bytes,
        total_memory_bytes: usage.total_memory_bytes,
        held_memory_bytes: usage.held_memory_bytes,
        millijoules: usage.millijoules,
    }
}

pub(crate) fn wire_usage(usage: GpuUsage) -> Box<pb::GpuUsage> {
    Box::new(pb::GpuUsage {
        gpus: usage.gpus,
        sampled_millis: usage.sampled.0,
        busy_millis: usage.busy.0,
        idle_millis: usage.idle.0,
        peak_percent: usage.peak_percent,
        peak_memory_bytes: usage.peak_memory_bytes,
        total_memory_bytes: usage.total_memory_bytes,
        held_memory_bytes: usage.held_memory_bytes,
        millijoules: usage.millijoules,
    })
}
