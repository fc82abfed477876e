//! The environment of a process.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use super::names;

/// `NAME=value` entries, in the order in which they were first set. An entry with a NUL in it is left out, since no
/// program could be given it.
#[derive(Debug, Clone, Default)]
pub struct Environment(Vec<CString>);

impl<T: AsRef<[u8]>> FromIterator<T> for Environment {
    /// Repeated names are kept, as a process's own may have them.
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        Self(entries.into_iter().filter_map(|entry| CString::new(entry.as_ref()).ok()).collect())
    }
}

impl Environment {
    pub fn from_pairs(pairs: impl Iterator<Item = (OsString, OsString)>) -> Self {
        pairs.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.entries().find_map(|entry| value_in(entry, name.as_bytes()))
    }

    pub fn set(&mut self, name: &str, value: impl Display) {
        self.put(format!("{name}={value}").as_bytes());
    }

    /// Sets the variable unless it has a value already.
    pub fn suggest(&mut self, name: &str, value: impl Display) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    /// Sets a variable from its `NAME=value` entry.
    pub fn put(&mut self, entry: &[u8]) {
        let Ok(new) = CString::new(entry) else { return };
        match self.position(name_of(entry)) {
            Some(at) if entry.contains(&b'=') => self.0[at] = new,
            _ => self.0.push(new),
        }
    }

    pub fn unset(&mut self, name: &str) {
        self.remove(|other| other == name.as_bytes());
    }

    /// Lays a job's variables over the user's.
    pub fn overlay<'a>(&mut self, entries: impl IntoIterator<Item = &'a str>) {
        for entry in entries.into_iter().map(str::as_bytes) {
            let name = name_of(entry);
            if !names::is_advice(name) || self.position(name).is_none() {
                self.put(entry);
            }
        }
    }

    /// Removes what an enclosing step has set, so that it does not pass for a new step's.
    pub fn leave_step(&mut self) {
        self.remove(names::is_of_step);
    }

    pub(super) fn leave_container(&mut self) {
        self.remove(names::is_of_container);
    }

    /// Removes what an enclosing job has set, if there is one.
    pub fn leave_job(&mut self) {
        if self.is_in_job() {
            self.remove(names::is_of_job);
        }
    }

    /// As `leave_job`, for `sbatch`. The bindings were chosen for the enclosing job's cores and GPUs.
    pub fn leave_job_and_its_bindings(&mut self) {
        if self.is_in_job() {
            self.remove(|name| names::is_of_job(name) || names::is_binding(name));
        }
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.iter().map(CString::as_bytes)
    }

    pub fn c_strings(&self) -> impl Iterator<Item = &CStr> {
        self.0.iter().map(CString::as_c_str)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.entries().filter_map(|entry| {
            let name = name_of(entry);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(value_in(entry, name)?)))
        })
    }

    fn is_in_job(&self) -> bool {
        ["SLURM_JOB_ID", "SLURM_JOBID", "SLURMD_NODENAME"].iter().any(|name| self.get(name).is_some())
    }

    fn remove(&mut self, is_named: impl Fn(&[u8]) -> bool) {
        self.0.retain(|entry| !is_named(name_of(entry.as_bytes())));
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        self.entries().position(|entry| value_in(entry, name).is_some())
    }
}

fn name_of(entry: &[u8]) -> &[u8] {
    entry.split(|&byte| byte == b'=').next().unwrap_or(entry)
}

/// The entry's value, if it has this name.
fn value_in<'a>(entry: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (own_name, rest) = entry.split_at_checked(name.len())?;
    // The sign first, which rules out most entries at the cost of one byte.
    rest.strip_prefix(b"=").filter(|_| own_name == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(environment: &Environment) -> Vec<&str> {
        environment.entries().map(|entry| str::from_utf8(entry).unwrap()).collect()
    }

    #[test]
    fn a_nul_cannot_make_one_variable_into_two() {
        let mut environment = Environment::from_iter(["A=1", "B=2\0C=3"]);
        environment.set("A", "4\0D=5");
        environment.set("E", "");
        assert_eq!(lines(&environment), ["A=1", "E="]);
    }

    #[test]
    fn a_new_job_inherits_the_users_settings_and_not_the_old_jobs() {
        let kept = ["SLURM_CONF=x", "SLURM_EXPORT_ENV=ALL", "PMIX_MCA_gds=hash", "MUSTER_CONF=y"];
        let stale = ["SLURM_JOB_ID=1", "SLURM_NTASKS=4", "SLURM_ARRAY_TASK_ID=2", "SLURM_STEP_ID=0", "PMI_FD=3"];
        let mut environment = Environment::from_iter([&stale[..], &kept].concat());
        environment.leave_job();
        assert_eq!(lines(&environment), kept);
    }

    #[test]
    fn the_users_choice_of_launcher_stands() {
        let mut environment = Environment::from_iter(["HYDRA_BOOTSTRAP=ssh", "SLURM_NNODES=9"]);
        environment.overlay(["HYDRA_BOOTSTRAP=slurm", "SLURM_NNODES=2", "SLURM_N=1"]);
        assert_eq!(lines(&environment), ["HYDRA_BOOTSTRAP=ssh", "SLURM_NNODES=2", "SLURM_N=1"]);
    }
}
