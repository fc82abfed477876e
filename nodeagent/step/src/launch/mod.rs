//! From an order to running tasks: where each runs, with what environment and which files.

pub mod batch;
mod container;
pub mod placement;
pub mod step;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use muster_proto::pb::{self, FaultKind};
use muster_proto::step::{fault, run_key};

use crate::log;
use crate::process::limits;
use crate::process::mounts::{Bind, Namespace};
use crate::process::spec::StepSetup;
use crate::process::sys::describe;

/// `hooks` are the user's own task prolog and epilog, which run inside the site's.
fn setup(
    order: &pb::Supervise,
    context: &pb::UserContext,
    work_dir: PathBuf,
    hooks: [&str; 2],
) -> Result<Rc<StepSetup>, String> {
    let named =
        |programs: [&str; 2]| programs.into_iter().filter(|program| !program.is_empty()).map(String::from).collect();
    Ok(Rc::new(StepSetup {
        user: order.user.clone().unwrap_or_default(),
        umask: context.umask,
        limits: limits::changes(&context.limits),
        work_dir,
        login_environment: context.login_environment,
        prologs: named([&order.task_prolog, hooks[0]]),
        epilogs: named([hooks[1], &order.task_epilog]),
        namespace: namespace(order)?.map(Rc::new),
        has_private_folders: !order.private_folders.is_empty(),
        container: None,
    }))
}

/// A host that allows none, like a container without `CAP_SYS_ADMIN`, still runs a step that would have had only the names
/// of its nodes from it: most jobs need none.
pub fn namespace(order: &pb::Supervise) -> Result<Option<Namespace>, String> {
    let hosts = Bind { source: Path::new(&order.hosts_path), target: Path::new("/etc/hosts"), kept: &[] };
    let private = order.private_folders.iter().map(|folder| Bind {
        source: Path::new(&folder.source),
        target: Path::new(&folder.target),
        kept: &folder.kept,
    });
    let binds: Vec<Bind<'_>> = (!order.hosts_path.is_empty()).then_some(hosts).into_iter().chain(private).collect();
    if binds.is_empty() {
        return Ok(None);
    }
    match Namespace::create(&binds).map_err(|error| describe(&error)) {
        Ok(namespace) => Ok(Some(namespace)),
        Err(cause) if order.private_folders.is_empty() => {
            let job = run_key(order.run).job;
            log(format_args!("the names of job {job}'s nodes may not resolve: no mount namespace: {cause}"));
            Ok(None)
        }
        Err(cause) => Err(format!("cannot mount the job's own folders (private_tmp): {cause}")),
    }
}

pub fn host_name() -> OsString {
    nix::unistd::gethostname().unwrap_or_default()
}

fn node_fault(error: std::io::Error) -> pb::Fault {
    fault(FaultKind::Node, format!("cannot start a task: {}", describe(&error)))
}
