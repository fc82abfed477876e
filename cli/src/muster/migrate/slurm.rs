//! Slurm's own commands. Only those that read are run.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muster_slurm::{Failure, Result};

use crate::slurm_history::parsable;

pub struct Slurm {
    folder: PathBuf,
    /// The output of `scontrol show config`.
    settings: HashMap<String, String>,
}

impl Slurm {
    pub fn find(folder: Option<&Path>) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = folder.map_or_else(|| std::env::split_paths(&path).collect(), |folder| vec![folder.to_owned()]);
        // Muster's own are links to its one program.
        let has_slurm =
            |folder: &PathBuf| folder.join("scontrol").canonicalize().is_ok_and(|own| !own.ends_with("muster"));
        let folder = folders.into_iter().find(has_slurm).ok_or_else(|| {
            Failure::new(
                "Slurm's scontrol was not found; name its folder with --slurm-bin. If Slurm has gone, use \
                 `muster import-slurm`, `sacctmgr load` and `muster import-history` on its files",
            )
        })?;
        let mut slurm = Self { folder, settings: HashMap::new() };
        for line in slurm.output("scontrol", ["show", "config"])?.lines() {
            slurm.settings.extend(line.split_once(" = ").map(|(key, value)| (key.trim().into(), value.trim().into())));
        }
        Ok(slurm)
    }

    pub fn setting(&self, key: &str) -> &str {
        self.settings.get(key).map_or("", String::as_str)
    }

    pub fn cluster(&self) -> &str {
        self.setting("ClusterName")
    }

    pub fn version(&self) -> String {
        format!("Slurm {}", self.setting("SLURM_VERSION"))
    }

    pub fn has_accounting(&self) -> bool {
        self.setting("AccountingStorageType").ends_with("slurmdbd")
    }

    pub fn next_job_id(&self) -> Result<u32> {
        self.setting("NEXT_JOB_ID").parse().map_err(|_| Failure::new("`scontrol show config` has no NEXT_JOB_ID"))
    }

    pub fn output(&self, name: &str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        self.stream(name, arguments, |output| {
            let mut bytes = Vec::new();
            output.read_to_end(&mut bytes).map_err(Failure::new)?;
            Ok(String::from_utf8_lossy(&bytes).into())
        })
    }

    /// `read` gets the output while the command runs.
    pub fn stream<T>(
        &self,
        name: &str,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        read: impl FnOnce(&mut dyn BufRead) -> Result<T>,
    ) -> Result<T> {
        let program = self.folder.join(name);
        let failed = |cause: std::io::Error| Failure::new(format!("cannot run {}: {cause}", program.display()));
        let mut errors = tempfile::tempfile().map_err(failed)?;
        let mut command = Command::new(&program);
        // Such variables choose other clusters, filter the output, or change its form.
        let prefixes = ["SACCT", "SCONTROL_", "SINFO_", "SQUEUE_", "SLURM_CLUSTERS", "SLURM_JSON", "SLURM_YAML"];
        for (variable, _) in std::env::vars_os() {
            if prefixes.iter().any(|prefix| variable.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                command.env_remove(variable);
            }
        }
        command.args(arguments).envs(parsable::VARIABLES).env("TZ", "UTC");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors.try_clone().map_err(failed)?);
        let mut child = command.spawn().map_err(failed)?;
        let outcome = child.stdout.take().map(|output| read(&mut BufReader::new(output)));
        let status = child.wait().map_err(failed)?;
        let mut said = Vec::new();
        errors.rewind().and_then(|()| errors.read_to_end(&mut said)).map_err(failed)?;
        let said = String::from_utf8_lossy(&said);
        // Some releases of sacct end with status 0 when the database has refused a query.
        let error = said.lines().rfind(|line| line.starts_with("sacct: error"));
        match outcome {
            Some(Ok(value)) if status.success() && error.is_none() => Ok(value),
            // A reader that stops ends the command by a signal.
            Some(Err(failure)) if status.code().is_none_or(|code| code == 0) => Err(failure),
            _ => {
                let cause = error.or(said.lines().next_back()).map_or(status.to_string(), |line| line.trim().into());
                Err(Failure::new(format!(
                    "Slurm's {name} has failed: {cause}; run this as root, while Slurm's daemons run"
                )))
            }
        }
    }
}
