//! `scrontab`'s calls.

use std::sync::Arc;

use muster_engine::requests::crontab::{SetCrontab, at_entry};
use muster_engine::requests::jobs::Submit;
use muster_model::Uid;
use muster_proto::pb;
use tonic::Status;

use super::Shared;
use super::callers::Call;
use super::submit_hook::SubmitHook;

pub async fn set_crontab(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::SetCrontabRequest,
) -> Result<pb::Warnings, Status> {
    let mut warnings = Vec::new();
    let mut entries = Vec::new();
    for pb::CronEntry { lines, job } in request.entries {
        let placed = |refusal: Status| Status::new(refusal.code(), at_entry(&lines, refusal.message()));
        // A retry replaces the table again, so no entry has a key of its own.
        let job = pb::SubmitRequest { idempotency_key: 0, ..job.unwrap_or_default() };
        let script = job.script.clone();
        let mut submit = Submit::new(job).map_err(placed)?;
        if let Some(hook) = SubmitHook::of(shared) {
            let told = hook.review_submission(shared, &mut call, &mut submit.submission, &script).await;
            warnings.extend(told.map_err(placed)?.iter().map(|line| at_entry(&lines, line)));
        }
        entries.push((lines, submit));
    }
    let table = SetCrontab { owner: Uid(request.uid), text: request.text, entries };
    warnings.extend(shared.engine.command(call.asks(table)).await?);
    Ok(pb::Warnings { warnings })
}

pub async fn get_crontab(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::GetCrontabRequest,
) -> Result<pb::Script, Status> {
    Ok(pb::Script { text: shared.engine.query(call.asks(request)).await?.into() })
}
