//! Changing partitions at run time. A change lasts until the file changes that setting.

use std::collections::BTreeMap;

use super::{Caller, Change, Right};
use crate::domain::{BAD_PARTITION, Name, PartitionEdits};
use crate::state::{Scope, SiteChange, differing, restore_default_partition};
use crate::{Core, Refusal};

impl Core {
    pub fn update_partition(
        &mut self,
        caller: &Caller,
        change: Change,
        name: &str,
        edits: PartitionEdits,
    ) -> Result<(), Refusal> {
        self.authorize(caller, Right::Administer)?;
        let name = Name::from(name);
        let refuse = |cause: &str| Err(Refusal::invalid(BAD_PARTITION, format!("{name:?} {cause}")));
        match (change, self.state.partition(&name).is_some()) {
            (Change::Create, true) => return refuse("exists already"),
            (Change::Create, false) if !is_plain_name(&name) => {
                return refuse("must be letters, digits, '-', '_' and '.'");
            }
            (Change::Update | Change::Delete, false) => return refuse("is unknown"),
            (Change::Delete, true) if self.state.config.partitions.contains_key(&*name) => {
                return refuse("is in the configuration; remove it there, and reconfigure");
            }
            (Change::Delete, true) if self.state.index.tally(&Scope::Partition(name.clone())).records > 0 => {
                return Err(Refusal::wrong_state("Partition is in use"));
            }
            _ => {}
        }
        // Only the choice of the default reaches beyond the one partition.
        let earlier = self.state.site.partitions.get_key_value(&name);
        let is_about_default =
            edits.default == Some(true) || earlier.is_some_and(|(_, edits)| edits.default == Some(true));
        let before: BTreeMap<Name, PartitionEdits> = if is_about_default {
            self.state.site.partitions.clone()
        } else {
            earlier.map(|(name, edits)| (name.clone(), edits.clone())).into_iter().collect()
        };
        let mut after = before.clone();
        if edits.default == Some(true) {
            for other in self.state.partitions.iter().filter(|other| other.config.default) {
                after.entry(other.name.clone()).or_default().default = Some(false);
            }
        }
        let earlier = after.remove(&name).filter(|_| change == Change::Update).unwrap_or_default();
        if change == Change::Delete {
            restore_default_partition(&before, &mut after);
        } else {
            let mut edits = earlier.then(PartitionEdits { created: change == Change::Create, ..edits });
            edits.nodes.take_if(|nodes| *nodes == self.state.configured_members(&name));
            after.insert(name, edits);
        }
        // What says the same as the file is no override.
        after.retain(|name, edits| {
            if let Some(configured) = self.state.config.partitions.get(&**name) {
                edits.yield_to_file(configured, configured);
            }
            *edits != PartitionEdits::default()
        });
        for name in differing(&before, &after) {
            self.state.change_site(SiteChange::Partition(name.clone(), after.get(name).cloned().map(Box::new)));
        }
        self.schedule.withdraw_promises();
        Ok(())
    }
}

pub(super) fn is_plain_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c))
}

/// An operator makes the names of accounts, QOS and reservations, and others' scripts find them in their environment.
pub(super) fn is_like_path_or_option(name: &str) -> bool {
    name.starts_with(['.', '-'])
}
