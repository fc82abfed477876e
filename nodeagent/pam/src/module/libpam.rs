//! The few calls into Linux-PAM. The program that loads the module has that library, so a build needs none.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

pub const PERMISSION_DENIED: c_int = 6;
pub const IGNORE: c_int = 25;
const SUCCESS: c_int = 0;
const USER_ITEM: c_int = 2;
const REMOTE_HOST_ITEM: c_int = 4;
const ERROR_MESSAGE: c_int = 3;
const TEXT_INFO: c_int = 4;
const LOG_NOTICE: c_int = 5;

pub type Handle = c_void;

/// The start of `struct passwd`.
#[repr(C)]
struct Passwd {
    name: *const c_char,
    password: *const c_char,
    uid: u32,
}

unsafe extern "C" {
    fn pam_get_item(handle: *const Handle, kind: c_int, item: *mut *const c_char) -> c_int;
    fn pam_putenv(handle: *mut Handle, entry: *const c_char) -> c_int;
    fn pam_prompt(handle: *mut Handle, style: c_int, response: *mut *mut c_char, format: *const c_char, ...) -> c_int;
    fn pam_syslog(handle: *const Handle, priority: c_int, format: *const c_char, ...);
    fn pam_modutil_getpwnam(handle: *mut Handle, name: *const c_char) -> *const Passwd;
    fn pam_modutil_user_in_group_nam_nam(handle: *mut Handle, user: *const c_char, group: *const c_char) -> c_int;
}

pub struct User {
    pub name: String,
    pub uid: u32,
}

pub struct Pam(*mut Handle);

impl Pam {
    /// # Safety
    /// `handle` must be libpam's, and last as long as the result.
    pub unsafe fn new(handle: *mut Handle) -> Self {
        Self(handle)
    }

    /// With the name as the directory spells it.
    pub fn user(&self) -> Option<User> {
        let typed = self.item(USER_ITEM)?;
        // SAFETY: the entry, if there is one, has a name and lasts as long as the handle.
        unsafe {
            let entry = pam_modutil_getpwnam(self.0, typed.as_ptr()).as_ref()?;
            Some(User { name: CStr::from_ptr(entry.name).to_string_lossy().into(), uid: entry.uid })
        }
    }

    pub fn origin(&self) -> String {
        self.item(REMOTE_HOST_ITEM).map(|host| host.to_string_lossy().into()).unwrap_or_default()
    }

    pub fn is_in_group(&self, user: &str, group: &str) -> bool {
        let (Ok(user), Ok(group)) = (CString::new(user), CString::new(group)) else { return false };
        // SAFETY: it reads two strings.
        unsafe { pam_modutil_user_in_group_nam_nam(self.0, user.as_ptr(), group.as_ptr()) == 1 }
    }

    /// A name without `=` unsets it.
    pub fn put_variable(&self, entry: &str) -> Result<(), String> {
        // SAFETY: it copies the string.
        let is_set = CString::new(entry).is_ok_and(|entry| unsafe { pam_putenv(self.0, entry.as_ptr()) } == SUCCESS);
        if is_set { Ok(()) } else { Err("the job's variables cannot be set".into()) }
    }

    pub fn inform(&self, line: &str) {
        self.say(TEXT_INFO, &CString::new(line).unwrap_or_default());
    }

    /// To the user, and to the system's log.
    pub fn complain(&self, line: &str) {
        let line = CString::new(line).unwrap_or_default();
        self.say(ERROR_MESSAGE, &line);
        // SAFETY: the format takes one string.
        unsafe { pam_syslog(self.0, LOG_NOTICE, c"%s".as_ptr(), line.as_ptr()) };
    }

    fn say(&self, style: c_int, line: &CStr) {
        // SAFETY: the format takes one string, and these styles have no response.
        unsafe { pam_prompt(self.0, style, null_mut(), c"%s".as_ptr(), line.as_ptr()) };
    }

    fn item(&self, kind: c_int) -> Option<&CStr> {
        let mut item = null();
        // SAFETY: both kinds are strings, which last until they are set again.
        unsafe { (pam_get_item(self.0, kind, &mut item) == SUCCESS && !item.is_null()).then(|| CStr::from_ptr(item)) }
    }
}
