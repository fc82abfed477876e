//! Replays of generated workloads, checked against a plain model of the policies and against what they promise.

use muster_conf::Policy;
use muster_model::{Span, Timestamp};
use muster_proto::pb;

use super::{Failures, Replay, Site, Workload, replay, swf};
use crate::dice::Dice;

const START: i64 = 1_000_000;

#[derive(Clone, Copy)]
struct Job {
    at: i64,
    width: u32,
    runs: i64,
    limit: i64,
    user: u64,
}

fn workload(jobs: &[Job]) -> Workload {
    let mut workload = Workload::default();
    for job in jobs {
        let request =
            pb::JobRequest { tasks: Some(job.width), time_limit: Some(job.limit as u64), ..Default::default() };
        workload.add(
            Timestamp::from_secs(START + job.at),
            Span::from_secs(job.runs as u64),
            &format!("u{}", job.user),
            request,
        );
    }
    workload
}

fn site(text: &str) -> Site {
    let config = muster_conf::parse(&format!("cluster = 'c'\ncontroller = 'head'\n{text}"), "test").unwrap().config;
    Site::new(config, None, None).unwrap()
}

fn run(site: &Site, jobs: &[Job]) -> Replay {
    replay(site, &workload(jobs), &|| {}).unwrap()
}

/// A busy machine of 32 cores, whose users each have a usual length of job and ask for too much time.
fn generated(seed: u64, count: usize) -> Vec<Job> {
    let mut dice = Dice::new(seed);
    let mut at = 0;
    let job = |_| {
        at += 1 + dice.below(2400) as i64;
        let user = dice.below(9);
        let runs = 1 + dice.below(100 << user) as i64;
        let limit = (runs as u64 + dice.below(4 * runs as u64 + 3600)).next_multiple_of(600) as i64;
        Job { at, width: 1 << dice.below(6), runs, limit, user }
    };
    (0..count).map(job).collect()
}

/// Each job's start under a policy as the literature defines it, worked out with no part of the core.
fn textbook_starts(jobs: &[Job], mut free: u32, policy: Policy) -> Vec<i64> {
    let mut starts = vec![0; jobs.len()];
    let mut queue = Vec::new();
    let mut running = Vec::<usize>::new();
    let mut next = 0;
    while let Some(now) =
        running.iter().map(|&id| starts[id] + jobs[id].runs).chain(jobs.get(next).map(|job| job.at)).min()
    {
        free += running.extract_if(.., |id| starts[*id] + jobs[*id].runs == now).map(|id| jobs[id].width).sum::<u32>();
        while jobs.get(next).is_some_and(|job| job.at == now) {
            queue.push(next);
            next += 1;
        }
        while let Some(&id) = queue.first().filter(|&&id| jobs[id].width <= free) {
            (starts[id], free) = (now, free - jobs[id].width);
            running.push(queue.remove(0));
        }
        let Some(&head) = queue.first().filter(|_| policy != Policy::Fcfs) else { continue };
        let due = |id: usize| starts[id] + jobs[id].limit;
        let free_at =
            |time: i64| free + running.iter().filter(|&&id| due(id) <= time).map(|&id| jobs[id].width).sum::<u32>();
        let shadow = running.iter().map(|&id| due(id)).filter(|&time| free_at(time) >= jobs[head].width).min().unwrap();
        let mut spare = free_at(shadow) - jobs[head].width;
        let mut rest = queue[1..].to_vec();
        rest.sort_by_key(|&id| if policy == Policy::EasySjbf { jobs[id].limit } else { 0 });
        for id in rest {
            let width = jobs[id].width;
            let outlasts = now + jobs[id].limit > shadow;
            if width <= free && (!outlasts || width <= spare) {
                (starts[id], free, spare) = (now, free - width, spare - if outlasts { width } else { 0 });
                running.push(id);
                queue.retain(|&waiting| waiting != id);
            }
        }
    }
    starts
}

#[test]
fn the_classic_policies_start_each_job_when_the_textbook_does() {
    for (seed, policy) in (1..).zip([Policy::Fcfs, Policy::Easy, Policy::EasySjbf]) {
        let jobs = generated(seed, 400);
        let mut executions = run(&Site::pool(32).with_policy(policy), &jobs).executions;
        executions.sort_by_key(|job| job.submitted);
        let starts: Vec<i64> = executions.iter().map(|job| job.started.secs() - START).collect();
        assert_eq!(starts, textbook_starts(&jobs, 32, policy), "{policy:?}");
    }
}

#[test]
fn responsive_cuts_the_slowdown_of_easy_by_a_fifth() {
    let jobs = generated(4, 1500);
    let [easy, responsive] =
        [Policy::Easy, Policy::Responsive].map(|policy| run(&Site::pool(32).with_policy(policy), &jobs).figures());
    assert!(responsive.mean_bounded_slowdown < 0.8 * easy.mean_bounded_slowdown, "{responsive:?} {easy:?}");
    assert!(responsive.mean_wait <= easy.mean_wait, "{responsive:?} {easy:?}");
}

