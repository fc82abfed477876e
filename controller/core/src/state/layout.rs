//! Groups, nodes and partitions, as they follow from the configuration and the records.

use muster_conf::{Choose, Group as GroupConfig, Partition as PartitionConfig};
use muster_model::{Memory, hostlist};

use super::State;
use super::offer::NamedNodes;
use crate::domain::*;

/// A node's weight, and then what its partition chooses by.
pub(crate) type NodeCost = (u32, u64, u32, Memory);

impl State {
    pub(super) fn lay_out(&mut self) {
        let config = self.config.clone();
        let earlier = self.groups_so_far();
        self.named_nodes = NamedNodes::of(&config);
        self.changes.offers = true;
        for node in &mut self.nodes {
            node.offer = Offer::default();
        }
        // New nodes get their ids in order of name, and a job's nodes are listed in order of id.
        let mut named = Vec::new();
        for (name, group) in &config.groups {
            let id = self.put_group(name, group);
            let always_on = |position: usize| position < group.min as usize;
            named.extend(group.node_names(name).into_iter().enumerate().map(|(at, node)| (node, id, always_on(at))));
        }
        named.sort_by(|a, b| hostlist::natural_cmp(&a.0, &b.0));
        for (name, group, always_on) in named {
            let known = self.node_ids.get(name.as_str()).copied();
            let id = known
                .unwrap_or_else(|| self.push_node(NodeRecord { name: name.into(), group, ..NodeRecord::default() }));
            let node = &mut self.nodes[id.0 as usize];
            // An instance must go back to the provider that gave it before its name can move.
            let movable = node.record.rental.is_none() || node.record.group == group;
            if movable && (known.is_none() || node.record.group != group || node.record.joined) {
                node.record.group = group;
                node.record.joined = false;
                self.changes.nodes.insert(id);
            }
            node.offer.listed = movable;
            node.offer.always_on = always_on;
        }
        self.move_joined_nodes();
        self.yield_nodes_to_file(&earlier);
        for group in &mut self.groups {
            group.nodes.clear();
            group.block = group.config().block.as_ref().map(|block| block.times(&config));
        }
        for position in 0..self.nodes.len() {
            self.enlist(NodeId(position as u32));
        }
        self.rank_nodes();
        self.yield_site_to_file(&earlier);
        self.lay_out_partitions();
    }

    pub fn open_group(&self) -> Option<GroupId> {
        let (name, _) = self.config.groups.iter().find(|(_, group)| group.open)?;
        self.groups.iter().find(|group| *group.record.name == **name).map(|group| group.id)
    }

    /// Joined nodes belong to whichever group is open. While none is, they are not listed.
    fn move_joined_nodes(&mut self) {
        let Some(open) = self.open_group() else { return };
        for node in &mut self.nodes {
            if node.record.joined && node.record.group != open {
                node.record.group = open;
                self.changes.nodes.insert(node.id);
            }
        }
    }

    fn rank_nodes(&mut self) {
        let mut listed: Vec<&mut Node> = self.nodes.iter_mut().filter(|node| node.offer.listed).collect();
        listed.sort_by(|a, b| hostlist::natural_cmp(a.name(), b.name()));
        for (rank, node) in (0..).zip(listed) {
            node.rank = rank;
        }
    }

    fn put_group(&mut self, name: &str, config: &GroupConfig) -> GroupId {
        let known = self.groups.iter().find(|group| &*group.record.name == name).map(|group| group.id);
        let id = known.unwrap_or(GroupId(self.groups.len() as u32));
        if known.is_none() {
            self.groups.push(Group {
                id,
                record: GroupRecord { name: name.into(), ..GroupRecord::default() },
                nodes: Vec::new(),
                block: None,
            });
        }
        let record = &mut self.groups[id.0 as usize].record;
        if known.is_none() || record.config != *config {
            // Whatever went wrong was with the old settings.
            record.backoff = None;
            record.shortfalls = 0;
            record.boot_failures = 0;
            record.config = config.clone();
            self.changes.groups.insert(id);
        }
        let is_rented = |node: &Node| node.record.group == id && node.record.rental.is_some();
        let is_renamed = *record.cluster != *self.config.cluster;
        if is_renamed && (record.cluster.is_empty() || !self.nodes.iter().any(is_rented)) {
            record.cluster = self.config.cluster.as_str().into();
            self.changes.groups.insert(id);
        }
        id
    }

