//! A list of job ids means what its items do.

use std::collections::BTreeSet;

use muster_core::domain::*;
use muster_core::verbs::*;
use muster_model::JobId;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::bench::*;

fn selector() -> impl Strategy<Value = Selector> {
    (1..14u32, 0..3, 0..9u32, 0..4u32).prop_map(|(id, kind, first, more)| match kind {
        0 => whole(JobId(id)),
        1 => tasks(JobId(id), &format!("{first}-{}", first + more)),
        _ => Selector { offset: Some(more), ..whole(JobId(id)) },
    })
}

/// A plain job, a heterogeneous one, and two arrays whose tasks have records of their own or share them.
fn mixed_jobs() -> Bench {
    let mut bench = Bench::new(FOUR_NODES);
    let held = JobRequest { hold: Some(true), ..JobRequest::default() };
    bench.try_submit(1, held.clone()).unwrap();
    let parts = vec![held.clone(); 2];
    let submission = Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: Default::default() };
    bench.core.submit(&user(1), &submission).unwrap();
    for _ in 0..2 {
        let array = bench.try_submit(1, JobRequest { array: Some("0-9".into()), ..held.clone() }).unwrap();
        for indices in ["1", "3-4", "8"] {
            bench.try_control(1, tasks(array, indices), Action::Cancel).unwrap();
        }
    }
    bench
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_selection_matches_what_any_of_its_selectors_does(selectors in prop::collection::vec(selector(), 1..8)) {
        let bench = mixed_jobs();
        let state = bench.core.state();
        let selection = Selection::of(&selectors);
        let is_meant = |job: &&Job| selectors.iter().any(|selector| selector.matches(job));
        let expected: BTreeSet<JobId> = state.jobs().filter(is_meant).map(|job| job.id).collect();
        let matches = |id: &JobId| state.job(*id).is_some_and(|job| selection.matches(job));
        prop_assert_eq!(&state.jobs().map(|job| job.id).filter(matches).collect::<BTreeSet<_>>(), &expected);
        prop_assert_eq!(&bench.core.candidates(&selection).into_iter().filter(matches).collect::<BTreeSet<_>>(), &expected);
    }
}
