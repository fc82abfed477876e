//! Slurm's job options that Muster lacks. One is refused if going on without it could give a wrong result.

use super::JobOptions;
use crate::job::{ALLOC, BATCH, RUN};
use crate::option::{Opt, no_effect, refused};

const NO_BURST_BUFFERS: &str = "there are no burst buffers";
const NO_CONTAINERS: &str = "OCI bundles are not run; use --container-image";
const NO_LIBRARIES: &str = "only the program itself is copied, without its libraries";
const NO_SPECIAL_CORES: &str = "a job cannot set cores aside for the system";
const NO_OTHER_USER: &str = "a job runs as whoever submits it; use sudo -u";

pub const UNSUPPORTED: &[Opt<JobOptions>] = &[
    no_effect("-s, --oversubscribe, --share", "a core is never given to two jobs"),
    no_effect("--acctg-freq=LIST", "usage is measured without a setting").env("*_ACCTG_FREQ"),
    no_effect("--profile=TYPES", "no profiles are gathered").env("*_PROFILE"),
    no_effect("--cpu-freq=FREQUENCY", "clock frequencies are left alone").env("SLURM_CPU_FREQ_REQ"),
    no_effect("--gpu-freq=FREQUENCY", "clock frequencies are left alone").env("*_GPU_FREQ"),
    no_effect("--power=FLAGS", "power is not capped").env("*_POWER"),
    no_effect("--gres-flags=FLAGS", "cores near the job's GPUs are always preferred, and never required")
        .env("*_GRES_FLAGS"),
    no_effect("--network=SETTINGS", "the network is not configured for jobs").env("*_NETWORK"),
    no_effect("--delay-boot=MINUTES", "nodes are never rebooted to change their features").env("*_DELAY_BOOT"),
    no_effect("--cluster-constraint=LIST", "there is one cluster"),
    no_effect("--mcs-label=LABEL", "there are no security labels"),
    no_effect("--extra=TEXT", "the text is not kept; use --comment"),
    no_effect("--mem-update=MARGIN@DELAY", "a running job keeps its memory"),
    no_effect("--oom-kill-step[=0|1]", "what running out of memory does cannot be chosen"),
    no_effect("--stepmgr", "the controller always manages steps").only(BATCH | ALLOC),
    no_effect("--accel-bind=OPTIONS", "use --gpu-bind").only(RUN),
    no_effect("--msg-timeout=SECONDS", "set MUSTER_RETRY_SECONDS").only(RUN),
    no_effect("--slurmd-debug=LEVEL", "the node's log is not sent to srun").only(RUN),
    no_effect("-T, --threads=N", "srun needs no threads to launch tasks").env("SLURM_THREADS").only(RUN),
    no_effect("--parsable", "it belongs to --async").only(RUN).carried(),
    no_effect("--wait-for-children", "a task ends when its first process does").only(RUN),
    no_effect("--compress[=TYPE]", "the program is sent as it is").env("SLURM_COMPRESS").only(RUN),
    no_effect("--bcast-exclude=PATHS", NO_LIBRARIES).env("SLURM_BCAST_EXCLUDE").only(RUN),
    no_effect("--send-libs[=yes|no]", NO_LIBRARIES).env("SLURM_SEND_LIBS").only(RUN),
    refused("--async", "put srun in the background, or use a job array").only(RUN),
    refused("-Z, --no-allocate", "tasks run only inside a job").only(RUN),
    refused("--batch=FEATURES", "the script always runs on the job's first node").env("SBATCH_BATCH").only(BATCH),
    refused("--external", "there are no external nodes").only(BATCH),
    refused("--bb=SPECIFICATION", NO_BURST_BUFFERS).env("*_BURST_BUFFER"),
    refused("--bbf=FILE", NO_BURST_BUFFERS),
    refused("--container=BUNDLE", NO_CONTAINERS).env("SBATCH_CONTAINER SALLOC_CONTAINER SRUN_CONTAINER"),
    refused("--container-id=ID", NO_CONTAINERS),
    refused("--container-type=TYPE", NO_CONTAINERS),
    refused("--container-unshare=LIST", "a container shares the network, IPC and host name of its node").own(),
    refused("-S, --core-spec=N", NO_SPECIAL_CORES).env("*_CORE_SPEC"),
    refused("--thread-spec=N", NO_SPECIAL_CORES).env("*_THREAD_SPEC"),
    refused("--gpus-per-socket=[TYPE:]N", "use --gpus-per-node"),
    refused("--resources=LIST", "there are no hierarchical resources; use --licenses"),
    refused("--resv-ports[=COUNT]", "ports are not reserved for jobs").env("SLURM_RESV_PORTS"),
    refused("--reboot", "a job cannot reboot its nodes"),
    refused("--uid=USER", NO_OTHER_USER),
    refused("--gid=GROUP", NO_OTHER_USER),
    refused("--x11[=NODES]", "X11 is not forwarded; use ssh -X to the node").only(RUN | ALLOC),
];
