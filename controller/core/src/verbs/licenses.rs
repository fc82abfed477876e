//! Changing a licence's count at run time. The change lasts until the file changes that licence.

use super::{Caller, Right};
use crate::domain::BAD_LICENSE;
use crate::state::SiteChange;
use crate::{Core, Refusal};

impl Core {
    pub fn set_license_total(&mut self, caller: &Caller, name: &str, total: u32) -> Result<(), Refusal> {
        self.authorize(caller, Right::Operate)?;
        if !self.state.config.licenses.contains_key(name) {
            return Err(Refusal::invalid(
                BAD_LICENSE,
                format!("{name:?} is not under [licenses] in the configuration"),
            ));
        }
        self.state.change_site(SiteChange::LicenseTotal(name.into(), Some(total)));
        Ok(())
    }
}
