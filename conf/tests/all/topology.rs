//! `[topology]`, and Slurm's two files for it.

use muster_conf::{Imported, TopologyKind, import_slurm, parse};

const SLURM_CONF: &str =
    "ClusterName=c\nSlurmctldHost=h\nNodeName=n[1-6] CPUs=4\nPartitionName=p Nodes=ALL Default=YES\n";
const TREE: &str = "SwitchName=b Nodes=n[1-2]\nSwitchName=a Nodes=n[3-4] LinkSpeed=9\nSwitchName=top Switches=a,b\n";

fn import(line: &str, file: &str, text: &str) -> Result<Imported, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("slurm.conf"), format!("{SLURM_CONF}{line}\n")).unwrap();
    std::fs::write(folder.path().join(file), text).unwrap();
    import_slurm(&folder.path().join("slurm.conf")).map_err(|error| error.to_string())
}

fn tree(text: &str) -> Result<Imported, String> {
    import("TopologyPlugin=topology/tree", "topology.conf", text)
}

fn leaves(imported: &Imported) -> Vec<String> {
    imported.config.topology.nodes.iter().map(|(path, nodes)| format!("{path} {nodes}")).collect()
}

fn noted(imported: &Imported, text: &str) -> bool {
    imported.notes.iter().any(|note| note.contains(text))
}

fn read(lines: &str) -> Result<muster_conf::Config, String> {
    let text =
        format!("cluster = 'c'\ncontroller = 'h'\ngroups.g.nodes = 'n[1-6]'\npartitions.p.groups = ['g']\n{lines}");
    parse(&text, "test").map(|loaded| loaded.config).map_err(|error| error.to_string())
}

#[test]
fn a_tree_becomes_paths_in_the_files_order() {
    let imported = tree(TREE).unwrap();
    assert_eq!(leaves(&imported), ["top.b n[1-2]", "top.a n[3-4]"]);
    assert!(noted(&imported, "LinkSpeed") && !imported.config.topology.islands, "{:?}", imported.notes);
    let as_windows_saves_it = format!("\u{feff}{}", TREE.replace('\n', " \r\n").replace("SwitchName", "switchname"));
    assert_eq!(leaves(&tree(&as_windows_saves_it).unwrap()), leaves(&imported));
}

#[test]
fn switches_that_nothing_joins_are_islands_unless_slurm_would_span_them() {
    let apart = format!("{TREE}SwitchName=c Nodes=n[5-6]\n");
    assert!(tree(&apart).unwrap().config.topology.islands);
    let optional = import("TopologyPlugin=topology/tree\nTopologyParam=TopoOptional", "topology.conf", &apart);
    assert!(!optional.unwrap().config.topology.islands);
}

#[test]
fn in_a_fat_tree_the_first_of_the_widest_parents_counts() {
    assert_eq!(
        leaves(&tree(&format!("SwitchName=small Switches=a\n{TREE}")).unwrap()),
        ["top.b n[1-2]", "top.a n[3-4]"]
    );
    let imported = tree(&format!("{TREE}SwitchName=other Switches=a,b\n")).unwrap();
    assert_eq!(leaves(&imported), ["top.b n[1-2]", "top.a n[3-4]"]);
    assert!(
        noted(&imported, "another switch has a,b too") && !imported.config.topology.islands,
        "{:?}",
        imported.notes
    );
}

#[test]
fn a_switch_that_reaches_every_node_leaves_no_islands_whatever_comes_first() {
    for more in ["SwitchName=c Nodes=n[5-6]\nSwitchName=all Switches=a,b,c\n", "SwitchName=all Nodes=n[1-6]\n"] {
        assert!(!tree(&format!("{TREE}{more}")).unwrap().config.topology.islands, "{more}");
    }
}

#[test]
fn what_has_no_nodes_is_reported() {
    assert!(noted(&tree("").unwrap(), "it has no switch or block with nodes"));
    assert!(noted(&tree(&format!("{TREE}SwitchName=c\n")).unwrap(), "c has no nodes of its own"));
    assert!(noted(&import("", "topology.yaml", "- topology: t\n").unwrap(), "has neither tree nor block"));
}

#[test]
fn a_tree_that_cannot_be_is_refused_with_its_line() {
    for (text, expected) in [
        ("SwitchName=top Switches=a\n", "topology.conf:1: Switches: there is no switch a"),
        ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2\n", "topology.conf:2: SwitchName: a is given twice"),
        ("SwitchName=a Nodes=n1\nSwitchName=b Switches=a,c\nSwitchName=c Switches=b\n", "is a switch below itself?"),
        ("BlockName=a Nodes=n1\n", "a line starts with SwitchName"),
    ] {
        let error = tree(text).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_file_that_slurm_did_not_read_is_left_out() {
    let imported = import("", "topology.conf", TREE).unwrap();
    assert!(leaves(&imported).is_empty() && noted(&imported, "no TopologyPlugin reads it"));
}

#[test]
fn of_several_topologies_in_yaml_the_default_is_taken() {
    let text = "
- topology: one
  tree:
    switches:
      - switch: top
        children: s[1-2]
      - {switch: s1, nodes: 'n[1-3]'}
      - {switch: s2, nodes: 'n[4-6]'}
- topology: two
  cluster_default: true
  block:
    block_sizes: [2, 4]
    blocks:
      - block: b1
        nodes: n[1-2]
      - block: b2
        nodes: n[3-4]
";
    let blocks = import("", "topology.yaml", text).unwrap();
    assert_eq!(leaves(&blocks), ["b1 n[1-2]", "b2 n[3-4]"]);
    assert_eq!(
        (blocks.config.topology.kind, &blocks.config.topology.block_sizes[..]),
        (TopologyKind::Block, &[2, 4][..])
    );
    assert!(noted(&blocks, "topology one"));
    let first = import("", "topology.yaml", &text.replace("true", "false")).unwrap();
    assert_eq!(leaves(&first), ["top.s1 n[1-3]", "top.s2 n[4-6]"]);
}

#[test]
fn paths_keep_their_order_with_quotes_or_without() {
    for keys in ["s.z = 'n1'\ns.a = 'n2'", "'s.z' = 'n1'\n's.a' = 'n2'"] {
        assert_eq!(Vec::from_iter(read(&format!("[topology.nodes]\n{keys}")).unwrap().leaf_switches()), ["s.z", "s.a"]);
    }
}

#[test]
fn a_place_or_a_spare_that_cannot_be_is_refused() {
    for (lines, expected) in [
        ("topology.nodes = { a = 'n[1-2]', b = 'n2' }", "n2 is under a already"),
        ("groups.g.topology = 'a b'", "is not a path"),
        ("topology = { kind = 'block', nodes = { 'a.b' = 'n1' } }", "a block has a name and no path"),
        ("topology = { kind = 'block', block_sizes = [4, 6] }", "a multiple of the one before"),
        ("topology.block_sizes = [4]", "only for kind = \"block\""),
        ("partitions.p.spares = 'n7'", "n7"),
    ] {
        let error = read(lines).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
