//! Edits of the file against `scontrol update`, and nodes that come and go.

use muster_conf::PartitionState;
use muster_core::Core;
use muster_core::domain::*;
use muster_core::verbs::{Change, JobState, NodeAction, NodeUpdate, ReservationUpdate};
use muster_model::{Span, Uid};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::bench::*;

const SITE: &str = r#"
    groups.a = { nodes = "a[1-2]", cpus = 4, memory = "8G", weight = 5, features = ["old"] }
    groups.b = { nodes = "b[1-2]", cpus = 4, memory = "8G" }
    partitions.p = { groups = ["a"], default = true, max_time = "1h" }
    partitions.q = { groups = ["a", "b"] }
    licenses.matlab = { count = 2 }
"#;

fn restart(bench: &mut Bench, text: &str) {
    bench.core = Core::recover(config(text), bench.core.state().records(), Uid::ROOT, bench.core.now());
}

/// The two ways in which an edited file comes into force.
const WAYS: [fn(&mut Bench, &str); 2] = [Bench::reload, restart];

fn update(bench: &mut Bench, change: Change, name: &str, edits: PartitionEdits) {
    bench.core.update_partition(&user(0), change, name, edits).unwrap();
}

fn partition<'a>(bench: &'a Bench, name: &str) -> &'a Partition {
    bench.core.state().partition(name).unwrap()
}

fn members(bench: &Bench, name: &str) -> String {
    muster_model::hostlist::compress_sorted(
        partition(bench, name).nodes.iter().map(|&id| bench.core.state().node(id).name()),
    )
}

fn node<'a>(bench: &'a Bench, name: &str) -> &'a Node {
    bench.core.state().node_named(name).unwrap()
}

