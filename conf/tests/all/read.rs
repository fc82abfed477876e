//! `muster.toml`.

use muster_conf::{Config, Provider, changes, load, parse, to_toml};
use muster_model::{Arch, Memory};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LAB: &str = r#"cluster = "lab"
controller = "head"

[groups.cpu]
nodes = "n[01-16]"
gres = [{ name = "gpu", type = "a100", count = 2 }]

[groups.burst]
max = 8
cpus = 48
memory = "192G"
arch = "aarch64"
idle_timeout = "10m"
provider = { kind = "command", program = "/etc/muster/burst" }
block = { start = 2027-01-05T08:00:00Z, end = 2027-01-12T08:00:00Z }

[partitions."all.q"]
groups = ["cpu", "burst"]
default = true
max_time = "2d"
"#;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn config(text: &str) -> Config {
    parse(text, "m.toml").unwrap().config
}

fn error(old: &str, new: &str) -> String {
    assert!(LAB.contains(old));
    parse(&LAB.replacen(old, new, 1), "m.toml").unwrap_err().to_string()
}

#[test]
fn a_small_lab() {
    let loaded = parse(LAB, "m.toml").unwrap();
    let burst = &loaded.config.groups["burst"];
    assert_eq!(loaded.warnings, [""; 0]);
    assert_eq!((burst.memory, burst.arch, burst.size()), (Some(Memory(192 << 10)), Some(Arch::Aarch64), 8));
    assert!(matches!(burst.provider, Some(Provider::Command { .. })));
    assert_eq!(burst.node_names("burst")[7], "burst-8");
    assert_eq!(loaded.config.group_of("n07").map(|(name, _)| name), Some("cpu"));
}

