//! What ranks are told of their server's version, before that has been loaded. They choose their wire format by it.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::{SYSTEM_LIBRARY, library};

pub const VERSION_MODE: &str = "--pmix-version";

pub struct Version {
    pub name: &'static str,
    /// The endings of `PMIX_SERVER_URI`: one for each wire format that the server has.
    pub formats: &'static [&'static str],
    least: [u32; 2],
}

/// The newest first. Every server also speaks the formats of earlier ones.
const VERSIONS: [Version; 3] = [
    Version { name: "4.2.0", formats: &["2", "21", "3", "4", "41"], least: [4, 2] },
    Version { name: "4.0.0", formats: &["2", "21", "3", "4"], least: [4, 0] },
    Version { name: "3.2.0", formats: &["2", "21", "3"], least: [3, 2] },
];

static OF_SYSTEM: OnceLock<[u32; 2]> = OnceLock::new();

/// In the fork server, for all its supervisors. Another process loads the library, so that they stay small.
pub fn find_version() {
    let output = Command::new("/proc/self/exe").arg(VERSION_MODE).stdin(Stdio::null()).output();
    let _ = OF_SYSTEM.set(output.map(|output| parse(&String::from_utf8_lossy(&output.stdout))).unwrap_or_default());
}

pub fn print_version() -> io::Result<()> {
    io::stdout().write_all(library::version(SYSTEM_LIBRARY).map_err(io::Error::other)?.as_bytes())
}

pub fn check_version() -> io::Result<()> {
    let text = library::version(SYSTEM_LIBRARY).map_err(io::Error::other)?;
    let is_served = VERSIONS.iter().any(|version| version.least <= parse(&text));
    if is_served { Ok(()) } else { Err(io::Error::other(format!("PMIx {text} is too old"))) }
}

/// Of a library that the job has named, or that has been installed since, only the oldest can be taken for granted.
pub fn assumed(is_systems: bool) -> &'static Version {
    let known = OF_SYSTEM.get().filter(|_| is_systems).copied().unwrap_or_default();
    VERSIONS.iter().find(|version| version.least <= known).unwrap_or(&VERSIONS[2])
}

fn parse(text: &str) -> [u32; 2] {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    [(); 2].map(|()| numbers.next().unwrap_or(0))
}
