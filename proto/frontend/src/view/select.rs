//! Job ids and the other lists by which commands choose jobs.

use muster_model::{ArraySpec, StepId};
use muster_proto::pb;
use muster_slurm::{Failure, Result};

use crate::names;

const NO_SUCH_UID: u32 = u32::MAX;

/// `12`, `12_3`, `12_[3-5]`, `12_*` or `12+1`, each with or without `.0` or `.batch`.
pub fn job(text: &str) -> Result<pb::JobSelector> {
    let number = |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+'));
    let parse = || {
        let (job, step) = match text.split_once('.') {
            Some((job, "batch")) => (job, Some(StepId::BATCH.0)),
            Some((job, "extern")) => (job, Some(StepId::SESSIONS.0)),
            Some((job, "interactive")) => (job, Some(StepId::INTERACTIVE.0)),
            Some((job, step)) => (job, Some(number(step.split('+').next()?)?)),
            None => (text, None),
        };
        let (id, rest) = job.split_at(job.find(['_', '+']).unwrap_or(job.len()));
        let mut selector = pb::JobSelector { id: number(id).filter(|&id| id > 0)?, step, ..Default::default() };
        match rest.split_at_checked(1) {
            None | Some(("_", "*")) => {}
            Some(("_", indices)) => selector.indices = Some(indices.parse::<ArraySpec>().ok()?.indices.to_string()),
            Some((_, offset)) => selector.het_offset = Some(number(offset)?),
        }
        Some(selector)
    };
    parse().ok_or_else(|| Failure::new(format!("Invalid job id {text}")))
}

/// A list of job ids, with commas or spaces between.
pub fn jobs(list: &str) -> Result<Vec<pb::JobSelector>> {
    let mut inside = false;
    let items = list.split(move |c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && (c == ',' || c.is_whitespace())
    });
    items.filter(|item| !item.is_empty()).map(job).collect()
}

/// A selector as it would be typed.
pub fn label(selector: &pb::JobSelector) -> String {
    let part = match (&selector.indices, selector.het_offset) {
        (Some(indices), _) if indices.contains([',', '-']) => format!("_[{indices}]"),
        (Some(index), _) => format!("_{index}"),
        (None, Some(offset)) => format!("+{offset}"),
        (None, None) => String::new(),
    };
    format!("{}{part}{}", selector.id, selector.step.map(|step| format!(".{}", StepId(step))).unwrap_or_default())
}

pub fn words(list: &str) -> Vec<String> {
    list.split(',').map(|word| word.trim_matches(['\'', '"'])).filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// Accounts and QOS are kept in small letters.
pub fn lower_words(list: &str) -> Vec<String> {
    words(&list.to_lowercase())
}

pub fn uids(list: &str) -> Result<Vec<u32>> {
    words(list).iter().map(|user| names::uid_of(user.trim())).collect()
}

/// A name that this host does not know may be that of somebody who has left, so it is looked for among jobs' owners.
pub fn add_owners(filter: &mut pb::JobFilter, list: &str) -> Result {
    for user in words(list) {
        let uid = names::uid_of(user.trim());
        filter.user_names.extend(uid.is_err().then(|| user.trim().into()));
        // A controller of an earlier release sees only the uids, and would take none for everybody's.
        filter.uids.push(uid.unwrap_or(NO_SUCH_UID));
    }
    Ok(())
}

pub fn set_owners(filter: &mut pb::JobFilter, list: &str) -> Result {
    filter.uids.clear();
    filter.user_names.clear();
    add_owners(filter, list)
}

/// What to ask, to learn whether any job has had this owner.
pub fn history_of_owner(name: &str) -> pb::ListHistoryRequest {
    let filter = pb::JobFilter { uids: vec![NO_SUCH_UID], user_names: vec![name.into()], ..Default::default() };
    pb::ListHistoryRequest { filter: Some(filter), skip_steps: true, ..Default::default() }
}

/// For a name that neither this host nor any of the jobs has.
pub fn unknown_owner(name: &str) -> Failure {
    Failure::new(format!("Invalid user: {name}; this host has no such user, and no job is theirs"))
}

/// Adds to a list, for options that may be repeated.
pub fn add<T>(list: &mut Vec<T>, more: Vec<T>) -> Result {
    list.extend(more);
    Ok(())
}

/// A host list, in which `localhost` is this host.
pub fn nodes(list: &str) -> Result<String> {
    muster_model::hostlist::expand(list)?;
    let own = || names::host().split('.').next().unwrap_or_default().to_owned();
    Ok(if list == "localhost" { own() } else { list.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back() {
        let labels: Vec<_> = jobs("12,12_3 12_[1,3-5],12+1,12.0,12_3.batch").unwrap().iter().map(label).collect();
        assert_eq!(labels, ["12", "12_3", "12_[1,3-5]", "12+1", "12.0", "12_3.batch"]);
        for wrong in ["x", "0", "12_", "12+", "12.x", "-1", "+1", "12_[5-1]", "99999999999"] {
            assert_eq!(job(wrong).unwrap_err().message, format!("Invalid job id {wrong}"));
        }
    }
}
