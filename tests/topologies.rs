//! What `musterd` makes of machines that hwloc is told to imagine.

use std::process::Command;

/// Each core's threads, socket and NUMA node.
fn cores(machine: &str, within: Option<&str>) -> Vec<(Vec<u32>, u32, u32)> {
    #[derive(serde::Deserialize)]
    struct Core {
        threads: Vec<u32>,
        socket: u32,
        numa: u32,
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_musterd"));
    command.arg("--print-hardware").args(within.map(|list| format!("--within={list}"))).env("HWLOC_SYNTHETIC", machine);
    let mut printed: serde_json::Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    let cores: Vec<Core> = serde_json::from_value(printed["cores"].take()).unwrap();
    cores.into_iter().map(|core| (core.threads, core.socket, core.numa)).collect()
}

#[test]
fn siblings_numbered_side_by_side() {
    let expected = [(vec![0, 1], 0, 0), (vec![2, 3], 0, 0), (vec![4, 5], 1, 1), (vec![6, 7], 1, 1)];
    assert_eq!(cores("pack:2 [numa] core:2 pu:2", None), expected);
}

#[test]
fn siblings_numbered_far_apart() {
    let expected = [(vec![0, 4], 0, 0), (vec![1, 5], 0, 0), (vec![2, 6], 1, 1), (vec![3, 7], 1, 1)];
    assert_eq!(cores("pack:2 [numa] core:2 pu:2(indexes=0,4,1,5,2,6,3,7)", None), expected);
}

#[test]
fn four_threads_to_a_core() {
    assert_eq!(cores("pack:1 core:2 pu:4", None), [(vec![0, 1, 2, 3], 0, 0), (vec![4, 5, 6, 7], 0, 0)]);
}

#[test]
fn no_smt_and_two_numa_nodes_in_a_socket() {
    let expected = [(vec![0], 0, 0), (vec![1], 0, 0), (vec![2], 0, 1), (vec![3], 0, 1)];
    assert_eq!(cores("pack:1 group:2 [numa] core:2 pu:1", None), expected);
}

#[test]
fn offline_cores_leave_gaps_in_the_numbers() {
    assert_eq!(cores("pack:1 core:3 pu:1(indexes=0,2,5)", None), [(vec![0], 0, 0), (vec![2], 0, 0), (vec![5], 0, 0)]);
}

#[test]
fn threads_outside_the_agents_own_set_are_not_offered() {
    assert_eq!(cores("pack:2 [numa] core:2 pu:2", Some("3-5")), [(vec![3], 0, 0), (vec![4, 5], 1, 1)]);
}
