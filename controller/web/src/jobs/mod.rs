//! Jobs as the page lists and finds them.

pub mod ended;
pub mod queue;
pub mod row;
pub mod search;
pub mod words;

use muster_proto::pb;
use tonic::{Status, Streaming};

/// Until the listing ends, or `take` returns false.
pub async fn for_each(
    mut pages: Streaming<pb::JobPage>,
    mut take: impl FnMut(pb::JobInfo, &pb::JobSpec) -> bool,
) -> Result<(), Status> {
    while let Some(page) = pages.message().await? {
        for job in page.jobs {
            if let Some(spec) = page.specs.get(job.spec as usize)
                && !take(job, spec)
            {
                return Ok(());
            }
        }
        // Pages that are waiting in the stream would keep other viewers out.
        tokio::task::yield_now().await;
    }
    Ok(())
}

pub fn filter_of(job: &pb::JobSelector) -> Option<pb::JobFilter> {
    Some(pb::JobFilter { jobs: vec![job.clone()], ..Default::default() })
}
