//! Every job that the store knows.

use muster_frontend::json::documents::PastJobs;
use muster_frontend::json::{List, history};
use muster_frontend::moment;
use muster_frontend::view::pages::Joiner;
use muster_frontend::view::{accounting, select};
use muster_proto::pb;
use muster_slurm::moment::Leaning;
use muster_slurm::state;

use crate::call::{Call, Pages};
use crate::input::Kind::{Flag, List as Words, Text};
use crate::input::Table;
use crate::problem::{Problem, Result};

pub const QUERY: Table = &[&[
    Words.at("users"),
    Words.at("account"),
    Words.at("cluster"),
    Words.at("job_name"),
    Words.at("node"),
    Words.at("partition"),
    Words.at("qos"),
    Words.at("reservation"),
    Words.at("state"),
    Words.at("step"),
    Words.at("wckey"),
    Text.at("start_time"),
    Text.at("end_time"),
    Flag.at("show_duplicates"),
    Flag.at("skip_steps"),
]];

fn read(call: &Call, request: &pb::ListHistoryRequest) -> Result<Pages> {
    call.jobs(request, Joiner::of_history(), async |mut control, request| control.list_history(request).await)
}

/// A name that this host does not know is a mistake, unless some job has had that owner.
pub fn check_owner(call: &Call, name: &str) -> Result<()> {
    match read(call, &select::history_of_owner(name))?.next().transpose()? {
        Some(_) => Ok(()),
        None => Err(select::unknown_owner(name).into()),
    }
}

fn list(call: &Call, mut request: pb::ListHistoryRequest) -> Result<PastJobs<'static>> {
    for selector in request.filter.iter_mut().flat_map(|filter| &mut filter.jobs) {
        selector.step = None;
    }
    let jobs = read(call, &request)?;
    let (cluster, version) = (call.cluster_name().to_owned(), call.version());
    Ok(List::fallible(jobs.map(move |job| Ok(history::job(job?, &cluster, version)))).into())
}

pub fn job(call: &Call) -> Result<PastJobs<'static>> {
    let filter = pb::JobFilter { jobs: vec![select::job(&call.name)?], ..Default::default() };
    list(call, pb::ListHistoryRequest { filter: Some(filter), ..Default::default() })
}

pub fn jobs(call: &Call) -> Result<PastJobs<'static>> {
    let query = &call.query;
    let text = |name| query.text(name).unwrap_or_default();
    let mut filter = pb::JobFilter {
        jobs: select::jobs(&text("step"))?,
        states: state::to_wire(&state::parse_list(&text("state"))?),
        names: query.words("job_name"),
        partitions: query.words("partition"),
        accounts: select::lower_words(&text("account")),
        qos: select::lower_words(&text("qos")),
        reservations: query.words("reservation"),
        wckeys: query.words("wckey"),
        nodes: text("node"),
        ..Default::default()
    };
    select::add_owners(&mut filter, &text("users"))?;
    for name in &filter.user_names {
        call.warn(
            "users",
            format_args!("{name} is not a user here, so only jobs that were submitted under that name match"),
        );
    }
    let clusters = query.words("cluster");
    let is_elsewhere =
        !clusters.is_empty() && !clusters.iter().any(|name| name.eq_ignore_ascii_case(call.cluster_name()));
    let has_only_unused_states = filter.states.is_empty() && !query.words("state").is_empty();
    if is_elsewhere || has_only_unused_states {
        return Ok(PastJobs::default());
    }
    let (from, until) = accounting::window(&filter, time(call, "start_time")?, time(call, "end_time")?)?;
    let is_set = |name| query.flag(name).unwrap_or(false);
    let (duplicates, skip_steps) = (is_set("show_duplicates"), is_set("skip_steps"));
    list(
        call,
        pb::ListHistoryRequest { filter: Some(filter), from, until, duplicates, skip_steps, ..Default::default() },
    )
}

/// Seconds since 1970, a time with its offset from UTC, or one as `sacct` takes it.
fn time(call: &Call, name: &str) -> Result<Option<i64>> {
    let Some(text) = call.query.filled(name) else { return Ok(None) };
    let text = text.parse::<jiff::Timestamp>().map_or(text, |time| time.as_second().to_string());
    let text = if text.bytes().all(|byte| byte.is_ascii_digit()) { format!("uts{text}") } else { text };
    let seconds = moment::parse(&text, Leaning::Past).map_err(|cause| Problem::from(cause).at(name))?;
    // 0 would leave the window open, which is right only for its end.
    Ok((seconds > 0 || name == "start_time").then_some(seconds.max(1)))
}
