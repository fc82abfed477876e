//! Work that goes on over several turns: it is bounded, and comes to the same end, restarts included.

use muster_core::Core;
use muster_core::domain::*;
use muster_core::verbs::*;
use muster_model::{JobId, Span, Uid};

use crate::bench::*;

const CANCELLED: JobState = JobState::Ended(EndState::Cancelled);

fn submit(bench: &mut Bench, dependency: &str, array: Option<&str>, is_held: bool) -> JobId {
    let request = JobRequest {
        dependency: Some(dependency.into()),
        array: array.map(String::from),
        hold: Some(is_held),
        ..asking(Ask { kill_on_invalid_dependency: Some(true), time_limit: minutes(100_000), ..Ask::default() })
    };
    bench.try_submit(1, request).unwrap()
}

fn submit_without_turn(bench: &mut Bench) -> JobId {
    let parts = vec![JobRequest { hold: Some(true), ..JobRequest::default() }];
    let submission = Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: Default::default() };
    bench.core.submit(&user(1), &submission).unwrap().job
}

fn count(bench: &Bench, family: JobId, state: JobState) -> u32 {
    let jobs = bench.core.state().jobs().filter(|job| job.family() == family && bench.core.state_of(job) == state);
    jobs.map(Job::multiplicity).sum()
}

fn run_out(bench: &mut Bench) {
    while let Some(&id) = bench.core.state().index.active.first() {
        bench.exit(id, 0);
    }
}

fn started(bench: &Bench) -> usize {
    bench.notices.iter().filter(|notice| matches!(notice, muster_core::Notice::JobStarted { .. })).count()
}

/// From what has been committed. The nodes call again, and have what they had.
pub fn restart(bench: &mut Bench, site: &str, jobs_per_turn: usize) {
    for effect in bench.core.take_effects() {
        bench.carry_out(effect);
    }
    bench.core = Core::recover(config(site), bench.core.state().records(), Uid::ROOT, bench.core.now());
    bench.core.keep_events();
    bench.core.set_jobs_per_turn(jobs_per_turn);
    for node in bench.core.state().nodes().to_vec() {
        let runs = node.occupants.iter().map(|occupant| bench.job(occupant.job).run_key());
        let hello = Hello {
            incarnation: node.record.incarnation.clone(),
            hardware: node.record.hardware.clone().unwrap(),
            address: None,
            peer_address: None,
            problem: None,
            runs: runs.map(|run| RunReport::new(run, RunPhase::Started)).collect(),
            receipts: Default::default(),
        };
        bench.core.on_hello(node.id, hello);
    }
}

#[test]
fn cancelling_the_middle_of_three_arrays_takes_many_short_turns() {
    let mut bench = Bench::new(FOUR_NODES);
    bench.core.set_jobs_per_turn(10);
    let first = submit(&mut bench, "", Some("1-500"), false);
    let second = submit(&mut bench, &format!("aftercorr:{first}"), Some("1-500"), true);
    let third = submit(&mut bench, &format!("aftercorr:{second}"), Some("1-500"), false);
    run_out(&mut bench);
    bench.longest_turn = 0;
    assert_eq!(bench.control(second, Action::Cancel).changed, 500);
    assert_eq!([second, third].map(|array| count(&bench, array, CANCELLED)), [500, 500]);
    assert!(bench.longest_turn <= 50, "{}", bench.longest_turn);
}

#[test]
fn a_long_cancellation_starts_none_of_its_jobs() {
    let mut bench = Bench::new(FOUR_NODES);
    bench.core.set_jobs_per_turn(3);
    let running = bench.submit(nodes(3, 10));
    let held = submit(&mut bench, "", None, true);
    for _ in 0..30 {
        bench.submit(nodes(2, 10));
    }
    let cleanup = submit(&mut bench, &format!("afterany:{held}"), None, false);
    assert_eq!(bench.control_all(1, JobFilter::default(), Action::Cancel).changed, 33);
    assert_eq!([running, cleanup].map(|job| bench.state(job)), [CANCELLED; 2]);
    assert_eq!(started(&bench), 1);
}

