//! What runs inside sshd, as root: one `account` line, and a `session` line before and after the site's own.
#![allow(unsafe_code)]

mod agent;
mod join;
mod libpam;

use std::ffi::{CStr, c_char, c_int};
use std::io::ErrorKind;
use std::sync::{Mutex, PoisonError};

use self::libpam::{Handle, IGNORE, PERMISSION_DENIED, Pam};
use crate::LAST;
use crate::messages::{Answer, Entrance, Request};
use crate::policy::{self, Policy};

/// logind refuses a session on a seat that does not exist, so `pam_systemd` gives up. It would otherwise start a service
/// manager for the user, through which programs like tmux leave the job.
const NO_SEAT: &str = "XDG_SEAT=none-in-a-muster-job";

/// From the first `session` line to the last.
static ENTERED: Mutex<Option<Entrance>> = Mutex::new(None);

/// # Safety
/// Only libpam may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pam_sm_acct_mgmt(handle: *mut Handle, _: c_int, _: c_int, _: *const *const c_char) -> c_int {
    // SAFETY: libpam passes its handle.
    let pam = unsafe { Pam::new(handle) };
    conclude(&pam, ask(&pam, false).map(drop))
}

/// # Safety
/// Only libpam may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pam_sm_open_session(
    handle: *mut Handle,
    _: c_int,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: libpam passes its handle, and `count` strings.
    let (pam, is_last) =
        unsafe { (Pam::new(handle), count > 0 && CStr::from_ptr(*arguments).to_bytes() == LAST.as_bytes()) };
    conclude(&pam, if is_last { finish_session(&pam) } else { begin_session(&pam) })
}

#[unsafe(no_mangle)]
pub extern "C" fn pam_sm_close_session(_: *mut Handle, _: c_int, _: c_int, _: *const *const c_char) -> c_int {
    IGNORE
}

/// The module can refuse a login, and never grants one that the site's own modules would refuse.
fn conclude(pam: &Pam, result: Result<(), String>) -> c_int {
    let Err(cause) = result else { return IGNORE };
    pam.complain(&format!("Access denied: {cause}"));
    PERMISSION_DENIED
}

/// All that confines is done here, since one of the site's modules may end the stack early.
fn begin_session(pam: &Pam) -> Result<(), String> {
    let Some(entrance) = ask(pam, true)? else { return Ok(()) };
    join::job(&entrance).map_err(cannot_join)?;
    for variable in entrance.variables.iter().map(String::as_str).chain([NO_SEAT]) {
        pam.put_variable(variable)?;
    }
    *ENTERED.lock().unwrap_or_else(PoisonError::into_inner) = Some(entrance);
    Ok(())
}

fn finish_session(pam: &Pam) -> Result<(), String> {
    let Some(entrance) = ENTERED.lock().unwrap_or_else(PoisonError::into_inner).take() else { return Ok(()) };
    // Another module may have moved the process.
    join::cgroup(&entrance).map_err(cannot_join)?;
    let _ = pam.put_variable("XDG_SEAT");
    pam.inform(&entrance.welcome);
    Ok(())
}

fn cannot_join(error: std::io::Error) -> String {
    format!("the session cannot join your job, which may have just ended: {error}")
}

/// `None` lets the user pass as they are.
fn ask(pam: &Pam, enters: bool) -> Result<Option<Entrance>, String> {
    let user = pam.user().ok_or("the user is unknown")?;
    if user.uid == 0 {
        return Ok(None);
    }
    let policy = match std::fs::read_to_string(policy::FILE) {
        Ok(text) => Policy::parse(&text),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("cannot read {}: {error}", policy::FILE)),
    };
    if policy.users.contains(&user.name) || policy.groups.iter().any(|group| pam.is_in_group(&user.name, group)) {
        return Ok(None);
    }
    match agent::ask(&policy.socket, &Request { uid: user.uid, enters, origin: pam.origin() }) {
        Answer::Enter(entrance) => Ok(Some(*entrance)),
        Answer::Allowed if !enters => Ok(None),
        Answer::Allowed => Err("this node's musterd did not say which job is yours".into()),
        Answer::Refused(line) | Answer::NotYet(line) => Err(line),
    }
}