#[test]
fn the_local_provider_needs_all_controllers_on_one_host() {
    let check = |controller: &str| {
        let group = "[groups.a]\nmax = 1\ncpus = 1\nmemory = '1G'\nprovider = { kind = 'local' }";
        parse(&format!("controller = {controller}\n{group}"), "m.toml").map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(check("'head'"), Ok(()));
    assert_eq!(check("['localhost', '127.0.0.2', '::1']"), Ok(()));
    for controller in ["['a', 'b', 'c']", "['127.0.0.1', '127.0.0.2', '192.0.2.1']"] {
        let error = check(controller).unwrap_err();
        assert!(error.contains("groups.a.provider.kind") && error.contains("on the leader's host"), "{error}");
    }
}

#[test]
fn each_error_names_the_line_the_key_and_the_fix() {
    for (old, new, start, fix) in [
        ("max_time", "maxtime", "m.toml:20: partitions.all.q.maxtime: unknown key", "did you mean `max_time`?"),
        ("cluster", "Cluster", "m.toml:1: Cluster: unknown key", "did you mean `cluster`?"),
        ("program", "progam", "m.toml:14: groups.burst.provider.progam: unknown key", "`program`"),
        ("max_time", "node_timeout", "m.toml:20: ", "belongs at the top"),
        ("\"command\"", "\"comand\"", "m.toml:14: groups.burst.provider", "did you mean `command`?"),
        ("\"burst\"]", "\"brust\"]", "m.toml:18: partitions.all.q.groups: there is no group", "`burst`"),
        ("max = 8", "max = 8\nmin = 9", "m.toml:10: groups.burst.min", "raise max"),
        ("max = 8", "nodes = \"n16\"", "m.toml:9: groups.burst.nodes: n16 is also in groups.cpu", "keep it in one"),
        ("n[01-16]", "a,a", "m.toml:5: groups.cpu.nodes: a is listed twice", "remove one"),
        ("n[01-16]", "n[1-", "m.toml:5: groups.cpu.nodes", ""),
        ("cpus = 48\n", "", "m.toml:8: groups.burst.cpus: is missing", "declare it"),
        ("cpus = 48", "cpus = \"48\"", "m.toml:10: groups.burst.cpus", "without quotes"),
        ("cpus = 48", "cpus = -1", "m.toml:10: groups.burst.cpus", "not negative"),
        ("\"192G\"", "192G", "m.toml:11:", "\"quotes\""),
        ("\"192G\"", "“192G”", "m.toml:11:", "typographic quotes"),
        ("cpus = 48", "cpus\u{a0}= 48", "m.toml:10:", "no-break space"),
        ("\"2d\"", "\"2-0\"", "m.toml:20: partitions.all.q.max_time", "\"2d\""),
        ("cpus = 48", "cpus = 48\ncpus = 4", "m.toml:11:", "given twice"),
        ("2027-01-12", "2027-01-02", "m.toml:15: groups.burst.block.end", "check both dates"),
        ("\"head\"", "\"head:99\"", "m.toml:2: controller", "`port`"),
        ("/etc/muster/burst", "burst", "m.toml:14: groups.burst.provider.program", "start it with /"),
        ("cluster = \"lab\"", "ClusterName=lab", "m.toml:1:", "muster import-slurm"),
    ] {
        let error = error(old, new);
        assert!(error.starts_with(start) && error.contains(fix) && !error.contains('\n'), "{new}: {error}");
    }
}

#[test]
fn a_key_without_effect_warns() {
    let warnings =
        parse(&LAB.replace("[groups.cpu]", "[groups.cpu]\nidle_timeout = \"1m\""), "m.toml").unwrap().warnings;
    assert_eq!(warnings, ["m.toml:5: groups.cpu.idle_timeout: has no effect in a group without a provider"]);
}

#[test]
fn a_reclaim_or_a_warning_that_comes_too_late_warns() {
    let warnings = |times: &str| {
        let provider = "kind = 'ec2', launch_template = 'a', market = 'capacity-block', capacity_reservation = 'cr-1'";
        let text = format!(
            "jobs.kill_wait = '2m'\n[groups.g]\nmax = 1\ncpus = 1\nmemory = '1G'\nprovider = {{ {provider} }}\n\
             block = {{ start = 2027-01-05T08:00:00Z, end = 2027-01-06T08:00:00Z{times} }}\n[partitions.p]\ngroups = ['g']\ndefault = true"
        );
        parse(&text, "m.toml").unwrap().warnings.join("\n")
    };
    assert_eq!(warnings("") + &warnings(", reclaim_before = '32m'"), "");
    assert!(warnings(", reclaim_before = '30m'").ends_with("remove this, or write 32m or more"));
    assert!(warnings(", warn_before = '30m'").contains("warn_before: has no effect"));
}

#[test]
fn files_from_windows_give_the_same_cluster_and_one_warning() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("muster.toml");
    let dos = format!("\u{feff}{}", LAB.replace('\n', "\r\n"));
    for bytes in [dos.clone().into_bytes(), dos.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&path, bytes).unwrap();
        let loaded = load(&path).unwrap();
        assert_eq!((loaded.text.as_str(), loaded.warnings.len()), (LAB, 1));
        assert_eq!(loaded.config, Config { key_file: Some(folder.path().join("muster.key")), ..config(LAB) });
    }
}

#[test]
fn an_empty_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(load(file.path()).unwrap_err().message.starts_with("is empty"));
}

#[test]
fn printing_keeps_every_value_and_omits_defaults() {
    let text = format!(
        "{LAB}[web]\n[shares.a]\n[licenses.x]\ncount = 1\n[scheduling]\nweights.age = 3\n[templates.t]\nmem = 5\n"
    );
    let printed = to_toml(&config(&text));
    assert_eq!(config(&printed), config(&text), "{printed}");
    assert!(!printed.contains("port") && printed.contains("weights = { age = 3 }"), "{printed}");
}

#[test]
fn changes_are_listed_by_key() {
    let new = LAB.replace("max = 8", "max = 9").replace("arch = \"aarch64\"\n", "") + "[licenses.x]\ncount = 2\n";
    let expected = [
        "~ groups.burst.max = 9 (was 8)",
        "- groups.burst.arch (was \"aarch64\")",
        "+ [licenses.x]",
        "+ licenses.x.count = 2",
    ];
    assert_eq!(changes(&config(LAB), &config(&new)), expected);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_is_read_or_refused_in_one_line(at in 0..LAB.len(), cut in 0..6usize, junk in "[-\\[\\]{}\"=.,0-9a-zé \n]{0,4}") {
        let text = format!("{}{junk}{}", &LAB[..at], &LAB[LAB.len().min(at + cut)..]);
        match parse(&text, "m.toml") {
            Ok(loaded) => prop_assert_eq!(config(&to_toml(&loaded.config)), loaded.config),
            Err(error) => prop_assert!(error.line.is_some() && !error.to_string().contains('\n'), "{}", error),
        }
    }
}