#[test]
fn a_long_cancellation_spares_later_jobs_and_holds_up_no_other_users_dependents() {
    let mut bench = Bench::new(FOUR_NODES);
    bench.core.set_jobs_per_turn(3);
    let target = bench.try_submit(2, JobRequest { hold: Some(true), ..JobRequest::default() }).unwrap();
    let dependent = JobRequest { dependency: Some(format!("afterany:{target}")), ..JobRequest::default() };
    let dependent = bench.try_submit(2, dependent).unwrap();
    let last = (0..60).map(|_| submit(&mut bench, "", None, true)).last().unwrap();
    bench.core.control(&user(1), JobFilter::default(), Action::Cancel, 0);
    bench.core.control(&user(2), naming(whole(target)), Action::Cancel, 0);
    bench.core.advance();
    assert_eq!([dependent, last].map(|job| bench.state(job)), [JobState::Running, JobState::Pending]);
    let later = submit(&mut bench, "", None, true);
    assert_eq!([last, later].map(|job| bench.state(job)), [CANCELLED, JobState::Pending]);
}

#[test]
fn an_update_reaches_each_task_once_although_tasks_start_and_the_controller_restarts() {
    let mut bench = Bench::new(FOUR_NODES);
    let array = bench.try_submit(1, JobRequest { array: Some("1-60".into()), ..asking(nodes(1, 10)) }).unwrap();
    for index in 31..=60 {
        bench.try_control(1, tasks(array, &index.to_string()), Action::Hold { for_owner: true }).unwrap();
    }
    let update = || Action::Update(Box::new(JobUpdate { time_change: Some(-60), ..JobUpdate::default() }));
    bench.core.set_jobs_per_turn(3);
    for turns in [2, 30] {
        bench.core.control(&user(1), naming(whole(array)), update(), 7);
        for _ in 0..turns {
            if let Some(&id) = bench.core.state().index.active.first() {
                bench.end_script(id, 0);
            }
            bench.core.advance();
        }
        restart(&mut bench, FOUR_NODES, 3);
    }
    let unended = bench.core.state().jobs().filter(|job| job.life().ended().is_none());
    assert!(unended.map(|job| job.shape.ask.time_limit).eq([minutes(9); 30]));
}

#[test]
fn a_long_cancellation_goes_on_after_a_restart_and_starts_none_of_its_jobs() {
    let mut bench = Bench::new(FOUR_NODES);
    let mut jobs = vec![submit(&mut bench, "", None, true)];
    for _ in 0..30 {
        let dependency = format!("afterany:{}", jobs[jobs.len() - 1]);
        jobs.push(submit(&mut bench, &dependency, None, false));
    }
    bench.core.set_jobs_per_turn(3);
    let Controlling::Ongoing(id) = bench.core.control(&user(1), JobFilter::default(), Action::Cancel, 7) else {
        panic!("it took one turn");
    };
    let later = submit_without_turn(&mut bench);
    restart(&mut bench, FOUR_NODES, 3);
    assert_eq!(bench.core.control(&user(1), JobFilter::default(), Action::Cancel, 7), Controlling::Ongoing(id));
    bench.settle();
    assert!(jobs.iter().all(|&job| bench.state(job) == CANCELLED));
    assert_eq!((bench.state(later), started(&bench)), (JobState::Pending, 0));
    assert!(bench.core.state().controls.is_empty());
}

