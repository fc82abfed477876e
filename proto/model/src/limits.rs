//! The sizes past which a request is refused at once.

pub const MAX_SCRIPT_BYTES: usize = 4 << 20;
/// A job's environment and arguments together.
pub const MAX_CONTEXT_BYTES: usize = 4 << 20;
/// The names that one host list expands to.
pub const MAX_HOSTS: usize = 131_072;
/// One above the highest array index that a configuration can allow.
pub const MAX_ARRAY_SIZE: u32 = 4_000_001;
pub const MAX_DEPENDENCIES: usize = 10_000;
pub const MAX_HET_PARTS: usize = 128;
/// The tasks of one job or step.
pub const MAX_TASKS: u32 = 4_000_000;
/// A name, comment or path.
pub const MAX_TEXT_BYTES: usize = 4096;

/// Kinds of generic resource on one node. Each type of GPU is a kind.
pub const MAX_GRES_KINDS: usize = 9;
