//! What the routes for accounts, users, associations and QOS share. They edit the book as `sacctmgr` does.

use muster_frontend::accounts::book::Book;
use muster_frontend::accounts::part::{self, Verb};
use muster_frontend::accounts::query::{Entity, Query};
use muster_frontend::accounts::{change, limits};
use muster_model::limits::MAX_LIST_ITEMS;
use muster_proto::pb::account_edit::Edit;
use muster_proto::{pb, site};
use muster_slurm::errors;

use crate::call::Call;
use crate::input::Given;
use crate::problem::{Problem, Result};

pub fn fetch(call: &Call, part: &pb::AccountsFilter) -> Result<Book> {
    Ok(Book::new(call.rpc(part, site::read_accounts)?))
}

/// The associations of these users in these accounts, with all that is above them.
pub fn part_with(accounts: impl Iterator<Item = String>, users: impl Iterator<Item = String>) -> pb::AccountsFilter {
    let accounts = accounts.map(|name| name.to_lowercase()).collect();
    pb::AccountsFilter { reach: pb::Reach::Named.into(), accounts, users: users.collect(), ..Default::default() }
}

/// All of it takes effect, or none. Returns the book as it was, and the edits.
pub fn edit(
    call: &Call,
    part: &pb::AccountsFilter,
    apply: impl FnOnce(&mut Book) -> Result<()>,
) -> Result<(Book, Vec<Edit>)> {
    // Working the edits out may take long, so whoever may make none is refused first.
    send(call, &[])?;
    let before = fetch(call, part)?;
    let mut after = before.clone();
    apply(&mut after)?;
    let edits = after.edits_since(&before);
    send(call, &edits)?;
    if limits::names_resources(&edits) {
        let cluster =
            call.cluster(&pb::ClusterFilter { nodes: None, partitions: None, ..pb::ClusterFilter::nothing() })?;
        for warning in limits::warnings(&edits, &cluster) {
            call.warn("", warning);
        }
    }
    Ok((before, edits))
}

fn send(call: &Call, edits: &[Edit]) -> Result<pb::Empty> {
    let edits = edits.iter().map(|edit| pb::AccountEdit { edit: Some(edit.clone()) }).collect();
    call.rpc(&pb::EditAccountsRequest { edits }, async |mut control, request| control.edit_accounts(request).await)
}

/// `count` is how many associations the query names. Returns a line for each edit.
pub fn add(call: &Call, query: &Query, count: usize) -> Result<String> {
    if count > MAX_LIST_ITEMS {
        return Err(Problem::refused(
            errors::TOO_LARGE,
            format!("one request adds at most {MAX_LIST_ITEMS} associations"),
        ));
    }
    let (before, edits) = edit(call, &part::needed(Verb::Add, query), |book| Ok(change::add(book, query).map(drop)?))?;
    if edits.iter().filter(|edit| matches!(edit, Edit::PutAssociation(_))).count() < count {
        call.warn("", "associations that exist already are left as they are; POST associations changes them");
    }
    Ok(edits.iter().map(|edit| before.describe(edit) + "\n").collect())
}

/// The one that the path names.
pub fn named(call: &Call, entity: Entity) -> Query {
    let mut query = Query::new(entity);
    query.names.push(if entity == Entity::User { call.name.clone() } else { call.name.to_lowercase() });
    query
}

pub fn delete(call: &Call, entity: Entity) -> Result<Vec<Edit>> {
    let query = named(call, entity);
    let (_, edits) =
        edit(call, &part::needed(Verb::Delete, &query), |book| Ok(change::delete(book, &query).map(drop)?))?;
    warn_unless_found(call, !edits.is_empty());
    Ok(edits)
}

pub fn warn_unless_found(call: &Call, is_found: bool) {
    if !is_found {
        call.warn("", "nothing was found");
    }
}

pub fn require_own_cluster(call: &Call, given: &Given, field: &str) -> Result<()> {
    match given.words(field).iter().find(|name| !name.eq_ignore_ascii_case(call.cluster_name())) {
        Some(other) => {
            let cause = format!("there is no cluster {other}: the only one is {}", call.cluster_name());
            Err(Problem::refused(errors::NOT_SUPPORTED, cause).at(&given.path_of(field)))
        }
        None => Ok(()),
    }
}