#[test]
fn a_resumed_command_undoes_no_later_one_and_keeps_its_refusals() {
    for names_each in [false, true] {
        let mut bench = Bench::new(FOUR_NODES);
        bench.submit(Ask { exclusive: Some(Exclusive::Node), ..nodes(4, 1000) });
        let array = submit(&mut bench, "", Some("1-30"), true);
        let each: Vec<Selector> = (1..=30).map(|index| tasks(array, &index.to_string())).collect();
        let hold = || Action::Hold { for_owner: true };
        bench.control_all(1, JobFilter { jobs: each.clone(), ..JobFilter::default() }, hold());
        let jobs = [vec![whole(JobId(999))], if names_each { each.clone() } else { vec![whole(array)] }].concat();
        let release = |bench: &mut Bench| {
            bench.core.control(&user(1), JobFilter { jobs: jobs.clone(), ..JobFilter::default() }, Action::Release, 7)
        };
        bench.core.set_jobs_per_turn(3);
        release(&mut bench);
        bench.core.control(&user(1), naming(each[0].clone()), hold(), 8);
        restart(&mut bench, FOUR_NODES, 3);
        bench.settle();
        let Controlling::Done(result) = release(&mut bench) else { panic!("it begins again") };
        assert_eq!((result.changed, result.refusals.len()), (30, 1));
        let is_held = |task: &&Selector| bench.core.select_one(task).unwrap().status.gates.hold.is_some();
        assert!(each.iter().filter(is_held).eq(&each[..1]));
    }
}

#[test]
fn top_passes_all_records_of_an_array() {
    let mut bench = Bench::new(FOUR_NODES);
    let array = submit(&mut bench, "", Some("0-2"), true);
    bench.try_control(1, tasks(array, "1"), Action::Hold { for_owner: true }).unwrap();
    let last = submit(&mut bench, "", None, true);
    bench.control(last, Action::Top);
    let place = bench.job(last).status.place;
    assert!(bench.core.state().jobs().all(|job| job.id == last || job.status.place > place));
}

#[test]
fn top_puts_tasks_and_arrays_in_the_order_named() {
    for (commands, expected) in [
        ("B_3", "B_3 A_1 A_2 A_3 B_1 B_2"),
        ("A_3", "A_3 A_1 A_2 B_1 B_2 B_3"),
        ("A_3,B", "A_3 B_1 B_2 B_3 A_1 A_2"),
        ("B,A_3,A_2", "B_1 B_2 B_3 A_3 A_2 A_1"),
        ("B_3 B", "B_1 B_2 B_3 A_1 A_2 A_3"),
        ("B_3 A_2 B_2", "B_2 A_2 B_3 A_1 A_3 B_1"),
    ] {
        let mut bench = Bench::new(FOUR_NODES);
        let all_nodes = || Ask { exclusive: Some(Exclusive::Node), ..nodes(4, 10) };
        bench.submit(all_nodes());
        let [a, b] = [(); 2]
            .map(|()| bench.try_submit(1, JobRequest { array: Some("1-3".into()), ..asking(all_nodes()) }).unwrap());
        let with_ids = |text: &str| text.replace('A', &a.to_string()).replace('B', &b.to_string());
        for command in with_ids(commands).split(' ') {
            let selector = |word: &str| match word.split_once('_') {
                Some((array, index)) => tasks(JobId(array.parse().unwrap()), index),
                None => whole(JobId(word.parse().unwrap())),
            };
            let filter = JobFilter { jobs: command.split(',').map(selector).collect(), ..JobFilter::default() };
            assert_eq!(bench.control_all(1, filter, Action::Top).refusals, []);
        }
        let mut order = Vec::new();
        while let Some(&id) = bench.core.state().index.active.first() {
            order.push(bench.job(id).to_string());
            bench.exit(id, 0);
        }
        assert_eq!(order[1..].join(" "), with_ids(expected), "{commands}");
    }
}

#[test]
fn a_range_is_cancelled_whole_however_its_tasks_interleave() {
    let mut bench = Bench::new(FOUR_NODES);
    let array = submit(&mut bench, "", Some("0-999"), true);
    for first in 0..100 {
        bench.try_control(1, tasks(array, &format!("{first}-999:100")), Action::Hold { for_owner: true }).unwrap();
    }
    assert_eq!(bench.control_all(1, naming(tasks(array, "200-599")), Action::Cancel).refusals, []);
    assert_eq!(count(&bench, array, CANCELLED), 400);
}

