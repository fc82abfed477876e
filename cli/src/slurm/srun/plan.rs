//! A step as the controller has laid it out, and what each of its nodes is told to run.

use std::ffi::OsStr;
use std::io::IsTerminal;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use bytes::Bytes;
use muster_model::pattern::{Array, Fields};
use muster_model::{JobId, Memory, StepId, hostlist};
use muster_proto::limits::{self, Excess, MAX_LAUNCH_BYTES};
use muster_proto::pb;
use muster_proto::step::layout;
use muster_proto::step::seal::{self, Secret};
use muster_slurm::job::JobOptions;
use muster_slurm::variables::Environment;
use muster_slurm::{Failure, Result, variables};
use nix::unistd::{AccessFlags, access};
use prost::Message;

use super::request::Part;
use super::routes::{Route, routes};
use super::{binding, multiprog};
use crate::steps::terminal;
use crate::{names, output};

const PMIX_BROADCAST_VARIABLE: &str = "MUSTER_PMIX_BROADCAST_LIMIT";

/// Which of MPI's start-up protocols the tasks are offered.
#[derive(Debug, Clone, Copy)]
pub struct Protocols {
    pmi: bool,
    pmix: bool,
    pmix_broadcast_limit: Option<Memory>,
}

impl Protocols {
    pub fn choose(options: &JobOptions, default: &str) -> Result<Self> {
        // A launcher brings its own, and whatever is started from a shell is not one of the step's ranks.
        let default = if options.external_launcher || options.pty { "none" } else { default };
        let (pmi, pmix) = match &*options.mpi.as_deref().unwrap_or(default).to_ascii_lowercase() {
            // A site's module may have chosen Slurm's PMI-2 for Open MPI.
            "auto" | "" if std::env::var("OMPI_MCA_pmix").is_ok_and(|choice| choice == "s2") => (true, false),
            "auto" | "" => (true, true),
            "none" | "openmpi" => (false, false),
            "pmi2" | "pmi1" | "pmi" => (true, false),
            pmix if pmix == "pmix" || pmix.starts_with("pmix_v") => (false, true),
            other => return Err(Failure::new(format!("Invalid MPI type '{other}', --mpi=list for acceptable types"))),
        };
        let limit = std::env::var(PMIX_BROADCAST_VARIABLE).ok().filter(|text| !text.trim().is_empty());
        let limit = limit.map(|text| text.trim().parse()).transpose();
        let pmix_broadcast_limit =
            limit.map_err(|cause| Failure::new(format!("{PMIX_BROADCAST_VARIABLE}: {cause}")))?;
        Ok(Self { pmi, pmix, pmix_broadcast_limit })
    }
}

/// What runs one node's share of one part of the step, over a connection of its own.
pub struct Supervisor {
    pub job: u32,
    pub node: String,
    /// Its job has `--no-kill`.
    pub is_dispensable: bool,
    part: usize,
    pub ranks: Vec<u32>,
}

pub struct Task {
    pub supervisor: usize,
    pub routes: [Route; 3],
    /// The task's own command, under `--multi-prog`.
    arguments: Vec<Vec<u8>>,
}

pub struct Plan {
    /// `12.0`.
    pub name: String,
    pub secret: Secret,
    pub supervisors: Vec<Supervisor>,
    /// By rank.
    pub tasks: Vec<Task>,
    pub terminal: bool,
    /// The first fence of PMIx is withheld if its copies would add up to more. There is none unless the user has
    /// set it, since some kinds of get then find nothing.
    pub pmix_broadcast_limit: Option<Memory>,
    /// For each part, what its nodes have in common.
    launches: Vec<pb::TaskLaunch>,
}

