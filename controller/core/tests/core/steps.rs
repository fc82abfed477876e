//! What a job's running steps hold.

use std::collections::BTreeSet;

use muster_core::RefusalKind;
use muster_core::domain::*;
use muster_core::verbs::*;
use muster_model::StepId;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::bench::*;

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Each deed starts a step of so many tasks, in one part or two, or ends one on one of its nodes.
    #[test]
    fn a_step_starts_if_cores_are_free_and_shares_none(deeds in prop::collection::vec((0..4u32, 0..3u32, any::<Index>()), 1..60)) {
        let mut bench = Bench::new(FOUR_NODES);
        let job = bench.submit(Ask { exclusive: Some(Exclusive::Node), ..nodes(3, 10) });
        let key = bench.job(job).run_key();
        for (launcher_key, (tasks, more, pick)) in (1..).zip(deeds) {
            let run = bench.job(job).life().run().unwrap();
            let steps = run.steps.iter().filter(|(id, _)| **id != StepId::BATCH);
            let parts: Vec<(StepId, StepAllocation)> = steps
                .flat_map(|(&id, step)| step.allocations.iter().filter(|own| !own.done).map(move |own| (id, own.clone())))
                .collect();
            let held: Vec<(NodeId, u32)> =
                parts.iter().flat_map(|(_, own)| own.cores.iter().map(|core| (own.node, core))).collect();
            prop_assert_eq!(held.iter().collect::<BTreeSet<_>>().len(), held.len());
            prop_assert_eq!(&run.steps, &run.steps.iter().map(|(&id, step)| (id, step.clone())).collect());
            let free = run.totals().cpus - held.len() as u64;
            bench.core.take_changes();
            if tasks > 0 {
                let part = |tasks| StepRequest { job, tasks: Some(tasks), exact: true, ..StepRequest::default() };
                let request: Vec<StepRequest> = [tasks, more].into_iter().filter(|&tasks| tasks > 0).map(part).collect();
                let launcher = Launcher { host: None, port: 1, key: launcher_key, submit_line: "".into() };
                let made = bench.core.create_step(&user(1), &request, &launcher);
                match &made {
                    Ok(made) => {
                        let step = &bench.job(job).life().run().unwrap().steps[&made[0].1];
                        let of_part = |part| step.allocations.iter().filter(|own| own.part == part).map(|own| own.tasks).sum::<u32>();
                        prop_assert_eq!([0, 1].map(of_part), [tasks, more]);
                        prop_assert!(step.allocations.is_sorted_by(|a, b| a.node < b.node));
                    }
                    Err(refusal) => {
                        prop_assert_eq!(refusal.kind, RefusalKind::Busy);
                        prop_assert!(u64::from(tasks) > free || more > 0 && !held.is_empty());
                    }
                }
                prop_assert_eq!(bench.core.create_step(&user(1), &request, &launcher), made);
            } else if !parts.is_empty() {
                let (step, own) = pick.get(&parts);
                let ended_steps = vec![(*step, StepResult::default())];
                bench.core.on_report(own.node, &RunReport { ended_steps, ..RunReport::new(key, RunPhase::Started) });
            }
            prop_assert!(bench.core.take_changes().jobs.is_empty(), "the job's row is written again");
        }
    }
}
