//! `muster events`.

use std::cell::Cell;
use std::time::Duration;

use muster_proto::pb;
use muster_slurm::Result;
use serde_json::json;
use tonic::Status;

use crate::rpc::Controller;
use crate::table::json::escaped;
use crate::{moment, output};

pub fn run(follow: bool, as_json: bool) -> Result {
    let controller = Controller::connect()?;
    // Only a controller that has answered once is waited for without end.
    controller.ping()?;
    let Controller { client, runtime } = if follow { controller.with_patience(Duration::MAX) } else { controller };
    // A new stream begins with recent events again, and a restarted controller may number them afresh.
    let printed = Cell::new((0, 0));
    Ok(runtime.block_on(client.retry(|| async {
        let seen = printed.get();
        let mut stream = client.control().watch_events(pb::WatchEventsRequest { follow }).await?.into_inner();
        while let Some(event) = stream.message().await? {
            if (event.time_millis, event.sequence) > seen {
                printed.set((event.time_millis, event.sequence));
                print(&event, as_json);
            }
        }
        if follow { Err(Status::unavailable("the controller stopped")) } else { Ok(()) }
    }))?)
}

fn print(pb::ClusterEvent { sequence, time_millis, kind, subject, detail }: &pb::ClusterEvent, as_json: bool) {
    if as_json {
        let event = json!({"sequence": sequence, "time_millis": time_millis, "kind": kind, "subject": subject, "detail": detail});
        return output::say(escaped(&event.to_string()));
    }
    output::say(
        output::clean(&format!("{}  {kind:13}  {subject}  {detail}", moment::show(time_millis / 1000))).trim_end(),
    );
}
