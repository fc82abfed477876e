//! The processes of a running job, as its nodes report them.

use muster_proto::pb;
use tonic::Status;

use crate::output;
use crate::rpc::Controller;

/// On these of its nodes, or for an empty list on all. A node that does not answer gets a warning.
pub fn list(controller: &Controller, job: u32, nodes: &str) -> Result<Vec<pb::NodeProcesses>, Status> {
    let request = pb::ListProcessesRequest { job, nodes: nodes.into() };
    let pages = controller.collect(&request, async |mut control, request| control.list_processes(request).await)?;
    for page in pages.iter().filter(|page| page.is_silent) {
        output::warn(format_args!("{} has not answered, so the processes of job {job} there are missing", page.node));
    }
    Ok(pages)
}
