//! What jobs are charged, and budgets.

use muster_core::Core;
use muster_core::domain::*;
use muster_core::sched::limits::quota_usage;
use muster_core::state::Consumer;
use muster_core::verbs::{AccountEdit, Action, JobState, UsageOf};
use muster_model::{JobId, Memory, Span, Uid};

use crate::bench::*;

fn site(weights: &str, more: &str) -> String {
    let weights = if weights.is_empty() { String::new() } else { format!(", billing_weights = '{weights}'") };
    format!(
        r#"groups.g = {{ nodes = "g[1-2]", cpus = 4, memory = "8G", gres = [{{ name = "gpu", count = 2 }}, {{ name = "shard", count = 8 }}] }}
        partitions.p = {{ groups = ["g"], default = true{weights} }}
        licenses.matlab = {{ count = 2 }}
        scheduling.half_life = "36500d"
        {more}"#
    )
}

fn ask(cpus: u32, gib: u64, gres: &str) -> Ask {
    Ask {
        cpus_per_task: Some(cpus),
        memory: Some(MemoryNeed::PerNode(Memory(gib << 10))),
        gres: Some(gres.into()).filter(|_| !gres.is_empty()),
        time_limit: minutes(10),
        ..Ask::default()
    }
}

/// Its billing, and the cores that fair share counts.
fn charge(bench: &Bench, id: JobId) -> (u64, f64) {
    let charge = bench.job(id).life().run().unwrap().charge();
    (charge.billing, charge.millicores as f64 / 1000.0)
}

fn used_minutes(bench: &Bench) -> f64 {
    let used = &bench.core.state().consumption[&Consumer::Share("user1".into())];
    (used.core_seconds(bench.core.now(), Span::ZERO) / 60.0).round()
}

fn put_qos(bench: &mut Bench, qos: Qos) {
    bench.edit_accounts(vec![AccountEdit::PutQos(Qos { name: NORMAL_QOS.into(), ..qos })]);
}

fn budget(resource: &str, value: u64) -> Qos {
    Qos {
        limits: vec![Limit { scope: LimitScope::Quota, resource: Limited::named(resource).unwrap(), value }],
        ..Qos::default()
    }
}

#[test]
fn without_weights_a_job_is_charged_for_its_largest_share_of_each_node() {
    for (ask, expected) in [
        (ask(3, 1, ""), (3, 3.0)),
        (ask(1, 6, ""), (1, 3.0)),
        (ask(1, 1, "gpu:2"), (1, 4.0)),
        (ask(1, 1, "shard:3"), (1, 1.5)),
        (Ask { min_nodes: Some(2), ..ask(1, 1, "gpu:1") }, (2, 4.0)),
    ] {
        let mut bench = Bench::new(&site("", ""));
        let job = bench.submit(ask);
        assert_eq!(charge(&bench, job), expected);
    }
}

#[test]
fn weights_are_added_up_as_the_site_says() {
    for (how, expected) in [("sum", (13, 13.5)), ("max", (11, 11.0)), ("max-plus-gres", (13, 13.0))] {
        let mut bench =
            Bench::new(&site("CPU=1,Mem=0.25G,GRES/gpu=8,License/matlab=3", &format!("scheduling.billing = '{how}'")));
        let job = bench.submit(Ask { licenses: Some("matlab".into()), ..ask(2, 2, "gpu:1") });
        assert_eq!(charge(&bench, job), expected, "{how}");
    }
}

#[test]
fn a_run_keeps_its_charge_through_a_reload_and_a_restart_and_the_next_gets_the_new() {
    let mut bench = Bench::new(&site("GRES/gpu=8", ""));
    put_qos(&mut bench, Qos { usage_factor: UsageFactor::new(0.5).unwrap(), ..Qos::default() });
    let job = bench.submit(ask(1, 1, "gpu:1"));
    bench.wait(Span::from_mins(2));
    put_qos(&mut bench, Qos::default());
    bench.reload(&site("GRES/gpu=10", ""));
    bench.wait(Span::from_mins(1));
    let restarted = Core::recover(config(&site("", "")), bench.core.state().records(), Uid::ROOT, bench.core.now());
    assert_eq!(restarted.state().consumption, bench.core.state().consumption);
    bench.control(job, Action::Requeue { hold: false });
    bench.wait(Span::from_mins(1));
    assert_eq!(used_minutes(&bench), 3.0 * 4.0 + 10.0);
}

#[test]
fn an_array_starts_only_the_tasks_that_its_budget_can_see_to_their_end() {
    let mut bench = Bench::new(&site("", ""));
    put_qos(&mut bench, budget("gres/gpu", 25));
    let array = bench.try_submit(1, JobRequest { array: Some("1-4".into()), ..asking(ask(1, 1, "gpu:1")) }).unwrap();
    let running = |bench: &Bench| {
        bench.core.state().jobs().filter(|job| job.life().alive().is_some()).map(|job| job.id).collect::<Vec<_>>()
    };
    assert_eq!((running(&bench).len(), bench.reason(array)), (2, "QOSGrpGRESMinutes"));
    let without_gpus = bench.submit(ask(1, 1, ""));
    bench.exit(without_gpus, 0);
    bench.wait(Span::from_mins(3));
    bench.exit(running(&bench)[0], 0);
    assert_eq!(running(&bench).len(), 2, "what a job did not use is given back");
    bench.wait(Span::from_mins(30));
    assert_eq!((running(&bench).len(), bench.reason(array)), (0, "QOSGrpGRESMinutes"));
    bench.edit_accounts(vec![AccountEdit::ResetUsage(UsageOf::Qos(NORMAL_QOS.into()))]);
    assert_eq!(running(&bench).len(), 1);
}

