//! The three files by which sshd asks Muster: the module, its policy, and sshd's own PAM configuration.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_pam::policy::{self, Policy};
use tokio::process::Command;

const MODULE_FILE: &str = "/usr/lib/muster/pam_muster.so";
const SSHD_FILE: &str = "/etc/pam.d/sshd";
/// The module can only refuse, and nobody is locked out if its file is gone.
const CONTROL: &str = "[success=ok ignore=ignore module_unknown=ignore default=die]";

/// Returns whether sshd's file has been changed.
pub fn install(policy: &Policy) -> Result<bool> {
    let sites = fs::read(SSHD_FILE).with_context(|| format!("cannot read {SSHD_FILE}"))?;
    replace(MODULE_FILE, muster_pam::MODULE)?;
    replace(policy::FILE, policy.to_string().as_bytes())?;
    replace(SSHD_FILE, &with_our_lines(&sites))
}

/// Returns whether there was anything to remove. What another agent on this host has installed, with its own socket, stays.
pub fn remove(socket: &str) -> Result<bool> {
    if !fs::read_to_string(policy::FILE).is_ok_and(|text| Policy::parse(&text).socket == socket) {
        return Ok(false);
    }
    // First, since this alone lets everybody in.
    fs::remove_file(policy::FILE).with_context(|| format!("cannot remove {}", policy::FILE))?;
    if let Ok(text) = fs::read(SSHD_FILE) {
        replace(SSHD_FILE, &sites_lines(&text).concat())?;
    }
    let _ = fs::remove_file(MODULE_FILE);
    Ok(true)
}

/// For `muster doctor`: why logins are not held to jobs, with the fix. Empty if they are.
pub async fn problem(patience: Duration) -> String {
    let Ok(text) = fs::read(SSHD_FILE) else {
        return format!(
            "there is no {SSHD_FILE}; install the SSH server, or copy its PAM file there, and run `scontrol reconfigure`"
        );
    };
    if text != with_our_lines(&text) || [MODULE_FILE, policy::FILE].iter().any(|file| !Path::new(file).exists()) {
        return format!(
            "Muster's lines in {SSHD_FILE}, or its files, are missing; run `scontrol reconfigure`, and see musterd's log"
        );
    }
    if sites_lines(&text).iter().any(|line| names_module(line, "pam_slurm")) {
        return format!("Slurm's module refuses users first; remove its line from {SSHD_FILE}");
    }
    let asking = Command::new("/usr/sbin/sshd").arg("-T").stdin(Stdio::null()).kill_on_drop(true).output();
    match tokio::time::timeout(patience, asking).await {
        Ok(Ok(output)) if String::from_utf8_lossy(&output.stdout).lines().any(|line| line == "usepam no") => {
            "sshd does not use PAM; set `UsePAM yes` in sshd_config, and reload sshd".into()
        }
        _ => String::new(),
    }
}

fn names_module(line: &[u8], module: &str) -> bool {
    String::from_utf8_lossy(line).split('#').next().is_some_and(|code| code.contains(module))
}

fn sites_lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').filter(|line| !names_module(line, MODULE_FILE)).collect()
}

/// Two lines go before all of the site's, of which one may end the stack early, and one goes after them.
fn with_our_lines(text: &[u8]) -> Vec<u8> {
    let lines = sites_lines(text);
    let (header, rest) = lines.split_at(lines.iter().take_while(|line| line.starts_with(b"#%")).count());
    let ours =
        |kind: &str, argument: &str| format!("{kind} {CONTROL} {MODULE_FILE}{argument} # musterd: ssh.require_job\n");
    let mut text = Vec::new();
    let additions = [ours("account", "") + &ours("session", ""), ours("session", &format!(" {}", muster_pam::LAST))];
    for (sites, addition) in [header, rest].into_iter().zip(additions) {
        text.extend(sites.concat());
        if text.last().is_some_and(|&byte| byte != b'\n') {
            text.push(b'\n');
        }
        text.extend(addition.bytes());
    }
    text
}

/// Returns whether the file has changed. In one step and synced, since half of one could lock everybody out.
fn replace(path: &str, content: &[u8]) -> Result<bool> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(false);
    }
    let write = || -> io::Result<()> {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let permissions = path.metadata().map_or(Permissions::from_mode(0o644), |old| old.permissions());
        let fresh = path.with_extension("muster-new");
        let mut file = File::create(&fresh)?;
        file.write_all(content)?;
        file.set_permissions(permissions)?;
        file.sync_all()?;
        fs::rename(fresh, path)
    };
    write().map(|()| true).with_context(|| format!("cannot write {path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sites_lines_stay_as_they_are_between_ours() {
        for sites in
            [&b"#%PAM-1.0\naccount sufficient pam_localuser.so\n"[..], b"# caf\xe9\r\n@include common\r\n", b""]
        {
            let text = with_our_lines(sites);
            assert_eq!(with_our_lines(&text), text);
            assert_eq!(sites_lines(&text).concat(), sites);
        }
        let text = String::from_utf8(with_our_lines(b"#%PAM-1.0\nsession required pam_unix.so")).unwrap();
        let is_ours: Vec<bool> = text.lines().map(|line| line.contains(MODULE_FILE)).collect();
        assert_eq!(is_ours, [false, true, true, false, true]);
    }
}
