//! What can be asked of the core, or reported to it: one file for each kind.
//!
//! A verb checks first and emits events afterwards, so one that is refused has changed nothing.

mod accounts;
mod admit;
mod adopt;
mod authorize;
mod blocks;
mod boot;
mod budget;
mod certificates;
mod clients;
mod clock;
mod configure;
mod control;
mod controller_prolog;
mod create_step;
mod crontab;
mod delete_nodes;
mod dependencies;
mod drains;
mod evict;
mod feasible;
mod fencing;
mod finish_job;
mod forecast;
mod forget;
mod gpu_usage;
mod hello;
mod import;
mod joining;
mod keep_nodes;
mod late_results;
mod launch_failures;
mod licenses;
mod lifecycle;
mod no_kill;
mod node_failures;
mod nodes;
mod partitions;
mod pin_image;
mod propose;
mod provider;
mod quotas;
mod reboots;
mod reconcile;
mod reports;
mod requeue;
mod reservations;
mod restore;
mod revoke;
mod run_report;
mod schedule;
mod select;
mod split;
mod submit;
mod sweep;
mod timers;
mod update;
mod update_rights;
mod usage;
mod volatile;
mod witnesses;

pub use crate::domain::{Action, Caller, JobFilter, JobState, JobUpdate, Selection, Selector};
pub use crate::sched::steps::StepRequest;
pub use accounts::AccountEdit;
pub use admit::facts::Facts;
pub use admit::rules::AGAINST_POLICY;
pub use adopt::Receipts;
pub use authorize::Right;
pub use budget::JOBS_PER_TURN;
pub use certificates::{Vouched, check_serial};
pub use control::Controlling;
pub(crate) use control::ongoing::Controls;
pub use crontab::TableRefusal;
pub(crate) use dependencies::queue::Reviews;
pub use fencing::Testimony;
pub(crate) use fencing::doubt;
pub use forecast::Forecast;
pub use hello::Hello;
pub use import::ImportCounts;
pub use joining::{JoinToken, OfferedKeys};
pub use nodes::{NodeAction, NodeUpdate};
pub use propose::Proposal;
pub use provider::LaunchError;
pub use reservations::ReservationUpdate;
pub use run_report::{Fault, FaultKind, GpuReport, RunClock, RunPhase, RunReport};
pub(crate) use select::state_of;
pub use submit::{Accepted, Submission};
pub use usage::UsageOf;
pub(crate) use volatile::Volatile;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Create,
    Update,
    Delete,
}
