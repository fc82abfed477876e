//! Use over time, for charts.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use muster_core::domain::{Name, NodeId};

use super::hours::Hours;

/// What is asked for beside the sums.
pub struct Chart {
    pub intervals: u32,
    /// For each, the number of its nodes that are on is followed.
    pub node_sets: Vec<Vec<NodeId>>,
}

pub struct Timeline {
    pub window: Range<i64>,
    pub interval: i64,
    /// These have one for each resource.
    allocated: Vec<Hours>,
    in_service: Vec<Hours>,
    members: BTreeMap<(Name, Name), Vec<Hours>>,
    nodes_on: Vec<Hours>,
    set_of: HashMap<NodeId, usize>,
    empty: Hours,
}

impl Timeline {
    pub(super) fn new(chart: &Chart, window: Range<i64>, resources: usize) -> Self {
        let interval = (window.end - window.start).unsigned_abs().div_ceil(chart.intervals.max(1).into()).max(1) as i64;
        let empty = Hours::of_length(window.clone(), interval);
        let sets = chart.node_sets.iter().enumerate();
        Self {
            window,
            interval,
            allocated: vec![empty.clone(); resources],
            in_service: vec![empty.clone(); resources],
            members: BTreeMap::new(),
            nodes_on: vec![empty.clone(); chart.node_sets.len()],
            set_of: sets.flat_map(|(set, nodes)| nodes.iter().map(move |&node| (node, set))).collect(),
            empty,
        }
    }

    pub(super) fn add_in_service(&mut self, resource: usize, during: &Range<i64>, amount: f64) {
        self.in_service[resource].add(during, amount);
    }

    pub(super) fn add_node_on(&mut self, node: NodeId, during: &Range<i64>) {
        if let Some(&set) = self.set_of.get(&node) {
            self.nodes_on[set].add(during, 1.0);
        }
    }

    pub(super) fn add_held(&mut self, member: &(Name, Name), resource: usize, during: &Range<i64>, amount: f64) {
        self.allocated[resource].add(during, amount);
        let own = self.members.entry(member.clone()).or_insert_with(|| vec![self.empty.clone(); self.allocated.len()]);
        own[resource].add(during, amount);
    }

    fn means(&self, all: &[Hours]) -> Vec<Vec<f32>> {
        let lengths = || {
            self.window.clone().step_by(self.interval as usize).map(|start| self.interval.min(self.window.end - start))
        };
        let means = |hours: &Hours| {
            hours.sums().zip(lengths()).map(|(sum, length)| (sum / length as f64).max(0.0) as f32).collect()
        };
        all.iter().map(means).collect()
    }

    pub fn allocated(&self) -> Vec<Vec<f32>> {
        self.means(&self.allocated)
    }

    pub fn in_service(&self) -> Vec<Vec<f32>> {
        self.means(&self.in_service)
    }

    pub fn nodes_on(&self) -> Vec<Vec<f32>> {
        self.means(&self.nodes_on)
    }

    pub fn held_by(&self, account: &Name, user: &Name) -> Vec<Vec<f32>> {
        self.members.get(&(account.clone(), user.clone())).map(|own| self.means(own)).unwrap_or_default()
    }
}
