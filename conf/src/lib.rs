//! `muster.toml`: its schema, its checks, and the import from `slurm.conf`.

mod schema;

pub use schema::*;
