//! Compiles every `.proto` file with protox, so that a build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=muster");
    let mut files =
        std::fs::read_dir("muster/v1")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    tonic_prost_build::configure()
        // Scripts and environments are shared between many orders.
        .bytes(".muster.v1.Batch")
        .bytes(".muster.v1.SubmitRequest.script")
        .bytes(".muster.v1.UserContext.environment")
        .boxed(".muster.v1.Order.order.prepare")
        .boxed(".muster.v1.Report.report.hello")
        .boxed(".muster.v1.ControlJobsRequest.action.update")
        .boxed(".muster.v1.JobInfo.run")
        .boxed(".muster.v1.JobInfo.acquisition")
        .boxed(".muster.v1.RunReport.receipts")
        .boxed(".muster.v1.RunEntry.entry.ordered")
        .boxed(".muster.v1.RunEntry.entry.step_ended")
        .boxed(".muster.v1.SupervisorOrder.order.supervise")
        .boxed(".muster.v1.ToNode.message.launch")
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
