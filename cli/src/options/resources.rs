//! Options that say what a job needs.

use muster_model::Arch;
use muster_proto::pb::job_request::Memory;

use super::JobOptions;
use super::values::{self, invalid, positive, text};
use crate::shared::getopt::{Opt, set};

type Row = Opt<JobOptions>;

pub const RESOURCES: &[Row] = &[
    Row::works("-N, --nodes=MIN[-MAX]", "number of nodes", |o, v| values::nodes(&mut o.request, v))
        .env("SLURM_NNODES SLURM_JOB_NUM_NODES"),
    Row::works("-n, --ntasks=N", "number of tasks", |o, v| set(&mut o.request.tasks, positive("ntasks", v)?))
        .env("SLURM_NPROCS SLURM_NTASKS"),
    Row::works("--tres-per-task=LIST", "for each task: cpu=N,gres/gpu=N", |o, v| {
        values::tres_per_task(&mut o.request, v)
    })
    .env("*_TRES_PER_TASK"),
    Row::works("-c, --cpus-per-task=N", "physical cores for each task", |o, v| {
        set(&mut o.request.cpus_per_task, positive("cpus-per-task", v)?)
    })
    .env("SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK"),
    Row::works("--ntasks-per-node, --tasks-per-node=N", "tasks on each node", |o, v| {
        set(&mut o.request.tasks_per_node, positive("ntasks-per-node", v)?)
    })
    .env("SLURM_NTASKS_PER_NODE"),
    Row::works("--ntasks-per-socket=N", "at most N tasks on each socket", |o, v| {
        set(&mut o.request.tasks_per_socket, positive("ntasks-per-socket", v)?)
    })
    .env("SLURM_NTASKS_PER_SOCKET"),
    Row::works("--ntasks-per-core=N", "at most N tasks on each core: always met, since a core runs one", |_, v| {
        positive("ntasks-per-core", v).map(drop)
    })
    .env("SLURM_NTASKS_PER_CORE"),
    Row::works("--ntasks-per-gpu=N", "tasks for each GPU", |o, v| {
        set(&mut o.request.tasks_per_gpu, positive("ntasks-per-gpu", v)?)
    })
    .env("SLURM_NTASKS_PER_GPU"),
    Row::works("--mincpus=N", "at least N cores on each node", |o, v| {
        set(&mut o.request.min_cpus_per_node, positive("mincpus", v)?)
    }),
    Row::works("--sockets-per-node=N", "only nodes with at least N sockets", |o, v| {
        set(&mut o.request.sockets_per_node, positive("sockets-per-node", v)?)
    }),
    Row::works("--cores-per-socket=N", "only nodes with at least N cores to a socket", |o, v| {
        set(&mut o.request.cores_per_socket, positive("cores-per-socket", v)?)
    }),
    Row::works("--threads-per-core=1", "always met; more than 1 is refused", |_, v| values::threads_per_core(v))
        .env("*_THREADS_PER_CORE"),
    Row::works(
        "-B, --extra-node-info=SOCKETS[:CORES[:1]]",
        "sockets to a node, cores to a socket and threads to a core",
        |o, v| values::node_shape(&mut o.request, v),
    ),
    Row::works("--hint=HINT", "nomultithread and compute_bound are always met; the others have no effect", |_, v| {
        values::hint(v)
    })
    .env("+SLURM_HINT SBATCH_HINT SALLOC_HINT"),
    Row::works("--mem=SIZE", "memory on each node, like 500M or 4G; 0 is all of it", |o, v| {
        values::memory(o, "mem", v, Memory::MemoryPerNode)
    })
    .env("*_MEM_PER_NODE"),
    Row::works("--mem-per-cpu=SIZE", "memory for each core", |o, v| {
        values::memory(o, "mem-per-cpu", v, Memory::MemoryPerCpu)
    })
    .env("*_MEM_PER_CPU"),
    Row::works("--mem-per-gpu=SIZE", "memory for each GPU", |o, v| {
        values::memory(o, "mem-per-gpu", v, Memory::MemoryPerGpu)
    })
    .env("*_MEM_PER_GPU"),
    Row::works("--tmp=SIZE", "only nodes with this much temporary disk", |o, v| {
        set(&mut o.request.tmp_disk, values::size("tmp", v)?)
    }),
    Row::works("--gres=NAME[:TYPE][:N],...", "generic resources on each node", |o, v| text(&mut o.request.gres, v))
        .env("*_GRES SLURM_STEP_GRES"),
    Row::works("-G, --gpus=[TYPE:]N", "GPUs in all", |o, v| text(&mut o.request.gpus, v)).env("*_GPUS"),
    Row::works("--gpus-per-node=[TYPE:]N", "GPUs on each node", |o, v| text(&mut o.request.gpus_per_node, v))
        .env("*_GPUS_PER_NODE"),
    Row::works("--gpus-per-task=[TYPE:]N", "GPUs for each task", |o, v| text(&mut o.request.gpus_per_task, v))
        .env("*_GPUS_PER_TASK"),
    Row::works("--cpus-per-gpu=N", "cores for each GPU", |o, v| {
        set(&mut o.request.cpus_per_gpu, positive("cpus-per-gpu", v)?)
    })
    .env("*_CPUS_PER_GPU"),
    Row::works("-L, --licenses=NAME[:N],...", "licences and other counted resources", |o, v| {
        text(&mut o.request.licenses, v)
    }),
    Row::works("-C, --constraint=FEATURES", "only nodes with these features: a&b, a|b, [a|b], [a*1&b*2]", |o, v| {
        text(&mut o.request.constraint, v)
    })
    .env("*_CONSTRAINT"),
    Row::works("--prefer=FEATURES", "nodes with these features, if they are free", |o, v| {
        text(&mut o.request.prefer, v)
    }),
    Row::works("-w, --nodelist=HOSTS|FILE", "use these nodes", |o, v| values::hosts(&mut o.request.nodelist, v)),
    Row::works("-F, --nodefile=FILE", "use the nodes in this file", |o, v| {
        set(&mut o.request.nodelist, values::host_file(v)?)
    }),
    Row::works("-x, --exclude=HOSTS|FILE", "avoid these nodes", |o, v| values::hosts(&mut o.request.exclude, v)),
    Row::works("--exclusive[=user|allocation]", "share nodes with no other job, or with no other user", |o, v| {
        o.exclusive_job_only = v.eq_ignore_ascii_case("allocation");
        set(&mut o.request.exclusive, values::exclusive(v)?)
    })
    .env("*_EXCLUSIVE"),
    Row::works("-O, --overcommit", "allow more tasks than cores", |o, _| set(&mut o.request.overcommit, true))
        .env("*_OVERCOMMIT"),
    Row::works("--contiguous", "only nodes that follow one another", |o, _| set(&mut o.request.contiguous, true)),
    Row::works("--spread-job", "use as many nodes as possible", |o, _| set(&mut o.request.spread, true))
        .env("*_SPREAD_JOB"),
    Row::works("--use-min-nodes", "of a range of node counts, prefer the lowest", |o, _| {
        set(&mut o.request.use_min_nodes, true)
    })
    .env("*_USE_MIN_NODES"),
    Row::works(
        "-m, --distribution=LAYOUT",
        "block, cyclic, plane=N or arbitrary; then :block or :cyclic for sockets",
        |o, v| set(&mut o.request.distribution, values::distribution(v)?),
    )
    .env("SBATCH_DISTRIBUTION SLURM_DISTRIBUTION"),
    Row::works("--arch=x86_64|aarch64|any", "processor architecture; by default this host's", |o, v| {
        let any = v.eq_ignore_ascii_case("any");
        let arch = if any { Ok("any".into()) } else { v.parse::<Arch>().map(String::from) };
        set(&mut o.request.arch, arch.map_err(|cause| invalid("arch", cause))?)
    })
    .env("SBATCH_ARCH SALLOC_ARCH SRUN_ARCH")
    .own(),
    Row::works("--acquire=all|incremental|auto", "take the nodes in one step, or hold them as they come", |o, v| {
        set(&mut o.request.acquire, values::choice("acquire", v, &["all", "incremental", "auto"])?)
    })
    .env("*_ACQUIRE")
    .own(),
    Row::works("--interruptible", "allow nodes that the provider may take back", |o, _| {
        set(&mut o.request.interruptible, true)
    })
    .env("*_INTERRUPTIBLE")
    .own(),
    Row::works("--one-group", "take all nodes from one node group", |o, _| set(&mut o.request.one_group, true))
        .env("*_ONE_GROUP")
        .own(),
];