#[test]
fn each_setting_of_a_partition_goes_to_the_later_change() {
    let edits = PartitionEdits {
        state: Some(PartitionState::Down),
        hidden: Some(true),
        max_time: minutes(45),
        default_time: minutes(10),
        max_nodes: Some(3),
        min_nodes: Some(2),
        tier: Some(7),
        priority_factor: Some(7),
        allow_groups: Some(vec!["x".into()]),
        allow_accounts: Some(vec!["x".into()]),
        ..PartitionEdits::default()
    };
    for take_on in WAYS {
        for (key, left) in [
            ("state = 'drain'", PartitionEdits { state: None, ..edits.clone() }),
            ("hidden = true", PartitionEdits { hidden: None, ..edits.clone() }),
            ("max_time = '2h'", PartitionEdits { max_time: None, ..edits.clone() }),
            ("max_time = '5m'", PartitionEdits { max_time: None, default_time: None, ..edits.clone() }),
            ("default_time = '5m'", PartitionEdits { default_time: None, ..edits.clone() }),
            ("default_time = '2h'", PartitionEdits { default_time: None, max_time: None, ..edits.clone() }),
            ("max_nodes = 4", PartitionEdits { max_nodes: None, ..edits.clone() }),
            ("max_nodes = 1", PartitionEdits { max_nodes: None, min_nodes: None, ..edits.clone() }),
            ("min_nodes = 1", PartitionEdits { min_nodes: None, ..edits.clone() }),
            ("min_nodes = 4", PartitionEdits { min_nodes: None, max_nodes: None, ..edits.clone() }),
            ("tier = 2", PartitionEdits { tier: None, ..edits.clone() }),
            ("priority_factor = 2", PartitionEdits { priority_factor: None, ..edits.clone() }),
            ("allow_groups = ['y']", PartitionEdits { allow_groups: None, ..edits.clone() }),
            ("allow_accounts = ['y']", PartitionEdits { allow_accounts: None, ..edits.clone() }),
            ("exclusive = true", edits.clone()),
        ] {
            let mut bench = Bench::new(SITE);
            update(&mut bench, Change::Update, "q", edits.clone());
            let edited = SITE.replace(r#"["a", "b"]"#, &format!(r#"["a", "b"], {key}"#));
            take_on(&mut bench, &edited);
            assert_eq!(partition(&bench, "q").config, left.over(config(&edited).partitions["q"].clone()), "{key}");
            assert_eq!(bench.core.state().site.partitions["q"], left, "{key}");
        }
    }
}

#[test]
fn an_update_after_an_edit_wins_until_it_says_what_the_file_says() {
    let mut bench = Bench::new(SITE);
    let edited = SITE.replace("1h", "2h");
    bench.reload(&edited);
    update(&mut bench, Change::Update, "p", PartitionEdits { max_time: minutes(45), ..Default::default() });
    for take_on in WAYS {
        take_on(&mut bench, &edited);
        assert_eq!(Some(partition(&bench, "p").config.max_time), minutes(45));
    }
    let nodes = bench.core.nodes_in("a[1-2]").ok();
    update(&mut bench, Change::Update, "p", PartitionEdits { max_time: minutes(120), nodes, ..Default::default() });
    assert!(bench.core.state().site.partitions.is_empty());
}

#[test]
fn there_is_one_default_partition_after_the_file_names_another() {
    for take_on in WAYS {
        let mut bench = Bench::new(SITE);
        update(&mut bench, Change::Create, "made", PartitionEdits { default: Some(true), ..Default::default() });
        take_on(&mut bench, &SITE.replace("default = true,", "").replace(r#""b"] }"#, r#""b"], default = true }"#));
        assert_eq!(["p", "q", "made"].map(|name| partition(&bench, name).config.default), [false, true, false]);
    }
}

#[test]
fn the_files_default_partition_returns_when_the_one_that_replaced_it_goes() {
    let as_default = || PartitionEdits { default: Some(true), ..Default::default() };
    for take_on in WAYS {
        let mut bench = Bench::new(SITE);
        update(&mut bench, Change::Update, "q", as_default());
        take_on(&mut bench, SITE);
        assert!(!partition(&bench, "p").config.default);
        take_on(&mut bench, &SITE.replace("partitions.q", "partitions.renamed"));
        assert!(partition(&bench, "p").config.default);
    }
    let mut bench = Bench::new(SITE);
    update(&mut bench, Change::Create, "made", as_default());
    update(&mut bench, Change::Delete, "made", PartitionEdits::default());
    assert!(partition(&bench, "p").config.default);
}

#[test]
fn a_partition_that_the_file_adds_or_removes_starts_afresh() {
    for take_on in WAYS {
        let mut bench = Bench::new(SITE);
        update(&mut bench, Change::Create, "made", PartitionEdits { tier: Some(7), ..Default::default() });
        update(&mut bench, Change::Update, "q", PartitionEdits { tier: Some(7), ..Default::default() });
        take_on(&mut bench, &SITE.replace("partitions.q", "partitions.made"));
        assert_eq!((partition(&bench, "made").config.tier, members(&bench, "made")), (1, "a[1-2],b[1-2]".into()));
        take_on(&mut bench, SITE);
        assert_eq!(partition(&bench, "q").config.tier, 1);
        assert!(bench.core.state().partition("made").is_none());
    }
}

#[test]
fn a_list_of_nodes_follows_the_file() {
    for take_on in WAYS {
        for (edited, expected) in [
            (SITE.replace("a[1-2]", "a[1-3]"), "a[1,3]"),
            (SITE.replace("a[1-2]", "a2").replace("b[1-2]", "a1,b[1-2]"), ""),
            (SITE.replace(r#"["a"]"#, r#"["b"]"#), "b[1-2]"),
            (SITE.replace("groups.a", "groups.c").replace(r#"["a""#, r#"["c""#), "a1"),
        ] {
            let mut bench = Bench::new(SITE);
            let nodes = bench.core.nodes_in("a1").ok();
            update(&mut bench, Change::Update, "p", PartitionEdits { nodes, ..Default::default() });
            take_on(&mut bench, &edited);
            assert_eq!(members(&bench, "p"), expected, "{edited}");
        }
    }
}

#[test]
fn weights_features_and_licences_go_to_the_later_change() {
    for take_on in WAYS {
        for (edited, expected) in [
            (SITE.to_owned(), (9, "set", 1)),
            (SITE.replace("weight = 5", "weight = 6"), (6, "set", 1)),
            (SITE.replace("old", "new"), (9, "new", 1)),
            (SITE.replace("count = 2", "count = 3"), (9, "set", 3)),
            (SITE.replace("a[1-2]", "a2").replace("b[1-2]", "a1,b[1-2]"), (1, "", 1)),
        ] {
            let mut bench = Bench::new(SITE);
            let set =
                NodeUpdate { nodes: "a1".into(), weight: Some(9), features: Some("set".into()), ..Default::default() };
            bench.core.update_nodes(&user(0), &set).unwrap();
            bench.core.set_license_total(&user(0), "matlab", 1).unwrap();
            take_on(&mut bench, &edited);
            let offer = &node(&bench, "a1").offer;
            let licenses = bench.core.state().license_total("matlab").unwrap();
            assert_eq!((offer.weight, &*offer.features.join(","), licenses), expected, "{edited}");
        }
    }
}

#[test]
fn overrides_in_a_store_that_kept_no_earlier_file_stay() {
    let mut bench = Bench::new(SITE);
    update(&mut bench, Change::Update, "p", PartitionEdits { max_time: minutes(45), ..Default::default() });
    let mut records = bench.core.state().records();
    for record in &mut records {
        if let muster_core::Record::Site(site) = record {
            site.last_configured = None;
        }
    }
    bench.core = Core::recover(config(SITE), records, Uid::ROOT, bench.core.now());
    assert_eq!(Some(partition(&bench, "p").config.max_time), minutes(45));
    restart(&mut bench, &SITE.replace("1h", "2h"));
    assert_eq!(Some(partition(&bench, "p").config.max_time), minutes(120));
}

#[test]
fn a_drain_in_the_file_follows_the_node_and_outlasts_its_sickness() {
    let drained = SITE.replace("weight = 5", "weight = 5, drain = 'repairs'");
    let mut bench = Bench::new(SITE);
    let sick = node(&bench, "a1").id;
    bench.core.on_health(sick, Some("no mount"));
    bench.reload(&drained);
    bench.core.on_health(sick, None);
    assert!(!node(&bench, "a1").in_service());

    let resume = NodeUpdate { nodes: "a2".into(), action: Some(NodeAction::Resume), ..Default::default() };
    bench.core.update_nodes(&user(0), &resume).unwrap();
    restart(&mut bench, &drained.replace("a[1-2]", "a2,b1").replace("\"b[1-2]", "\"a1,b2"));
    assert_eq!(["a1", "a2", "b1", "b2"].map(|name| node(&bench, name).in_service()), [true, true, false, true]);
}

const OPEN: &str = r#"
    groups.first = { open = true }
    groups.named = { nodes = "head", cpus = 4, memory = "8G" }
    partitions.p = { groups = ["first"], default = true }
"#;

fn join(bench: &mut Bench, name: &str) {
    bench.enrol(name).unwrap();
    bench.boot(node(bench, name).id);
}

#[test]
fn joined_nodes_and_their_jobs_follow_the_open_group() {
    for take_on in WAYS {
        let mut bench = Bench::new(OPEN);
        join(&mut bench, "j1");
        let job = bench.submit(nodes(1, 5));
        take_on(&mut bench, &OPEN.replace("first", "second"));
        assert_eq!((members(&bench, "p"), bench.state(job)), ("j1".into(), JobState::Running));
        assert_eq!(&*bench.core.state().group_of(node(&bench, "j1")).record.name, "second");

        take_on(&mut bench, &OPEN.replace("open = true", "nodes = 'other'"));
        assert_eq!(members(&bench, "p"), "other");
        take_on(&mut bench, OPEN);
        assert_eq!(members(&bench, "p"), "j1");
    }
}

#[test]
fn only_an_unused_joined_node_is_deleted_and_it_can_join_again() {
    let mut bench = Bench::new(OPEN);
    for name in ["j1", "j2", "j3"] {
        join(&mut bench, name);
    }
    bench.submit(Ask { nodelist: Some("j1".into()), ..nodes(1, 5) });
    let reservation = ReservationUpdate {
        name: "r".into(),
        start: Some(START + Span::from_days(1)),
        duration: Some(Span::from_mins(5)),
        nodes: Some("j2".into()),
        users: Some("root".into()),
        ..Default::default()
    };
    bench.core.update_reservation(&user(0), Change::Create, &reservation).unwrap();
    for (uid, list, cause) in [
        (1, "j3", "denied"),
        (0, "j3,j1", "j1 has jobs"),
        (0, "j2", "reservation r"),
        (0, "head", "groups.named"),
        (0, "j4", "no node"),
    ] {
        let refusal = bench.core.delete_nodes(&user(uid), list).unwrap_err();
        assert!(refusal.message.contains(cause), "{refusal}");
    }
    assert_eq!(members(&bench, "p"), "j[1-3]");

    bench.core.delete_nodes(&user(0), "j3").unwrap();
    assert_eq!(members(&bench, "p"), "j[1-2]");
    restart(&mut bench, OPEN);
    assert!(bench.core.state().node_named("j3").is_none());
    join(&mut bench, "j3");
    assert_eq!(members(&bench, "p"), "j[1-3]");
}

#[test]
fn contiguous_nodes_are_neighbours_by_name_whenever_they_came() {
    let mut bench = Bench::new(OPEN);
    for name in ["j10", "j1", "j9", "j2", "j3"] {
        join(&mut bench, name);
    }
    bench.core.delete_nodes(&user(0), "j3").unwrap();
    let contiguous = |without: &str| Ask { contiguous: Some(true), exclude: Some(without.into()), ..nodes(3, 5) };
    bench.try_submit(1, JobRequest { ask: contiguous("j2"), ..Default::default() }).unwrap_err();
    let job = bench.submit(contiguous("j1"));
    assert_eq!(bench.hosts(job), "j[10,9,2]");
}

/// A partition's tier, a node's weight and a licence's count.
fn site_with([tier, weight, count]: [u32; 3]) -> String {
    SITE.replace("default = true", &format!("default = true, tier = {tier}"))
        .replace("weight = 5", &format!("weight = {weight}"))
        .replace("count = 2", &format!("count = {count}"))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_last_change_is_always_in_force(changes in proptest::collection::vec((0..3usize, 1..4u32, 0..3usize), 1..20)) {
        let mut in_file = [1; 3];
        let mut expected = in_file;
        let mut bench = Bench::new(&site_with(in_file));
        for (setting, value, way) in changes {
            if let Some(take_on) = WAYS.get(way) {
                if in_file[setting] != value {
                    expected[setting] = value;
                }
                in_file[setting] = value;
                take_on(&mut bench, &site_with(in_file));
            } else {
                expected[setting] = value;
                let weight = NodeUpdate { nodes: "a1".into(), weight: Some(value), ..Default::default() };
                match setting {
                    0 => update(&mut bench, Change::Update, "p", PartitionEdits { tier: Some(value), ..Default::default() }),
                    1 => bench.core.update_nodes(&user(0), &weight).unwrap(),
                    _ => bench.core.set_license_total(&user(0), "matlab", value).unwrap(),
                }
            }
            let licenses = bench.core.state().license_total("matlab").unwrap();
            prop_assert_eq!([partition(&bench, "p").config.tier, node(&bench, "a1").offer.weight, licenses], expected);
        }
    }
}