#[test]
fn responsive_does_not_starve_a_long_wide_job_among_endless_short_ones() {
    let short = (0..1500).map(|count| Job { at: count * 290, width: 2, runs: 600, limit: 600, user: 1 });
    let jobs: Vec<_> = short.chain([Job { at: 1, width: 4, runs: 86_400, limit: 86_400, user: 2 }]).collect();
    let executions = run(&Site::pool(4).with_policy(Policy::Responsive), &jobs).executions;
    let wide = executions.iter().find(|job| job.cpus == 4).unwrap();
    assert!(wide.wait() <= 2.0 * 86_400.0 + 600.0, "{wide:?}");
}

const TWO_SHARES: &str = "[groups.g]\nnodes = 'n[1-3]'\ncpus = 4\n[partitions.p]\ngroups = ['g']\ndefault = true\n\
    [shares.u1]\nweight = 2\n[shares.u2]\nweight = 1\n";

#[test]
fn shares_with_full_queues_get_core_hours_by_their_weights() {
    let mut dice = Dice::new(5);
    let job = |count: u64| Job {
        at: 0,
        width: dice.between(1, 2),
        runs: dice.between(600, 3600).into(),
        limit: 3600,
        user: 1 + count / 600,
    };
    let jobs: Vec<_> = (0..1200).map(job).collect();
    let executions = run(&site(TWO_SHARES), &jobs).executions;
    let first_empty = executions.iter().filter(|job| &*job.share == "u1").map(|job| job.started).max().unwrap();
    let used = |share: &str| -> f64 {
        let own = executions.iter().filter(|job| &*job.share == share);
        own.map(|job| job.cpus as f64 * (job.ended.min(first_empty) - job.started).secs_f64()).sum()
    };
    assert!((used("u1") / used("u2") / 2.0 - 1.0).abs() < 0.05, "{} to {}", used("u1"), used("u2"));
}

#[test]
fn a_newcomer_does_not_wait_behind_ten_thousand_jobs_of_another_share() {
    let flood = std::iter::repeat_n(Job { at: 0, width: 4, runs: 600, limit: 600, user: 1 }, 10_000);
    let jobs: Vec<_> = flood.chain([Job { at: 1000, width: 4, runs: 600, limit: 600, user: 3 }]).collect();
    let figures = run(&site(TWO_SHARES).with_policy(Policy::Easy), &jobs).figures();
    assert_eq!((figures.jobs, figures.shares[1].max_wait), (10_001, 200.0));
}

#[test]
fn launched_nodes_are_charged_from_launch_to_release() {
    let elastic = site(
        "[groups.burst]\nmax = 4\ncpus = 2\nmemory = '4G'\nidle_timeout = '10m'\nprovider = { kind = 'local', boot_time = '5m' }\n\
         [partitions.p]\ngroups = ['burst']\ndefault = true\n",
    );
    let too_wide = Job { at: 0, width: 9, runs: 60, limit: 60, user: 1 };
    let figures = run(&elastic, &[Job { at: 0, width: 4, runs: 2700, limit: 3600, user: 1 }, too_wide]).figures();
    assert_eq!((figures.jobs, figures.refused, figures.max_wait), (1, 1, 300.0));
    assert_eq!((figures.launched_node_hours, figures.utilisation), (2.0, 0.75));
}

#[test]
fn a_job_that_the_provider_can_never_serve_backs_off_and_the_replay_ends() {
    let short = site(
        "[groups.burst]\nmax = 4\ncpus = 2\nmemory = '4G'\nprovider = { kind = 'local', capacity = 1 }\n\
         [partitions.p]\ngroups = ['burst']\ndefault = true\n",
    );
    let figures = run(&short, &[Job { at: 0, width: 4, runs: 60, limit: 60, user: 1 }]).figures();
    assert_eq!((figures.jobs, figures.never_started), (0, 1));
}

#[test]
fn swf_is_cleaned_by_the_published_rules() {
    let record = |submit, run, allocated, requested, limit| {
        format!("1 {submit} 0 {run} {allocated} -1 -1 {requested} {limit} -1 1 7 1 -1 -1 -1 -1 -1\r\n")
    };
    let kept = [record(0, 500, 2, -1, 100), record(0, 50, 2, 3, 100)];
    let dropped = [
        record(0, 0, 1, 1, 9),
        record(0, 9, 9, 1, 9),
        record(0, 9, 1, 9, 9),
        record(0, 9, 1, 1, -1),
        record(-1, 9, 1, 1, 9),
    ];
    let text = format!("; MaxProcs: 8\r\n\r\n{}{}", kept.concat(), dropped.concat());
    let trace = swf::read(text.as_bytes(), None).unwrap();
    assert_eq!((trace.cpus, trace.workload.dropped), (Some(8), 5));
    let executions = replay(&Site::pool(8), &trace.workload, &|| {}).unwrap().executions;
    assert_eq!(executions.iter().map(|job| (job.cpus, job.length())).collect::<Vec<_>>(), [(3, 50.0), (2, 100.0)]);
    assert_eq!(
        swf::read(&b";\n1 2 x\n"[..], None).err().unwrap().0,
        "line 2: x is not a number; a comment starts with ;"
    );
}

