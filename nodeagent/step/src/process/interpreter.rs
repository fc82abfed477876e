//! Why a file that is there could not be run. The kernel's error is about its interpreter, and does not name that.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

/// As much as the kernel reads.
const START_BYTES: u64 = 256;
/// An interpreter may be a script itself, to this depth.
const MAX_SCRIPTS: usize = 5;

/// `place` is where the interpreter was sought, like "this node".
pub fn explain(program: &Path, errno: Errno, place: &str) -> Option<String> {
    if errno == Errno::ENOEXEC {
        let mut start = [0; 5];
        File::open(program).and_then(|mut file| file.read_exact(&mut start)).ok()?;
        return (start == *"\u{feff}#!".as_bytes())
            .then(|| "a byte-order mark hides the script's #!; remove it with dos2unix".into());
    }
    if ![Errno::ENOENT, Errno::EACCES].contains(&errno) {
        return None;
    }
    access(program, AccessFlags::X_OK).ok()?;
    let mut file = program.to_owned();
    for depth in 0..MAX_SCRIPTS {
        let mut start = Vec::new();
        File::open(&file).and_then(|file| file.take(START_BYTES).read_to_end(&mut start)).ok()?;
        if start.starts_with(b"\x7fELF") && errno == Errno::ENOENT {
            let name = shown(&file);
            return Some(format!(
                "{place} has no loader for {name}; was it built for another C library or architecture?"
            ));
        }
        let interpreter = Path::new(OsStr::from_bytes(named_in(&start)?));
        let name = shown(interpreter);
        let line =
            if depth == 0 { "the script's first line".into() } else { format!("the first line of {}", shown(&file)) };
        if interpreter.as_os_str().as_bytes().ends_with(b"\r") {
            return Some(format!(
                "{line} names {name}, because it has DOS line breaks (CR LF); convert it with dos2unix"
            ));
        }
        match access(interpreter, AccessFlags::X_OK) {
            Ok(()) if interpreter.is_file() => file = interpreter.into(),
            Err(Errno::ENOENT | Errno::ENOTDIR) if interpreter.is_relative() => {
                return Some(format!("{line} names {name}, which is not a full path; write #!/usr/bin/env {name}"));
            }
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Some(format!("{place} has no {name}, which {line} names")),
            _ => return Some(format!("{line} names {name}, which is not a program that you may run")),
        }
    }
    None
}

/// For the kernel, only a space, a tab or a line feed ends the name.
fn named_in(start: &[u8]) -> Option<&[u8]> {
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    line.split(|byte| b" \t\0".contains(byte)).find(|word| !word.is_empty())
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().escape_debug().collect()
}
