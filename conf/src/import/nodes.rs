//! `NodeName`, `DownNodes` and `NodeSet` lines.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use muster_model::limits::MAX_HOSTS;
use muster_model::{Count, Memory, hostlist};

use super::lexer::Line;
use super::{Draft, Setting, Settings, dropped};
use crate::{Error, Gres, Group};

#[derive(Clone)]
pub(super) struct Node {
    /// What a group of this node alone would say, but for its name.
    pub group: Group,
    /// Threads for each core.
    pub threads: u32,
    /// How many of Slurm's CPUs each core was.
    pub cpus_per_core: u32,
    pub presence: Presence,
    /// With a provider, it is never released.
    pub always_on: bool,
    /// The `NodeName` setting that defines it.
    pub source: Setting,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Real,
    Cloud,
    Future,
}

/// The nodes, by position, for which each `NodeSet` stands.
pub(super) struct NodeSets(HashMap<String, BTreeSet<usize>>);

pub(super) fn read(lines: &[Line], draft: &mut Draft) -> Result<IndexMap<String, Node>, Error> {
    let mut nodes: IndexMap<String, Node> = IndexMap::new();
    let mut defaults = Settings::default();
    for line in lines.iter().filter(|line| line.starts_with("nodename")) {
        let names = &line.0[0];
        let settings = defaults.under(&line.0[1..]);
        if names.is("default") {
            defaults = settings;
            continue;
        }
        let node = describe(names, settings, draft)?;
        for name in names.hosts()? {
            if let Some(earlier) = nodes.insert(names.checked_name(&name)?, node.clone()) {
                return Err(names.error(format!("{name} is also on line {}; remove one", earlier.source.line)));
            }
        }
        if nodes.len() > MAX_HOSTS {
            return Err(names.error(format!("a cluster has at most {MAX_HOSTS} nodes")));
        }
    }
    for line in lines.iter().filter(|line| line.starts_with("downnodes")) {
        let reason = drain_reason(&mut Settings::default().under(&line.0));
        for index in NodeSets(HashMap::new()).resolve(&line.0[0], &nodes)? {
            nodes[index].group.drain = Some(reason.clone());
        }
    }
    Ok(nodes)
}

fn drain_reason(settings: &mut Settings) -> String {
    settings.take("reason").map_or("down in slurm.conf".into(), |reason| reason.value)
}

fn describe(names: &Setting, mut settings: Settings, draft: &mut Draft) -> Result<Node, Error> {
    let mut group = Group::default();
    let (threads, cpus_per_core) = topology(names, &mut settings, &mut group, draft)?;
    // 1 is what Slurm assumes where it is not told.
    group.memory = settings.read("realmemory", Setting::memory)?.flatten().filter(|&memory| memory > Memory(1));
    settings.carry("tmpdisk", Setting::memory, &mut group.tmp_disk)?;
    settings.carry("weight", Setting::number, &mut group.weight)?;
    settings.carry("gres", declared_gres, &mut group.gres)?;
    for gres in group.gres.iter_mut().filter(|gres| gres.no_consume && gres.name == "gpu") {
        gres.no_consume = false;
        draft.leave_out(names, "no_consume: a GPU goes to one job at a time");
    }
    group.features = settings.take("features").iter().flat_map(Setting::words).map(Into::into).collect();
    group.arch = group.features.iter().find_map(|feature| feature.parse().ok());

    let mut presence = Presence::Real;
    if let Some(state) = settings.take("state") {
        match state.value.to_ascii_lowercase().as_str() {
            "cloud" => presence = Presence::Cloud,
            "future" => {
                presence = Presence::Future;
                draft.leave_out(names, "its State is FUTURE; add these nodes when they exist");
            }
            "down" | "drain" | "drained" | "fail" | "failing" => group.drain = Some(drain_reason(&mut settings)),
            "unknown" | "idle" | "up" => {}
            _ => return Err(state.error("write UNKNOWN, DOWN, DRAIN, FAIL, CLOUD or FUTURE")),
        }
    }
    if let Some(hosts) = settings.take("nodehostname").filter(|hosts| hosts.value != names.value) {
        draft.leave_out(
            &hosts,
            &format!("on {}, start the agent with `musterd --name` and its name in {}", hosts.value, names.value),
        );
    }
    if names.is("localhost") || names.value.contains('.') {
        draft.note(
            names,
            format!("{}: an agent goes by its short host name; rename these, or give `musterd --name`", names.value),
        );
    }
    dropped::report(settings, draft);
    Ok(Node { group, threads, cpus_per_core, presence, always_on: false, source: names.clone() })
}

