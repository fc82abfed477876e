//! Users whom this host does not know, and who are named as owners of jobs.

use muster_slurm::Result;

use super::pages::History;
use super::select;
use crate::rpc::Controller;

/// A name that this host does not know is a mistake, unless some job has had that owner.
pub fn check<'a>(controller: &Controller, names: impl IntoIterator<Item = &'a String>) -> Result {
    names.into_iter().try_for_each(|name| check_one(controller, name))
}

fn check_one(controller: &Controller, name: &str) -> Result {
    let mut history = History::open(controller, &select::history_of_owner(name))?;
    if history.next().is_some() {
        return Ok(());
    }
    history.finish()?;
    Err(select::unknown_owner(name))
}
