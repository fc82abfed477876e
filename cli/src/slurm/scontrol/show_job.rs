//! `scontrol show job` and `scontrol show step`.

use muster_frontend::json::documents::{Jobs, Steps};
use muster_frontend::json::queue;
use muster_model::{TimeLimit, clock, hostlist};
use muster_proto::pb;
use muster_proto::pb::job_request::Memory;
use muster_slurm::job::MailTypes;
use muster_slurm::{Failure, Result, state};

use super::Session;
use super::record::{Record, also, or, put};
use crate::moment::{show, show_or};
use crate::output::Out;
use crate::view::job::{Job, Stream, exit_text, tidy_hosts};
use crate::view::step_selection::StepSelection;
use crate::view::{NULL, node, or_null, pages, select, size, tres};

fn fetch(session: &Session, selectors: &[pb::JobSelector], steps: bool) -> Result<Vec<Job>> {
    let jobs = selectors.iter().map(|selector| pb::JobSelector { step: None, ..selector.clone() }).collect();
    let request = pb::ListJobsRequest {
        filter: Some(pb::JobFilter { jobs, ..Default::default() }),
        steps,
        details: session.details || session.notation.is_some(),
        skip_hidden: false,
    };
    match session.controller().and_then(|controller| pages::list(controller, &request)) {
        Ok(jobs) if jobs.is_empty() && !selectors.is_empty() => Err(Failure::new("Invalid job id specified")),
        result => result,
    }
    .map_err(|failure| failure.of_call("slurm_load_jobs error"))
}

pub fn jobs(session: &Session, list: Option<&str>) -> Result {
    let jobs = fetch(session, &select::jobs(list.unwrap_or_default())?, false)?;
    let mut out = Out::default();
    if let Some(notation) = session.notation {
        let cluster = session.controller()?.cluster_name()?;
        notation.print(cluster, Jobs::of(jobs.iter().map(|job| queue::job(job, cluster, notation.version))));
    } else if jobs.is_empty() {
        out.line("No jobs in the system");
    } else {
        for job in &jobs {
            record(job, session.details).print(session, &mut out);
        }
    }
    Ok(())
}

fn record(job: &Job, details: bool) -> Record {
    let mut record = Record::default();
    identity(&mut record, job, details);
    times(&mut record, job);
    resources(&mut record, job);
    files(&mut record, job);
    extras(&mut record, job);
    record
}

fn identity(r: &mut Record, job: &Job, details: bool) {
    let info = &job.info;
    let request = job.request();
    let array = info.array.as_ref().map(|array| {
        let throttle = also("ArrayTaskThrottle", or(Some(array.throttle).filter(|&most| most > 0), ""));
        format!(" ArrayJobId={} ArrayTaskId={}{throttle}", array.id, or(array.index, &job.waiting_indices()))
    });
    let het = info.het.map(|het| format!(" HetJobId={} HetJobOffset={}", het.leader, het.offset));
    put!(r, "JobId={}{}{} JobName={}", info.id, or(array, ""), or(het, ""), job.name());
    r.optional("HetJobIdSet", or(job.het_ids(), ""));
    put!(r, "UserId={}({}) GroupId={}({}) MCS_label=N/A", job.user(), job.spec.uid, job.group(), job.spec.gid);
    let account = or_null(request.account());
    let qos = or_null(request.qos());
    let wckey = also("WCKey", request.wckey());
    put!(r, "Priority={} Nice={} Account={account} QOS={qos}{wckey}", info.priority, request.nice());
    put!(
        r,
        "JobState={} Reason={} Dependency={}",
        state::name(job.state()),
        job.reason().replace(' ', "_"),
        or_null(&info.dependency)
    );
    let requeue = u8::from(request.requeue());
    let batch = u8::from(job.is_batch());
    put!(
        r,
        "Requeue={requeue} Restarts={} BatchFlag={batch} Reboot=0 ExitCode={}",
        info.restarts,
        exit_text(info.exit)
    );
    if details {
        put!(r, "DerivedExitCode={}", exit_text(job.run().and_then(|run| run.derived_exit)));
    }
}

