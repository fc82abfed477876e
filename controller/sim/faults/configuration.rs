//! A seed's `muster.toml`, and its reloads.

use std::sync::Arc;

use muster_conf::{
    Config, Controllers, Gres, Group, License, Partition, Policy, Preempt, Provider, Topology, TopologyKind,
};
use muster_engine::requests::admin::Configure;
use muster_model::{Memory, Span, TimeLimit};
use muster_sim::dice::Dice;

use crate::scenario::Scenario;
use crate::world::World;

pub const CORES: u32 = 2;
pub const MEMORY: Memory = Memory(1000);
pub const MAX_LAUNCHED: u32 = 4;
pub const LEAF_SIZE: u32 = 2;
pub const NODE_TIMEOUT: Span = Span::from_secs(4);

pub fn invent(scenario: Scenario, dice: &mut Dice) -> Config {
    let counted = |name: &str, count| Gres { name: name.into(), count, ..Gres::default() };
    let gres = if scenario.has_gpus { vec![counted("gpu", 2), counted("shard", 4)] } else { Vec::new() };
    let hardware = Group { cpus: Some(CORES), memory: Some(MEMORY), gres, ..Group::default() };
    let max_per_request = dice.pick(&[None, Some(1), Some(2)]).flatten();
    let provider = Provider::Command {
        program: "provider".into(),
        args: Vec::new(),
        max_per_request,
        timeout: None,
        shared_tokens: dice.one_in(2),
    };
    let burst = Group {
        min: u32::from(scenario.has_cloud && dice.one_in(4)),
        max: Some(MAX_LAUNCHED),
        provider: Some(provider),
        idle_timeout: Some(TimeLimit::Finite(Span::from_secs(dice.below(6)))),
        boot_timeout: Span::from_secs(15),
        backoff: Span(300),
        ..hardware.clone()
    };
    let partition = |groups: &[&str], tier| Partition {
        groups: groups.iter().map(|&name| name.into()).collect(),
        tier,
        hold_timeout: Span::from_secs(40),
        ..Partition::default()
    };
    let mut config = Config { node_timeout: NODE_TIMEOUT, ..Config::default() };
    if scenario.controllers > 1 {
        config.controller = Controllers((0..scenario.controllers).map(|number| format!("head{number}")).collect());
    }
    config.groups.extend([
        ("fixed".into(), Group { nodes: Some(format!("n[1-{}]", scenario.fixed_nodes)), ..hardware }),
        ("burst".into(), burst),
    ]);
    let (both, burst): (&[&str], &[&str]) =
        if scenario.has_cloud { (&["fixed", "burst"], &["burst"]) } else { (&["fixed"], &["fixed"]) };
    config.partitions.extend(
        [("both", both, 1), ("burst", burst, 1), ("urgent", &["fixed"], 2)]
            .map(|(name, groups, tier)| (name.into(), partition(groups, tier))),
    );
    if let Some(keeper) = scenario.spare_of {
        config.partitions[keeper].spares = Some(format!("n{}", scenario.fixed_nodes));
    }
    if let Some(kind) = scenario.topology {
        config.topology = topology(kind, scenario.fixed_nodes);
        config.groups["burst"].topology = (kind == TopologyKind::Tree && dice.one_in(2)).then(|| "top.cloud".into());
    }
    config.licenses.insert("tool".into(), License { count: 1, used_up: false });
    config.hooks.prolog = dice.one_in(3).then(|| "prolog".into());
    (config.jobs.keep_ended, config.jobs.prepare_timeout) = (Span::from_secs(5), Span::from_secs(15));
    config.scheduling.policy = dice
        .pick(&[Policy::Deep, Policy::Deep, Policy::Easy, Policy::Fcfs, Policy::Responsive])
        .unwrap_or(Policy::Deep);
    config.scheduling.preempt = if dice.one_in(2) { Preempt::Partition } else { Preempt::Off };
    config.scheduling.grace_time = Span::from_secs(dice.below(2));
    config.accounting.stop_jobs_over_budget = dice.one_in(2);
    config.hooks.controller_prolog = dice.one_in(5).then(|| "prolog".into());
    config.hooks.reboot = Some("reboot".into());
    config
}

/// Each leaf has two nodes, but for an odd one at the end.
fn topology(kind: TopologyKind, nodes: u32) -> Topology {
    let leaf = |leaf: u32| {
        let above = if kind == TopologyKind::Tree { format!("top.spine{}.", leaf / 2) } else { String::new() };
        (format!("{above}leaf{leaf}"), format!("n[{}-{}]", leaf * LEAF_SIZE + 1, nodes.min((leaf + 1) * LEAF_SIZE)))
    };
    Topology {
        kind,
        block_sizes: if kind == TopologyKind::Block { vec![LEAF_SIZE, 2 * LEAF_SIZE] } else { Vec::new() },
        max_switch_wait: Span::from_secs(10),
        nodes: (0..nodes.div_ceil(LEAF_SIZE)).map(leaf).collect(),
        ..Topology::default()
    }
}

/// All that the simulated agents read of the configuration.
pub fn text_of(config: &Config) -> String {
    config.node_timeout.to_string()
}

/// Without the spare.
pub fn nodes_in(config: &Config, partition: &str) -> u32 {
    let spares = config.partitions.values().filter(|keeper| keeper.spares.is_some()).count();
    let size = |name: &String| {
        let group = &config.groups[name];
        if group.provider.is_some() { MAX_LAUNCHED } else { (group.node_names(name).len() - spares) as u32 }
    };
    config.partitions[partition].groups.iter().map(size).sum()
}

impl World {
    /// A controller that runs alone reads its file. A leader takes what the cluster has stored.
    pub fn config_at_start(&self) -> Arc<Config> {
        let mut config = self.config.clone();
        if let Some(text) = self.log.as_ref().and_then(|log| log.configuration()) {
            Arc::make_mut(&mut config).node_timeout = text.parse().unwrap();
        }
        config
    }

    pub fn reload(&mut self, edit: impl FnOnce(&mut Config)) {
        edit(Arc::make_mut(&mut self.config));
        self.reconfigure();
    }

    fn reconfigure(&mut self) {
        let configure = Configure { config: self.config.clone(), text: text_of(&self.config) };
        self.command(configure, |world, answer| {
            if answer.is_err() {
                world.after(Span(1000), Self::reconfigure);
            }
        });
        if let Some(leader) = self.leader() {
            self.take_turn(leader);
        }
    }
}
