//! Runs the site's programs: prolog, epilog and health check.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use muster_model::Span;
use muster_slurm::variables::{Variables, pairs};
use muster_spool::clock::monotonic;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const REASON_BYTES: u64 = 200;

/// Runs a prolog or an epilog, which may be a pattern, until one of its programs fails. They share the time.
pub async fn run_all(pattern: &Path, variables: &Variables, limit: Span) -> Result<(), String> {
    let deadline = monotonic() + limit;
    // The folder may be on a mount that hangs.
    let owned = pattern.to_owned();
    let listing = tokio::time::timeout(limit.into(), tokio::task::spawn_blocking(move || programs(&owned))).await;
    let Ok(Ok(programs)) = listing else { return Err(format!("listing {} took more than {limit}", pattern.display())) };
    for (index, program) in programs?.iter().enumerate() {
        run(program, variables, if index == 0 { limit } else { deadline - monotonic() }).await?;
    }
    Ok(())
}

/// As in Slurm, in reverse order of their names.
fn programs(pattern: &Path) -> Result<Vec<PathBuf>, String> {
    let is_pattern = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']);
    if !is_pattern(pattern) || pattern.exists() {
        return Ok(vec![pattern.into()]);
    }
    // An empty folder has nothing to run, but a missing one is a mistake.
    if let Some(folder) = pattern.ancestors().find(|path| !is_pattern(path)).filter(|folder| !folder.is_dir()) {
        return Err(format!("the folder {} is missing", folder.display()));
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&pattern.to_string_lossy(), options)
        .map_err(|error| format!("{} is not a pattern: {error}", pattern.display()))?;
    let mut programs = matches.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    programs.retain(|program| !program.is_dir());
    programs.reverse();
    Ok(programs)
}

/// The error says how it failed, with the last line that it printed.
pub async fn run(program: &Path, variables: &Variables, limit: Span) -> Result<(), String> {
    run_with(program, &[], variables, limit).await
}

pub async fn run_with(program: &Path, arguments: &[&str], variables: &Variables, limit: Span) -> Result<(), String> {
    let describe = |error: std::io::Error| format!("{} cannot be run: {error}", program.display());
    // Not a pipe, which a daemon that the program starts would hold open.
    let mut output =
        std::fs::File::from(memfd_create(c"output", MFdFlags::MFD_CLOEXEC).map_err(|errno| describe(errno.into()))?);
    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("PATH", PATH).envs(pairs(&variables.0));
    command
        .stdin(Stdio::null())
        .stdout(output.try_clone().map_err(describe)?)
        .stderr(output.try_clone().map_err(describe)?);
    let mut child = command.current_dir("/").process_group(0).kill_on_drop(true).spawn().map_err(describe)?;
    let how = match tokio::time::timeout(limit.into(), child.wait()).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => format!("failed ({status})"),
        Ok(Err(error)) => return Err(describe(error)),
        Err(_) => {
            if let Some(group) = child.id() {
                let _ = killpg(Pid::from_raw(group.cast_signed()), Signal::SIGKILL);
            }
            format!("took more than {limit}")
        }
    };
    let mut tail = Vec::new();
    let length = output.metadata().map_or(0, |file| file.len());
    let _ = output
        .seek(std::io::SeekFrom::Start(length.saturating_sub(REASON_BYTES)))
        .and_then(|_| output.take(REASON_BYTES).read_to_end(&mut tail));
    Err(match String::from_utf8_lossy(&tail).trim().lines().last() {
        Some(line) => format!("{} {how}: {}", program.display(), line.replace(char::is_control, " ")),
        None => format!("{} {how}", program.display()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_names_the_visible_files_of_a_folder_that_is_there() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        assert_eq!(programs(&path("*")), Ok(Vec::new()));
        std::fs::create_dir(path("old")).unwrap();
        for name in ["10-a", "20-b", ".20-b.swp", "[x]"] {
            std::fs::write(path(name), "").unwrap();
        }
        assert_eq!(programs(&path("*")), Ok(["[x]", "20-b", "10-a"].map(path).into()));
        assert_eq!(programs(&path("[x]")), Ok(vec![path("[x]")]));
        assert!(programs(&path("typo/*")).unwrap_err().ends_with("typo is missing"));
    }
}