impl Plan {
    pub fn new(
        parts: Vec<Part>,
        contexts: Vec<pb::UserContext>,
        reply: pb::CreateStepReply,
        protocols: Protocols,
    ) -> Result<Self> {
        let broken = || Failure::new("the controller laid out a step that is not the one asked for");
        let first = reply.parts.first().filter(|_| reply.parts.len() == parts.len()).ok_or_else(broken)?;
        let asks_for_terminal = parts.iter().any(|part| part.options.pty);
        let mut plan = Self {
            name: format!("{}.{}", first.job, first.step),
            secret: Secret::new(&reply.credential),
            supervisors: Vec::new(),
            tasks: Vec::new(),
            terminal: asks_for_terminal && std::io::stdin().is_terminal(),
            pmix_broadcast_limit: protocols.pmix_broadcast_limit,
            launches: Vec::new(),
        };
        if asks_for_terminal && !plan.terminal {
            output::warn("--pty has no effect, because standard input is not a terminal");
        }
        let total = reply.parts.iter().map(|layout| layout.node_of_rank.len() as u32).sum();
        for (part, layout) in parts.iter().zip(&reply.parts) {
            if layout.node_of_rank.iter().any(|&node| node as usize >= layout.nodes.len()) {
                return Err(broken());
            }
            plan.add_tasks(part, layout, total)?;
        }
        let world = plan.world(protocols)?;
        for (application, ((part, layout), context)) in (0..).zip(parts.iter().zip(&reply.parts).zip(contexts)) {
            let world = world.clone().map(|world| pb::World { application, ..world });
            plan.launches.push(pb::TaskLaunch { world, ..plan.common_launch(part, layout.step, context)? });
        }
        plan.check_limits().map_err(Failure::new)?;
        Ok(plan)
    }

    /// Each node would refuse the same.
    fn check_limits(&self) -> std::result::Result<(), Excess> {
        let mut common_bytes = Vec::new();
        for launch in &self.launches {
            limits::check(launch)?;
            common_bytes.push(launch.encoded_len());
        }
        for supervisor in &self.supervisors {
            let own = pb::TaskLaunch { tasks: self.task_plans(supervisor), ..Default::default() };
            limits::check(&own)?;
            let bytes = common_bytes[supervisor.part] + own.encoded_len();
            limits::check_bytes("description of one node's tasks", bytes, MAX_LAUNCH_BYTES)?;
        }
        Ok(())
    }

    fn add_tasks(&mut self, part: &Part, layout: &pb::StepLayout, total: u32) -> Result {
        let first_supervisor = self.supervisors.len();
        let index = self.supervisors.last().map_or(0, |supervisor| supervisor.part + 1);
        let supervisor = |node: &pb::AllocatedNode| Supervisor {
            job: layout.job,
            node: node.name.clone(),
            is_dispensable: part.job_request().is_some_and(pb::JobRequest::no_kill),
            part: index,
            ranks: Vec::new(),
        };
        self.supervisors.extend(layout.nodes.iter().map(supervisor));
        let commands = match &arguments(&part.options)[..] {
            [file, extra @ ..] if part.options.multi_prog => {
                multiprog::read(OsStr::from_bytes(file), layout.node_of_rank.len() as u32, extra)?
            }
            _ => Vec::new(),
        };
        let asked = &part.options.request.labels;
        let names_user =
            [&asked.stdin, &asked.stdout, &asked.stderr].into_iter().flatten().any(|name| name.contains('u'));
        let array = part.allocation.job.as_ref().and_then(|job| job.array.as_ref());
        let of_step = Fields {
            job: Some(JobId(layout.job)),
            array: Some(array.map_or(Array::No, |array| Array::Task(JobId(array.id), array.index))),
            step: Some(StepId(layout.step)),
            user: names_user.then(|| names::user(names::own_uid())),
            job_name: part.job_request().map(pb::JobRequest::name),
            ..Fields::default()
        };
        let mut commands = commands.into_iter();
        for &node in &layout.node_of_rank {
            let rank = self.tasks.len() as u32;
            let supervisor = first_supervisor + node as usize;
            self.supervisors[supervisor].ranks.push(rank);
            let fields = Fields {
                node_name: Some(&self.supervisors[supervisor].node),
                node_index: Some(supervisor as u32),
                task: Some(rank),
                ..of_step
            };
            let routes = routes(&part.options, &fields, total, self.terminal);
            self.tasks.push(Task { supervisor, routes, arguments: commands.next().unwrap_or_default() });
        }
        Ok(())
    }

    fn world(&self, Protocols { pmi, pmix, .. }: Protocols) -> Result<Option<pb::World>> {
        let secret = u128::from_le_bytes(seal::nonce().map_err(Failure::new)?);
        Ok((pmi || pmix).then(|| pb::World {
            name: format!("muster.{}.{secret:032x}", self.name),
            nodes: self.nodelist(),
            layout: self.layout(),
            application: 0,
            pmi,
            pmix,
        }))
    }

