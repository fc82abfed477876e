//! Nodes that register themselves, with `slurmd -Z`. In Muster they join the one open group.

use indexmap::IndexMap;

use super::lexer::Line;
use super::nodes::Node;
use super::{Draft, Setting, Settings};
use crate::{Error, Group};

/// Whether `MaxNodeCount` leaves room beyond the nodes that are named.
pub(super) fn are_allowed(
    settings: &mut Settings,
    nodes: &IndexMap<String, Node>,
    draft: &mut Draft,
) -> Result<bool, Error> {
    let Some(most) = settings.take("maxnodecount") else { return Ok(false) };
    let has_room = most.number()? as usize > nodes.len();
    if has_room {
        draft.note(&most, "nodes that register themselves become an open group, of any size; each runs `muster join`");
    } else {
        draft.leave_out(&most, "it leaves no room for nodes that register themselves");
    }
    Ok(has_room)
}

/// To the partitions that such nodes got into: those with `Nodes=ALL`, or with a set that goes by a feature.
pub(super) fn add_open_group(lines: &[Line], draft: &mut Draft) {
    let value = |line: &Line, key: &str| Settings::default().under(&line.0[1..]).take(key);
    let sets: Vec<(&Setting, Setting)> = lines
        .iter()
        .filter(|line| line.starts_with("nodeset"))
        .filter_map(|line| {
            Some((&line.0[0], value(line, "features").or(value(line, "nodes").filter(|all| all.is("all")))?))
        })
        .collect();
    let mut names = std::iter::once("dynamic".to_owned()).chain((2..).map(|number| format!("dynamic-{number}")));
    let name = names.find(|name| !draft.config.groups.contains_key(name)).unwrap_or_default();

    // A set that has named nodes may be meant for those alone.
    let has_named_nodes = |feature: &Setting| {
        draft
            .config
            .groups
            .values()
            .any(|group| feature.words().all(|word| group.features.iter().any(|own| own == word)))
    };
    let open_sets: Vec<&(&Setting, Setting)> = sets.iter().filter(|(_, feature)| !has_named_nodes(feature)).collect();
    let mut default_nodes = None;
    for line in lines.iter().filter(|line| line.starts_with("partitionname")) {
        let nodes = value(line, "nodes").or(default_nodes.clone());
        let is_open =
            |word: &str| word.eq_ignore_ascii_case("all") || open_sets.iter().any(|(set, _)| set.value == word);
        if line.0[0].is("default") {
            default_nodes = nodes;
        } else if let Some(partition) = draft.config.partitions.get_mut(&line.0[0].value)
            && nodes.is_some_and(|nodes| nodes.words().any(is_open))
            && !partition.groups.contains(&name)
        {
            partition.groups.push(name.clone());
        }
    }
    let by_feature: Vec<_> = open_sets.iter().filter(|(_, feature)| !feature.is("all")).collect();
    let features = match by_feature[..] {
        [(_, only)] => only.words().map(Into::into).collect(),
        _ => Vec::new(),
    };
    for (set, _) in by_feature.iter().filter(|_| by_feature.len() > 1) {
        let text = format!(
            "{} gets all nodes that join, whatever their features; to keep them apart, list them in groups",
            set.value
        );
        draft.note(set, text);
    }
    draft.comment(
        format!("groups.{name}"),
        "The hosts that run `muster join`. Their cores, memory and GPUs are detected.",
    );
    draft.config.groups.insert(name, Group { open: true, features, ..Group::default() });
}
