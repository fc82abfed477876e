//! What the site's programs on the controller are told of a job, under Slurm's names.

use muster_core::Core;
use muster_core::domain::{ExitStatus, Job, Member};
use muster_model::JobId;
use muster_proto::pb;

pub type Variables = Vec<(&'static str, String)>;

/// `id` is the job's own, or its array's where it stands for all of that.
pub fn of_job(core: &Core, job: &Job, id: JobId) -> Variables {
    let state = core.state();
    let owner = &job.shape.owner;
    let mut variables = vec![
        ("SLURM_CLUSTER_NAME", state.config.cluster.clone()),
        ("SLURM_JOB_ID", id.to_string()),
        ("SLURM_JOBID", id.to_string()),
        ("SLURM_JOB_NAME", job.name().into()),
        ("SLURM_JOB_STATE", state_name(core, job).into()),
        ("SLURM_JOB_USER", owner.name.to_string()),
        ("SLURM_JOB_UID", owner.uid.to_string()),
        ("SLURM_JOB_GID", owner.gid.to_string()),
    ];
    let run = job.life().run();
    let optional = [
        ("SLURM_JOB_PARTITION", run.map(|run| &run.partition).or(job.shape.ask.partition.as_ref())),
        ("SLURM_JOB_ACCOUNT", job.shape.ask.account.as_ref()),
        ("SLURM_JOB_QOS", job.shape.ask.qos.as_ref()),
        ("SLURM_JOB_COMMENT", job.labels.comment.as_ref()),
        ("SLURM_JOB_WORK_DIR", job.labels.work_dir.as_ref()),
    ];
    variables.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?.to_string()))));
    if let Some(run) = run {
        variables.push(("SLURM_JOB_NODELIST", state.hostlist(run.all_nodes())));
    }
    if let Some(array) = job.array().and_then(|array| state.array(array)) {
        variables.extend([
            ("SLURM_ARRAY_JOB_ID", array.id.to_string()),
            ("SLURM_ARRAY_TASK_COUNT", array.count.to_string()),
            ("SLURM_ARRAY_TASK_MIN", array.first.to_string()),
            ("SLURM_ARRAY_TASK_MAX", array.last.to_string()),
            ("SLURM_ARRAY_TASK_STEP", array.step.to_string()),
        ]);
    }
    if let Member::Task { index, .. } = job.status.member {
        variables.push(("SLURM_ARRAY_TASK_ID", index.to_string()));
    }
    variables
}

pub fn of_exit(ExitStatus { code, signal }: ExitStatus) -> Variables {
    vec![("SLURM_JOB_EXIT_CODE", wait_status(code, signal)), ("SLURM_JOB_EXIT_CODE2", format!("{code}:{signal}"))]
}

/// For the controller's prolog or, if the attempt has ended, its epilog.
pub fn of_attempt(core: &Core, job: &Job) -> Variables {
    let mut variables = of_job(core, job, job.id);
    variables.push(("SLURM_JOB_RESTART_COUNT", job.status.attempt.0.to_string()));
    if let Member::Part { leader, .. } = job.status.member {
        variables.push(("SLURM_HET_JOB_ID", leader.to_string()));
        variables.push(("SLURM_HET_JOB_OFFSET", (job.id.0 - leader.0).to_string()));
    }
    let Some(run) = job.life().run() else { return variables };
    variables.push(("SLURM_JOB_NUM_NODES", run.allocations.len().to_string()));
    match job.life().ended() {
        None => variables.push(("SLURM_SCRIPT_CONTEXT", "prolog_slurmctld".into())),
        Some(outcome) => {
            variables.push(("SLURM_SCRIPT_CONTEXT", "epilog_slurmctld".into()));
            variables.push(("SLURM_JOB_DERIVED_EC", wait_status(run.derived_exit.code, run.derived_exit.signal)));
            variables.extend(of_exit(outcome.exit));
        }
    }
    variables
}

pub fn state_name(core: &Core, job: &Job) -> &'static str {
    let state = pb::JobState::try_from(muster_wire::jobs::state(core.state_of(job))).unwrap_or_default();
    state.as_str_name().trim_start_matches("JOB_STATE_")
}

fn wait_status(code: u32, signal: u32) -> String {
    (code << 8 | signal).to_string()
}