#[test]
fn the_parts_of_a_job_count_together_and_time_min_gets_what_is_left() {
    let mut bench = Bench::new(&site("", ""));
    put_qos(&mut bench, budget("cpu", 30));
    let het = bench.submit_parts(1, vec![asking(ask(2, 1, "")); 2]).unwrap().job;
    let flexible = bench.submit(Ask { time_min: Some(Span::from_mins(2)), ..ask(4, 1, "") });
    assert_eq!(bench.reason(het), "QOSGrpCPUMinutesLimit");
    assert_eq!(bench.job(flexible).life().run().map(|run| run.limit), minutes(7));
}

#[test]
fn a_budget_comes_back_as_usage_fades_unless_it_never_does() {
    for (no_decay, has_run) in [(false, true), (true, false)] {
        let mut bench = Bench::new(&site("", "jobs.keep_ended = '9d'").replace("36500d", "1h"));
        put_qos(&mut bench, Qos { no_decay, ..budget("cpu", 15) });
        let [_, second] = [(); 2].map(|()| bench.submit(ask(1, 1, "")));
        bench.wait(Span::from_mins(40));
        assert_eq!(bench.state(second), JobState::Pending);
        bench.wait(Span::from_mins(60));
        assert_eq!(bench.job(second).life().run().is_some(), has_run);
    }
}

#[test]
fn where_the_site_asks_jobs_start_on_what_is_left_and_are_stopped_when_it_is_gone() {
    let mut bench = Bench::new(&site("", "accounting.stop_jobs_over_budget = true"));
    put_qos(&mut bench, budget("gres/gpu", 6));
    let jobs = [ask(1, 1, "gpu:1"), ask(1, 1, "gpu:1"), ask(1, 1, "")].map(|ask| bench.submit(ask));
    bench.wait(Span::from_secs(170));
    assert_eq!(jobs.map(|id| bench.state(id)), [JobState::Running; 3]);
    bench.wait(Span::from_secs(30));
    let stopped = JobState::Ended(EndState::Timeout);
    assert_eq!(jobs.map(|id| bench.state(id)), [stopped, stopped, JobState::Running]);
    let next = bench.submit(ask(1, 1, "gpu:1"));
    assert_eq!(bench.reason(next), "QOSGrpGRESMinutes");
    assert!(bench.job(jobs[0]).life().outcome().unwrap().to_string().contains("budget of 6 gres/gpu minutes"));
    assert_eq!(bench.lines.len(), 2);
}

#[test]
fn a_budget_that_has_faded_a_little_does_not_start_jobs_only_to_stop_them() {
    let mut bench = Bench::new(&site("", "accounting.stop_jobs_over_budget = true").replace("36500d", "1d"));
    put_qos(&mut bench, budget("cpu", 1000));
    let long = Ask { time_limit: minutes(9000), ..ask(4, 1, "") };
    let [.., third] = [(); 3].map(|()| bench.submit(long.clone()));
    bench.wait(Span::from_mins(300));
    assert_eq!(bench.reason(third), "QOSGrpCPUMinutesLimit");
    bench.wait(Span::from_mins(50));
    assert_eq!(bench.state(third), JobState::Running);
}

fn spent_minutes(bench: &Bench, account: &str) -> u64 {
    let usage = quota_usage(bench.core.state(), bench.core.now()).remove(&Consumer::Account(account.into()));
    (usage.unwrap_or_default().so_far.cpus + 30_000) / 60_000
}

#[test]
fn an_account_keeps_what_was_spent_below_it_until_that_is_reset() {
    let mut bench = Bench::new(&site("", ""));
    let account = |name: &str, parent: &str| AccountEdit::PutAccount {
        name: name.into(),
        description: String::new(),
        organization: String::new(),
        parent: Some(parent.into()),
    };
    bench.edit_accounts(vec![account("lab", ROOT), account("old", "lab"), account("new", "lab")]);
    let in_account = |name: &str| Ask { account: Some(name.into()), ..ask(1, 1, "") };
    bench.submit(in_account("old"));
    bench.submit(in_account("new"));
    bench.wait(Span::from_mins(11));
    bench.edit_accounts(vec![AccountEdit::DeleteAccount("old".into())]);
    assert_eq!(spent_minutes(&bench, "lab"), 20);
    bench.edit_accounts(vec![AccountEdit::ResetUsage(UsageOf::Account("new".into()))]);
    assert_eq!([ROOT, "lab", "new"].map(|name| spent_minutes(&bench, name)), [10, 10, 0]);

    bench.submit(in_account("new"));
    bench.wait(Span::from_mins(7));
    bench.edit_accounts(vec![AccountEdit::ResetUsage(UsageOf::Account("lab".into()))]);
    assert_eq!((spent_minutes(&bench, "lab"), used_minutes(&bench)), (0, 0.0));
    bench.wait(Span::from_mins(7));
    assert_eq!((spent_minutes(&bench, "lab"), used_minutes(&bench)), (3, 3.0));
}
