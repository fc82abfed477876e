//! Finding and reading a batch script.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::{Path, PathBuf};

use muster_frontend::script::cleaned;
use muster_model::limits::MAX_SCRIPT_BYTES;
use muster_slurm::{Failure, Result};

use crate::output;

pub struct Script {
    pub text: Vec<u8>,
    /// The job's name, unless it is given one.
    name: OsString,
    /// Absolute.
    pub path: Option<String>,
}

impl Script {
    pub fn wrapping(command: &str) -> Self {
        let text = format!("#!/bin/sh\n# The command of sbatch --wrap.\n\n{command}\n");
        Self { text: text.into(), name: "wrap".into(), path: None }
    }

    pub fn from_stdin() -> Result<Self> {
        let text =
            read(std::io::stdin()).map_err(|cause| Failure::new(format!("Unable to read the script: {cause}")))?;
        Ok(Self { text: cleaned(text, output::warn)?, name: "sbatch".into(), path: None })
    }

    pub fn from_file(typed: &OsStr) -> Result<Self> {
        let path = locate(Path::new(typed));
        let text = std::fs::File::open(&path)
            .and_then(read)
            .map_err(|cause| Failure::new(format!("Unable to open file {}: {cause}", typed.display())))?;
        Ok(Self {
            text: cleaned(text, output::warn)?,
            name: path.file_name().unwrap_or(typed).into(),
            path: std::path::absolute(&path).ok().map(|path| path.to_string_lossy().into_owned()),
        })
    }

    /// A name is text. Its other bytes are spelled out, so that two scripts do not share one name and one `%x` file.
    pub fn job_name(&self) -> String {
        let mut name = String::new();
        for chunk in self.name.as_encoded_bytes().utf8_chunks() {
            name.push_str(chunk.valid());
            name.extend(chunk.invalid().iter().map(|byte| format!("_{byte:02X}")));
        }
        if self.name.to_str().is_none() {
            output::warn(format_args!("the script's file name is not UTF-8, so the job is named {name}"));
        }
        name
    }
}

/// A bare name that is not in the current directory is looked for on `PATH`.
fn locate(typed: &Path) -> PathBuf {
    let search =
        || std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(typed)).find(|path| path.is_file());
    let bare = !typed.as_os_str().as_encoded_bytes().contains(&b'/');
    (bare && !typed.exists()).then(search).flatten().unwrap_or_else(|| typed.into())
}

fn read(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut text = Vec::new();
    source.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut text)?;
    Ok(text)
}
