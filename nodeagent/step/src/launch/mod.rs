//! From an order to running tasks: where each runs, with what environment and which files.

pub mod batch;
pub mod placement;
pub mod step;
mod variables;

use std::path::PathBuf;
use std::rc::Rc;

use muster_proto::pb::{self, FaultKind};
use muster_proto::step::fault;

use crate::process::limits;
use crate::process::spawn::{Setting, describe};

/// `hooks` are the user's own task prolog and epilog, which run inside the site's.
fn setting(order: &pb::Supervise, context: &pb::UserContext, work_dir: PathBuf, hooks: [&str; 2]) -> Rc<Setting> {
    let named =
        |programs: [&str; 2]| programs.into_iter().filter(|program| !program.is_empty()).map(String::from).collect();
    Rc::new(Setting {
        user: order.user.clone().unwrap_or_default(),
        umask: context.umask,
        limits: limits::changes(&context.limits),
        work_dir,
        login_environment: context.login_environment,
        prologs: named([&order.task_prolog, hooks[0]]),
        epilogs: named([hooks[1], &order.task_epilog]),
    })
}

fn node_fault(error: std::io::Error) -> pb::Fault {
    fault(FaultKind::Node, format!("cannot start a task: {}", describe(&error)))
}
