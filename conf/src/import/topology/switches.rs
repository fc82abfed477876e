//! From switches that list their children to the path of each leaf.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use muster_model::hostlist;
use muster_model::topology::{self, MAX_DEPTH};

use super::Unit;
use crate::Error;
use crate::TopologyKind;
use crate::import::Draft;
use crate::import::Setting;

/// In a fat tree a switch has several parents, and is taken to be below the first of those that reach the most nodes.
pub(super) fn nodes_by_path(
    kind: TopologyKind,
    units: &[Unit],
    reach: &Reach,
    draft: &mut Draft,
) -> Result<IndexMap<String, String>, Error> {
    let parents = parents(units, reach, draft)?;
    let mut placed = HashSet::new();
    let mut lists = IndexMap::new();
    for unit in units.iter().filter(|unit| unit.nodes.is_some() || unit.children.is_none()) {
        let names = unit.nodes.as_ref().map(|list| list.hosts()).transpose()?.unwrap_or_default();
        let (own, repeated): (Vec<String>, Vec<String>) =
            names.into_iter().partition(|name| placed.insert(name.clone()));
        if !repeated.is_empty() {
            draft.note(&unit.name, format!("an earlier line has {}, and the first wins", hostlist::compress(repeated)));
        }
        if own.is_empty() {
            draft.note(&unit.name, format!("{} has no nodes of its own", unit.name.value));
            // A block that is yet to be filled keeps its place in its aggregate.
            if kind == TopologyKind::Tree {
                continue;
            }
        }
        if lists.insert(path_of(unit, &parents, draft)?, hostlist::compress(own)).is_some() {
            return Err(unit.name.error(format!("{} is too like another name; rename one", unit.name.value)));
        }
    }
    Ok(lists)
}

/// How many nodes are below each switch, by every link that the file has.
pub(super) struct Reach<'a> {
    of_switch: HashMap<&'a str, usize>,
    all: usize,
}

impl<'a> Reach<'a> {
    pub fn of(units: &'a [Unit]) -> Result<Self, Error> {
        let hosts =
            |list: &Option<Setting>| list.as_ref().map(Setting::hosts).transpose().map(Option::unwrap_or_default);
        let mut below: HashMap<&str, (Vec<String>, Vec<String>)> = HashMap::new();
        for unit in units {
            below.insert(&unit.name.value, (hosts(&unit.children)?, hosts(&unit.nodes)?));
        }
        let nodes_below = |top: &str| {
            let mut unseen = vec![(top, 0)];
            let mut seen = HashSet::new();
            let mut nodes: HashSet<&String> = HashSet::new();
            while let Some((name, depth)) = unseen.pop() {
                if let Some((children, own)) = below.get(name).filter(|_| depth < MAX_DEPTH && seen.insert(name)) {
                    unseen.extend(children.iter().map(|child| (child.as_str(), depth + 1)));
                    nodes.extend(own);
                }
            }
            nodes.len()
        };
        let all = below.values().flat_map(|(_, nodes)| nodes).collect::<HashSet<_>>().len();
        Ok(Self { of_switch: below.keys().map(|&name| (name, nodes_below(name))).collect(), all })
    }

    pub fn has_switch_above_all(&self) -> bool {
        self.of_switch.values().any(|&nodes| nodes == self.all)
    }
}

fn parents<'a>(units: &'a [Unit], reach: &Reach, draft: &mut Draft) -> Result<HashMap<String, &'a Unit>, Error> {
    let mut names = HashSet::new();
    if let Some(unit) = units.iter().find(|unit| !names.insert(unit.name.value.as_str())) {
        return Err(unit.name.error(format!("{} is given twice; remove one", unit.name.value)));
    }
    let mut parents = HashMap::new();
    let mut widest_first: Vec<&Unit> = units.iter().collect();
    widest_first.sort_by_key(|unit| Reverse(reach.of_switch[unit.name.value.as_str()]));
    for unit in widest_first {
        let Some(children) = &unit.children else { continue };
        let mut repeated = Vec::new();
        for child in children.hosts()? {
            if !names.contains(child.as_str()) {
                return Err(children.error(format!("there is no switch {child}; add it, or take it out of this list")));
            }
            match parents.entry(child) {
                Entry::Occupied(taken) => repeated.push(taken.key().clone()),
                Entry::Vacant(free) => _ = free.insert(unit),
            }
        }
        if !repeated.is_empty() {
            draft.note(
                children,
                format!("another switch has {} too, and the first of the widest wins", hostlist::compress(repeated)),
            );
        }
    }
    Ok(parents)
}

fn path_of(leaf: &Unit, parents: &HashMap<String, &Unit>, draft: &mut Draft) -> Result<String, Error> {
    let way_up = std::iter::successors(Some(leaf), |unit| parents.get(&unit.name.value).copied());
    let mut names = Vec::new();
    for unit in way_up.take(MAX_DEPTH + 1) {
        let name = unit.name.value.replace(|character| !topology::is_name_character(character), "_");
        if name != unit.name.value {
            draft.note(&unit.name, format!("{} is called {name}", unit.name.value));
        }
        names.push(name);
    }
    if names.len() > MAX_DEPTH {
        return Err(leaf.name.error(format!("more than {MAX_DEPTH} levels lead to it; is a switch below itself?")));
    }
    names.reverse();
    let path = names.join(".");
    topology::check_path(&path).map_err(|error| leaf.name.error(error.to_string()))?;
    Ok(path)
}
