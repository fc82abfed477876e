//! Calls about the REST API's tokens.

use std::sync::Arc;
use std::time::Duration;

use muster_engine::requests::tokens::{AuthorizeToken, RevokeTokens, TokenGrant};
use muster_model::Uid;
use muster_proto::pb;
use muster_rest::KeyState;
use muster_slurm::job::MAX_SECONDS;
use nix::unistd::User;
use tonic::Status;

use super::callers::Call;
use super::{Shared, off_thread};

/// As in Slurm.
const USUAL_LIFESPAN: u64 = 1800;
const WAIT_FOR_KEY: Duration = Duration::from_secs(10);

/// With no name, the caller.
async fn owner(call: &Call, name: String) -> Result<User, Status> {
    let name = if name.is_empty() { call.caller.user.name.to_string() } else { name };
    let looking = move || Ok(User::from_name(&name).ok().flatten().ok_or(name));
    off_thread(looking).await?.map_err(|name| {
        Status::invalid_argument(format!("Invalid user id: the controller's host does not know the user {name:?}"))
    })
}

pub async fn issue_token(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::IssueTokenRequest,
) -> Result<pb::Token, Status> {
    let owner = owner(&call, request.user).await?;
    let TokenGrant { issued_at, is_by_administrator } =
        shared.engine.query(call.asks(AuthorizeToken(Uid(owner.uid.as_raw())))).await?;
    let Some(rest) = &shared.daemon.initial.rest else {
        let fix = "add the line [rest] to its muster.toml, and restart musterctld";
        return Err(Status::failed_precondition(format!("the controller that leads serves no REST API; {fix}")));
    };
    if !rest.user_tokens && !is_by_administrator {
        return Err(Status::permission_denied(
            "Access/permission denied: here only administrators make tokens (rest.user_tokens)",
        ));
    }
    let limit = rest.max_token_lifespan.finite().filter(|_| !is_by_administrator);
    let longest = limit.map_or(MAX_SECONDS, |limit| limit.secs().min(MAX_SECONDS));
    let lifespan = match request.lifespan {
        None => USUAL_LIFESPAN.min(longest),
        Some(0) if limit.is_none() => longest,
        Some(seconds) if (1..=longest).contains(&seconds) => seconds,
        Some(_) => return Err(Status::invalid_argument(format!("Invalid lifespan: the longest is {longest} seconds"))),
    };
    let key =
        KeyState::wait(shared.daemon.token_key.subscribe(), WAIT_FOR_KEY).await.map_err(Status::failed_precondition)?;
    let text = key.issue(&owner.name, issued_at, issued_at + lifespan as i64);
    Ok(pb::Token { text: text.map_err(|error| Status::internal(format!("cannot sign a token: {error}")))? })
}

pub async fn revoke_tokens(shared: &Arc<Shared>, mut call: Call, user: pb::Name) -> Result<pb::Name, Status> {
    let owner = owner(&call, user.name).await?;
    shared.engine.command(call.asks(RevokeTokens(Uid(owner.uid.as_raw())))).await?;
    tracing::info!("{} has revoked the tokens of {}", call.caller.user.name, owner.name);
    // Tokens tell their age in seconds, so one that a portal signs within this one is revoked too.
    call.yield_turn();
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(pb::Name { name: owner.name })
}

pub async fn check_token(shared: &Arc<Shared>, call: Call, request: pb::CheckTokenRequest) -> Result<pb::Name, Status> {
    shared.engine.query(call.asks(request)).await.map(|name| pb::Name { name })
}
