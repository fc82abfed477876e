//! `muster.toml`: its schema, its checks, and the import from `slurm.conf`.

mod check;
mod error;
pub mod folders;
mod import;
mod nodes;
mod print;
mod read;
mod schema;
mod source;

pub use error::Error;
pub use import::{Imported, import_slurm};
pub use print::{Comments, changes, to_commented_toml, to_toml};
pub use read::{Loaded, default_path, load, parse};
pub use schema::*;
