//! Which controller an agent calls. The choice is the agent's real one, from what each controller tells it.

use muster_agent_logic::Leaders;
use muster_model::{Span, Timestamp};
use muster_proto::pb;

use crate::controller::{ControllerId, MAX_CONTROLLERS};
use crate::host::HostId;
use crate::world::World;

/// After this much silence, an agent gives up its connection to a controller, and with it what that last said.
const KEEPALIVE: Span = Span::from_secs(25);

#[derive(Default)]
pub struct Route {
    pub leaders: Leaders,
    pub controller: ControllerId,
    /// Each controller's last word, and when it last answered.
    claims: [Option<(pb::Leadership, Timestamp)>; MAX_CONTROLLERS],
}

impl World {
    pub fn route_of(&mut self, host: HostId) -> Option<&mut Route> {
        Some(&mut self.hosts.get_mut(&host)?.agent.as_mut()?.route)
    }

    pub fn tell_agents_of_leaders(&mut self) {
        let hosts: Vec<HostId> = self.hosts.keys().copied().collect();
        for id in self.controller_ids() {
            let claim = self.leadership_of(id);
            for &host in &hosts {
                self.tell_agent_of_leader(host, id, &claim);
            }
        }
    }

    fn tell_agent_of_leader(&mut self, host: HostId, id: ControllerId, claim: &pb::Leadership) {
        let (now, controller) = (self.now, &self.controllers[id.0]);
        let is_heard = controller.frozen_since.is_none() && self.can_talk(host, id.machine());
        let is_up = controller.daemon.is_some();
        let mut ids = self.controller_ids();
        let Some(route) = self.route_of(host) else { return };
        let news = match &mut route.claims[id.0] {
            Some((known, answered)) if is_heard && is_up && known == claim => return *answered = now,
            _ if is_heard && is_up => Some(claim.clone()),
            Some((_, answered)) if is_heard || now - *answered > KEEPALIVE => None,
            _ => return,
        };
        route.claims[id.0] = news.clone().map(|claim| (claim, now));
        route.leaders.hear(&id.to_string(), news);
        let present = route.controller.to_string();
        let chosen = route.leaders.choose(&present);
        if let Some(other) = ids.find(|id| chosen != present && id.to_string() == chosen) {
            route.controller = other;
            self.lose_stream(host);
        }
    }
}
