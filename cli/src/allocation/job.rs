//! A job that `srun` or `salloc` holds or runs in, followed through restarts of the daemons.

use std::cell::Cell;
use std::time::Duration;

use muster_proto::client::Client;
use muster_proto::pb::{self, JobKind, JobState};
use muster_slurm::job::JobOptions;
use muster_slurm::{Failure, Result, state};
use tokio::sync::watch;
use tonic::Status;

use super::finish::End;
use super::signals::Signals;
use crate::{exit, output};

/// Most steps are over before it is worth asking the controller to report on their job.
const GUEST_DELAY: Duration = Duration::from_secs(1);
const SILENT_WAIT: Duration = Duration::from_millis(100);

pub struct Job {
    pub id: u32,
    /// The job had to wait for its nodes.
    queued: bool,
    client: Client,
    news: watch::Receiver<Option<pb::JobNews>>,
}

impl Job {
    /// `None` for `--test-only`.
    pub async fn submit(client: &Client, parts: &[JobOptions], kind: JobKind) -> Result<Option<Self>> {
        let request = super::submit_request(parts, kind);
        let reply = client.call(&request, async |mut control, request| control.submit(request).await).await?;
        super::announce(&request, &reply);
        if request.test_only {
            return Ok(None);
        }
        let watch = pb::WatchJobRequest { job: reply.job, attach: kind == JobKind::Attached };
        Ok(Some(Self { queued: !reply.allocated, ..Self::follow(client, watch, None) }))
    }

    /// A running job that is somebody else's to finish.
    pub fn visit(client: &Client, id: u32) -> Self {
        Self::follow(client, pb::WatchJobRequest { job: id, attach: false }, Some(GUEST_DELAY))
    }

    fn follow(client: &Client, request: pb::WatchJobRequest, delay: Option<Duration>) -> Self {
        let (sender, news) = watch::channel(None);
        let patient = client.clone().with_patience(Duration::MAX);
        tokio::spawn(async move {
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            let followed = patient.retry(|| async {
                let mut stream = patient.control().watch_job(request).await?.into_inner();
                while let Some(news) = stream.message().await? {
                    let ended = state::has_ended(news.state());
                    sender.send_replace(Some(news));
                    if ended {
                        return Ok(());
                    }
                }
                Err(Status::unavailable("the controller stopped before the job did"))
            });
            if let Err(status) = followed.await {
                sender.send_replace(Some(pb::JobNews {
                    state: JobState::Failed.into(),
                    detail: status.message().into(),
                    ..Default::default()
                }));
            }
        });
        Self { id: request.job, queued: false, client: client.clone(), news }
    }

    /// Whether the wait is worth a line. One for nodes that the last job is just leaving is not.
    pub async fn must_wait(&mut self) -> bool {
        self.queued = self.queued
            && tokio::time::timeout(SILENT_WAIT, self.until(|news| news.state() != JobState::Pending)).await.is_err();
        self.queued
    }

    /// Waits for the nodes. If that is given up, so is the job.
    pub async fn granted(&mut self, options: &JobOptions, signals: &mut Signals) -> Result<pb::Allocation> {
        let may_announce = !options.quiet && options.immediate.is_none_or(|wait| wait > Duration::from_secs(1));
        let id = self.id;
        let announced = Cell::new(false);
        let announce = || {
            if may_announce && !announced.replace(true) {
                output::note(format_args!("job {id} queued and waiting for resources"));
            }
        };
        if self.queued {
            announce();
        }
        let mut watcher = self.news.clone();
        let impatient = async {
            tokio::time::sleep(options.immediate.unwrap_or(Duration::MAX)).await;
            // A job that has its nodes, and is only being prepared, did not have to wait for them.
            if watcher
                .wait_for(|news| news.as_ref().is_some_and(|news| news.state() == JobState::Pending))
                .await
                .is_err()
            {
                std::future::pending::<()>().await;
            }
        };
        let settled = |news: &pb::JobNews| {
            // A job that had nodes at once is queued after all if one of them could not start it.
            if news.state() == JobState::Pending {
                announce();
            }
            news.allocation.is_some() && news.state() == JobState::Running || state::has_ended(news.state())
        };
        let cause = tokio::select! {
            news = self.until(settled) => match news.allocation.clone() {
                Some(allocation) if news.state() == JobState::Running => {
                    if announced.get() {
                        output::note(format_args!("job {} has been allocated resources", self.id));
                    }
                    return Ok(allocation);
                }
                _ if news.detail.is_empty() => return Err(Failure::new(format!("Job allocation {} has been revoked", self.id))),
                _ => return Err(Failure::new(format!("Job allocation {} has been revoked: {}", self.id, news.detail))),
            },
            () = impatient, if options.immediate.is_some() => exit::with_status_from("SLURM_EXIT_IMMEDIATE", Failure::new("Requested nodes are busy")),
            signal = signals.interruption() => Failure::new(format!("Job allocation {} has been revoked on {signal}", self.id)),
        };
        self.finish(pb::ExitStatus::default(), true).await;
        Err(cause)
    }

    /// For a job that has run: waits until it no longer does.
    pub async fn over(&mut self) -> pb::JobNews {
        self.until(has_stopped).await
    }

    /// As `over`, and prints each warning that the job's GPUs are idle.
    pub async fn over_with_warnings(&mut self, last_warning: &mut String) -> pb::JobNews {
        loop {
            let news = self.until(|news| has_stopped(news) || news.idle_warning != *last_warning).await;
            if has_stopped(&news) {
                return news;
            }
            *last_warning = news.idle_warning;
            if !last_warning.is_empty() {
                output::note(&*last_warning);
            }
        }
    }

    /// Until it is over, or has lost other nodes than these.
    pub async fn over_or_smaller(&mut self, lost_nodes: &str) -> pb::JobNews {
        self.until(|news| has_stopped(news) || news.lost_nodes != lost_nodes).await
    }

    pub fn is_over(&self) -> bool {
        self.news.borrow().as_ref().is_some_and(has_stopped)
    }

    async fn until(&mut self, wanted: impl Fn(&pb::JobNews) -> bool) -> pb::JobNews {
        let found =
            self.news.wait_for(|news| news.as_ref().is_some_and(&wanted)).await.ok().and_then(|news| news.clone());
        match found {
            Some(news) => news,
            None => std::future::pending().await,
        }
    }

    pub async fn finish(&self, exit: pb::ExitStatus, cancelled: bool) {
        End::now(self.id, exit, cancelled).report(&self.client).await;
    }
}

pub fn has_stopped(news: &pb::JobNews) -> bool {
    ![JobState::Running, JobState::Suspended].contains(&news.state())
}
