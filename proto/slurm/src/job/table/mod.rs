//! The options of `sbatch`, `srun` and `salloc`, and the keys of `scontrol update`, in the order of `--help`.
//!
//! A row starts with the field that it fills:
//!
//! - `Ask.x`, `Labels.x` or `JobRequest.x` goes to the controller, as the field `x` of `job.proto`'s `JobRequest`. Its
//!   type and who may change it follow. `template(...)` gives its keys in `[templates]`, and `variable(...)` the job's
//!   variable that repeats it.
//! - `JobOptions.x` is for the command itself.
//! - `Other` has no field of its own, and `Rows` stands for plain [`Opt`] rows.
//!
//! In its braces stand its options, and then its keys. `= f` stores what `f` makes of the value, and `=> f` lets `f`
//! store it. A name after `option` becomes a constant in [`id`]. [`Opt`] and [`Key`] explain the properties.

#[macro_use]
mod rows;
mod container;
mod unsupported;

use std::time::Duration;

use muster_model::{Arch, Memory, Span, TimeLimit, Timestamp};
use muster_proto::pb;

use super::distribution::Distribution;
use super::field::{self, Field};
use super::mail::MailTypes;
use super::types::*;
use super::values::{self, Value, name, number, off, on, positive, program, size, text};
use super::{ALLOC, BATCH, Given, JobChange, RUN, Setting, Source, Submitter, updates};
use crate::Result;
use crate::keys::{Assignment, Key};
use crate::option::{Opt, help, long_name, set, usage, version};
use crate::variables::Variables;

