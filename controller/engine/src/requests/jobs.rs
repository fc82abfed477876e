//! Requests about single jobs.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use muster_core::Refusal;
use muster_core::domain::{Digest, EndState, Job, JobKind, Past, Target};
use muster_core::verbs::{Action, Caller, Controlling, JobState, Right, Selector, Submission};
use muster_model::{JobId, Span};
use muster_proto::pb;
use muster_wire::{explain, jobs, request, status};
use prost::Message;
use tokio::sync::{oneshot, watch};
use tonic::Status;

use super::lookups::Depending;
use super::{By, Command, Query};
use crate::{Engine, WatcherId};

pub struct Submit {
    pub submission: Submission,
    /// The script and the environment.
    pub(super) contents: Vec<(Digest, Bytes)>,
    is_test: bool,
}

impl Submit {
    /// Does the hashing, and so is not for the engine's thread.
    pub fn new(request: pb::SubmitRequest) -> Result<Self, Status> {
        let kind = request::kind(request.kind());
        let parts = request.parts.into_iter().map(request::job_request).collect::<Result<_, _>>().map_err(status)?;
        let submission = Submission {
            key: request.idempotency_key,
            kind,
            parts,
            session: request.session,
            history: BTreeMap::new(),
        };
        let mut submit = Self { submission, contents: Vec::new(), is_test: request.test_only };
        if kind == JobKind::Batch
            && let Some(first) = submit.submission.parts.first_mut()
        {
            if request.script.is_empty() {
                return Err(Status::invalid_argument("Batch script is empty!"));
            }
            let mut keep = |body: Bytes| {
                let digest = muster_store::digest(&body);
                submit.contents.push((digest, body));
                Some(digest)
            };
            first.labels.script = keep(request.script);
            first.labels.context = keep(request.context.unwrap_or_default().encode_to_vec().into());
        }
        Ok(submit)
    }
}

impl Depending for Submit {
    fn dependencies(&self) -> BTreeSet<&str> {
        self.submission.parts.iter().filter_map(|part| part.dependency.as_deref()).collect()
    }

    fn set_history(&mut self, history: BTreeMap<Target, Past>) {
        self.submission.history = history;
    }
}

impl Command for By<Submit> {
    type Answer = pb::SubmitReply;

    fn act(self, engine: &mut Engine) -> Result<pb::SubmitReply, Status> {
        let By(caller, Submit { submission, contents, is_test }) = self;
        if is_test {
            return forecast(engine, &caller, &submission);
        }
        let accepted = engine.change(|core| core.submit(&caller, &submission))?;
        for (digest, body) in contents {
            engine.contents.add(digest, body);
        }
        let cluster = engine.setup.config.cluster.clone();
        Ok(pb::SubmitReply { job: accepted.job.0, cluster, warnings: accepted.warnings, ..Default::default() })
    }

    fn complete(reply: pb::SubmitReply, engine: &Engine) -> Result<pb::SubmitReply, Status> {
        let allocated = engine.core.state().job(JobId(reply.job)).is_some_and(|job| !job.is_pending());
        Ok(pb::SubmitReply { allocated, ..reply })
    }
}

fn forecast(engine: &mut Engine, caller: &Caller, submission: &Submission) -> Result<pb::SubmitReply, Status> {
    let found = engine.core.forecast(caller, submission).map_err(status)?;
    let nodes = found.placements.iter().flat_map(|placement| &placement.portions).map(|portion| portion.node);
    let forecast = pb::Forecast {
        start_time: found.start.map_or(0, |start| start.secs()),
        cpus: found.cpus as u32,
        nodes: engine.core.state().hostlist(nodes),
        partition: found.partition.to_string(),
    };
    let cluster = engine.setup.config.cluster.clone();
    Ok(pb::SubmitReply {
        job: found.job.0,
        cluster,
        forecast: Some(forecast),
        warnings: found.warnings,
        allocated: false,
    })
}

pub struct WatchJob {
    pub job: JobId,
    /// This watcher is what keeps an attached job alive.
    pub attach: bool,
    /// It is on the controller's own host.
    pub is_local: bool,
}

