//! Finding jobs that have ended. History is read from the latest back, a short stretch for each request.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use muster_proto::client::Control;
use muster_proto::pb;
use muster_slurm::state::has_ended;
use serde::Serialize;
use tokio::sync::Mutex;
use tonic::Status;

use super::row::Row;
use super::search::Search;

const ROWS: usize = 50;
const MAX_ROWS: usize = 200;
const STRETCH: Duration = Duration::from_millis(300);

#[derive(Serialize, Default)]
pub struct Found {
    rows: Vec<Row>,
    /// There may be more among those that ended until this second.
    next_until: Option<i64>,
    /// Too many ended in one second, or are of one array.
    has_omitted: bool,
}

impl Found {
    fn keep_the_latest(&mut self) {
        self.rows.sort_by_key(|row| Reverse((row.end, row.id)));
        self.has_omitted |= self.rows.len() > MAX_ROWS;
        self.rows.truncate(MAX_ROWS);
    }
}

/// Searches take turns, and together they read for at most half of the time.
#[derive(Default)]
pub struct Searcher(Mutex<Option<Instant>>);

impl Searcher {
    /// Of those that ended from `from` until `until`, where 0 leaves that side open.
    pub async fn find(&self, mut control: Control, search: &Search, from: i64, until: i64) -> Result<Found, Status> {
        if !search.may_find_ended() {
            return Ok(Found::default());
        }
        let mut rests_until = self.0.lock().await;
        if let Some(time) = *rests_until {
            tokio::time::sleep_until(time.into()).await;
        }
        let began = Instant::now();
        let found = read(&mut control, search, from, until).await;
        *rests_until = Some(Instant::now() + began.elapsed().min(STRETCH));
        found
    }
}

async fn read(control: &mut Control, search: &Search, from: i64, until: i64) -> Result<Found, Status> {
    let began = Instant::now();
    let job = search.job().cloned();
    let is_by_time = job.is_none();
    let filter = pb::JobFilter {
        jobs: job.into_iter().collect(),
        uids: search.uid().into_iter().collect(),
        ..Default::default()
    };
    let request = pb::ListHistoryRequest {
        filter: Some(filter),
        from,
        until,
        duplicates: true,
        skip_steps: true,
        latest_first: is_by_time,
        ..Default::default()
    };
    let mut found = Found::default();
    let mut last_end = None;
    super::for_each(control.list_history(request).await?.into_inner(), |job, spec| {
        let has_read_enough = found.rows.len() >= ROWS || began.elapsed() > STRETCH;
        // The next request goes on from a whole second.
        if is_by_time && has_read_enough && last_end.is_some_and(|last| job.end_time < last) {
            found.next_until = Some(job.end_time);
            return false;
        }
        last_end = Some(job.end_time);
        let row = Some(Row::new(&job, spec)).filter(|row| has_ended(row.state) && search.matches(row));
        found.rows.extend(row);
        if found.rows.len() >= 2 * MAX_ROWS {
            found.keep_the_latest();
        }
        // A large array's own page has all of its tasks.
        let goes_on = is_by_time || began.elapsed() <= STRETCH;
        found.has_omitted |= !goes_on;
        goes_on
    })
    .await?;
    found.keep_the_latest();
    Ok(found)
}