/// Sets the cores and sockets, and returns the threads of each core and how many of Slurm's CPUs it was.
fn topology(
    names: &Setting,
    settings: &mut Settings,
    group: &mut Group,
    draft: &mut Draft,
) -> Result<(u32, u32), Error> {
    let mut count = |key| settings.read(key, Setting::count).map(Option::flatten);
    let cpus = count("cpus")?;
    let boards = count("boards")?;
    let per_board = count("socketsperboard")?;
    let sockets = count("sockets")?.or(per_board.map(|sockets| sockets.saturating_mul(boards.unwrap_or(1))));
    let per_socket = count("corespersocket")?;
    let declared_threads = count("threadspercore")?;
    let threads = declared_threads.unwrap_or(1);
    group.cpus = match (cpus, sockets, per_socket) {
        (None, None, None) => None,
        (_, Some(_), Some(_)) | (None, ..) => Some(sockets.unwrap_or(1).saturating_mul(per_socket.unwrap_or(1))),
        (Some(cpus), None, Some(cores)) if cpus <= cores => Some(cpus),
        (Some(cpus), ..) => Some((cpus / threads).max(1)),
    };
    let Some(cores) = group.cpus else { return Ok((threads, threads)) };
    group.sockets = sockets.filter(|sockets| cores % sockets == 0);
    let nodes = &names.value;
    let all_threads = cores.saturating_mul(threads);
    match cpus {
        Some(cpus) if cpus != cores && cpus != all_threads => {
            draft
                .note(names, format!("{nodes}: CPUs={cpus} does not match the topology, whose {cores} cores are used"));
        }
        _ if threads > 1 && cpus != Some(cores) => {
            draft.note(
                names,
                format!("{nodes}: {all_threads} threads become {cores} CPUs, because a CPU is a physical core"),
            );
        }
        Some(cpus) if cpus > 1 && declared_threads.is_none() && per_socket.is_none() => {
            let text = "is taken as physical cores; if it counts threads, remove `cpus` to have the cores detected";
            draft.note(names, format!("{nodes}: CPUs={cpus} {text}"));
        }
        _ => {}
    }
    Ok((threads, if cpus == Some(cores) { 1 } else { threads }))
}

pub(super) fn sets(lines: &[Line], nodes: &IndexMap<String, Node>) -> Result<NodeSets, Error> {
    let mut sets = NodeSets(HashMap::new());
    for line in lines.iter().filter(|line| line.starts_with("nodeset")) {
        let mut settings = Settings::default().under(&line.0[1..]);
        let mut members = settings.read("nodes", |list| sets.resolve(list, nodes))?.unwrap_or_default();
        if let Some(wanted) = settings.take("features") {
            let has = |node: &Node| wanted.words().all(|feature| node.group.features.iter().any(|own| own == feature));
            members.extend(nodes.values().enumerate().filter(|(_, node)| has(node)).map(|(index, _)| index));
        }
        if let Some((_, other)) = settings.rest().next() {
            return Err(other.error("a NodeSet takes only Nodes and Feature"));
        }
        sets.0.insert(line.0[0].value.clone(), members);
    }
    Ok(sets)
}

impl NodeSets {
    /// The positions of the nodes in a list of names, sets and `ALL`.
    pub(super) fn resolve(&self, list: &Setting, nodes: &IndexMap<String, Node>) -> Result<BTreeSet<usize>, Error> {
        let mut members = BTreeSet::new();
        if list.value.trim().is_empty() {
            return Ok(members);
        }
        for name in list.hosts()? {
            match (nodes.get_index_of(&name), self.0.get(&name)) {
                (Some(index), _) => members.extend([index]),
                (None, Some(set)) => members.extend(set),
                _ if name.eq_ignore_ascii_case("all") => members.extend(0..nodes.len()),
                _ => {
                    let known: String = hostlist::compress(nodes.keys()).chars().take(200).collect();
                    return Err(list.error(format!("no NodeName line has {name}; add one, or choose from {known}")));
                }
            }
        }
        Ok(members)
    }
}

/// `name[:type][:no_consume][:count]`, with commas.
fn declared_gres(setting: &Setting) -> Result<Vec<Gres>, Error> {
    let mut all: Vec<Gres> = Vec::new();
    // What follows in parentheses is the sockets, as `sinfo` shows them.
    let entries = setting.words().filter_map(|entry| entry.split('(').next()).filter(|entry| !entry.ends_with(')'));
    for entry in entries.filter(|entry| !entry.is_empty()) {
        let is_flag = |part: &str| part.eq_ignore_ascii_case("no_consume");
        let mut parts: Vec<&str> = entry.split(':').filter(|part| !is_flag(part)).collect();
        let mut count = 1;
        if let [_, .., last] = parts[..]
            && Count::looks_like(last)
        {
            count = last.parse::<Count>().map_err(|error| setting.error(error.to_string()))?.0;
            parts.pop();
        }
        let (name, kind) = match parts.as_slice() {
            [name] => (setting.checked_name(name)?, None),
            [name, kind] => (setting.checked_name(name)?, Some(setting.checked_name(kind)?)),
            _ => return Err(setting.error(format!("{entry:?} is not a resource; write it like gpu:a100:2"))),
        };
        let no_consume = entry.split(':').any(is_flag);
        match all.iter_mut().find(|gres| gres.name == name && gres.kind == kind) {
            Some(same) => same.count = same.count.saturating_add(count),
            None if count > 0 => all.push(Gres { name, kind, count, no_consume, ..Gres::default() }),
            None => {}
        }
    }
    Ok(all)
}
