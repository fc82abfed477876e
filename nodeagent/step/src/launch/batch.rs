//! Starts a batch script.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use muster_model::pattern::{self, Array, Fields};
use muster_model::{JobId, Memory, StepId};
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::{fault, run_key};
use muster_slurm::variables::{Environment, TaskEnvironment, describe_node};
use prost::Message;

use super::container::{self, Occasion};
use super::placement::Affinity;
use super::{host_name, node_fault, setup};
use crate::process::program::Program;
use crate::process::spec::Script;
use crate::process::tasks::Tasks;

/// Returns the file of the script's error output.
pub fn start(order: &pb::Supervise, batch: &pb::Batch, tasks: &mut Tasks<'_>) -> Result<PathBuf, pb::Fault> {
    let context = pb::UserContext::decode(batch.context.clone())
        .map_err(|error| fault(FaultKind::User, format!("the job's environment cannot be read: {error}")))?;
    // A relative directory would be taken from the spool.
    let work_dir = Path::new("/").join(&batch.work_dir);
    tasks.setup = setup(order, &context, work_dir.clone(), ["", ""]).map_err(|cause| fault(FaultKind::Node, cause))?;

    let affinity = Affinity::whole(&order.cores, &order.gpus);
    let mut shared = Environment::from_iter(context.environment);
    shared.leave_job();
    describe_node(&mut shared, order, &host_name(), 0, &[0]);
    let container =
        (!batch.container_image.is_empty() || !batch.container_name.is_empty()).then(|| pb::ContainerOptions {
            image: batch.container_image.clone(),
            name: batch.container_name.clone(),
            ..*context.container.unwrap_or_default()
        });
    let hides_gpus = container::hides_gpus(container.as_ref());

    let fields = Fields {
        job: Some(run_key(order.run).job),
        array: Some(batch.array_job.map_or(Array::No, |id| Array::Task(JobId(id), batch.array_index))),
        step: Some(StepId::BATCH),
        node_name: Some(&order.node),
        node_index: Some(0),
        task: Some(0),
        user: order.user.as_ref().map(|user| &*user.name),
        job_name: Some(&batch.job_name),
    };
    let path = |typed: &str, default| match if typed.is_empty() { default } else { typed } {
        "none" => "/dev/null".into(),
        name => work_dir.join(pattern::expand(name, &fields)),
    };
    let input = path(&batch.stdin, "none");
    let output = path(&batch.stdout, if batch.array_job.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" });
    let errors = if batch.stderr.is_empty() { output.clone() } else { path(&batch.stderr, "") };

    let arguments = Rc::new([order.script_path.clone().into_bytes()].into_iter().chain(context.arguments).collect());
    tasks.confine(order, &[&affinity.cpus]).map_err(node_fault)?;
    if let Some(options) = container {
        let occasion = Occasion { is_first_node: true, shows_progress: false, has_commands: true };
        container::provide(order, options, occasion, &mut shared, tasks)?;
    }
    let mut environment = TaskEnvironment::over(Rc::new(shared));
    environment.describe_task(order, 0, 0, &affinity.gpus, hides_gpus);
    let program = Program { arguments, environment, affinity };
    let memory = Memory(if order.memory == 0 { u64::MAX } else { order.memory });
    let own_errors = (errors != output).then(|| errors.clone());
    tasks
        .start_script(Script { program, input, output, errors: own_errors, truncate: !batch.append, memory })
        .map_err(node_fault)?;
    Ok(errors)
}
