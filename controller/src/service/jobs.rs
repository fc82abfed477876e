//! Calls about single jobs.

use std::sync::Arc;

use muster_core::Refusal;
use muster_core::domain::Job;
use muster_core::verbs::{Action, Selector};
use muster_engine::Input;
use muster_engine::requests::jobs::{
    AuthorizeScriptRead, ControlJobs, Explain, ExplainEnded, Submit, WatchJob, ending_of,
};
use muster_engine::requests::listing::Ping;
use muster_engine::requests::lookups::{Depending, Looked, WithHistory};
use muster_engine::requests::{By, Command};
use muster_model::{JobId, Span, Timestamp};
use muster_proto::pb;
use muster_wire::{jobs, request, status};
use tonic::Status;

use super::callers::{Call, Origin};
use super::submit_hook::SubmitHook;
use super::{Shared, Streamed, read_filter, stream};

/// Half of the time for which every job stays in memory after its submission.
const LONG_TRY: Span = Span::from_secs(60);

/// A try that has gone on for this long may have made a job that has already run and left memory.
async fn earlier_try(
    shared: &Shared,
    call: &Call,
    request: &pb::SubmitRequest,
) -> Result<Option<pb::SubmitReply>, Status> {
    let trying_for = Span(request.trying_for_millis);
    let key = request.idempotency_key;
    if trying_for < LONG_TRY || key == 0 {
        return Ok(None);
    }
    let pb::Pong { time_millis, cluster, .. } = shared.engine.query(Ping).await?;
    let since = Timestamp(time_millis) - trying_for - LONG_TRY;
    let uid = call.caller.user.uid;
    let found = shared.read_history(move |history| history.submission(uid, key, since)).await?;
    Ok(found.map(|job| pb::SubmitReply { job: job.0, cluster, ..Default::default() }))
}

pub async fn submit(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::SubmitRequest,
) -> Result<pb::SubmitReply, Status> {
    if let Some(reply) = earlier_try(shared, &call, &request).await? {
        return Ok(reply);
    }
    let script = request.script.clone();
    let mut submit = Submit::new(request)?;
    let told = match SubmitHook::of(shared) {
        Some(hook) => hook.review_submission(shared, &mut call, &mut submit.submission, &script).await?,
        None => Vec::new(),
    };
    let reply = with_history::<Submit>(shared, &call, submit).await?;
    Ok(pb::SubmitReply { warnings: [told, reply.warnings].concat(), ..reply })
}

/// Reads what the engine asks for of the jobs that the request depends on.
async fn with_history<T: Depending>(
    shared: &Shared,
    call: &Call,
    request: T,
) -> Result<<By<T> as Command>::Answer, Status>
where
    By<T>: Command,
{
    let mut request = WithHistory::new(request);
    loop {
        match shared.engine.command::<By<WithHistory<T>>>(call.asks(request)).await? {
            Looked::Done(answer) => return Ok(answer),
            Looked::NeedsHistory(mut again) => {
                request = shared.read_history(move |history| again.read(&history).map(|()| *again)).await?;
            }
        }
    }
}

/// The records of a job, with all its tasks or parts.
async fn from_history(shared: &Shared, selector: Selector) -> Result<Vec<Job>, Status> {
    shared.read_history(|history| history.jobs_of(selector)).await
}

pub async fn watch_job(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::WatchJobRequest,
) -> Result<Streamed<pb::JobNews>, Status> {
    let id = JobId(request.job);
    let watch =
        call.asks(WatchJob { job: id, attach: request.attach, is_local: matches!(call.origin, Origin::OwnSocket) });
    let engine = shared.engine.clone();
    let watching = shared.engine.query_and_wrap(watch, move |watching| {
        watching.map(|(watcher, news)| (engine.tell_on_drop(Input::Unwatched(watcher)), news))
    });
    let Some((unwatch, mut news)) = watching.await? else {
        let found = from_history(shared, Selector { id, ..Selector::default() }).await?;
        return Ok(Box::pin(tokio_stream::once(Ok(ending_of(&found)?))));
    };
    call.yield_turn();
    Ok(stream(|outlet| async move {
        let _held = (call, unwatch);
        loop {
            let latest = news.borrow_and_update().clone();
            let has_ended = jobs::has_ended(&latest);
            outlet.send(latest).await?;
            if has_ended {
                return Ok(());
            }
            outlet
                .until_closed(news.changed())
                .await?
                .map_err(|_| Status::unavailable("the controller has read its state again"))?;
        }
    }))
}

pub async fn finish_job(shared: &Arc<Shared>, call: Call, request: pb::FinishJobRequest) -> Result<pb::Empty, Status> {
    shared.engine.command(call.asks(request)).await.map(|()| pb::Empty {})
}

pub async fn pin_image(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::PinImageRequest,
) -> Result<pb::PinImageReply, Status> {
    shared.engine.command(call.asks(request)).await
}

pub async fn control_jobs(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::ControlJobsRequest,
) -> Result<pb::ControlJobsReply, Status> {
    let mut action = request::action(request.action).map_err(status)?;
    let filter = read_filter(request.filter.unwrap_or_default()).await?;
    let told = match (&mut action, SubmitHook::of(shared)) {
        (Action::Update(update), Some(hook)) => hook.review_update(shared, &mut call, &filter, update).await?,
        _ => Vec::new(),
    };
    let control = ControlJobs { filter, action, key: request.idempotency_key };
    let shared = shared.clone();
    // It goes on if its caller hangs up, and counts against that user's calls until it is done.
    let task = tokio::spawn(async move {
        let reply = with_history::<ControlJobs>(&shared, &call, control).await?;
        reply.await.map_err(|_| Status::unavailable("the controller has read its state again"))
    });
    let mut reply = task.await.map_err(|error| Status::internal(error.to_string()))??;
    if reply.changed > 0 {
        reply.warnings.splice(..0, told);
    }
    Ok(reply)
}

pub async fn get_script(shared: &Arc<Shared>, call: Call, request: pb::JobSelector) -> Result<pb::Script, Status> {
    let found = from_history(shared, request::selector(&request).map_err(status)?).await?;
    let job = found.into_iter().next().ok_or_else(|| status(Refusal::no_such_job()))?;
    let script = job.labels.script;
    shared.engine.query(call.asks(AuthorizeScriptRead(Box::new(job)))).await?;
    let digest = script.ok_or_else(|| Status::failed_precondition("the job has no batch script"))?;
    let text = shared.read_history(move |history| history.content(digest)).await?;
    Ok(pb::Script { text: text.ok_or_else(|| Status::not_found("the job's script has been purged"))?.into() })
}

pub async fn explain(shared: &Arc<Shared>, _call: Call, request: pb::JobSelector) -> Result<pb::Explanation, Status> {
    let selector = request::selector(&request).map_err(status)?;
    if let Some(explanation) = shared.engine.query(Explain(selector.clone())).await? {
        return Ok(explanation);
    }
    let mut found = from_history(shared, selector).await?;
    let first = found.iter().find(|job| job.life().ended().is_some()).map(Job::leader);
    found.retain(|job| Some(job.leader()) == first);
    shared.engine.query(ExplainEnded(found)).await
}