#[test]
fn jobs_that_a_limit_stops_hide_no_other_however_many_filters_they_have() {
    let mut bench = Bench::new(&FOUR_NODES.replace("default = true", "default = true, max_jobs_per_user = 1"));
    bench.submit(Ask::default());
    for count in 1..=4200 {
        let exclude = (0..13).map(|bit| if count >> bit & 1 == 1 { "n3" } else { "n4" }).collect::<Vec<_>>().join(",");
        let parts = vec![asking(Ask { exclude: Some(exclude.into()), ..Ask::default() })];
        let submission = Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: Default::default() };
        bench.core.submit(&user(1), &submission).unwrap();
    }
    let others = bench.try_submit(2, JobRequest::default()).unwrap();
    assert_eq!(bench.state(others), JobState::Running);
}

#[test]
fn sets_of_waiting_tasks_interleave_only_so_far() {
    let mut bench = Bench::new(FOUR_NODES);
    let array = submit(&mut bench, "", Some("0-999"), true);
    let mut hold = |indices: String| bench.try_control(1, tasks(array, &indices), Action::Hold { for_owner: true });
    assert_eq!((0..200).filter(|first| hold(format!("{first},{}", 999 - first)).is_ok()).count(), 100);
    assert!(hold("500".into()).is_ok());
}

#[test]
fn a_restore_drops_a_long_requeue() {
    let mut bench = Bench::new(FOUR_NODES);
    let array = submit(&mut bench, "", Some("1-30"), false);
    run_out(&mut bench);
    bench.core.set_jobs_per_turn(3);
    bench.core.control(&user(1), naming(whole(array)), Action::Requeue { hold: false }, 7);
    let requeued = count(&bench, array, JobState::Pending);
    bench.core = Core::recover(config(FOUR_NODES), bench.core.state().records(), Uid::ROOT, bench.core.now());
    bench.core.catch_up_from_backup(bench.core.now());
    bench.core.advance();
    assert!(requeued < 30 && bench.core.state().controls.is_empty());
    assert_eq!(count(&bench, array, JobState::Pending), requeued);
}

#[test]
fn top_takes_many_short_turns_and_moves_only_its_owners_jobs() {
    for turns_to_restart in [0, 5, 1000] {
        let mut bench = Bench::new(FOUR_NODES);
        let held = || JobRequest { hold: Some(true), ..JobRequest::default() };
        let jobs: Vec<JobId> = (0..80).map(|at| bench.try_submit(1 + at % 2, held()).unwrap()).collect();
        let mut own: Vec<JobId> = jobs.iter().copied().step_by(2).collect();
        let others_places =
            |bench: &Bench| jobs[1..].iter().step_by(2).map(|&id| bench.job(id).status.place).collect::<Vec<_>>();
        let before = others_places(&bench);
        let named = [own.remove(35), own.remove(20)];
        bench.core.set_jobs_per_turn(3);
        bench.core.take_changes();
        bench.core.control(
            &user(1),
            JobFilter { jobs: named.map(whole).into(), ..JobFilter::default() },
            Action::Top,
            0,
        );
        for _ in 0..turns_to_restart {
            assert!(bench.core.take_changes().jobs.len() <= 4);
            bench.core.advance();
        }
        restart(&mut bench, FOUR_NODES, 3);
        bench.settle();
        let mut order: Vec<JobId> = jobs.iter().copied().step_by(2).collect();
        order.sort_by_key(|&id| (bench.job(id).status.place, bench.job(id).status.within_place, id));
        assert_eq!(order, [&named[..], &own].concat());
        assert_eq!(others_places(&bench), before);
    }
}

