//! `slurm.conf`, in the forms that sites really have.

use std::path::Path;

use muster_conf::{Config, Group, Imported, Order, Preempt, PreemptMode, Provider, import_slurm};
use muster_model::{Memory, Span, TimeLimit, clock};
use proptest::prelude::*;

const HEAD: &str = "ClusterName=c\nSlurmctldHost=h\n";
const TAIL: &str = "NodeName=a,b CPUs=4 RealMemory=4096\nPartitionName=p Nodes=a,b Default=YES\n";

fn try_import(text: &str) -> Result<Imported, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("slurm.conf");
    std::fs::write(&path, text).unwrap();
    import_slurm(&path).map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

fn with(lines: &str) -> Imported {
    try_import(&format!("{HEAD}{TAIL}{lines}\n")).unwrap()
}

fn sample(name: &str) -> Imported {
    import_slurm(&Path::new("tests/slurm-conf").join(name).join("slurm.conf")).unwrap()
}

fn group<'a>(config: &'a Config, node: &str) -> &'a Group {
    config.group_of(node).unwrap().1
}

fn noted(imported: &Imported, text: &str) -> bool {
    imported.notes.iter().any(|note| note.contains(text))
}

/// As `sinfo -N -o '%N %R %c %m %f %G %l'`.
fn listing(config: &Config) -> String {
    let or_null = |words: Vec<String>| if words.is_empty() { "(null)".into() } else { words.join(",") };
    let mut lines = Vec::new();
    for (partition, queue) in &config.partitions {
        for (name, group) in queue.groups.iter().map(|name| (name, &config.groups[name])) {
            let gres = group.gres.iter().map(|gres| {
                [Some(gres.name.clone()), gres.kind.clone(), Some(gres.count.to_string())]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(":")
            });
            let features = or_null(group.features.clone());
            let gres = or_null(gres.collect());
            let memory = group.memory.map_or("*".into(), |memory| memory.0.to_string());
            let limit = queue.max_time.finite().map_or("infinite".into(), |span| clock::short(span.secs()));
            let cpus = group.cpus.unwrap();
            lines.extend(
                group
                    .node_names(name)
                    .iter()
                    .map(|node| format!("{node} {partition} {cpus} {memory} {features} {gres} {limit}\n")),
            );
        }
    }
    lines.sort();
    lines.concat()
}

#[test]
fn each_sample_has_the_nodes_and_partitions_that_slurm_shows() {
    let sets: Vec<_> =
        std::fs::read_dir("tests/slurm-conf").unwrap().flatten().filter(|set| set.path().is_dir()).collect();
    assert_eq!(sets.len(), 8);
    for set in sets {
        let expected = std::fs::read_to_string(set.path().join("expected.txt")).unwrap();
        assert_eq!(listing(&sample(set.file_name().to_str().unwrap()).config), expected, "{set:?}");
    }
}

#[test]
fn cloud_nodes_keep_their_programs_and_times() {
    let config = sample("cloud").config;
    let fixed = group(&config, "cpu-st-x86-1");
    let gpu = group(&config, "gpu-dy-1");
    let power =
        Provider::SlurmPower { resume: "/usr/local/sbin/node-up".into(), suspend: "/usr/local/sbin/node-down".into() };
    assert_eq!((fixed.min, fixed.boot_timeout, &fixed.provider), (1, Span::from_secs(1200), &Some(power)));
    assert_eq!(
        (gpu.min, gpu.boot_timeout, gpu.idle_timeout),
        (0, Span::from_secs(1800), Some(TimeLimit::from_secs(120)))
    );
    assert_eq!(config.partitions["cpu"].groups, ["cpu-st-x86", "cpu-dy-arm", "cpu-dy-x86"]);
    assert_eq!(group(&config, "cpu-dy-arm-1").arch, Some(muster_model::Arch::Aarch64));
}

#[test]
fn policy_devices_and_drains_are_carried() {
    let config = sample("gpu-lab").config;
    let scheduling = &config.scheduling;
    assert_eq!((scheduling.order, scheduling.weights.fair_share), (Some(Order::Multifactor), 100_000));
    assert_eq!(
        (scheduling.preempt, config.partitions["owners"].preempt_mode),
        (Preempt::Partition, Some(PreemptMode::Off))
    );
    assert_eq!(group(&config, "fir2").gres[0].files, ["/dev/nvidia0", "/dev/nvidia1"].map(Path::new));
    assert_eq!(group(&config, "oak").health_interval, Span::from_secs(300));
    assert!(config.accounting.require_account && config.licenses["matlab"].count == 4);

    let shelf = sample("mixed-arch-crlf").config;
    assert_eq!((group(&shelf, "pi11").drain.as_deref(), &*shelf.controller[0]), (Some("bad SD card"), "192.0.2.1"));
    assert!(shelf.partitions["all"].exclusive && !shelf.jobs.schedule_memory);
}

