//! Signals by name and by Linux's number, which is the same on x86-64 and ARM.

use crate::ParseError;

pub const SIGTERM: i32 = 15;
pub const SIGCONT: i32 = 18;

const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];
/// The last real-time signal.
const HIGHEST: i32 = 64;

/// `USR1`, `sigusr1` or `10`.
pub fn parse(text: &str) -> Result<i32, ParseError> {
    let upper = text.trim().to_ascii_uppercase();
    let bare = upper.strip_prefix("SIG").unwrap_or(&upper);
    let by_name = (1..).zip(NAMES).find(|(_, name)| *name == bare).map(|(number, _)| number);
    by_name.or_else(|| upper.parse().ok().filter(|number| (1..=HIGHEST).contains(number))).ok_or_else(|| {
        ParseError(format!("{text:?} is not a signal; write a name like USR1, or a number up to {HIGHEST}"))
    })
}

/// A signal's name, without `SIG`: `TERM`.
pub fn name(number: i32) -> Option<&'static str> {
    NAMES.get(usize::try_from(number).ok()?.checked_sub(1)?).copied()
}