fn times(r: &mut Record, job: &Job) {
    let info = &job.info;
    let request = job.request();
    let time_min = or(request.time_min.map(clock::long), "N/A");
    put!(
        r,
        "RunTime={} TimeLimit={} TimeMin={time_min}",
        clock::long(info.elapsed),
        clock::long_limit(job.time_limit())
    );
    put!(r, "SubmitTime={} EligibleTime={}", show(info.submit_time), show(info.eligible_time));
    put!(r, "AccrueTime={}", show(info.eligible_time));
    put!(
        r,
        "StartTime={} EndTime={} Deadline={}",
        show(info.start_time),
        show(info.end_time),
        show_or(request.deadline(), "N/A")
    );
    let suspended = job.run().map_or(0, |run| run.suspend_time);
    put!(
        r,
        "SuspendTime={} SecsPreSuspend={}",
        show_or(suspended, "None"),
        if suspended == 0 { 0 } else { info.elapsed }
    );
}

fn resources(r: &mut Record, job: &Job) {
    let info = &job.info;
    let request = job.request();
    put!(r, "Partition={} AllocNode:Sid={}:{}", job.partition(), request.submit_host(), info.submit_session);
    put!(
        r,
        "ReqNodeList={} ExcNodeList={}",
        or_null(&tidy_hosts(request.nodelist())),
        or_null(&tidy_hosts(request.exclude()))
    );
    put!(r, "NodeList={}{}", job.nodes(), also("SchedNodeList", &info.planned_nodes));
    r.optional("FailedNode", job.failed_nodes());
    r.optional("BatchHost", job.run().map_or("", |run| &run.batch_host));
    let most = or(request.max_nodes.filter(|_| job.run().is_none()).map(|most| format!("-{most}")), "");
    let pb::Tres { nodes, cpus, .. } = job.tres();
    let shape = format!("0:0:{}:*", or(request.cores_per_socket, "*"));
    put!(
        r,
        "NumNodes={nodes}{most} NumCPUs={cpus} NumTasks={} CPUs/Task={} ReqB:S:C:T={shape}",
        job.tasks(),
        job.cpus_per_task()
    );
    put!(r, "ReqTRES={}", tres::text(&job.spec.requested));
    put!(r, "AllocTRES={}", or(job.allocated().map(tres::text), NULL));
    let sockets = or(request.sockets_per_node, "*");
    let per_socket = or(request.tasks_per_socket, "*");
    put!(r, "Socks/Node={sockets} NtasksPerN:B:S:C={}:0:{per_socket}:* CoreSpec=*", request.tasks_per_node());
    let shares = job.run().map_or(&[][..], |run| &run.shares);
    for alike in shares.chunk_by(|a, b| (&a.cores, a.memory, &a.gres) == (&b.cores, b.memory, &b.gres)) {
        let share = &alike[0];
        let nodes = hostlist::compress(alike.iter().map(|share| &share.node));
        put!(r, "  Nodes={nodes} CPU_IDs={} Mem={} GRES={}", node::ranges(&share.cores), share.memory, share.gres);
    }
    let unit = if matches!(request.memory, Some(Memory::MemoryPerCpu(_))) { "CPU" } else { "Node" };
    let memory = size::mib(job.min_memory());
    let disk = size::mib(request.tmp_disk());
    put!(r, "MinCPUsNode={} MinMemory{unit}={memory} MinTmpDiskNode={disk}", job.min_cpus_per_node());
    put!(r, "Features={}{} DelayBoot=00:00:00", or_null(request.constraint()), also("Prefer", request.prefer()));
    r.optional("Reservation", request.reservation());
    let contiguous = u8::from(request.contiguous());
    put!(
        r,
        "OverSubscribe={} Contiguous={contiguous} Licenses={} Network=(null)",
        job.sharing(),
        or_null(request.licenses())
    );
}