    pub(super) fn push_node(&mut self, record: NodeRecord) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        self.node_ids.insert(record.name.clone(), id);
        self.nodes.push(Node::new(id, record));
        id
    }

    /// They are in a group that no configuration can have, so they are not listed until one names them or they join.
    pub(super) fn add_former_nodes(&mut self, names: Vec<Name>) {
        let group = self.put_group("(imported)", &GroupConfig::default());
        for name in names {
            let id = self.push_node(NodeRecord { name, group, ..NodeRecord::default() });
            self.enlist(id);
            self.changes.nodes.insert(id);
        }
        self.layout_version += 1;
    }

    fn enlist(&mut self, id: NodeId) {
        let node = &mut self.nodes[id.0 as usize];
        let group = &mut self.groups[node.record.group.0 as usize];
        group.nodes.push(id);
        node.offer.listed |=
            node.record.joined && self.config.groups.get(&*group.record.name).is_some_and(|group| group.open);
        node.offer = Offer::of(node, group.config(), &self.config, &self.named_nodes);
    }

    pub(super) fn put_node(&mut self, id: NodeId, record: NodeRecord) {
        self.changes.nodes.insert(id);
        let Some(node) = self.nodes.get_mut(id.0 as usize) else {
            self.push_node(record);
            self.enlist(id);
            self.rank_nodes();
            return self.lay_out_partitions();
        };
        self.layout_version += u64::from(node.record.failures.len() != record.failures.len());
        node.record = record;
        let offer =
            Offer::of(node, self.groups[node.record.group.0 as usize].config(), &self.config, &self.named_nodes);
        if offer == node.offer {
            return;
        }
        let before = std::mem::replace(&mut node.offer, offer);
        let cpus = node.offer.capacity.cpus;
        let weight = node.offer.weight;
        // What its jobs hold is counted in terms of the offer.
        node.used = Resources::default();
        for occupant in std::mem::take(&mut node.occupants) {
            self.occupy_nodes(occupant.job);
        }
        self.layout_version += 1;
        if weight != before.weight || self.partitions.iter().any(|partition| partition.config.choose == Choose::BestFit)
        {
            self.lay_out_partitions();
        } else if cpus != before.capacity.cpus {
            for partition in self.partitions.iter_mut().filter(|partition| partition.nodes.contains(&id)) {
                partition.cpus = partition.cpus + u64::from(cpus) - u64::from(before.capacity.cpus);
            }
        }
    }

    fn lay_out_partitions(&mut self) {
        let configured =
            self.config.partitions.iter().map(|(name, config)| (Name::from(name.as_str()), config.clone()));
        let created = self
            .site
            .partitions
            .iter()
            .filter(|(name, edits)| edits.created && !self.config.partitions.contains_key(&***name));
        let all = configured.chain(created.map(|(name, _)| (name.clone(), PartitionConfig::default())));
        self.partitions = all.map(|(name, config)| self.partition_from(name, config)).collect();
        self.layout_version += 1;
    }

    /// Where the partition is, or else where one that `scontrol` creates would be.
    pub(super) fn position_of_partition(&self, name: &str) -> Result<usize, usize> {
        if let Some(position) = self.config.partitions.get_index_of(name) {
            return Ok(position);
        }
        let first = self.config.partitions.len();
        let created = self.partitions.get(first..).unwrap_or_default();
        created.binary_search_by(|partition| (*partition.name).cmp(name)).map(|at| first + at).map_err(|at| first + at)
    }

    pub(super) fn lay_out_partition(&mut self, name: &Name) {
        let is_created = self.site.partitions.get(name).is_some_and(|edits| edits.created);
        let config = self.config.partitions.get(&**name).cloned().or(is_created.then(PartitionConfig::default));
        match (self.position_of_partition(name), config.map(|config| self.partition_from(name.clone(), config))) {
            (Ok(position), Some(partition)) => self.partitions[position] = partition,
            (Ok(position), None) => drop(self.partitions.remove(position)),
            (Err(position), Some(partition)) => self.partitions.insert(position, partition),
            (Err(_), None) => {}
        }
        self.layout_version += 1;
    }

    /// The cheaper of two nodes is used first.
    pub(crate) fn cost_of(&self, node: &Node, choose: Choose) -> NodeCost {
        let offer = &node.offer;
        match choose {
            Choose::Order => (offer.weight, 0, 0, Memory::ZERO),
            Choose::BestFit => (offer.weight, offer.count_of(GPU, None), offer.capacity.cpus, offer.capacity.memory),
            // The bits of a price that is not negative sort as the price does.
            Choose::Price => {
                (offer.weight, self.group_of(node).config().price.unwrap_or(0.0).to_bits(), 0, Memory::ZERO)
            }
        }
    }

    fn partition_from(&self, name: Name, config: PartitionConfig) -> Partition {
        let edits = self.site.partitions.get(&name).cloned().unwrap_or_default();
        let config = edits.over(config);
        let group = |name: &String| self.groups.iter().find(|group| *group.record.name == **name);
        let mut nodes = edits
            .nodes
            .unwrap_or_else(|| config.groups.iter().filter_map(group).flat_map(|group| group.nodes.clone()).collect());
        nodes.retain(|&id| self.node(id).offer.listed);
        nodes.sort_by_key(|&id| self.cost_of(self.node(id), config.choose));
        let cpus = nodes.iter().map(|&id| u64::from(self.node(id).offer.capacity.cpus)).sum();
        Partition { name, config, nodes, cpus }
    }
}
