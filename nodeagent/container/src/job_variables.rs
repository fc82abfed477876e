//! The variables that the keeper was started with, which are the job's. It changes some of its own afterwards.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::LazyLock;

static AT_START: LazyLock<BTreeMap<OsString, OsString>> = LazyLock::new(|| std::env::vars_os().collect());

/// The first call must come before any change.
pub fn all() -> &'static BTreeMap<OsString, OsString> {
    &AT_START
}

pub fn get(name: &str) -> Option<&'static OsString> {
    all().get(std::ffi::OsStr::new(name))
}
