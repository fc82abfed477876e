//! Options that say how a step's tasks run.

use muster_model::limits::MAX_HET_PARTS;
use muster_model::signal;

use super::values::{self, invalid, program, text};
use super::{JobOptions, RUN};
use crate::shared::getopt::{Opt, set};

type Row = Opt<JobOptions>;

pub const TASKS: &[Row] = &[
    Row::works("--jobid=ID", "run as a step of this job", |o, v| set(&mut o.job_id, values::job_id(v)?))
        .env("SLURM_JOBID SLURM_JOB_ID")
        .only(RUN),
    Row::works("--het-group, --pack-group=LIST", "run in these parts of a heterogeneous job", |o, v| {
        set(&mut o.het_groups, values::number_list("het-group", v, MAX_HET_PARTS as u32)?)
    })
    .only(RUN),
    Row::works("-r, --relative=N", "start at the job's Nth node", |o, v| {
        set(&mut o.relative, values::number("relative", v)?)
    })
    .only(RUN),
    Row::works("--exact", "take only the cores that the tasks need", |o, _| set(&mut o.exact, true))
        .env("SLURM_EXACT")
        .only(RUN),
    Row::works("--whole", "take all of the job's cores on the step's nodes", |o, _| set(&mut o.exact, false)).only(RUN),
    Row::works("--overlap", "share cores with the job's other steps", |o, _| set(&mut o.overlap, true))
        .env("SLURM_OVERLAP")
        .only(RUN),
    Row::works("--external-launcher", "a step for an MPI launcher's own daemons", |o, _| {
        set(&mut o.external_launcher, true)
    })
    .env("SLURM_EXTERNAL_LAUNCHER")
    .only(RUN),
    Row::works("--multi-prog", "PROGRAM is a file that gives each rank its command", |o, _| {
        set(&mut o.multi_prog, true)
    })
    .only(RUN),
    Row::works("--mpi=TYPE", "none, pmi2, pmix, or list", |o, v| text(&mut o.mpi, v)).env("SLURM_MPI_TYPE").only(RUN),
    Row::works(
        "--cpu-bind, --cpu_bind=[verbose,]TYPE",
        "none, cores, sockets, ldoms, map_cpu:LIST or mask_cpu:LIST",
        |o, v| text(&mut o.cpu_bind, v),
    )
    .env("SLURM_CPU_BIND")
    .only(RUN),
    Row::works("--mem-bind, --mem_bind=[verbose,]TYPE", "none, local, map_mem:LIST or mask_mem:LIST", |o, v| {
        text(&mut o.mem_bind, v)
    })
    .env("*_MEM_BIND"),
    Row::works(
        "--gpu-bind=[verbose,]TYPE",
        "none, closest, per_task:N, single:N, map_gpu:LIST or mask_gpu:LIST",
        |o, v| text(&mut o.gpu_bind, v),
    )
    .env("*_GPU_BIND"),
    Row::works("--tres-bind=gres/gpu:TYPE", "as --gpu-bind", |o, v| {
        let binding = v.strip_prefix("gres/gpu:").filter(|binding| !binding.contains('+'));
        text(&mut o.gpu_bind, binding.ok_or_else(|| invalid("tres-bind", "only gres/gpu can be bound"))?)
    })
    .env("*_TRES_BIND"),
    Row::works("-l, --label", "start each line of output with its task's rank", |o, _| set(&mut o.label, true))
        .env("SLURM_LABELIO")
        .only(RUN),
    Row::works("-u, --unbuffered", "pass output on without waiting for whole lines", |o, _| {
        set(&mut o.unbuffered, true)
    })
    .env("SLURM_UNBUFFEREDIO")
    .only(RUN),
    Row::works("--pty", "give task 0 a terminal", |o, _| set(&mut o.pty, true)).only(RUN),
    Row::works("-K, --kill-on-bad-exit[=0|1]", "end the step when a task fails", |o, v| {
        set(&mut o.kill_on_bad_exit, values::switch("kill-on-bad-exit", v)?)
    })
    .env("SLURM_KILL_BAD_EXIT")
    .only(RUN),
    Row::works("-W, --wait=SECONDS", "end the step this long after its first task ends", |o, v| {
        set(&mut o.wait_after_first, Some(values::seconds("wait", v)?).filter(|wait| !wait.is_zero()))
    })
    .env("SLURM_WAIT")
    .only(RUN),
    Row::works("-E, --preserve-env", "keep the job's SLURM_NTASKS and SLURM_JOB_NUM_NODES", |o, _| {
        set(&mut o.preserve_env, true)
    })
    .only(RUN),
    Row::works("-X, --disable-status", "pass Ctrl-C straight to the tasks", |o, _| set(&mut o.disable_status, true))
        .env("SLURM_DISABLE_STATUS")
        .only(RUN),
    Row::works("--quit-on-interrupt", "end the step at the first Ctrl-C", |o, _| set(&mut o.quit_on_interrupt, true))
        .only(RUN),
    Row::works("--ignore-signals=LIST", "do not pass these signals on to the tasks", |o, v| {
        let signals = v.split(',').map(|name| signal::parse(name).map_err(|cause| invalid("ignore-signals", cause)));
        set(&mut o.ignored_signals, signals.collect::<Result<Vec<_>, _>>()?)
    })
    .only(RUN),
    Row::works("--task-prolog=PROGRAM", "run before each task", |o, v| program(&mut o.task_prolog, v))
        .env("SLURM_TASK_PROLOG")
        .only(RUN),
    Row::works("--task-epilog=PROGRAM", "run after each task", |o, v| program(&mut o.task_epilog, v))
        .env("SLURM_TASK_EPILOG")
        .only(RUN),
    Row::works("--prolog=PROGRAM", "run on this host before the step", |o, v| program(&mut o.prolog, v))
        .env("SLURM_PROLOG")
        .only(RUN),
    Row::works("--epilog=PROGRAM", "run on this host after the step", |o, v| program(&mut o.epilog, v))
        .env("SLURM_EPILOG")
        .only(RUN),
];
