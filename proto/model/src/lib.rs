//! The words that all of Muster shares: ids, units, host lists and times. No I/O.

mod arch;
pub mod clock;
pub mod counts;
pub mod hostlist;
mod ids;
mod indices;
pub mod limits;
pub mod pattern;
pub mod quorum;
pub mod signal;
pub mod text;
pub mod topology;
mod units;

pub use arch::Arch;
pub use ids::{Attempt, Gid, JobId, RunKey, StepId, Uid};
pub use indices::{ArraySpec, Indices};
pub use units::{Count, Memory, Span, TimeLimit, Timestamp};

/// Text that is not what it should be. The message names the text and shows the right form.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub String);

/// The number of shares that stands for `Fairshare=parent`, as in the files of `sacctmgr dump`.
pub const PARENT_SHARES: u32 = i32::MAX as u32;
