//! The controller's answers in Slurm's words, shared by the commands that show them.

pub mod accounting;
pub mod controllers;
pub mod owners;
pub mod pages;
pub mod processes;
pub mod step_selection;

pub use muster_frontend::view::{gpu_usage, job, node, select, size, tres};

/// Slurm's word for absent text.
pub const NULL: &str = "(null)";

pub fn or_null(text: &str) -> &str {
    if text.is_empty() { NULL } else { text }
}

/// The items with commas between, or `absent` if there are none.
pub fn joined(items: &[String], absent: &str) -> String {
    if items.is_empty() { absent.into() } else { items.join(",") }
}

/// An association's shares.
pub fn shares(count: u32) -> String {
    if count == muster_model::PARENT_SHARES { "parent".into() } else { count.to_string() }
}

pub fn warn_if_purged(report: &muster_proto::pb::UsageReport) {
    if report.kept_from > 0 {
        let start = crate::moment::show(report.kept_from);
        crate::output::warn(format_args!("history is kept only from {start}, so the report begins there"));
    }
}
