//! `scontrol listpids` and `pidinfo`: which of this node's processes belong to which job.

use muster_model::{StepId, hostlist};
use muster_proto::pb;
use muster_slurm::{Failure, Result};
use tonic::Code;

use super::Session;
use crate::moment;
use crate::output::{self, Out};
use crate::view::job::Job;
use crate::view::{pages, processes, select};

/// A job, and its steps on the nodes that were asked.
type Found = (Job, Vec<pb::StepProcesses>);

pub fn list(session: &Session, words: &[String]) -> Result {
    let (job, node) = match words {
        [] => ("*", None),
        [job] => (job.as_str(), None),
        [job, node] => (job.as_str(), Some(node.as_str())),
        _ => return Err(Failure::new("listpids takes a job or step, and a node")),
    };
    let selector = (job != "*").then(|| select::job(job)).transpose()?;
    let step =
        if job.ends_with(".extern") { Some(StepId::SESSIONS.0) } else { selector.as_ref().and_then(|job| job.step) };
    let nodes = node.map_or_else(|| own_nodes(session), select::nodes)?;
    let mut rows = Vec::new();
    for (job, steps) in find(session, selector.as_ref(), &nodes)? {
        for found in steps.iter().filter(|found| step.is_none_or(|step| step == found.step)) {
            for process in &found.processes {
                let [local, rank] =
                    [process.local_rank, process.rank].map(|rank| rank.map_or("-".into(), |rank| rank.to_string()));
                rows.push(format!(
                    "{:<8} {:<8} {:<8} {local:<7} {rank:<8}",
                    process.pid,
                    job.info.id,
                    StepId(found.step)
                ));
            }
        }
    }
    if rows.is_empty() {
        let whose = if selector.is_some() { format!(" of {job}") } else { String::new() };
        let known = session.controller()?.cluster()?.nodes;
        return Err(Failure::new(
            match known.iter().any(|known| Some(known.name.as_str()) == node) || node.is_none() {
                true => format!("No job steps{whose} exist on {nodes}"),
                false => format!("Invalid node name specified: {nodes}"),
            },
        ));
    }
    let mut out = Out::default();
    out.line("PID      JOBID    STEPID   LOCALID GLOBALID");
    rows.iter().for_each(|row| out.line(row.trim_end()));
    Ok(())
}

pub fn describe(session: &Session, words: &[String]) -> Result {
    let pid: Option<u32> = words.first().filter(|_| words.len() == 1).and_then(|word| word.parse().ok());
    let pid = pid.ok_or_else(|| Failure::new("pidinfo takes one process id"))?;
    for (job, steps) in find(session, None, &own_nodes(session)?)? {
        if let Some(step) = steps.iter().find(|step| step.processes.iter().any(|process| process.pid == pid)) {
            let end = job.info.end_time;
            output::say(format_args!(
                "Slurm JobId={}.{} ends at {}",
                job.info.id,
                StepId(step.step),
                if end > 0 { moment::in_full(end) } else { "Unknown".into() }
            ));
            let left = if end > 0 { format!("{} seconds", (end - moment::now()).max(0)) } else { "UNLIMITED".into() };
            output::say(format_args!("Job remaining time is {left}"));
            return Ok(());
        }
    }
    Err(Failure::new(format!("process {pid} is in no job on this node that you may see")))
}

/// Without a selector, other people's jobs are left out for whoever may not look into them.
fn find(session: &Session, selector: Option<&pb::JobSelector>, nodes: &str) -> Result<Vec<Found>> {
    let controller = session.controller()?;
    let jobs = selector.map(|selector| pb::JobSelector { step: None, ..selector.clone() }).into_iter().collect();
    let states = [pb::JobState::Running, pb::JobState::Suspended, pb::JobState::Completing].map(i32::from).into();
    let filter = pb::JobFilter { jobs, states, nodes: nodes.into(), ..Default::default() };
    let mut found = Vec::new();
    for job in pages::list(controller, &pb::ListJobsRequest { filter: Some(filter), ..Default::default() })? {
        let pages = match processes::list(controller, job.info.id, nodes) {
            Err(status) if status.code() == Code::PermissionDenied && selector.is_none() => continue,
            pages => pages?,
        };
        found.push((job, pages.into_iter().flat_map(|page| page.steps).collect()));
    }
    Ok(found)
}

/// The one that has this host's name, or else all whose agents run on a host of that name.
fn own_nodes(session: &Session) -> Result<String> {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let short = host.split('.').next().unwrap_or_default();
    let nodes = session.controller()?.cluster()?.nodes;
    if let Some(node) = nodes.iter().find(|node| node.name == host || node.name == short) {
        return Ok(node.name.clone());
    }
    match hostlist::compress(nodes.iter().filter(|node| node.host_name == host).map(|node| &node.name)) {
        none if none.is_empty() => {
            Err(Failure::new(format!("{host} is not a node; run this on one, or use scontrol listpids JOB NODE")))
        }
        nodes => Ok(nodes),
    }
}
