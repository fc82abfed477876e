//! Programs that shape a task's environment: the login shell and the task prologs. They run as the user.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use muster_model::Span;
use muster_proto::pb;
use muster_proto::step::PATH_PREFIX_VARIABLE;
use muster_slurm::variables::{DEFAULT_PATH, Environment};
use muster_spool::clock::monotonic;
use nix::poll::PollFlags;

use super::sys::describe;
use crate::channel::{Source, Watch};

const LOGIN_TIMEOUT: Span = Span::from_secs(120);
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// Sets the variables apart from whatever a profile prints.
const MARK: &str = "=muster-environment=";

pub fn over_login_environment(own: &Environment, user: &pb::Identity, report: impl Fn(String)) -> Environment {
    let mut base = Environment::default();
    let shell = if user.shell.is_empty() { "/bin/sh" } else { &user.shell };
    let basics = [
        ("HOME", &*user.home),
        ("USER", &user.name),
        ("LOGNAME", &user.name),
        ("SHELL", shell),
        ("PATH", DEFAULT_PATH),
    ];
    for (name, value) in basics {
        base.set(name, value);
    }
    match login_environment(shell, user, &base) {
        Ok(login) => base = login,
        Err(error) => report(format!("cannot read the login environment from {shell}: {}", describe(&error))),
    }
    for name in ["PWD", "OLDPWD", "SHLVL", "_"] {
        base.unset(name);
    }
    for entry in own.entries() {
        base.put(entry);
    }
    if let Some(folder) = own.get(PATH_PREFIX_VARIABLE) {
        let path = base.get("PATH").unwrap_or(DEFAULT_PATH.as_bytes());
        base.put(&[b"PATH=", folder, b":", path].concat());
        base.unset(PATH_PREFIX_VARIABLE);
    }
    base
}

fn login_environment(shell: &str, user: &pb::Identity, basics: &Environment) -> io::Result<Environment> {
    let mut command = Command::new(shell);
    // A dash before its name makes a login shell of every kind of shell; csh does not take -l with -c.
    command.arg0(format!("-{}", shell.rsplit('/').next().unwrap_or(shell)));
    command.arg("-c").arg(format!("echo {MARK}; /usr/bin/env -0; echo {MARK}")).env_clear().envs(basics.pairs());
    if std::path::Path::new(&user.home).is_dir() {
        command.current_dir(&user.home);
    }
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let variables = child.stdout.take().ok_or_else(|| io::Error::other("it has no output")).and_then(between_marks);
    let _ = child.kill();
    let _ = child.wait();
    Ok(variables?.split(|&byte| byte == 0).filter(|entry| entry.contains(&b'=')).collect())
}

/// Does not wait for the end of the output, which a daemon started by the profile may hold open.
fn between_marks(mut output: std::process::ChildStdout) -> io::Result<Vec<u8>> {
    let mark = format!("{MARK}\n");
    let deadline = monotonic() + LOGIN_TIMEOUT;
    let find = |text: &[u8]| text.windows(mark.len()).position(|window| window == mark.as_bytes());
    let mut text = Vec::new();
    let mut piece = vec![0; 64 << 10];
    while text.len() < MAX_OUTPUT_BYTES {
        if let Some(after) = find(&text).map(|start| &text[start + mark.len()..])
            && let Some(end) = find(after)
        {
            return Ok(after[..end].into());
        }
        let mut watch = Watch::default();
        watch.add(Source::Input, &output, PollFlags::POLLIN);
        if watch.wait(Some(deadline - monotonic())).is_empty() {
            return Err(io::Error::other(format!("it took more than {LOGIN_TIMEOUT}")));
        }
        match output.read(&mut piece)? {
            0 => return Err(io::Error::other("it ended without printing any")),
            count => text.extend(&piece[..count]),
        }
    }
    Err(io::Error::other("it printed too much"))
}

/// Its lines `export NAME=value`, `unset NAME` and `print TEXT` act on the task.
pub fn run_prolog(program: &str, environment: &mut Environment) -> Result<(), String> {
    let mut command = Command::new(program);
    command.env_clear().envs(environment.pairs()).env("SLURM_SCRIPT_CONTEXT", "prolog_task");
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().map_err(|error| describe(&error))?;
    let mut printed = io::stdout();
    for line in output.stdout.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        if let Some(text) = line.strip_prefix(b"print ") {
            let _ = printed.write_all(&[text.trim_ascii_start(), b"\n"].concat());
        } else if let Some(name) = line.strip_prefix(b"unset ") {
            environment.unset(&String::from_utf8_lossy(name.trim_ascii()));
        } else if let Some(entry) = line.strip_prefix(b"export ")
            && let Some(equals) = entry.iter().position(|&byte| byte == b'=')
        {
            environment.put(&[entry[..equals].trim_ascii(), &entry[equals..]].concat());
        }
    }
    if output.status.success() { Ok(()) } else { Err(output.status.to_string()) }
}
