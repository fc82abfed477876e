//! A step's container on one node. Nothing here runs as root, unless the job is root's.
//!
//! The supervisor starts a *keeper* as the user, beside the tasks. It gets the image into the user's cache, makes the
//! namespaces, and hands them to each task. It stays until the tasks are over, and then saves and tidies up.

pub mod apptainer;
mod cache;
mod check;
mod container;
mod image;
mod job_variables;
mod keeper;
pub mod link;
mod named;
mod namespaces;
mod root;
mod seccomp;
pub mod task;

pub use check::check;
pub use keeper::{evict_unused, keep, sweep};

/// The arguments with which `muster-step` runs [`keep`] and [`sweep`].
pub const KEEP_MODE: &str = "--keep-container";
pub const SWEEP_MODE: &str = "--sweep-containers";

/// One line to the user, on the error output of one of the step's tasks.
fn tell(text: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("muster-step: {}\n", printable(&text.to_string())).as_bytes());
}

/// A registry's or an image's own words must not steer the user's terminal, or fill it.
fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 1500;
    let safe = |c: char| match c {
        '\n' | '\t' => ' ',
        c if c.is_control() => '?',
        c => c,
    };
    text.trim().chars().take(MAX_CHARS).map(safe).collect()
}

/// A text file as people save it, with or without a byte-order mark. `None` if there is none.
fn read_text(path: &std::path::Path) -> std::io::Result<Option<String>> {
    use std::io::Read;
    const MAX_BYTES: u64 = 16 << 20;
    if !path.is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}
