//! Identifiers.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(
    /// Never reused.
    JobId
);
id!(
    /// Counts a job's starts from 0.
    Attempt
);
id!(Uid);
id!(Gid);

impl Uid {
    pub const ROOT: Self = Self(0);
    /// In imported history, of a name that the head node did not know.
    pub const UNKNOWN: Self = Self(u32::MAX - 1);
}

impl Gid {
    pub const UNKNOWN: Self = Self(Uid::UNKNOWN.0);
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepId(pub u32);

impl StepId {
    pub const BATCH: Self = Self(u32::MAX);
    /// A job's SSH sessions on a node. They have a supervisor as a step does, from the first login until the job ends,
    /// but the controller keeps no record of them.
    pub const SESSIONS: Self = Self(0xffff_fffc);
    /// The shell of an `salloc` in history from Slurm.
    pub const INTERACTIVE: Self = Self(0xffff_fffa);
    /// A node receives a file in a step with one of these ids, of which it keeps none either.
    pub const COPIES: Range<u32> = 0x8000_0000..0xf000_0000;

    pub fn is_copy(self) -> bool {
        Self::COPIES.contains(&self.0)
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BATCH => f.pad("batch"),
            Self::SESSIONS => f.pad("extern"),
            Self::INTERACTIVE => f.pad("interactive"),
            copy if copy.is_copy() => f.pad("sbcast"),
            Self(number) => number.fmt(f),
        }
    }
}

/// One attempt of one job: what orders and reports are about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunKey {
    pub job: JobId,
    pub attempt: Attempt,
}

impl fmt::Display for RunKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.job, self.attempt)
    }
}
