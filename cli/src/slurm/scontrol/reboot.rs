//! `scontrol reboot` and `cancel_reboot`.

use muster_proto::pb::{self, NextState, NodeAction};
use muster_slurm::keys::Assignment;
use muster_slurm::{Failure, Result};

use super::Session;

pub fn request(session: &Session, words: &[String]) -> Result {
    let mut request = pb::UpdateNodesRequest { action: Some(NodeAction::Reboot.into()), ..Default::default() };
    for word in words {
        match Assignment::parse(word) {
            Some(given) if given.key.eq_ignore_ascii_case("reason") => request.reason = Some(given.value),
            Some(given) if given.key.eq_ignore_ascii_case("nextstate") => {
                let state = NextState::from_str_name(&format!("NEXT_STATE_{}", given.value.to_uppercase()));
                request.set_next_state(state.ok_or_else(|| given.wrong("RESUME or DOWN"))?);
            }
            None if word.eq_ignore_ascii_case("asap") => request.set_action(NodeAction::RebootAsap),
            None if request.nodes.is_empty() => request.nodes.clone_from(word),
            _ => return Err(Failure::new(format!("{word} is not supported; {USAGE}"))),
        }
    }
    if request.nodes.is_empty() {
        return Err(Failure::new(format!("Missing node list; {USAGE}")));
    }
    send(session, &request)
}

const USAGE: &str = "write reboot [ASAP] [nextstate=RESUME|DOWN] [reason=TEXT] NODES|ALL";

pub fn cancel(session: &Session, words: &[String]) -> Result {
    let [nodes] = words else { return Err(Failure::new("cancel_reboot takes one list of nodes, or ALL")) };
    let action = Some(NodeAction::CancelReboot.into());
    send(session, &pb::UpdateNodesRequest { nodes: nodes.clone(), action, ..Default::default() })
}

fn send(session: &Session, request: &pb::UpdateNodesRequest) -> Result {
    session.controller()?.call(request, async |mut control, request| control.update_nodes(request).await)?;
    Ok(())
}
