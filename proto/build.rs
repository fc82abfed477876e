//! Compiles every `.proto` file with protox, so that a build needs no `protoc`.

use std::fmt::{self, Write};
use std::path::Path;

use protox::prost_reflect::{DescriptorPool, Kind};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=muster");
    let mut files =
        std::fs::read_dir("muster/v1")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;
    let schemas = schemas(&DescriptorPool::from_file_descriptor_set(descriptors.clone())?)?;
    std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("schemas.rs"), schemas)?;
    tonic_prost_build::configure()
        // Scripts and environments are shared between many orders.
        .bytes(".muster.v1.Batch")
        .bytes(".muster.v1.SubmitRequest.script")
        .bytes(".muster.v1.UserContext.environment")
        // A step's output is written from the frame that brought it.
        .bytes(".muster.v1.TaskOutput")
        // One write set goes to the log and to each follower.
        .bytes(".muster.v1.LogEntry")
        .boxed(".muster.v1.Order.order.prepare")
        .boxed(".muster.v1.Order.order.launch_step")
        .boxed(".muster.v1.Report.report.hello")
        .boxed(".muster.v1.ControlJobsRequest.action.update")
        .boxed(".muster.v1.JobInfo.run")
        .boxed(".muster.v1.UserContext.container")
        .boxed(".muster.v1.Supervise.containers")
        .boxed(".muster.v1.JobInfo.acquisition")
        .boxed(".muster.v1.RunReport.receipts")
        .boxed(".muster.v1.RunReport.gpus")
        .boxed(".muster.v1.Usage.gpus")
        .boxed(".muster.v1.RunInfo.gpu_usage")
        .boxed(".muster.v1.RunEntry.entry.ordered")
        .boxed(".muster.v1.RunEntry.entry.step_ended")
        .boxed(".muster.v1.SupervisorOrder.order.supervise")
        .boxed(".muster.v1.ToNode.message.launch")
        .compile_fds(descriptors)?;
    Ok(())
}

/// The tables that `src/limits` walks.
fn schemas(pool: &DescriptorPool) -> Result<String, fmt::Error> {
    let mut code = String::new();
    for message in pool.all_messages() {
        let name = message.name();
        writeln!(code, "impl Described for crate::pb::{name} {{")?;
        writeln!(code, "const SCHEMA: &Schema = &Schema {{ size: size_of::<Self>(), fields: &[")?;
        for field in message.fields() {
            let kind = match field.kind() {
                Kind::String | Kind::Bytes => "Text".into(),
                Kind::Message(inner) => format!("Message(crate::pb::{}::SCHEMA)", inner.name()),
                _ => "Number".into(),
            };
            writeln!(
                code,
                "Field {{ number: {}, name: \"{name}.{}\", kind: Kind::{kind}, is_list: {} }},",
                field.number(),
                field.name(),
                field.is_list()
            )?;
        }
        writeln!(code, "] }}; }}")?;
    }
    writeln!(code, "/// The path of each call of the `Control` service, and the schema of its request.")?;
    writeln!(code, "pub const CONTROL_REQUESTS: &[(&str, &Schema)] = &[")?;
    for service in pool.services().filter(|service| service.name() == "Control") {
        for method in service.methods() {
            let path = format!("/{}/{}", service.full_name(), method.name());
            writeln!(code, "({path:?}, crate::pb::{}::SCHEMA),", method.input().name())?;
        }
    }
    writeln!(code, "];")?;
    Ok(code)
}
