//! `[ssh]`, and the keys for a private `/tmp` with their import.

use std::path::{Path, PathBuf};

use muster_conf::{Imported, import_slurm, parse};

const GROUP: &str = "[groups.g]\nnodes = 'head,n1'\n";

fn import(lines: &str, files: &[(&str, &str)]) -> Imported {
    let folder = tempfile::tempdir().unwrap();
    let slurm_conf = format!("SlurmctldHost=h\nNodeName=n[1-3] CPUs=4\nPartitionName=p Nodes=ALL\n{lines}\n");
    for (name, text) in [("slurm.conf", &*slurm_conf)].iter().chain(files) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    import_slurm(&folder.path().join("slurm.conf")).unwrap()
}

/// For each node, where its jobs' files go.
fn scratch(imported: &Imported) -> [String; 3] {
    ["n1", "n2", "n3"].map(|node| {
        let group = imported.config.group_of(node).unwrap().1;
        let folder = group.scratch_dir.as_deref().unwrap_or(Path::new("in place"));
        if group.has_private_tmp(&imported.config) { folder.display().to_string() } else { "shared".into() }
    })
}

fn notes(imported: &Imported) -> String {
    imported.notes.join("\n")
}

#[test]
fn both_plugins_are_carried_over_with_each_nodes_folder() {
    let conf = "NodeName=n2 BasePath=none\nAutoBasePath=true\nBasePath=/local/%h Dirs=/tmp,/var/tmp\n\
                NodeName=n3 BasePath=/nvme InitScript=/etc/init.sh\n";
    let yaml = "defaults:\n  auto_base_path: true\n  base_path: /local/%h\n  dirs: \"/tmp,/var/tmp\"\nnode_confs:\n\
                - nodes: [n2]\n  options:\n    base_path: none\n\
                - nodes:\n  - \"n[3]\"\n  options:\n    base_path: /nvme\n    init_script: /etc/init.sh\n";
    let files = [("job_container.conf", conf), ("namespace.yaml", yaml)];
    for plugin in
        ["JobContainerType=job_container/tmpfs", "NamespaceType=namespace/tmpfs", "NamespaceType=namespace/linux"]
    {
        let imported = import(plugin, &files);
        assert_eq!(scratch(&imported), ["/local/%n", "shared", "/nvme"], "{plugin}");
        assert_eq!(imported.config.jobs.private_dirs, ["/tmp", "/var/tmp"].map(PathBuf::from));
        assert!(notes(&imported).contains("$MUSTER_JOB_TMP"), "{}", notes(&imported));
    }
    assert_eq!(scratch(&import("JobContainerType=job_container/none", &files)), ["shared"; 3]);
    assert_eq!(scratch(&import("JobContainerType=job_container/tmpfs", &[])), ["in place"; 3]);
}

#[test]
fn the_import_names_the_key_for_ssh_and_locks_nobody_out() {
    for line in ["PrologFlags=Alloc,Contain", "UsePAM=1"] {
        let imported = import(line, &[]);
        assert!(!imported.config.ssh.require_job);
        assert!(notes(&imported).contains("ssh.require_job"), "{}", notes(&imported));
    }
}

#[test]
fn a_wrong_value_is_refused_with_its_fix() {
    for (text, message) in [
        ("[jobs]\nprivate_dirs = ['tmp']", "start it with /"),
        ("[jobs]\nprivate_dirs = []", "list 1 to 16"),
        ("[jobs]\nprivate_dirs = ['/usr/']", "need the node's own"),
        ("[jobs]\nprivate_dirs = ['/tmp/..']", "without .."),
        ("[jobs]\nprivate_dirs = ['/tmp', '/tmp/a']", "overlap"),
        ("scratch_dir = 'local'", "start it with /"),
        ("[ssh]\nopen_nodes = 'n[1'", "open_nodes"),
        ("[ssh]\nadmin_groups = ['sudo,wheel']", "not a group's name"),
    ] {
        let error = parse(&format!("{GROUP}{text}"), "muster.toml").unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_key_without_effect_and_a_head_node_that_is_shut_are_warned_of() {
    for (text, message) in [
        ("[jobs]\nprivate_dirs = ['/tmp']", "add private_tmp = true"),
        ("scratch_dir = '/local'", "add private_tmp = true"),
        ("[ssh]\nopen_nodes = 'head'", "add require_job = true"),
        ("[ssh]\nrequire_job = true\nopen_nodes = 'haed'", "haed is in no group"),
        ("[ssh]\nrequire_job = true", "add open_nodes = \"head\""),
    ] {
        let warnings = parse(&format!("controller = 'head.lab'\n{GROUP}{text}"), "muster.toml").unwrap().warnings;
        assert!(warnings.iter().any(|warning| warning.contains(message)), "{warnings:?}");
    }
    let ssh = parse(&format!("{GROUP}[ssh]\nrequire_job = true\nopen_nodes = 'head'"), "").unwrap().config.ssh;
    assert_eq!(["head", "n1"].map(|node| ssh.requires_job_on(node)), [false, true]);
}
