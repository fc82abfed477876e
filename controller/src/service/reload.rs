//! `scontrol reconfigure` and `scontrol takeover`.

use std::sync::Arc;

use muster_engine::requests::admin::{Configure, RequireAdministrator};
use muster_proto::pb;
use tonic::Status;

use super::callers::{Call, Origin};
use super::{Head, Shared};

/// On an error nothing changes.
pub async fn reconfigure(shared: &Arc<Shared>, call: Call, _: pb::Empty) -> Result<pb::Empty, Status> {
    shared.engine.query(call.asks(RequireAdministrator)).await?;
    // If the caller hangs up, the daemon must still hear what the engine has taken on.
    let task = tokio::spawn(reload(shared.clone(), call.origin));
    task.await.map_err(|error| Status::internal(error.to_string()))?.map(|()| pb::Empty {})
}

async fn reload(shared: Arc<Shared>, origin: Origin) -> Result<(), Status> {
    let _turn = shared.reloads.lock().await;
    let daemon = &shared.daemon;
    let source = match origin {
        Origin::OwnSocket => Some(daemon.replication.own_name()),
        Origin::Standby { name, .. } => Some(name),
        Origin::Agent(_) => None,
    };
    let in_force = shared.configuration.borrow().config.clone();
    let configuration = match (shared.head, &source) {
        (Head::Only, _) => daemon.read_own_file().await?,
        (Head::OneOfSeveral(_), Some(source)) => daemon.read_file_of(source).await?,
        (Head::OneOfSeveral(_), None) => daemon.read_agreed_file(&in_force.controller).await?,
    };
    let config = &configuration.config;
    let refuse = |cause: String| Status::failed_precondition(format!("{cause}; nothing was reloaded"));
    match (shared.head, &config.controller[..]) {
        (Head::Only, [_]) => {}
        (Head::Only, _) => daemon.replication.check_growth(config).await.map_err(refuse)?,
        // From its next start on, that controller goes by its own file.
        (Head::OneOfSeveral(_), [only]) if source.as_ref() != Some(only) => {
            return Err(refuse(format!(
                "to go back to one controller, name one of {} in its own file, and run this on that host",
                in_force.controller
            )));
        }
        (Head::OneOfSeveral(_), _) => daemon.replication.check_change(config).map_err(refuse)?,
    }
    shared.engine.command(Configure { config: config.clone(), text: configuration.text.clone() }).await?;
    shared.configuration.send_replace(configuration);
    Ok(())
}

pub async fn take_over(shared: &Arc<Shared>, call: Call, successor: pb::Name) -> Result<pb::Empty, Status> {
    shared.engine.query(call.asks(RequireAdministrator)).await?;
    let config = shared.configuration.borrow().config.clone();
    let replication = &shared.daemon.replication;
    let name = successor.name;
    if !config.controller.contains(&name) {
        return Err(Status::invalid_argument(format!("{name:?} is not one of the controllers: {}", config.controller)));
    }
    if config.never_lead.contains(&name) {
        return Err(Status::failed_precondition(format!("{name} is in `never_lead`")));
    }
    if name != replication.own_name() {
        replication.hand_over(Some(name)).await.map_err(Status::failed_precondition)?;
    }
    Ok(pb::Empty {})
}
