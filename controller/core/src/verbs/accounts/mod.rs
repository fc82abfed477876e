//! `sacctmgr`: edits to accounts, users and QOS, which take effect together or not at all.

mod check;
mod coordinator;
mod draft;

pub use self::draft::AccountEdit;
use self::draft::Draft;
use super::authorize::is_any_coordinator;
use super::{Caller, Right};
use crate::state::SiteChange;
use crate::{Core, Refusal};

impl Core {
    pub fn edit_accounts(&mut self, caller: &Caller, edits: Vec<AccountEdit>) -> Result<(), Refusal> {
        let is_coordinator = match self.authorize(caller, Right::Operate) {
            Ok(()) => false,
            Err(_) if is_any_coordinator(&self.state, caller) => true,
            Err(refusal) => return Err(refusal),
        };
        let mut draft = Draft::new(&self.state.site.accounts);
        for edit in edits {
            draft.apply(edit)?;
        }
        let resets = std::mem::take(&mut draft.resets);
        let (after, mut rows) = draft.finish()?;
        let before = &self.state.site.accounts;
        check::check_rows(before, &after, &rows)?;
        if is_coordinator {
            coordinator::check_rights(before, &after, &caller.user.name, &rows)?;
        }
        if !resets.is_empty() {
            self.authorize(caller, Right::Operate)?;
        }
        if check::changes_roles(before, &rows) {
            self.authorize(caller, Right::Administer)?;
        }
        check::check_removals(&self.state, &rows)?;
        draft::sort_parents_first(&after, &mut rows);
        for row in rows {
            self.state.change_site(SiteChange::Account(Box::new(row)));
        }
        for whose in resets {
            self.reset_usage(whose);
        }
        Ok(())
    }
}
