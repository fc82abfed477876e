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
/// The tasks of one step on one node. Each costs its supervisor descriptors.
pub const MAX_TASKS_ON_NODE: usize = 16_384;
/// A name, comment, reason, path or any other text.
pub const MAX_TEXT_BYTES: usize = 4096;
/// A list that is written as text: of hosts, dependencies, array indices, users or accounts.
pub const MAX_LIST_BYTES: usize = 2 << 20;
/// The jobs, users, names and so on that one command names.
pub const MAX_LIST_ITEMS: usize = 100_000;
/// Variables, arguments, and changes to accounts.
pub const MAX_LONG_LIST_ITEMS: usize = 1_000_000;

/// The name of a registry's image, and how many of those one job and its steps use.
pub const MAX_IMAGE_NAME_BYTES: usize = 512;
pub const MAX_JOB_IMAGES: usize = 256;
/// Kinds of generic resource on one node. Each type of GPU is a kind.
pub const MAX_GRES_KINDS: usize = 9;
/// A node with more GPUs than this has no shards.
pub const MAX_SHARED_GPUS: usize = 16;

/// Each is a job of one part, and one request has at most [`MAX_HET_PARTS`] of those.
pub const MAX_CRON_ENTRIES: usize = 100;
pub const MAX_CRONTAB_BYTES: usize = 256 << 10;

/// The jobs of one request to import history. They take one turn of the engine.
pub const MAX_IMPORT_BATCH: usize = 500;
/// Slurm's ids stay below 2^26, and a federation adds its cluster's number above that. Enough must be left for new jobs.
pub const MAX_IMPORTED_ID: u32 = 4_000_000_000;