#[test]
fn changes_of_meaning_are_said() {
    let imported = sample("workstation");
    assert!(noted(&imported, "24 threads become 12 CPUs"));
    assert!(
        imported.text.contains("# Remove this line to turn that on.\nschedule_memory = false"),
        "{}",
        imported.text
    );
}

#[test]
fn other_spellings_give_the_same_cluster() {
    let clean = with("").config;
    for text in [
        "clustername=c\nSLURMCTLDHOST=h\nNodename=a,b cpus=4 realmemory=4096\npartitionname=p nodes=a,b default=yes",
        "ClusterName=\"c\"  \nSlurmctldHost=h \nNodeName=\"a,b\" CPUs=\"4\" RealMemory=4096\nPartitionName=p Nodes=ALL Default=YES",
        "ClusterName = c # note\nSlurmctldHost\t=h\nNodeName=a,b\tCPUs = 4 RealMemory= 4096\nPartitionName=p Nodes=a, b Default=YES",
        "ClusterName=c\r\nSlurmctldHost=h\r\nNodeName=a,b \\\r\n CPUs=4 RealMemory=4096\r\nPartitionName=p Nodes=a,b Default=YES\r\n",
        "\u{feff}ClusterName=c SlurmctldHost=h\nNodeName=a,b Procs=4 RealMemory=4G Features=\nPartitionName=p Nodes=a,b Default=YES",
        "ClusterName=c\nControlMachine=h\nNodeName=DEFAULT CPUs=4\nNodeName=DEFAULT RealMemory=4096\nNodeName=a,b\n\
         NodeName=DEFAULT CPUs=9\nPartitionName=DEFAULT Nodes=a,b\nPartitionName=p Default=YES\nPartitionName=DEFAULT Hidden=YES",
    ] {
        assert_eq!(try_import(text).unwrap().config, clean, "{text}");
    }
}

#[test]
fn settings_without_a_place_are_listed_and_change_nothing() {
    let clean = with("").config;
    for line in [
        "FastSchedule=1",
        "CryptoType=crypto/munge",
        "AccountingStoreJobComment=YES",
        "TaskPluginParam=Sched",
        "CacheGroups=0",
        "SchedulerPort=7321",
        "SallocDefaultCommand=\"srun --pty $SHELL\"",
        "AccountingStorageLoc=/x",
        "JobCheckpointDir=/x",
        "AccountingStorageType=accounting_storage/filetxt",
        "NoSuchKey=1",
        "KillWait=",
        "SlurmctldHost=standby",
        "MinJobAge=0",
        "MailProg=mail",
        "TaskProlog=/etc/prolog.d/*",
        "SuspendTime=60",
        "StateSaveLocation=/nfs/slurm",
        "SlurmdSpoolDir=/var/spool/slurmd",
        "MpiDefault=cray_shasta",
    ] {
        let imported = with(line);
        assert!(
            noted(&imported, &format!("slurm.conf:5: {}: not carried over: ", line.split('=').next().unwrap())),
            "{line}"
        );
        assert_eq!(imported.config, clean, "{line}");
    }
}

#[test]
fn three_or_five_controllers_are_kept_and_two_become_one() {
    for (more, expected, note) in [
        ("SlurmctldHost=b", "h", "`never_lead`"),
        ("SlurmctldHost=b(192.0.2.2)\nSlurmctldHost=c", "h, 192.0.2.2, c", ""),
        ("SlurmctldHost=b,c,d", "h, b, c", "three or five"),
        ("SlurmctldHost=b,c,d,e\nSlurmctldAddr=floating", "h, b, c, d, e", "SlurmctldAddr"),
        ("SlurmctldHost=H\nSlurmctldHost=b", "h", "named already"),
    ] {
        let imported = with(more);
        assert_eq!(imported.config.controller.to_string(), expected);
        assert!(note.is_empty() || noted(&imported, note), "{more}");
    }
}