fn files(r: &mut Record, job: &Job) {
    let request = job.request();
    put!(r, "Command={}", or_null(request.command()));
    put!(r, "WorkDir={}", request.work_dir());
    r.optional("AdminComment", request.admin_comment());
    r.optional("SystemComment", &job.info.detail);
    r.optional("Comment", request.comment());
    for (key, stream) in [("StdErr", Stream::Error), ("StdIn", Stream::Input), ("StdOut", Stream::Output)] {
        r.optional(key, or(job.path(stream), ""));
    }
}

fn extras(r: &mut Record, job: &Job) {
    let request = job.request();
    if let Some(count) = request.switches {
        put!(r, "Switches={count}@{}", clock::long(request.switch_wait()));
    }
    if let Some(size) = request.segment {
        let flag = |key: &str, is_set: bool| also(key, if is_set { "Yes" } else { "" });
        let spread = flag("SpreadSegments", request.spread_segments());
        put!(r, "SegmentSize={size}{spread}{}", flag("ConsolidateSegments", request.consolidate_segments()));
    }
    r.optional("CpusPerTres", or(job.cpus_per_tres(), ""));
    r.optional("MemPerTres", or(job.memory_per_tres(), ""));
    r.optional("TresPerJob", or(job.tres_per_job(), ""));
    r.optional("TresPerNode", or(job.tres_per_node(), ""));
    r.optional("TresPerTask", or(job.tres_per_task(), ""));
    if let Ok(types) = MailTypes::parse(request.mail_type())
        && !types.is_none()
    {
        let events = types.expanded();
        put!(r, "MailUser={} MailType={events}", request.mail_user.as_deref().unwrap_or(job.user()));
    }
    if let Some(times) = &request.cron_times {
        put!(r, "CronJob=Yes CrontabSpec=\"{times}\"");
    }
    r.optional("Container", job.images());
    r.optional("ContainerName", request.container_name());
    r.optional("Arch", request.arch());
    r.optional("ShareId", request.share());
    r.optional("Template", request.template());
    r.optional("Retries", or(request.retries, ""));
    match job.info.acquisition.as_deref() {
        Some(pb::Acquisition { mode, held, needed, held_nodes, last_error, next_try }) => {
            let next_try = show_or(*next_try, "N/A");
            put!(
                r,
                "Acquire={mode} NodesHeld={held} NodesNeeded={needed} HeldNodeList={} NextTry={next_try}",
                or_null(held_nodes)
            );
            r.optional("ProviderError", last_error);
        }
        None => r.optional("Acquire", request.acquire()),
    }
    r.optional("SubmitLine", request.submit_line());
}

pub fn steps(session: &Session, list: Option<&str>) -> Result {
    let selectors = select::jobs(list.unwrap_or_default())?;
    let jobs = fetch(session, &selectors, true)?;
    let selection = StepSelection::of(&selectors);
    let steps: Vec<_> = jobs.iter().flat_map(|job| selection.steps_of(job).map(move |step| (job, step))).collect();
    if let Some(notation) = session.notation {
        notation.print(
            session.controller()?.cluster_name()?,
            Steps::of(steps.iter().map(|(job, step)| queue::step(job, step))),
        );
        return Ok(());
    }
    let mut out = Out::default();
    match list {
        Some(list) if steps.is_empty() => return Err(Failure::new(format!("Job step {list} not found"))),
        None if steps.is_empty() => out.line("No job steps in the system"),
        _ => {}
    }
    for (job, step) in steps {
        let limit = clock::long_limit(TimeLimit::from_secs(step.time_limit));
        let used = step.allocated.clone().unwrap_or_default();
        let mut r = Record::default();
        put!(
            r,
            "StepId={} UserId={} StartTime={} TimeLimit={limit}",
            job.step_label(step),
            job.spec.uid,
            show(step.start_time)
        );
        put!(r, "State={} Partition={} NodeList={}", state::name(step.state()), job.partition(), step.nodes);
        put!(r, "Nodes={} CPUs={} Tasks={} Name={} Network=(null)", used.nodes, used.cpus, step.tasks, step.name);
        put!(r, "TRES={}", tres::sorted(&used, false));
        r.optional("SubmitLine", &step.submit_line);
        r.print(session, &mut out);
    }
    Ok(())
}
