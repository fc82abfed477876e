//! Processes that call a GPU driver. One that hangs in the kernel outlasts SIGKILL, and no more may pile up behind it.

use std::ops::{Deref, DerefMut};
use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, SemaphorePermit};

/// For one kind of helper. The second place is for the successor of one that is being killed.
pub struct DriverTurn(Semaphore);

/// It is killed when this is dropped, and has its turn until it is gone.
pub struct Helper(Option<(Child, SemaphorePermit<'static>)>);

impl DriverTurn {
    pub const fn new() -> Self {
        Self(Semaphore::const_new(2))
    }

    pub fn spawn(&'static self, command: &mut Command) -> Result<Helper> {
        let turn = self.0.try_acquire().ok().context("the driver does not answer")?;
        Ok(Helper(Some((command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?, turn))))
    }
}

impl Deref for Helper {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0.as_ref().expect("only `drop` takes it").0
    }
}

impl DerefMut for Helper {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0.as_mut().expect("only `drop` takes it").0
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let (Some((mut child, turn)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                let _ = child.kill().await;
                drop(turn);
            });
        }
    }
}
