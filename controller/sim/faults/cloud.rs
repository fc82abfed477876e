//! A provider that falls short, lags, loses its replies, launches nodes that never boot, and stops or takes back nodes.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::domain::{GroupId, Instance, LaunchToken, Name};
use muster_core::verbs::LaunchError;
use muster_core::{LaunchCall, Listing};
use muster_engine::requests::listing::Ping;
use muster_engine::{Generation, Input, ListedInstance, MAX_CONFIRMATION_AGE, ProviderAnswer};
use muster_model::Span;

use crate::configuration::MAX_LAUNCHED;
use crate::host::HostId;
use crate::term::TermId;
use crate::world::World;
use muster_sim::dice::Dice;

type Call = Box<dyn FnOnce(&mut World) -> ProviderAnswer + Send>;

pub struct Cloud {
    pub capacity: u32,
    pub instances: BTreeMap<HostId, (LaunchToken, Instance)>,
    /// They run nothing, and cost money until they are released.
    pub stopped: BTreeMap<HostId, Instance>,
    /// Launches that have been carried out, and so are not again.
    tokens: BTreeSet<LaunchToken>,
}

impl Cloud {
    pub fn new(dice: &mut Dice) -> Self {
        Self {
            capacity: dice.between(0, MAX_LAUNCHED),
            instances: BTreeMap::new(),
            stopped: BTreeMap::new(),
            tokens: BTreeSet::new(),
        }
    }
}

impl World {
    fn call_provider(&mut self, asker: TermId, call: impl FnOnce(&mut Self) -> ProviderAnswer + Send + 'static) {
        if let Some(generation) = self.term(asker).map(|term| term.engine.generation()) {
            self.confirm_and_call(asker, generation, Box::new(call));
        }
    }

    /// As the daemon does, it first asks whether it still leads. The call then takes effect after a while, whatever
    /// becomes of the controller. Only the one that asked gets the answer.
    fn confirm_and_call(&mut self, asker: TermId, generation: Generation, call: Call) {
        let asked = self.now;
        self.query_to(Some(asker), Ping, move |world, pong| {
            if world.term(asker).is_none() {
                return;
            }
            if pong.is_err() || world.now - asked > MAX_CONFIRMATION_AGE {
                return world.confirm_and_call(asker, generation, call);
            }
            let lag = if world.goes_wrong(5) { 3000 } else { 100 };
            world.within(lag, move |world| {
                let answer = call(world);
                world.within(lag, move |world| world.tell(asker, Input::Provider(generation, answer)));
            });
        });
    }

    pub fn ask_launch(&mut self, asker: TermId, call: LaunchCall) {
        let Some(state) = self.core_of(asker).map(|core| core.state()) else { return };
        let names: Vec<Name> = call.nodes.iter().map(|&node| state.node(node).name().clone()).collect();
        let token = call.token;
        let min = call.min;
        let most = state.group(call.group).max_per_request();
        self.note(format!("launch {token} asks for {min} of {names:?}"));
        let effect = move |world: &mut Self| {
            let result = if world.goes_wrong(12) {
                Err(LaunchError::Failed("throttled".into()))
            } else {
                world.launch_instances(token, &names, min, most)
            };
            if world.goes_wrong(6) { Err(LaunchError::Unknown("timed out".into())) } else { result }
        };
        self.call_provider(asker, move |world| ProviderAnswer::Launched(call, effect(world)));
    }

    fn launch_instances(
        &mut self,
        token: LaunchToken,
        names: &[Name],
        min: u32,
        most: u32,
    ) -> Result<Vec<Instance>, LaunchError> {
        if !self.cloud.tokens.contains(&token) {
            let granted = self.cloud.capacity.saturating_sub(self.cloud.instances.len() as u32).min(most);
            if granted < min {
                return Err(LaunchError::Shortfall("no capacity".into()));
            }
            self.cloud.tokens.insert(token);
            for name in names.iter().take(granted as usize) {
                self.boot_instance(token, name);
            }
        }
        Ok(self
            .cloud
            .instances
            .values()
            .filter(|(own, _)| *own == token)
            .map(|(_, instance)| instance.clone())
            .collect())
    }

    fn boot_instance(&mut self, token: LaunchToken, name: &Name) {
        let is_double = self.cloud.instances.values().any(|(_, instance)| instance.node == *name);
        self.require(!is_double && self.cloud.instances.len() < MAX_LAUNCHED as usize, || {
            format!("{name} was launched twice, or above the group's max")
        });
        let host = self.add_host(name.clone(), Some(token));
        self.cloud.instances.insert(
            host,
            (token, Instance { node: name.clone(), id: host.0.to_string().into(), ..Instance::default() }),
        );
        self.summary.launches += 1;
        if !self.goes_wrong(10) {
            self.within(3000, move |world| world.start_agent(host));
        }
    }

    pub fn destroy_instance(&mut self, host: HostId) {
        if let Some((_, instance)) = self.cloud.instances.remove(&host) {
            self.note(format!("the instance of {} is gone", instance.node));
            self.hang_up(host);
            self.hosts.remove(&host);
        }
    }

    pub fn stop_instance(&mut self, host: HostId) {
        if let Some((_, instance)) = self.cloud.instances.get(&host) {
            self.cloud.stopped.insert(host, instance.clone());
            self.destroy_instance(host);
        }
    }

    pub fn reclaim_instance(&mut self, host: HostId, notice: Span) {
        self.cloud.instances.entry(host).and_modify(|(_, instance)| instance.interrupted = true);
        self.after(notice, move |world| world.destroy_instance(host));
    }

    pub fn ask_release(&mut self, asker: TermId, group: GroupId, instances: Vec<Instance>) {
        let hosts: Vec<HostId> = instances.iter().filter_map(|instance| instance.id.parse().ok()).map(HostId).collect();
        let effect = move |world: &mut Self| {
            if world.goes_wrong(8) {
                return Err("throttled".to_string());
            }
            for host in hosts {
                let runs: Vec<_> =
                    world.hosts.get(&host).iter().flat_map(|host| host.steps.keys().map(|(run, _)| *run)).collect();
                for run in runs {
                    world.check_kill(host, run);
                }
                world.destroy_instance(host);
                world.cloud.stopped.remove(&host);
            }
            if world.goes_wrong(8) { Err("timed out".into()) } else { Ok(()) }
        };
        self.call_provider(asker, move |world| ProviderAnswer::Released(group, instances, effect(world)));
    }

    pub fn ask_list(&mut self, asker: TermId, listing: Listing) {
        let effect = |world: &mut Self| {
            if world.goes_wrong(8) {
                return Err("throttled".to_string());
            }
            let live = world.cloud.instances.values().map(|(_, instance)| (instance, None));
            let failed = world.cloud.stopped.values().map(|instance| (instance, Some("stopped".into())));
            let listed = |(instance, failure): (&Instance, _)| ListedInstance {
                instance: instance.clone(),
                failure,
                is_marked_foreign: false,
            };
            Ok(live.chain(failed).map(listed).collect())
        };
        self.call_provider(asker, move |world| ProviderAnswer::Listed(listing, effect(world)));
    }
}