    fn common_launch(&self, part: &Part, step: u32, mut context: pb::UserContext) -> Result<pb::TaskLaunch> {
        let options = &part.options;
        let mut environment = Environment::from_iter(&context.environment);
        environment.leave_step();
        if options.job_id.is_none() {
            environment.leave_job();
        }
        environment.overlay(part.allocation.environment.iter().map(String::as_str));
        context.container = part.container().map(Box::new);
        self.describe_step(&mut environment, part, step, context.container.as_deref());
        context.arguments = arguments(options);
        let lacks_path = environment.get("PATH").is_none() && context.container.is_none();
        if let Some(program) = context.arguments.first_mut().filter(|_| lacks_path) {
            *program = find_on_path(program).unwrap_or_else(|| program.clone());
        }
        Ok(pb::TaskLaunch {
            context: Some(pb::UserContext {
                environment: environment.entries().map(Bytes::copy_from_slice).collect(),
                ..context
            }),
            work_dir: options.request.labels.work_dir.as_deref().unwrap_or_default().into(),
            append: options.request.labels.append.or(part.job_request().and_then(|job| job.append)).unwrap_or(false),
            // One task's lines cannot be mixed with another's, so its prompts and progress bars need not wait.
            whole_lines: !options.unbuffered && !self.terminal && (self.tasks.len() > 1 || options.label),
            unbuffered: options.unbuffered,
            shows_progress: !options.quiet && std::io::stderr().is_terminal(),
            terminal: self.terminal.then(terminal::window_size),
            task_prolog: options.task_prolog.clone().unwrap_or_default(),
            task_epilog: options.task_epilog.clone().unwrap_or_default(),
            placement: Some(binding::placement(options, Some(part))?),
            ..Default::default()
        })
    }

    fn describe_step(
        &self,
        environment: &mut Environment,
        part: &Part,
        step: u32,
        container: Option<&pb::ContainerOptions>,
    ) {
        let is_heterogeneous = self.supervisors.iter().any(|supervisor| supervisor.part > 0);
        let step = variables::Step {
            id: step,
            options: &part.options,
            nodelist: self.nodelist(),
            tasks: self.supervisors.iter().map(|supervisor| supervisor.ranks.len() as u32).collect(),
            cpus_per_task: part.request.cpus_per_task,
            het_job: self.supervisors.first().filter(|_| is_heterogeneous).map(|first| first.job),
            container,
        };
        step.describe(environment);
    }

    fn task_plans(&self, supervisor: &Supervisor) -> Vec<pb::TaskPlan> {
        let task = |&rank: &u32| {
            let Task { routes, arguments, .. } = &self.tasks[rank as usize];
            let [stdin, stdout, stderr] = routes.each_ref().map(Route::on_node);
            pb::TaskPlan { rank, arguments: arguments.clone(), stdin, stdout, stderr }
        };
        supervisor.ranks.iter().map(task).collect()
    }

    pub fn launch(&self, index: usize) -> pb::TaskLaunch {
        let supervisor = &self.supervisors[index];
        let tasks = self.task_plans(supervisor);
        let is_first_of_part = index == 0 || self.supervisors[index - 1].part != supervisor.part;
        pb::TaskLaunch { node_index: index as u32, tasks, is_first_of_part, ..self.launches[supervisor.part].clone() }
    }

    pub fn has_container(&self, supervisor: usize) -> bool {
        let launch = &self.launches[self.supervisors[supervisor].part];
        launch.context.as_ref().is_some_and(|context| context.container.is_some())
    }

    pub fn nodelist(&self) -> String {
        hostlist::compress(self.supervisors.iter().map(|supervisor| &supervisor.node))
    }

    pub fn layout(&self) -> Vec<pb::RankRun> {
        layout::compress(&self.tasks.iter().map(|task| task.supervisor as u32).collect::<Vec<_>>())
    }

    pub fn appends(&self) -> bool {
        self.launches.iter().any(|launch| launch.append)
    }

    pub fn environment(&self) -> Environment {
        let context = self.launches.first().and_then(|launch| launch.context.as_ref());
        context.iter().flat_map(|context| &context.environment).collect()
    }

    pub fn node_of(&self, rank: u32) -> &str {
        self.tasks.get(rank as usize).map_or("", |task| &self.supervisors[task.supervisor].node)
    }
}

pub fn arguments(options: &JobOptions) -> Vec<Vec<u8>> {
    options.command.iter().cloned().map(OsStringExt::into_vec).collect()
}

/// Looks a program up on `srun`'s PATH, for tasks that get none of their own.
pub fn find_on_path(program: &[u8]) -> Option<Vec<u8>> {
    let path = std::env::var_os("PATH").filter(|_| !program.contains(&b'/'))?;
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(OsStr::from_bytes(program)));
    Some(candidates.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())?.into_os_string().into_vec())
}
