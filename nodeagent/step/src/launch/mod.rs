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
fn setup(order: &pb::Supervise, context: &pb::UserContext, work_dir: PathBuf, hooks: [&str; 2]) -> Rc<StepSetup> {
    let named =
        |programs: [&str; 2]| programs.into_iter().filter(|program| !program.is_empty()).map(String::from).collect();
    Rc::new(StepSetup {
        user: order.user.clone().unwrap_or_default(),
        umask: context.umask,
        limits: limits::changes(&context.limits),
        work_dir,
        login_environment: context.login_environment,
        prologs: named([&order.task_prolog, hooks[0]]),
        epilogs: named([hooks[1], &order.task_epilog]),
        namespace: namespace(order).map(Rc::new),
        container: None,
    })
}

/// A host that allows none, like a container without `CAP_SYS_ADMIN`, still runs the step: most jobs need no names.
fn namespace(order: &pb::Supervise) -> Option<Namespace> {
    if order.hosts_path.is_empty() {
        return None;
    }
    let hosts = Bind { source: Path::new(&order.hosts_path), target: Path::new("/etc/hosts") };
    let failed = |error: &std::io::Error| {
        let job = run_key(order.run).job;
        log(format_args!("the names of job {job}'s nodes may not resolve: no mount namespace: {}", describe(error)));
    };
    Namespace::create(&[hosts]).inspect_err(failed).ok()
}

fn host_name() -> OsString {
    nix::unistd::gethostname().unwrap_or_default()
}

fn node_fault(error: std::io::Error) -> pb::Fault {
    fault(FaultKind::Node, format!("cannot start a task: {}", describe(&error)))
}