#[test]
fn a_user_of_gpus_and_a_user_of_cores_get_equal_dominant_shares() {
    const HOURS: i64 = 48;
    let site = site(
        r#"groups.g = { nodes = "g[1-4]", cpus = 16, memory = "64G", gres = [{ name = "gpu", count = 4 }] }
        partitions.p = { groups = ["g"], default = true }
        scheduling.order = "shares""#,
    );
    let mut dice = Dice::new(5);
    let mut workload = Workload::default();
    // Each GPU comes with three cores, so the two compete for cores.
    for (user, cpus, gres) in [("cores", 4, None), ("gpus", 3, Some("gpu:1"))].repeat(2000) {
        let request = pb::JobRequest {
            cpus_per_task: Some(cpus),
            gres: gres.map(String::from),
            memory: Some(pb::job_request::Memory::MemoryPerNode(1024)),
            time_limit: Some(3600),
            ..Default::default()
        };
        workload.add(Timestamp::from_secs(START), Span::from_secs(600 + dice.below(3000)), user, request);
    }
    let end = Timestamp::from_secs(START + HOURS * 3600);
    let mut shares = [0.0; 2];
    for job in replay(&site, &workload, &|| {}).unwrap().executions.iter().filter(|job| job.started < end) {
        let part_of_time = (job.ended.min(end) - job.started).secs_f64() / (HOURS * 3600) as f64;
        shares[usize::from(&*job.share == "gpus")] += part_of_time * (job.cpus as f64 / 64.0).max(job.gpus / 16.0);
    }
    let [of_cores, of_gpus] = shares;
    println!("dominant shares: {of_cores:.4} of the cores, and {of_gpus:.4} of the GPUs");
    assert!(of_cores > 0.45 && (of_cores / of_gpus - 1.0).abs() < 0.05, "{of_cores} and {of_gpus}");
}

const EIGHT_NODES: &str = r#"
    groups.g = { nodes = "n[1-8]", cpus = 1 }
    partitions.p = { groups = ["g"], default = true }
    topology.nodes = { odd = "n[1,3,5,7]", even = "n[2,4,6,8]" }
"#;
const DAY: i64 = 86_400;

/// A job on four of eight nodes, which each fail once in two days.
fn on_failing_nodes(days: i64, checkpoint_interval: Option<Span>, seed: u64) -> Replay {
    let failures = Failures { mtbf: Span::from_days(2), repair_time: Span::from_mins(10), seed };
    let mut workload = workload(&[Job { at: 0, width: 4, runs: days * DAY, limit: days * DAY + 60, user: 0 }]);
    workload.checkpoint_interval = checkpoint_interval;
    replay(&site(EIGHT_NODES).with_failures(Some(failures)), &workload, &|| {}).unwrap()
}

#[test]
fn a_failure_loses_the_work_since_the_last_checkpoint() {
    let figures = on_failing_nodes(100, Some(Span::from_mins(60)), 0).figures();
    let (failures, restarts) = (figures.node_failures as f64, figures.restarts_of_gangs as f64);
    let days = figures.makespan / DAY as f64;
    assert!(
        (0.9..1.1).contains(&(failures / (4.0 * days))) && (0.4..0.6).contains(&(restarts / failures)),
        "{figures:?}"
    );
    assert!((0.4..0.6).contains(&(figures.lost_node_hours / 4.0 / restarts)), "{figures:?}");
    let waited = figures.mean_wait_after_failure * restarts;
    assert!((figures.mean_wait - waited).abs() < 1.0, "{figures:?}");
    assert!(
        (figures.makespan - waited - figures.lost_node_hours * 900.0 - 100.0 * DAY as f64).abs() < 1.0,
        "{figures:?}"
    );
    assert!((figures.useful_share - 50.0 / days).abs() < 1e-9, "{figures:?}");
}

#[test]
fn a_seed_gives_the_same_failures_and_another_gives_others() {
    let [one, again, other] = [1, 1, 2].map(|seed| on_failing_nodes(10, Some(Span::from_mins(60)), seed).executions);
    assert!(one == again && one != other);
}

#[test]
fn a_job_that_can_never_get_between_two_failures_is_given_up() {
    let figures = on_failing_nodes(100, None, 0).figures();
    assert_eq!((figures.jobs, figures.unfinished, figures.never_started), (0, 1, 0));
}

#[test]
fn switches_are_counted_where_the_scheduler_is_not_told_of_them() {
    let job = [Job { at: 0, width: 4, runs: 10, limit: 60, user: 0 }];
    let spans = |site: Site| Some(run(&site, &job).figures()).map(|f| (f.mean_switches, f.mean_excess_switches));
    assert_eq!(spans(site(EIGHT_NODES)), Some((Some(1.0), Some(0.0))));
    assert_eq!(spans(site(EIGHT_NODES).ignoring_topology()), Some((Some(2.0), Some(1.0))));
}