#[test]
fn forms_with_a_plain_meaning_are_taken() {
    let twice = with("KillWait=1\nKillWait=2");
    assert!(twice.config.jobs.kill_wait == Span::from_secs(2) && noted(&twice, "the last wins"));
    assert_eq!(with("DefMemPerCPU=2G").config.jobs.default_memory_per_cpu, Some(Memory(2048)));
    assert_eq!(with("Epilog=(null)\nPartitionName=q Nodes=a QOS=N/A").config.partitions["q"].qos, None);
    assert!(noted(&with("NodeName=localhost"), "musterd --name"));
    assert_eq!(with("MpiDefault=none").config.jobs.default_mpi, muster_conf::Mpi::None);
    assert!(with("FastSchedule=2").config.trust_declared);
    assert!(!with("SelectType=select/cons_res\nSelectTypeParameters=CR_Core").config.jobs.schedule_memory);
    assert!(with("SelectType=select/linear\nSelectTypeParameters=CR_Memory").config.jobs.schedule_memory);
    assert_eq!(try_import(TAIL).unwrap().config.cluster, "muster");
    assert_eq!(group(&with("NodeName=x[1-2]-ib Gres=gpu:2").config, "x2-ib").gres[0].count, 2);
    assert_eq!(group(&with("NodeName=x CPUs=2").config, "x").memory, None);
    for (topology, cores) in [
        ("CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", 8),
        ("CPUs=7 Sockets=2 CoresPerSocket=4 ThreadsPerCore=1", 8),
        ("CPUs=16 ThreadsPerCore=2", 8),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=3", 12),
    ] {
        assert_eq!(group(&with(&format!("NodeName=x {topology}")).config, "x").cpus, Some(cores), "{topology}");
    }
}

#[test]
fn settings_for_each_cpu_are_converted_with_the_cpus() {
    let smt = "NodeName=s Sockets=2 CoresPerSocket=16 ThreadsPerCore=2 Gres=gpu:4";
    let plain = "NodeName=p CPUs=32";
    let settings = "DefMemPerCPU=2000 MaxMemPerCPU=3900 DefCpuPerGPU=15";
    for (nodes, expected) in [
        (format!("{smt} RealMemory=250000"), (4000, 7800, 7)),
        (format!("{smt} CPUs=64"), (4000, 7800, 7)),
        // Slurm counted these nodes' cores already.
        (format!("{smt} CPUs=32 RealMemory=250000"), (2000, 3900, 15)),
        (format!("{plain} Gres=gpu:1"), (2000, 3900, 15)),
        // A job on all 32 cores must still fit.
        (format!("{smt} RealMemory=96000"), (3000, 7800, 7)),
        (format!("{smt} RealMemory=250000\n{plain} RealMemory=32000"), (2000, 7800, 7)),
        (format!("NodeName=s CPUs=8 ThreadsPerCore=2\n{plain} Gres=gpu:1"), (4000, 7800, 15)),
    ] {
        for (general, own) in [(settings, ""), ("", settings)] {
            let imported = try_import(&format!("{general}\n{nodes}\nPartitionName=q Nodes=ALL {own}\n")).unwrap();
            let partition = &imported.config.partitions["q"];
            let jobs = &imported.config.jobs;
            let found = (
                partition.default_memory_per_cpu.or(jobs.default_memory_per_cpu).unwrap().0,
                partition.max_memory_per_cpu.unwrap().0,
                partition.default_cpus_per_gpu.unwrap(),
            );
            assert_eq!(found, expected, "{nodes}");
            assert_eq!(noted(&imported, "MaxMemPerCPU=3900 becomes 7800"), expected.1 == 7800, "{nodes}");
        }
    }
    let per_node = try_import(&format!("DefMemPerCPU=2000\n{smt}\nPartitionName=q Nodes=s DefMemPerNode=9")).unwrap();
    assert_eq!(per_node.config.partitions["q"].default_memory_per_cpu, None);
}

