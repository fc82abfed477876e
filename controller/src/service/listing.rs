//! Calls that only read. Long lists go out a page at a time, and the engine does other work between pages.

use std::sync::Arc;

use muster_core::domain::NodeId;
use muster_engine::requests::listing::*;
use muster_engine::requests::queue::{GetPriorities, ListJobs};
use muster_model::StepId;
use muster_proto::{FULL_MESSAGE_BYTES, pb};
use muster_store::{History, Scan};
use muster_wire::jobs::Page;
use prost::Message;
use tokio::sync::broadcast::error::RecvError;
use tonic::Status;

use super::callers::Call;
use super::{Shared, Streamed, off_thread, read_filter, stream};

/// How many rows are looked at for one page of history, whether or not they match.
const HISTORY_PAGE: usize = 400;

pub async fn list_jobs(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::ListJobsRequest,
) -> Result<Streamed<pb::JobPage>, Status> {
    let engine = shared.engine.clone();
    let filter = request.filter.unwrap_or_default();
    let names_jobs = !filter.jobs.is_empty();
    let request = ListJobs {
        filter: read_filter(filter).await?,
        has_steps: request.steps,
        has_allocations: request.details,
        skips_hidden: request.skip_hidden,
    };
    // One job's listing is mostly small, and must not wait behind its user's large ones.
    if names_jobs && let (page, None) = engine.query(call.asks(request.clone())).await? {
        return Ok(Box::pin(tokio_stream::once(Ok(page))));
    }
    call.begin_listing().await;
    let (mut page, mut next) = engine.query(call.asks(request)).await?;
    if next.is_none() {
        return Ok(Box::pin(tokio_stream::once(Ok(page))));
    }
    Ok(stream(|outlet| async move {
        let _held = call;
        loop {
            outlet.send(page).await?;
            let Some(next_page) = next else { return Ok(()) };
            (page, next) = engine.query(next_page).await?;
        }
    }))
}

/// A listing of history, between two pages.
struct HistoryPages {
    history: History,
    listing: HistoryListing,
    keys: Vec<i64>,
    keys_done: usize,
    /// Where more keys come from, if `keys` has only a page of them.
    scan: Option<Scan>,
    /// Where the last page ended within a job.
    next_step: Option<StepId>,
}

impl HistoryPages {
    fn read_page(&mut self) -> Result<pb::JobPage, muster_store::Error> {
        let HistoryListing { query, config, node_names, detail, now } = &self.listing;
        let name = |node: NodeId| node_names.get(node.0 as usize).cloned().unwrap_or_default();
        let mut page = Page::new(config, &name, *now, *detail);
        let keys = &self.keys[self.keys_done..self.keys.len().min(self.keys_done + HISTORY_PAGE)];
        let progress = self.history.read_while(query, keys, self.next_step, |found| {
            let job = &found.job;
            page.add_stored(job, found.request, &query.selection, found.throttle);
            for (id, step) in found.running_steps() {
                page.add_step(job, *id, step, false);
            }
            for (id, step) in &found.ended_steps {
                page.add_step(job, *id, step, true);
            }
            !page.is_full()
        })?;
        self.keys_done += progress.keys_done;
        self.next_step = progress.next_step;
        if let Some(scan) = self.scan.as_mut().filter(|_| self.keys_done == self.keys.len()) {
            self.keys = self.history.next_keys(query, scan, HISTORY_PAGE)?;
            self.keys_done = 0;
        }
        Ok(pb::JobPage { last_job_continues: self.next_step.is_some(), ..page.finish() })
    }
}

pub async fn list_history(
    shared: &Arc<Shared>,
    mut call: Call,
    mut request: pb::ListHistoryRequest,
) -> Result<Streamed<pb::JobPage>, Status> {
    call.begin_listing().await;
    let pb::ListHistoryRequest { by_own_id, latest_first, duplicates, .. } = request;
    let names_jobs = request.filter.as_ref().is_some_and(|filter| !filter.jobs.is_empty());
    if (by_own_id || latest_first) && (!duplicates || names_jobs) {
        return Err(Status::invalid_argument(
            "Invalid request: by_own_id and latest_first need duplicates, and take no job ids",
        ));
    }
    let filter = read_filter(request.filter.take().unwrap_or_default()).await?;
    let listing = shared.engine.query(call.asks(ListHistory(request, filter))).await?;
    let begin = move |history: History| {
        let by_id = by_own_id.then(|| history.scan(&listing.query)).transpose()?;
        let mut scan = by_id.or(latest_first.then(|| Scan::latest_first(&listing.query)));
        let keys = match &mut scan {
            Some(scan) => history.next_keys(&listing.query, scan, HISTORY_PAGE)?,
            None => history.keys(&listing.query)?,
        };
        Ok(HistoryPages { history, listing, keys, keys_done: 0, scan, next_step: None })
    };
    let mut pages = shared.read_history(begin).await?;
    Ok(stream(|outlet| async move {
        let _held = call;
        while pages.keys_done < pages.keys.len() {
            let page;
            (page, pages) = off_thread(move || Ok((pages.read_page()?, pages))).await?;
            outlet.send(page).await?;
        }
        Ok(())
    }))
}

pub async fn watch_events(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::WatchEventsRequest,
) -> Result<Streamed<pb::ClusterEvent>, Status> {
    // The copy of the recent events is as large as a page.
    call.begin_listing().await;
    let (recent, mut later) = shared.engine.query(FollowEvents).await?;
    Ok(stream(|outlet| async move {
        for event in recent {
            outlet.send(event).await?;
        }
        call.yield_turn();
        if !request.follow {
            return Ok(());
        }
        loop {
            match outlet.until_closed(later.recv()).await? {
                Ok(event) => outlet.send(event).await?,
                // The gap shows in the sequence numbers.
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return Ok(()),
            }
        }
    }))
}

pub async fn ping(shared: &Arc<Shared>, _call: Call, _: pb::Empty) -> Result<pb::Pong, Status> {
    shared.engine.query(Ping).await
}

pub async fn get_settings(shared: &Arc<Shared>, _call: Call, _: pb::Empty) -> Result<pb::Settings, Status> {
    let mut all = shared.engine.query(GetSettings).await?;
    let path = &shared.daemon.config_path;
    let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
    all.settings.push(pb::Setting { name: "SLURM_CONF".into(), value: path.display().to_string() });
    all.settings.sort_by_key(|setting| setting.name.to_lowercase());
    Ok(all)
}

pub async fn get_statistics(shared: &Arc<Shared>, _call: Call, _: pb::Empty) -> Result<pb::Statistics, Status> {
    let mut statistics = shared.engine.query(GetStatistics).await?;
    shared.call_times.add_to(&mut statistics);
    Ok(statistics)
}

pub async fn get_priorities(
    shared: &Arc<Shared>,
    mut call: Call,
    filter: pb::JobFilter,
) -> Result<Streamed<pb::Priorities>, Status> {
    call.begin_listing().await;
    let (mut message, mut next) = shared.engine.query(GetPriorities(read_filter(filter).await?)).await?;
    let engine = shared.engine.clone();
    Ok(stream(|outlet| async move {
        let _held = call;
        let mut bytes = message.encoded_len();
        while let Some(next_page) = next {
            let page;
            (page, next) = engine.query(next_page).await?;
            bytes += page.encoded_len();
            if bytes > FULL_MESSAGE_BYTES {
                bytes = page.encoded_len();
                outlet.send(std::mem::replace(&mut message, page)).await?;
            } else {
                message.jobs.extend(page.jobs);
            }
        }
        outlet.send(message).await
    }))
}