impl Query for By<WatchJob> {
    /// `None` for a job that is not in memory: see [`ending_of`]. The news close when the watcher must ask again.
    type Answer = Option<(WatcherId, watch::Receiver<pb::JobNews>)>;

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let By(caller, WatchJob { job, attach, is_local }) = self;
        engine.watch(&caller, job, attach, is_local)
    }
}

/// What a watcher is told of a job that is only in history, from all its tasks or parts.
pub fn ending_of(jobs: &[Job]) -> Result<pb::JobNews, Status> {
    let outcomes = jobs.iter().filter_map(|job| job.life().ended());
    let worst = outcomes.max_by_key(|outcome| (outcome.exit, outcome.state != EndState::Completed));
    worst.map(jobs::ending).ok_or_else(|| status(Refusal::no_such_job()))
}

impl Command for By<pb::FinishJobRequest> {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        let By(caller, request) = self;
        let id = JobId(request.job);
        engine.check_ready_for(id)?;
        let exit = request::exit_status(request.exit);
        engine.core.finish_job(&caller, id, exit, request.cancelled, Span(request.ended_ago_millis)).map_err(status)
    }
}

impl Command for By<pb::PinImageRequest> {
    type Answer = pb::PinImageReply;

    fn act(self, engine: &mut Engine) -> Result<pb::PinImageReply, Status> {
        let By(caller, request) = self;
        let id = JobId(request.job);
        engine.check_ready_for(id)?;
        let (image, proposed) = request::image_pin(&request).map_err(status)?;
        let digest = engine.core.pin_image(&caller, id, &image, proposed).map_err(status)?;
        Ok(pb::PinImageReply { digest: digest.as_deref().map(String::from) })
    }
}

pub struct ControlJobs {
    pub filter: request::Filter,
    pub action: Action,
    /// The same in each retry; 0 is none.
    pub key: u64,
}

impl Depending for ControlJobs {
    fn dependencies(&self) -> BTreeSet<&str> {
        self.action.dependency().into_iter().collect()
    }

    fn set_history(&mut self, history: BTreeMap<Target, Past>) {
        if let Action::Update(update) = &mut self.action {
            update.history = history;
        }
    }
}

impl Command for By<ControlJobs> {
    /// It has the reply when the last job's change is durable. If it closes instead, the request has to be repeated.
    type Answer = oneshot::Receiver<pb::ControlJobsReply>;

    fn act(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let By(caller, ControlJobs { filter, action, key }) = self;
        engine.check_writable()?;
        let (filter, _) = filter.resolve(engine.core.state());
        let (sender, receiver) = oneshot::channel();
        match engine.core.control(&caller, filter, action, key) {
            Controlling::Done(result) => _ = sender.send(jobs::controlled(result)),
            Controlling::Ongoing(id) => _ = engine.controls.insert(id, sender),
        }
        Ok(receiver)
    }
}

/// Before the script of this job is read from the store.
pub struct AuthorizeScriptRead(pub Box<Job>);

impl Query for By<AuthorizeScriptRead> {
    type Answer = ();

    fn answer(self, engine: &mut Engine) -> Result<(), Status> {
        let By(caller, AuthorizeScriptRead(job)) = self;
        engine.core.authorize_job(&caller, &job, Right::Enter).map_err(status)
    }
}

pub struct Explain(pub Selector);

impl Query for Explain {
    /// `None` for a job that is not in memory.
    type Answer = Option<pb::Explanation>;

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let Some(job) = engine.core.select_one(&self.0) else { return Ok(None) };
        let id = job.id;
        let state = engine.core.state_of(job);
        Ok(engine.core.explain(id).map(|explanation| explain::explanation(id, state, &explanation)))
    }
}

/// For the parts of a job that has left memory, which history has given.
pub struct ExplainEnded(pub Vec<Job>);

impl Query for ExplainEnded {
    type Answer = pb::Explanation;

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let explained = self.0.first().and_then(|first| Some((first, engine.core.explain_ended(&self.0)?)));
        let (job, explanation) = explained.ok_or_else(|| status(Refusal::no_such_job()))?;
        Ok(explain::explanation(job.id, JobState::of(job.life()), &explanation))
    }
}