#[test]
fn counted_resources_keep_their_counts() {
    let imported = with("NodeName=x Gres=scratch:800G,lustre:no_consume:1,gpu:no_consume:2");
    let gres = &group(&imported.config, "x").gres;
    let found: Vec<_> = gres.iter().map(|gres| (gres.count, gres.no_consume)).collect();
    assert_eq!(found, [(800 << 30, false), (1, true), (2, false)]);
    assert!(imported.text.contains(r#"count = "800G""#), "{}", imported.text);
    assert!(noted(&imported, "a GPU goes to one job at a time"));
    assert!(try_import("NodeName=x Gres=scratch:9999P").unwrap_err().contains("too large"));
}

#[test]
fn what_cannot_be_guessed_is_refused_with_its_line() {
    for (line, cause) in [
        ("PartitionName=q Nodes=zz", "no NodeName line has zz"),
        ("NodeName=a", "a is also on line 3"),
        ("Include nowhere.conf", "there is no file nowhere.conf"),
        ("Include slurm.conf", "include itself"),
        ("NodeName=x CPUs=many", "not a whole number"),
        ("NodeName=x Features=\"a", "the quote is not closed"),
        ("NodeName=x\u{a0}CPUs=2", "no-break space"),
        ("PartitionName=", "PartitionName: \"\" cannot be a name"),
        ("PartitionName= Nodes=ALL", "cannot be a name"),
        ("NodeName=x/y", "cannot be a name"),
        ("NodeName=x Gres=gpu:a/b:1", "cannot be a name"),
        ("ClusterName=\"my lab\"", "cannot be a name"),
        ("Licenses=a/b:2", "cannot be a name"),
        ("just words", "is not Key=Value"),
    ] {
        let error = try_import(&format!("{HEAD}{TAIL}{line}\n")).unwrap_err();
        assert!(error.starts_with("slurm.conf:5: ") && error.contains(cause), "{line}: {error}");
    }
}

proptest! {
    #![proptest_config(crate::read::seeded())]

    #[test]
    fn partitions_keep_exactly_their_nodes(sizes in prop::collection::vec(1..3u32, 1..9), sets in prop::collection::vec(1..256u32, 1..4)) {
        let members = |set: u32| (0..sizes.len()).filter(move |node| set >> node & 1 == 1).map(|node| format!("n{node}"));
        let nodes = sizes.iter().enumerate().map(|(node, cpus)| format!("NodeName=n{node} CPUs={cpus}\n"));
        let queues = sets.iter().enumerate().map(|(at, set)| format!("PartitionName=p{at} Nodes={}\n", members(*set).collect::<Vec<_>>().join(",")));
        let config = try_import(&nodes.chain(queues).collect::<String>()).unwrap().config;
        for (set, partition) in sets.iter().zip(config.partitions.values()) {
            let mut found: Vec<_> = partition.groups.iter().flat_map(|name| config.groups[name].node_names(name)).collect();
            found.sort();
            prop_assert_eq!(found, members(*set).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_in_one_line(at in 0..1200usize, cut in 0..6usize, junk in "[-\\[\\]\\\\\"=:,(#0-9é \n]{0,4}") {
        let text = include_str!("../slurm-conf/gpu-lab/slurm.conf");
        if let Err(error) = try_import(&format!("{}{junk}{}", &text[..at], &text[at + cut..])) {
            prop_assert!(error.starts_with("slurm.conf") && !error.contains('\n'));
        }
    }
}

#[test]
fn nodes_that_register_themselves_become_an_open_group() {
    let sets =
        "MaxNodeCount=16\nNodeSet=ns Feature=gpu\nPartitionName=p Nodes=ns Default=YES\nPartitionName=all Nodes=ALL\n";
    let Imported { config, .. } = try_import(&format!("{HEAD}{sets}PartitionName=none\n")).unwrap();
    let group = &config.groups["dynamic"];
    assert!(group.open && group.features == ["gpu"] && config.groups.len() == 1);
    let groups: Vec<_> = config.partitions.values().map(|partition| partition.groups.join(",")).collect();
    assert_eq!(groups, ["dynamic", "dynamic", ""]);

    let beside_named = with("MaxNodeCount=3\nPartitionName=all Nodes=ALL").config;
    assert_eq!((beside_named.partitions["p"].groups.len(), beside_named.partitions["all"].groups.len()), (1, 2));
    assert!(noted(&with("MaxNodeCount=2"), "no room"));
    assert!(noted(
        &try_import(&format!("{HEAD}{sets}NodeSet=other Feature=big\n")).unwrap(),
        "whatever their features"
    ));
    assert!(try_import(&format!("{HEAD}PartitionName=p Nodes=ALL\n")).unwrap_err().contains("no MaxNodeCount"));
}