#[test]
fn long_host_lists_are_read_over_several_passes_and_hide_no_job_behind_them() {
    let mut bench = Bench::new(FOUR_NODES);
    bench.submit(Ask { exclusive: Some(Exclusive::Node), ..nodes(1, 100) });
    for count in 5000..5040 {
        let exclude = Some(vec!["n4"; count].join(",").into());
        bench.submit(Ask { exclude, ..nodes(3, 10) });
    }
    let request = JobRequest { hold: Some(true), ..asking(nodes(1, 1)) };
    let last = bench.try_submit(1, request).unwrap();
    bench.core.configure(config(FOUR_NODES));
    bench.core.control(&user(1), naming(whole(last)), Action::Release, 0);
    bench.core.advance();
    assert_eq!(bench.state(last), JobState::Pending);
    bench.settle();
    assert_eq!(bench.state(last), JobState::Running);
}

#[test]
fn a_job_stays_in_memory_until_its_last_dependent_has_been_reviewed() {
    let site = format!("{FOUR_NODES}jobs.keep_ended = \"0s\"");
    let mut bench = Bench::new(&site);
    let target = bench.submit(Ask::default());
    let dependents: Vec<JobId> =
        (0..20).map(|_| submit(&mut bench, &format!("afterok:{target}"), None, true)).collect();
    bench.wait(Span::from_mins(5));
    bench.end_script(target, 0);
    for _ in 0..3 {
        restart(&mut bench, &site, 1);
        bench.core.advance();
    }
    bench.settle();
    assert!(bench.core.state().job(target).is_none());
    assert!(dependents.iter().all(|&id| bench.job(id).is_pending() && bench.job(id).dependency().is_none()));
}

#[test]
fn a_range_that_is_requeued_is_judged_by_its_counterparts_as_they_are_now() {
    let mut bench = Bench::new(FOUR_NODES);
    let first = submit(&mut bench, "", Some("1-2"), true);
    let second = submit(&mut bench, &format!("aftercorr:{first}"), Some("1-2"), false);
    for action in [Action::Cancel, Action::Requeue { hold: false }, Action::Release] {
        bench.control(first, action);
    }
    run_out(&mut bench);
    bench.control(second, Action::Requeue { hold: false });
    assert_eq!(count(&bench, second, JobState::Running), 2);
}

#[test]
fn a_long_update_keeps_its_target_in_memory_and_nobody_elses_jobs() {
    let mut bench = Bench::new(FOUR_NODES);
    let [target, other] = [2, 3].map(|uid| bench.try_submit(uid, JobRequest::default()).unwrap());
    run_out(&mut bench);
    let jobs: Vec<JobId> = (0..20).map(|_| submit(&mut bench, "", None, true)).collect();
    bench.core.set_jobs_per_turn(2);
    let request = JobRequest { dependency: Some(format!("afterok:{target}")), ..JobRequest::default() };
    let filter = JobFilter { jobs: jobs.into_iter().map(whole).collect(), ..JobFilter::default() };
    bench.core.control(&user(1), filter, Action::Update(Box::new(JobUpdate { request, ..JobUpdate::default() })), 0);
    bench.core.set_time(bench.core.now() + Span::from_mins(60));
    bench.core.advance();
    assert_eq!([target, other].map(|id| bench.core.state().job(id).is_some()), [true, false]);
    bench.settle();
    assert_eq!(bench.controlled.map(|result| (result.changed, result.refusals)), Some((20, Vec::new())));
}

#[test]
fn a_singleton_starts_when_the_job_ahead_of_it_is_renamed() {
    let mut bench = Bench::new(FOUR_NODES);
    let [first, second] = ["", "singleton"].map(|dependency| submit(&mut bench, dependency, None, false));
    let labels = Labels { name: Some("other".into()), ..Labels::default() };
    bench.update(1, whole(first), JobRequest { labels, ..JobRequest::default() }).unwrap();
    assert_eq!(bench.state(second), JobState::Running);
}