job_table! {
    // Whose the job is, and when it may run.

    // The name is in `%x` and SLURM_JOB_NAME, from which scripts make paths.
    Labels.name: Name, OwnerOrAdministrator {
        option JOB_NAME("-J, --job-name=NAME", "name of the job or step").env("*_JOB_NAME").carried() = name;
        key("JobName Name").selects() = updates::name;
    };
    Other {
        key("JobId").selects() => |change, a| set(&mut change.jobs, a.text());
    };
    Other {
        key("UserId").selects() => |change, a| set(&mut change.users, a.text());
    };
    Ask.partition: Name, OwnerOrOperator, template(partition: String) {
        option("-p, --partition=NAMES", "run in whichever of these can start it first")
            .env("*_PARTITION").job_only() = name;
        key("Partition") = updates::name;
    };
    Ask.account: Name, OwnerOrOperator, template(account: String), variable("SLURM_JOB_ACCOUNT") {
        option("-A, --account=NAME", "account to charge").env("*_ACCOUNT").carried().job_only() = name;
        key("Account") = updates::name;
    };
    Ask.qos: Name, OwnerOrOperator, template(qos: String), variable("SLURM_JOB_QOS") {
        option("-q, --qos=NAME", "quality of service").env("*_QOS").carried().job_only() = name;
        key("QOS") = updates::name;
    };
    Ask.reservation: Name, OwnerOrOperator, variable("SLURM_JOB_RESERVATION") {
        option("--reservation=NAME", "run in a reservation").env("*_RESERVATION").carried().job_only() = name;
        key("ReservationName") = updates::name;
    };
    Ask.share: Name, OwnerOrOperator {
        option("--share-id=NAME", "count the job against this share").env("*_SHARE_ID").own().carried().job_only() = name;
        key("ShareId") = updates::name;
    };
    JobRequest.template: Name, Nobody {
        option("--template=NAME", "take defaults from this template of the configuration")
            .env("*_TEMPLATE").own().job_only() = name;
    };
    Labels.comment: Name, OwnerOperatorOrItsNode {
        option("--comment=TEXT", "a note kept with the job").carried().job_only() = name;
        key("Comment") = updates::name;
    };
    Labels.admin_comment: Name, Operator {
        key("AdminComment") = updates::name;
    };
    Labels.wckey: Name, OwnerOrOperator {
        option("--wckey=KEY", "a label kept with the job, for accounting").env("*_WCKEY").carried().job_only() = name;
        key("WCKey") = updates::name;
    };
    JobOptions.clusters: Option<String> {
        option("-M, --clusters, --cluster=NAME", "must be this cluster, or all")
            .env("+SLURM_CLUSTERS SBATCH_CLUSTERS SALLOC_CLUSTERS").carried() = text;
    };
    Ask.time_limit: TimeLimit, OwnerOperatorOrItsNode, template(time: TimeLimit) {
        option("-t, --time=TIME", "time limit: minutes, hours:minutes:seconds or days-hours")
            .env("*_TIMELIMIT").carried() = values::time_limit;
        key("TimeLimit").relative() => updates::time_limit;
    };
    Other {
        key("EndTime") => |change, a| set(&mut change.end_time, values::future_time(&a.value, change.submitter)?.secs());
    };
    Ask.time_min: Span, OwnerOrOperator {
        option("--time-min=TIME", "accept a limit as low as this to start sooner")
            .carried().job_only() = |v| values::time_limit(v).map(TimeLimit::finite);
        key("TimeMin") = updates::span;
    };
    JobRequest.begin: Timestamp, OwnerOrOperator {
        option("-b, --begin=WHEN", "do not start before this time").carried().job_only() = values::time;
        key("StartTime EligibleTime")
            => |change, a| set(&mut change.request.begin, values::future_time(&a.value, change.submitter)?);
    };
    Ask.deadline: Timestamp, OwnerOrOperator {
        option("--deadline=WHEN", "drop the job if it cannot end by this time").carried().job_only() = values::time;
        key("Deadline")
            => |change, a| set(&mut change.request.ask.deadline, values::future_time(&a.value, change.submitter)?);
    };
    JobRequest.dependency: String, OwnerOrOperator {
        option("-d, --dependency=LIST", "wait for other jobs: afterok:12,afterany:13 or singleton")
            .env("SLURM_DEPENDENCY").carried().job_only() = text;
        key("Dependency") = updates::dependency;
    };
    Ask.kill_on_invalid_dependency: bool, OwnerOrOperator {
        option("--kill-on-invalid-dep=yes|no", "cancel the job if its dependency can never be met")
            .only(BATCH).carried() = values::switch;
    };
    JobRequest.array: String, Nobody {
        option("-a, --array=INDICES", "a job array: 0-99, 1,5,9, 0-15:4, with %N for at most N at once")
            .env("SBATCH_ARRAY_INX").only(BATCH) = text;
        key("ArrayTaskThrottle") => |change, a| set(&mut change.array_throttle, a.number::<u32>()?);
    };
    JobRequest.hold: bool, OwnerOrOperator {
        option("-H, --hold", "stay pending until released").carried().job_only() = on;
    };
    Ask.nice: i32, OwnerOrOperator {
        option("--nice[=N]", "lower the priority by N (100)").carried().job_only() = values::nice;
        key("Nice") = updates::nice;
    };
    // Priority 0 is a hold.
    Ask.priority: u32, Operator but OwnerOrOperator for 0 {
        option("--priority=N|TOP", "set the priority (administrators)").carried().job_only() = values::priority;
        key("Priority") = Assignment::number;
    };
    Ask.requeue: bool, OwnerOrAdministrator {
        option("--requeue[=expedite]", "queue the job again after a node failure or preemption; expedite is the default for a gang")
            .env("SBATCH_REQUEUE").only(BATCH).carried() = values::requeue;
        option("--no-requeue", "never run the job twice").env("SBATCH_NO_REQUEUE").only(BATCH).carried() = off;
        key("Requeue") = Assignment::flag;
    };
    Ask.no_kill: Flag, OwnerOrAdministrator {
        option("-k, --no-kill[=off]", "go on without a node that fails, unless it has the batch script")
            .env("*_NO_KILL").carried() = values::no_kill;
    };
    Ask.retries: u32, OwnerOrAdministrator, template(retries: u32) {
        option("--retries=N", "run the job up to N more times if it fails").env("SBATCH_RETRIES").only(BATCH).own() = number;
        key("Retries") = Assignment::number;
    };
    Ask.retry_exit_codes: ExitCodes, OwnerOrAdministrator {
        option("--retry-on=CODES", "retry only after these exit codes: 1,75-78")
            .env("SBATCH_RETRY_ON").only(BATCH).own() = values::exit_codes;
    };
    Ask.signal: WarningSignal, OwnerOrAdministrator {
        option("--signal=[B:]SIGNAL[@SECONDS]", "signal the steps (B: the batch shell) before the time limit")
            .env("*_SIGNAL").carried().job_only() = values::warning_signal;
    };
    Labels.mail_type: MailTypes, OwnerOrAdministrator {
        option("--mail-type=EVENTS", "send mail at BEGIN, END, FAIL, REQUEUE, TIME_LIMIT, ALL, ...")
            .job_only() = |v| MailTypes::parse(v.text);
        key("MailType") = |a| MailTypes::parse(&a.value);
    };
    Labels.mail_user: Name, OwnerOrAdministrator {
        option("--mail-user=ADDRESS", "whom to mail").job_only() = name;
        key("MailUser") = updates::name;
    };

    // What the job starts with.

    Labels.work_dir: Name, OwnerOrAdministrator {
        option CHDIR("-D, --chdir, --workdir=DIRECTORY", "working directory")
            .env("SLURM_WORKING_DIR SLURM_REMOTE_CWD").carried() = name;
        key("WorkDir") = updates::name;
    };
    Labels.stdin: Name, OwnerOrAdministrator {
        option("-i, --input=FILE", "standard input")
            .env("SBATCH_INPUT SLURM_STDINMODE SRUN_INPUT").only(BATCH | RUN).carried() = name;
        key("StdIn") = updates::name;
    };
    Labels.stdout: Name, OwnerOrAdministrator {
        option("-o, --output=FILE", "standard output; %j is the job id, %x its name, %a the array index")
            .env("SBATCH_OUTPUT SLURM_STDOUTMODE SRUN_OUTPUT").only(BATCH | RUN).carried() = name;
        key("StdOut") = updates::name;
    };
    Labels.stderr: Name, OwnerOrAdministrator {
        option("-e, --error=FILE", "standard error, if not with the output")
            .env("SBATCH_ERROR SLURM_STDERRMODE SRUN_ERROR").only(BATCH | RUN).carried() = name;
        key("StdErr") = updates::name;
    };
    Labels.append: bool, OwnerOrAdministrator {
        option("--open-mode=append|truncate", "what becomes of existing output files")
            .env("*_OPEN_MODE").only(BATCH | RUN).carried() = values::open_mode;
    };
    JobOptions.export: Option<String> {
        option EXPORT("--export=ALL|NONE|NIL|[ALL,]NAME[=VALUE],...", "which variables the job gets")
            .env("SBATCH_EXPORT SLURM_EXPORT_ENV SRUN_EXPORT_ENV").only(BATCH | RUN).carried() = text;
    };
    JobOptions.export_file: Option<String> {
        option("--export-file=FILE|FD", "take the variables from a file, with NUL between them")
            .only(BATCH).carried() = text;
    };
    JobOptions.login_environment: bool {
        option("--get-user-env[=MODE]", "start from the login environment on the node")
            .env("SBATCH_GET_USER_ENV").only(BATCH).carried() = on;
    };
    JobOptions.propagate: Option<Vec<&'static str>> {
        option("--propagate[=LIMITS]", "which soft limits the job inherits: ALL, NONE, or names like STACK")
            .only(BATCH | RUN).carried() = values::limit_names;
    };

    // The container.
    Labels.container_image: Name, Nobody, template(container_image: String) {
        option CONTAINER_IMAGE("--container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH", "run in this image, from a registry, a file or a folder")
            .env("SLURM_CONTAINER_IMAGE +PYXIS_CONTAINER_IMAGE").own() => container::set_image;
    };
    Labels.container_name: Name, Nobody {
        option CONTAINER_NAME("--container-name=NAME[:MODE]", "keep the container on its node under this name, or use it if it is there")
            .env("SLURM_CONTAINER_NAME +PYXIS_CONTAINER_NAME").own() => container::set_name;
    };
    JobOptions.container: pb::ContainerOptions {};
    // Those of the container's lists that directives have filled, though a variable has come after them.
    JobOptions.lists_from_options: Vec<&'static str> {};
    Rows(container::ROWS);

    // What the command fills in by itself.

    Labels.command: Name, Nobody {};
    Labels.submit_line: Name, Nobody {};
    Labels.submit_dir: Name, Nobody {};
    Labels.submit_host: Name, Nobody {};
    Labels.submit_arch: Arch, Nobody {};
    // The times of its `scrontab` entry, for as long as it is to run at them.
    Labels.cron_times: Name, Nobody {};

    // How the command behaves.

    JobOptions.wrap: Option<String> {
        option WRAP("--wrap=COMMAND", "run a shell command in place of a script")
            .only(BATCH).carried() => |options, v| set(&mut options.wrap, v.text.to_owned());
    };
    JobOptions.ignore_foreign_directives: bool {
        option IGNORE_PBS("--ignore-pbs", "ignore #PBS and #BSUB lines").env("SBATCH_IGNORE_PBS").only(BATCH).carried() = on;
    };
    JobOptions.parsable: bool {
        option("--parsable", "print only the job id").only(BATCH).carried() = on;
    };
    JobOptions.wait_for_end: bool {
        option("-W, --wait", "wait for the job's end, and exit with its status").env("SBATCH_WAIT").only(BATCH).carried() = on;
    };
    Other {
        option("--wait-all-nodes=0|1", "a job always starts only when all its nodes are ready")
            .env("*_WAIT_ALL_NODES").only(BATCH | ALLOC) => |_, _| Ok(());
    };
    JobOptions.test_only: bool {
        option("--test-only", "submit nothing; say when and where the job would start").only(BATCH | RUN).carried() = on;
    };
    JobOptions.immediate: Option<Duration> {
        option("-I, --immediate[=SECONDS]", "give up if the resources are not free by then")
            .env("*_IMMEDIATE").only(RUN | ALLOC).carried() = values::immediate;
    };
    JobOptions.no_shell: bool {
        option("--no-shell", "leave the job running, and exit").only(ALLOC).carried() = on;
    };
    JobOptions.kill_command: Option<i32> {
        option("-K, --kill-command[=SIGNAL]", "signal the command if the job is revoked (TERM)")
            .env("SALLOC_KILL_CMD").only(ALLOC) = values::kill_signal;
    };
    JobOptions.bell: Option<bool> {
        option("--bell", "ring the terminal's bell when the job starts").env("SALLOC_BELL").only(ALLOC) = on;
        option("--no-bell", "never ring the bell").env("SALLOC_NO_BELL").only(ALLOC) = off;
    };
    JobOptions.quiet: bool {
        option("-Q, --quiet", "print only errors").carried() = on;
    };
    JobOptions.verbose: bool {
        option("-v, --verbose", "say more").env("*_DEBUG").carried() = on;
    };
    Rows(&[help("-h, --help"), usage(), version()]);

    // What the job needs.

    Ask.min_nodes: u32, OwnerOrOperator, template(nodes: u32) {
        option NODES("-N, --nodes=MIN[-MAX]", "number of nodes")
            .env("SLURM_NNODES SLURM_JOB_NUM_NODES") => |options, v| options.request.ask.set_nodes(v.text);
        key("NumNodes ReqNodes") => |change, a| change.request.ask.set_nodes(&a.value);
    };
    Ask.max_nodes: u32, OwnerOrOperator {};
    Ask.tasks: u32, OwnerOrOperator, template(ntasks: u32) {
        option NTASKS("-n, --ntasks=N", "number of tasks").env("SLURM_NPROCS SLURM_NTASKS") = positive;
        key("NumTasks ReqProcs") = Assignment::number;
    };
    Other {
        option TRES_PER_TASK("--tres-per-task=LIST", "for each task: cpu=N,gres/gpu=N")
            .env("*_TRES_PER_TASK") => |options, v| options.request.ask.set_tres_per_task(v.text);
        key("TresPerTask") => |change, a| change.request.ask.set_tres_per_task(&a.value);
    };
    Ask.cpus_per_task: u32, OwnerOrOperator, template(cpus_per_task: u32), variable("SLURM_CPUS_PER_TASK") {
        option CPUS_PER_TASK("-c, --cpus-per-task=N", "physical cores for each task")
            .env("SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK") = positive;
        key("CPUsPerTask") = Assignment::number;
    };
    Other {
        key("NumCPUs") => |change, a| set(&mut change.cpus, a.number::<u32>()?);
    };
    Ask.tasks_per_node: u32, OwnerOrOperator, template(ntasks_per_node: u32), variable("SLURM_NTASKS_PER_NODE") {
        option NTASKS_PER_NODE("--ntasks-per-node, --tasks-per-node=N", "tasks on each node")
            .env("SLURM_NTASKS_PER_NODE") = positive;
        key("TasksPerNode") = Assignment::number;
    };
    Ask.tasks_per_socket: u32, OwnerOrOperator, variable("SLURM_NTASKS_PER_SOCKET") {
        option("--ntasks-per-socket=N", "at most N tasks on each socket").env("SLURM_NTASKS_PER_SOCKET") = positive;
    };
    Other {
        option NTASKS_PER_CORE("--ntasks-per-core=N", "at most N tasks on each core: always met, since a core runs one")
            .env("SLURM_NTASKS_PER_CORE") => |_, v| positive(v).map(drop);
    };
    Ask.tasks_per_gpu: u32, OwnerOrOperator, variable("SLURM_NTASKS_PER_GPU") {
        option NTASKS_PER_GPU("--ntasks-per-gpu=N", "tasks for each GPU").env("SLURM_NTASKS_PER_GPU") = positive;
    };
    Ask.min_cpus_per_node: u32, OwnerOrOperator {
        option("--mincpus=N", "at least N cores on each node").job_only() = positive;
        key("MinCPUsNode") = Assignment::number;
    };
    Ask.sockets_per_node: u32, OwnerOrOperator {
        option("--sockets-per-node=N", "only nodes with at least N sockets").job_only() = positive;
        key("ReqSockets") = Assignment::number;
    };
    Ask.cores_per_socket: u32, OwnerOrOperator {
        option("--cores-per-socket=N", "only nodes with at least N cores to a socket").job_only() = positive;
        key("ReqCores") = Assignment::number;
    };
    Other {
        option THREADS_PER_CORE("--threads-per-core=1", "always met; more than 1 is refused")
            .env("*_THREADS_PER_CORE") => |_, v| values::threads_per_core(v);
        option("-B, --extra-node-info=SOCKETS[:CORES[:1]]", "sockets to a node, cores to a socket and threads to a core")
            => |options, v| options.request.ask.set_node_shape(v);
        option("--hint=HINT", "nomultithread and compute_bound are always met; the others have no effect")
            .env("+SLURM_HINT SBATCH_HINT SALLOC_HINT") => |_, v| values::hints(v);
    };
    Ask.memory: MemoryNeed, OwnerOrOperator,
        template(mem: Memory => MemoryNeed::PerNode, mem_per_cpu: Memory => MemoryNeed::PerCpu)
    {
        option MEM("--mem=SIZE", "memory on each node, like 500M or 4G; 0 is all of it")
            .env("*_MEM_PER_NODE").carried() => |options, v| options.set_memory(id::MEM, MemoryNeed::PerNode(size(v)?));
        option MEM_PER_CPU("--mem-per-cpu=SIZE", "memory for each core")
            .env("*_MEM_PER_CPU") => |options, v| options.set_memory(id::MEM_PER_CPU, MemoryNeed::PerCpu(size(v)?));
        option MEM_PER_GPU("--mem-per-gpu=SIZE", "memory for each GPU").env("*_MEM_PER_GPU").job_only()
            => |options, v| options.set_memory(id::MEM_PER_GPU, MemoryNeed::PerGpu(size(v)?));
        key("MinMemoryNode") = |a| updates::size(a).map(MemoryNeed::PerNode);
        key("MinMemoryCPU") = |a| updates::size(a).map(MemoryNeed::PerCpu);
    };
    Ask.tmp_disk: Memory, OwnerOrOperator {
        option("--tmp=SIZE", "only nodes with this much temporary disk").job_only() = size;
        key("MinTmpDiskNode") = updates::size;
    };
    Ask.gres: Name, OwnerOrOperator, template(gres: String) {
        option GRES("--gres=NAME[:TYPE][:N],...", "generic resources on each node").env("*_GRES SLURM_STEP_GRES") = name;
        key("Gres TresPerNode") = updates::gres;
    };
    Ask.gpus: Name, OwnerOrOperator, variable("SLURM_GPUS") {
        option GPUS("-G, --gpus=[TYPE:]N", "GPUs in all").env("*_GPUS") = name;
    };
    Ask.gpus_per_node: Name, OwnerOrOperator, variable("SLURM_GPUS_PER_NODE") {
        option GPUS_PER_NODE("--gpus-per-node=[TYPE:]N", "GPUs on each node").env("*_GPUS_PER_NODE") = name;
    };
    Ask.gpus_per_task: Name, OwnerOrOperator, variable("SLURM_GPUS_PER_TASK") {
        option GPUS_PER_TASK("--gpus-per-task=[TYPE:]N", "GPUs for each task").env("*_GPUS_PER_TASK") = name;
    };
    Ask.cpus_per_gpu: u32, OwnerOrOperator, variable("SLURM_CPUS_PER_GPU") {
        option CPUS_PER_GPU("--cpus-per-gpu=N", "cores for each GPU").env("*_CPUS_PER_GPU") = positive;
    };
    Ask.licenses: Name, OwnerOrOperator, template(licenses: String), variable("SLURM_JOB_LICENSES") {
        option("-L, --licenses=NAME[:N],...", "licences and other counted resources").job_only() = name;
        key("Licenses") = updates::name;
    };
    Ask.constraint: Name, OwnerOrOperator, template(constraint: String), variable("SLURM_JOB_CONSTRAINTS") {
        option("-C, --constraint=FEATURES", "only nodes with these features: a&b, a|b, [a|b], [a*1&b*2]")
            .env("*_CONSTRAINT").job_only() = name;
        key("Features") = updates::name;
    };
    Ask.prefer: Name, OwnerOrOperator {
        option("--prefer=FEATURES", "nodes with these features, if they are free").job_only() = name;
        key("Prefer") = updates::name;
    };
    Ask.nodelist: Name, OwnerOrOperator {
        option("-w, --nodelist=HOSTS|FILE", "use these nodes").reads_file() = values::hosts;
        option("-F, --nodefile=FILE", "use the nodes in this file").reads_file() = values::hosts_in_file;
        key("ReqNodeList NodeList") = updates::name;
    };
    Ask.exclude: Name, OwnerOrOperator {
        option EXCLUDE("-x, --exclude=HOSTS|FILE", "avoid these nodes").carried().reads_file() = values::hosts;
        key("ExcNodeList") = updates::name;
    };
    Ask.exclusive: Exclusive, OwnerOrOperator, template(exclusive: bool => Exclusive::node_if) {
        option EXCLUSIVE("--exclusive[=user|allocation]", "share nodes with no other job, or with no other user")
            .env("*_EXCLUSIVE") => |options, v| {
                options.exclusive_job_only = v.text.eq_ignore_ascii_case("allocation");
                set(&mut options.request.ask.exclusive, values::exclusive(v)?)
            };
        key("OverSubscribe Shared") = |a| a.flag().map(|is_shared| Exclusive::node_if(!is_shared));
    };
    // `--exclusive=allocation` says nothing of the step.
    JobOptions.exclusive_job_only: bool {};
    Ask.overcommit: Flag, OwnerOrOperator {
        option("-O, --overcommit", "allow more tasks than cores").env("*_OVERCOMMIT") = on;
    };
    Ask.contiguous: Flag, OwnerOrOperator {
        option("--contiguous", "only nodes that follow one another").job_only() = on;
        key("Contiguous") = Assignment::flag;
    };
    Ask.switches: u32, OwnerOrOperator {
        option("--switches=COUNT[@TIME]", "wait this long for nodes on at most so many leaf switches")
            .env("*_REQ_SWITCH").job_only() => |options, v| options.request.ask.set_switches(v);
        key("Switches") => |change, a| change.request.ask.set_switch_count_and_wait(&a.value);
    };
    Ask.switch_wait: Span, OwnerOrOperator {
        key("wait-for-switch")
            => |change, a| a.number().map(|seconds: u32| change.request.ask.set_switch_wait(Span::from_secs(seconds.into())));
    };
    Ask.segment: u32, OwnerOrOperator, variable("SLURM_JOB_SEGMENT_SIZE") {
        option("--segment=SIZE", "take nodes in sets of this size, each in one block or on one leaf switch")
            .job_only() = positive;
    };
    Ask.consolidate_segments: Flag, OwnerOrOperator {
        option("--consolidate-segments", "keep all segments in as small a part of the network as could hold them")
            .job_only() = on;
    };
    Ask.spread_segments: Flag, OwnerOrOperator {
        option("--spread-segments", "put each segment in a block or on a leaf switch of its own").job_only() = on;
    };
    Ask.spread: Flag, OwnerOrOperator {
        option("--spread-job", "use as many nodes as possible").env("*_SPREAD_JOB").job_only() = on;
    };
    Ask.use_min_nodes: Flag, OwnerOrOperator {
        option("--use-min-nodes", "of a range of node counts, prefer the lowest").env("*_USE_MIN_NODES").job_only() = on;
    };
    Ask.distribution: Distribution, OwnerOrAdministrator {
        option("-m, --distribution=LAYOUT", "block, cyclic, plane=N or arbitrary; then :block or :cyclic for sockets")
            .env("SBATCH_DISTRIBUTION SLURM_DISTRIBUTION").carried() = values::distribution;
    };
    Ask.arch: ArchChoice, OwnerOrOperator {
        option("--arch=x86_64|aarch64|any", "processor architecture; by default this host's")
            .env("SBATCH_ARCH SALLOC_ARCH SRUN_ARCH").own().job_only() = |v| values::parse_arch(v.text);
        key("Arch") = |a| values::parse_arch(&a.value);
    };
    Ask.acquire: Acquire, OwnerOrOperator {
        option("--acquire=all|incremental|auto", "take the nodes in one step, or hold them as they come")
            .env("*_ACQUIRE").own().carried().job_only() = |v| values::parse_acquire(v.text);
        key("Acquire") = |a| values::parse_acquire(&a.value);
    };
    Ask.interruptible: Flag, OwnerOrAdministrator, template(interruptible: bool) {
        option("--interruptible", "allow nodes that the provider may take back").env("*_INTERRUPTIBLE").own().job_only() = on;
    };
    Ask.one_group: Flag, OwnerOrOperator {
        option("--one-group", "take all nodes from one node group").env("*_ONE_GROUP").own().job_only() = on;
    };

    // How a step's tasks run.

    JobOptions.job_id: Option<pb::JobSelector> {
        option JOBID("--jobid=ID", "run as a step of this job").env("SLURM_JOBID SLURM_JOB_ID").only(RUN) = values::job_id;
    };
    JobOptions.het_groups: Vec<u32> {
        option("--het-group, --pack-group=LIST", "run in these parts of a heterogeneous job").only(RUN) = values::het_groups;
    };
    JobOptions.relative: Option<u32> {
        option RELATIVE("-r, --relative=N", "start at the job's Nth node").only(RUN) = number;
    };
    JobOptions.exact: bool {
        option("--exact", "take only the cores that the tasks need").env("SLURM_EXACT").only(RUN) = on;
        option WHOLE("--whole", "take all of the job's cores on the step's nodes").only(RUN) = off;
    };
    JobOptions.overlap: bool {
        option("--overlap", "share cores with the job's other steps").env("SLURM_OVERLAP").only(RUN) = on;
    };
    JobOptions.external_launcher: bool {
        option("--external-launcher", "a step for an MPI launcher's own daemons").env("SLURM_EXTERNAL_LAUNCHER").only(RUN) = on;
    };
    JobOptions.multi_prog: bool {
        option("--multi-prog", "PROGRAM is a file that gives each rank its command").only(RUN) = on;
    };
    JobOptions.mpi: Option<String> {
        option("--mpi=TYPE", "none, pmi2, pmix, or list").env("SLURM_MPI_TYPE").only(RUN).carried() = text;
    };
    // The bindings stay text here, because `sbatch` and `salloc` only hand them on to `srun`.
    JobOptions.cpu_bind: Option<String> {
        option("--cpu-bind, --cpu_bind=[verbose,]TYPE", "none, cores, sockets, ldoms, map_cpu:LIST or mask_cpu:LIST")
            .env("SLURM_CPU_BIND").only(RUN) = text;
    };
    JobOptions.mem_bind: Option<String> {
        option("--mem-bind, --mem_bind=[verbose,]TYPE", "none, local, map_mem:LIST or mask_mem:LIST").env("*_MEM_BIND") = text;
    };
    JobOptions.gpu_bind: Option<String> {
        option("--gpu-bind=[verbose,]TYPE", "none, closest, per_task:N, single:N, map_gpu:LIST or mask_gpu:LIST")
            .env("*_GPU_BIND") = text;
        option("--tres-bind=gres/gpu:TYPE", "as --gpu-bind").env("*_TRES_BIND") = values::tres_binding;
    };
    JobOptions.bcast: Option<String> {
        option("--bcast[=PATH]", "copy the program to the step's nodes and run it there; a PATH that ends in / is a folder")
            .env("SLURM_BCAST").only(RUN) = |v| Ok(v.text.to_owned());
    };
    JobOptions.label: bool {
        option("-l, --label", "start each line of output with its task's rank").env("SLURM_LABELIO").only(RUN).carried() = on;
    };
    JobOptions.unbuffered: bool {
        option("-u, --unbuffered", "pass output on without waiting for whole lines")
            .env("SLURM_UNBUFFEREDIO").only(RUN).carried() = on;
    };
    JobOptions.pty: bool {
        option("--pty", "give task 0 a terminal").only(RUN).carried() = on;
    };
    JobOptions.kill_on_bad_exit: bool {
        option("-K, --kill-on-bad-exit[=0|1]", "end the step when a task fails")
            .env("SLURM_KILL_BAD_EXIT").only(RUN).carried() = values::switch;
    };
    JobOptions.wait_after_first: Option<Duration> {
        option("-W, --wait=SECONDS", "end the step this long after its first task ends").env("SLURM_WAIT").only(RUN).carried()
            = |v| values::seconds(v).map(|wait| (!wait.is_zero()).then_some(wait));
    };
    JobOptions.preserve_env: bool {
        option("-E, --preserve-env", "keep the job's SLURM_NTASKS, SLURM_JOB_NUM_NODES and SLURM_JOB_NAME").only(RUN) = on;
    };
    JobOptions.disable_status: bool {
        option("-X, --disable-status", "pass Ctrl-C straight to the tasks").env("SLURM_DISABLE_STATUS").only(RUN).carried() = on;
    };
    JobOptions.quit_on_interrupt: bool {
        option("--quit-on-interrupt", "end the step at the first Ctrl-C").only(RUN).carried() = on;
    };
    JobOptions.ignored_signals: Vec<i32> {
        option("--ignore-signals=LIST", "do not pass these signals on to the tasks").only(RUN) = values::signals;
    };
    JobOptions.task_prolog: Option<String> {
        option("--task-prolog=PROGRAM", "run before each task").env("SLURM_TASK_PROLOG").only(RUN).carried() = program;
    };
    JobOptions.task_epilog: Option<String> {
        option("--task-epilog=PROGRAM", "run after each task").env("SLURM_TASK_EPILOG").only(RUN).carried() = program;
    };
    JobOptions.prolog: Option<String> {
        option("--prolog=PROGRAM", "run on this host before the step").env("SLURM_PROLOG").only(RUN).carried() = program;
    };
    JobOptions.epilog: Option<String> {
        option("--epilog=PROGRAM", "run on this host after the step").env("SLURM_EPILOG").only(RUN).carried() = program;
    };

    Rows(unsupported::UNSUPPORTED);
}
