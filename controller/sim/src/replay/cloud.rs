//! What stands in for providers.

use muster_conf::Provider;
use muster_core::LaunchCall;
use muster_core::domain::{GroupId, Instance, NodeId};
use muster_core::verbs::LaunchError;
use muster_model::{Span, Timestamp};

use super::world::{Happening, World};

/// For a provider that does not say.
const BOOT_TIME: Span = Span::from_mins(2);

impl World {
    pub fn instances_of(&self, group: GroupId) -> impl Iterator<Item = &Instance> {
        let is_its = move |node: NodeId| self.core.state().node(node).record.group == group;
        self.instances.iter().filter(move |(node, _)| is_its(**node)).map(|(_, (instance, _))| instance)
    }

    /// Only a `local` provider's capacity is known; any other is taken to give what it is asked for.
    pub fn launch(&mut self, call: &LaunchCall) {
        let (capacity, boot_time) = match self.core.state().group(call.group).config().provider {
            Some(Provider::Local { capacity, boot_time, .. }) => (capacity, boot_time.unwrap_or_default()),
            _ => (None, BOOT_TIME),
        };
        let room = capacity
            .map_or(usize::MAX, |capacity| (capacity as usize).saturating_sub(self.instances_of(call.group).count()));
        if room < call.min as usize {
            return self
                .core
                .on_launched(call, Err(LaunchError::Shortfall(format!("there is capacity for {room} more"))));
        }
        let mut given = Vec::new();
        for &node in call.nodes.iter().take(room) {
            let name = self.core.state().node(node).name().clone();
            let instance = Instance { id: format!("{name}-{}", call.token).into(), node: name, ..Instance::default() };
            self.plan(boot_time, Happening::Boot(node, instance.id.clone()));
            self.instances.insert(node, (instance.clone(), self.core.now()));
            self.load.cpus += self.cpus_of(node);
            given.push(instance);
        }
        self.core.on_launched(call, Ok(given));
    }

    pub fn release(&mut self, group: GroupId, instances: &[Instance]) {
        for instance in instances {
            let Some(node) = self.core.state().node_named(&instance.node).map(|node| node.id) else { continue };
            if let Some((_, since)) = self.instances.remove(&node) {
                self.load.cpus -= self.cpus_of(node);
                self.charge(group, since);
            }
        }
        self.core.on_released(group, instances, Ok(()));
    }

    pub fn charge(&mut self, group: GroupId, since: Timestamp) {
        let rented = self.rented.entry(group).or_default();
        *rented = *rented + (self.core.now() - since);
    }
}
