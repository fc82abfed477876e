//! Options that say whose a job is, when it may run, and how the command behaves.

use muster_model::signal;

use super::values::{self, invalid, text};
use super::{ALLOC, BATCH, JobOptions, RUN, context};
use crate::shared::getopt::{Opt, help, satisfied, set, usage, version};
use crate::shared::output;

type Row = Opt<JobOptions>;

pub const JOB: &[Row] = &[
    Row::works("-J, --job-name=NAME", "name of the job or step", |o, v| text(&mut o.request.name, v)).env("*_JOB_NAME"),
    Row::works("-p, --partition=NAMES", "run in whichever of these can start it first", |o, v| {
        text(&mut o.request.partition, v)
    })
    .env("*_PARTITION"),
    Row::works("-A, --account=NAME", "account to charge", |o, v| text(&mut o.request.account, v)).env("*_ACCOUNT"),
    Row::works("-q, --qos=NAME", "quality of service", |o, v| text(&mut o.request.qos, v)).env("*_QOS"),
    Row::works("--reservation=NAME", "run in a reservation", |o, v| text(&mut o.request.reservation, v))
        .env("*_RESERVATION"),
    Row::works("--share-id=NAME", "count the job against this share", |o, v| text(&mut o.request.share, v))
        .env("*_SHARE_ID")
        .own(),
    Row::works("--template=NAME", "take defaults from this template of the configuration", |o, v| {
        text(&mut o.request.template, v)
    })
    .env("*_TEMPLATE")
    .own(),
    Row::works("--comment=TEXT", "a note kept with the job", |o, v| text(&mut o.request.comment, v)),
    Row::works("--wckey=KEY", "a label kept with the job, for accounting", |o, v| text(&mut o.request.wckey, v))
        .env("*_WCKEY"),
    Row::works("-M, --clusters, --cluster=NAME", "must be this cluster, or all", |o, v| text(&mut o.clusters, v))
        .env("+SLURM_CLUSTERS SBATCH_CLUSTERS SALLOC_CLUSTERS"),
    Row::works("-t, --time=TIME", "time limit: minutes, hours:minutes:seconds or days-hours", |o, v| {
        set(&mut o.request.time_limit, values::time_limit("time", v)?)
    })
    .env("*_TIMELIMIT"),
    Row::works("--time-min=TIME", "accept a limit as low as this to start sooner", |o, v| {
        set(&mut o.request.time_min, Some(values::time_limit("time-min", v)?).filter(|&seconds| seconds > 0))
    }),
    Row::works("-b, --begin=WHEN", "do not start before this time", |o, v| {
        set(&mut o.request.begin, values::time("begin", v)?)
    }),
    Row::works("--deadline=WHEN", "drop the job if it cannot end by this time", |o, v| {
        set(&mut o.request.deadline, values::time("deadline", v)?)
    }),
    Row::works("-d, --dependency=LIST", "wait for other jobs: afterok:12,afterany:13 or singleton", |o, v| {
        text(&mut o.request.dependency, v)
    })
    .env("SLURM_DEPENDENCY"),
    Row::works("--kill-on-invalid-dep=yes|no", "cancel the job if its dependency can never be met", |o, v| {
        set(&mut o.request.kill_on_invalid_dependency, values::switch("kill-on-invalid-dep", v)?)
    })
    .only(BATCH),
    Row::works("-a, --array=INDICES", "a job array: 0-99, 1,5,9, 0-15:4, with %N for at most N at once", |o, v| {
        text(&mut o.request.array, v)
    })
    .env("SBATCH_ARRAY_INX")
    .only(BATCH),
    Row::works("-H, --hold", "stay pending until released", |o, _| set(&mut o.request.hold, true)),
    Row::works("--nice[=N]", "lower the priority by N (100)", |o, v| {
        let nice = if v.is_empty() { Ok(100) } else { v.parse::<i32>() };
        set(&mut o.request.nice, nice.map_err(|_| invalid("nice", format_args!("{v:?} is not a whole number")))?)
    }),
    Row::works("--priority=N|TOP", "set the priority (administrators)", |o, v| {
        let top = v.eq_ignore_ascii_case("top");
        set(&mut o.request.priority, if top { u32::MAX - 2 } else { values::number("priority", v)? })
    }),
    Row::works("--requeue[=expedite]", "queue the job again after a node failure or preemption", |o, v| {
        if values::choice("requeue", v, &["expedite", "1", "yes", ""])? == "expedite" {
            output::warn("expedite in --requeue has no effect: a requeued job takes its usual turn");
        }
        set(&mut o.request.requeue, true)
    })
    .env("SBATCH_REQUEUE")
    .only(BATCH),
    Row::works("--no-requeue", "never run the job twice", |o, _| set(&mut o.request.requeue, false))
        .env("SBATCH_NO_REQUEUE")
        .only(BATCH),
    Row::works("--retries=N", "run the job up to N more times if it fails", |o, v| {
        set(&mut o.request.retries, values::number("retries", v)?)
    })
    .env("SBATCH_RETRIES")
    .only(BATCH)
    .own(),
    Row::works("--retry-on=CODES", "retry only after these exit codes: 1,75-78", |o, v| {
        set(&mut o.request.retry_exit_codes, values::number_list("retry-on", v, 256)?)
    })
    .env("SBATCH_RETRY_ON")
    .only(BATCH)
    .own(),
    Row::works(
        "--signal=[B:]SIGNAL[@SECONDS]",
        "signal the steps (B: the batch shell) before the time limit",
        |o, v| set(&mut o.request.signal, values::warning_signal(v)?),
    )
    .env("*_SIGNAL"),
    Row::works("--mail-type=EVENTS", "send mail at BEGIN, END, FAIL, REQUEUE, TIME_LIMIT, ALL, ...", |o, v| {
        set(&mut o.request.mail_type, values::mail_types(v)?)
    }),
    Row::works("--mail-user=ADDRESS", "whom to mail", |o, v| text(&mut o.request.mail_user, v)),
    Row::works("-D, --chdir, --workdir=DIRECTORY", "working directory", |o, v| text(&mut o.request.work_dir, v))
        .env("SLURM_WORKING_DIR SLURM_REMOTE_CWD"),
    Row::works("-i, --input=FILE", "standard input", |o, v| text(&mut o.request.stdin, v))
        .env("SBATCH_INPUT SLURM_STDINMODE SRUN_INPUT")
        .only(BATCH | RUN),
    Row::works("-o, --output=FILE", "standard output; %j is the job id, %x its name, %a the array index", |o, v| {
        text(&mut o.request.stdout, v)
    })
    .env("SBATCH_OUTPUT SLURM_STDOUTMODE SRUN_OUTPUT")
    .only(BATCH | RUN),
    Row::works("-e, --error=FILE", "standard error, if not with the output", |o, v| text(&mut o.request.stderr, v))
        .env("SBATCH_ERROR SLURM_STDERRMODE SRUN_ERROR")
        .only(BATCH | RUN),
    Row::works("--open-mode=append|truncate", "what becomes of existing output files", |o, v| {
        set(&mut o.request.append, values::choice("open-mode", v, &["append", "truncate", "a", "t"])?.starts_with('a'))
    })
    .env("*_OPEN_MODE")
    .only(BATCH | RUN),
    Row::works("--export=ALL|NONE|NIL|[ALL,]NAME[=VALUE],...", "which variables the job gets", |o, v| {
        text(&mut o.export, v)
    })
    .env("SBATCH_EXPORT SLURM_EXPORT_ENV SRUN_EXPORT_ENV")
    .only(BATCH | RUN),
    Row::works("--export-file=FILE|FD", "take the variables from a file, with NUL between them", |o, v| {
        text(&mut o.export_file, v)
    })
    .only(BATCH),
    Row::works("--get-user-env[=MODE]", "start from the login environment on the node", |o, _| {
        set(&mut o.login_environment, true)
    })
    .env("SBATCH_GET_USER_ENV")
    .only(BATCH),
    Row::works("--propagate[=LIMITS]", "which soft limits the job inherits: ALL, NONE, or names like STACK", |o, v| {
        set(&mut o.propagate, context::limit_names(v)?)
    })
    .only(BATCH | RUN),
    Row::works("--wrap=COMMAND", "run a shell command in place of a script", |o, v| set(&mut o.wrap, v.to_owned()))
        .only(BATCH),
    Row::works("--ignore-pbs", "ignore #PBS and #BSUB lines", |o, _| set(&mut o.ignore_foreign_directives, true))
        .env("SBATCH_IGNORE_PBS")
        .only(BATCH),
    Row::works("--parsable", "print only the job id", |o, _| set(&mut o.parsable, true)).only(BATCH),
    Row::works("-W, --wait", "wait for the job's end, and exit with its status", |o, _| set(&mut o.wait_for_end, true))
        .env("SBATCH_WAIT")
        .only(BATCH),
    satisfied("--wait-all-nodes=0|1", "a job always starts only when all its nodes are ready")
        .env("*_WAIT_ALL_NODES")
        .only(BATCH | ALLOC),
    Row::works("--test-only", "submit nothing; say when and where the job would start", |o, _| {
        set(&mut o.test_only, true)
    })
    .only(BATCH | RUN),
    Row::works("-I, --immediate[=SECONDS]", "give up if the resources are not free by then", |o, v| {
        set(&mut o.immediate, values::seconds("immediate", if v.is_empty() { "1" } else { v })?)
    })
    .env("*_IMMEDIATE")
    .only(RUN | ALLOC),
    Row::works("--no-shell", "leave the job running, and exit", |o, _| set(&mut o.no_shell, true)).only(ALLOC),
    Row::works("-K, --kill-command[=SIGNAL]", "signal the command if the job is revoked (TERM)", |o, v| {
        let name = if v.is_empty() { "TERM" } else { v };
        set(&mut o.kill_command, signal::parse(name).map_err(|cause| invalid("kill-command", cause))?)
    })
    .env("SALLOC_KILL_CMD")
    .only(ALLOC),
    Row::works("--bell", "ring the terminal's bell when the job starts", |o, _| set(&mut o.bell, true))
        .env("SALLOC_BELL")
        .only(ALLOC),
    Row::works("--no-bell", "never ring the bell", |o, _| set(&mut o.bell, false)).env("SALLOC_NO_BELL").only(ALLOC),
    Row::works("-Q, --quiet", "print only errors", |o, _| set(&mut o.quiet, true)),
    Row::works("-v, --verbose", "say more", |o, _| {
        o.verbose = o.verbose.saturating_add(1);
        Ok(())
    })
    .env("*_DEBUG"),
    help("-h, --help"),
    usage(),
    version(),
];
