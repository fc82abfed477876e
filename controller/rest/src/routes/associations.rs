//! Associations: an account's own, and one for each of its users.

use muster_frontend::accounts::book::{AssociationKey, Book};
use muster_frontend::accounts::change;
use muster_frontend::accounts::part::{self, Verb};
use muster_frontend::accounts::query::{Entity, Query};
use muster_frontend::json::accounts as json;
use muster_frontend::json::documents::Associations;
use muster_frontend::objects;
use muster_frontend::view::select;
use muster_proto::pb;
use muster_slurm::errors;
use muster_slurm::keys::Assignment;

use super::{Done, book};
use crate::call::Call;
use crate::input::Kind::{Flag, Limit, List, Objects, Text, Tres, Whole};
use crate::input::{Given, Table};
use crate::problem::{Problem, Result};

/// In a listing, an empty `user` chooses accounts' own.
pub const QUERY: Table = &[&[
    List.at("account").key("Accounts"),
    List.at("user").key("Users"),
    List.at("cluster").key("Clusters"),
    List.at("partition").key("Partitions"),
    List.at("parent_account").key("Parents"),
    List.at("qos").key("QOSLevel"),
    List.at("default_qos").key("DefaultQOS"),
]];

const ASSOCIATION: Table = &[&[
    Text.at("account"),
    Text.at("user"),
    Text.at("cluster"),
    Text.at("partition"),
    Flag.at("is_default"),
    Text.at("parent_account").key("Parent"),
    Whole.at("shares_raw").key("Fairshare"),
    List.at("qos").key("QOSLevel"),
    Text.at("default/qos").key("DefaultQOS"),
    Limit.at("max/jobs/per/count").key("GrpJobs"),
    Limit.at("max/jobs/per/submitted").key("GrpSubmitJobs"),
    Limit.at("max/jobs/per/wall_clock").key("MaxWallDurationPerJob"),
    Limit.at("max/jobs/active").key("MaxJobs"),
    Limit.at("max/jobs/total").key("MaxSubmitJobs"),
    Tres.at("max/tres/total").key("GrpTRES"),
    Tres.at("max/tres/group/minutes").key("GrpTRESMins"),
    Tres.at("max/tres/per/job").key("MaxTRESPerJob"),
]];
pub const PUT: Table = &[&[Objects(ASSOCIATION).at("associations")]];

/// The same, as they are named where an account or a user is added.
pub const SETTINGS: Table = &[&[
    Text.at("parent").key("Parent"),
    Whole.at("fairshare").key("Fairshare"),
    List.at("qoslevel").key("QOSLevel"),
    Text.at("defaultqos").key("DefaultQOS"),
    Limit.at("grpjobs").key("GrpJobs"),
    Limit.at("grpsubmitjobs").key("GrpSubmitJobs"),
    Limit.at("maxwalldurationperjob").key("MaxWallDurationPerJob"),
    Limit.at("maxjobs").key("MaxJobs"),
    Limit.at("maxsubmitjobs").key("MaxSubmitJobs"),
    Tres.at("grptres").key("GrpTRES"),
    Tres.at("grptresmins").key("GrpTRESMins"),
    Tres.at("maxtresperjob").key("MaxTRESPerJob"),
]];

objects! {
    AssociationsRemoved { removed_associations: Vec<String> }
}

fn query(call: &Call) -> Query {
    let mut query = Query::new(Entity::Association);
    query.terms = call.query.assignments();
    query
}

fn chosen(book: &Book, query: &Query) -> Result<Vec<AssociationKey>> {
    Ok(query.associations(book)?.into_iter().map(|(_, one)| AssociationKey::of(one)).collect())
}

fn require_at_most_one(chosen: &[AssociationKey]) -> Result<()> {
    let many = || {
        Problem::refused(
            errors::INVALID_QUERY,
            format!("{} associations match; give account, user and partition", chosen.len()),
        )
    };
    if chosen.len() > 1 { Err(many()) } else { Ok(()) }
}

fn described(call: &Call, check: fn(&[AssociationKey]) -> Result<()>) -> Result<Associations<'static>> {
    let query = query(call);
    let book = book::fetch(call, &part::needed(Verb::Show, &query))?;
    let chosen = chosen(&book, &query)?;
    check(&chosen)?;
    let describe = move |at| Some(json::association(&book, &book.resolved(book.associations.get(&at)?)));
    Ok(Associations::of(chosen.into_iter().filter_map(describe)))
}

pub fn list(call: &Call) -> Result<Associations<'static>> {
    described(call, |_| Ok(()))
}

pub fn show(call: &Call) -> Result<Associations<'static>> {
    described(call, require_at_most_one)
}

pub fn put(call: &Call) -> Result<Done> {
    let all = call.body.required_objects("associations")?;
    let accounts =
        all.iter().flat_map(|given| ["account", "parent_account"].map(|field| given.filled(field))).flatten();
    let part = book::part_with(accounts, all.iter().filter_map(|given| given.filled("user")));
    book::edit(call, &part, |book| {
        let before = book.clone();
        let places: Vec<AssociationKey> = all.iter().map(|given| put_one(call, book, given)).collect::<Result<_>>()?;
        for (given, at) in all.iter().zip(places) {
            if let Some((old, new)) = before.associations.get(&at).zip(book.associations.get_mut(&at)) {
                keep_inheriting(new, old, &before.resolved(old));
            }
            if given.flag("is_default") == Some(false)
                && book.users.get(&at.user).is_some_and(|user| user.default_account == at.account)
            {
                call.warn(&given.path_of("is_default"), "this stays the user's default until another is made that");
            }
        }
        Ok(())
    })?;
    Ok(Done {})
}

/// A listing shows what is inherited too. Sent back as it was `shown`, that must not become the association's own.
fn keep_inheriting(new: &mut pb::Association, old: &pb::Association, shown: &pb::Association) {
    new.limits.retain(|limit| old.limits.contains(limit) || !shown.limits.contains(limit));
    if old.qos.is_empty() && new.qos.len() == shown.qos.len() && new.qos.iter().all(|name| shown.qos.contains(name)) {
        new.qos.clear();
    }
    if old.default_qos.is_empty() && new.default_qos == shown.default_qos {
        new.default_qos.clear();
    }
}

fn put_one(call: &Call, book: &mut Book, given: &Given) -> Result<AssociationKey> {
    book::require_own_cluster(call, given, "cluster")?;
    let [user, partition] = ["user", "partition"].map(|field| given.text(field).unwrap_or_default());
    let at = AssociationKey::new(&given.required("account")?, &user, &partition);
    change::ensure(book, &at)?;
    let mut assignments = given.assignments();
    // A user's parent is their account.
    assignments
        .retain(|one| one.key != "Parent" || !(one.value.is_empty() || one.value.eq_ignore_ascii_case(&at.account)));
    if given.flag("is_default") == Some(true) && !at.user.is_empty() {
        assignments.push(Assignment::new("DefaultAccount", &at.account));
    }
    let set = |assignment| change::set_on(book, &at, assignment);
    assignments.iter().try_for_each(set).map_err(|failure| Problem::from(failure).at(&given.path_of("")))?;
    Ok(at)
}

fn remove(call: &Call, check: fn(&[AssociationKey]) -> Result<()>) -> Result<AssociationsRemoved> {
    let query = query(call);
    let refused = |cause: String| Problem::refused(errors::INVALID_QUERY, format!("{cause}; nothing was removed"));
    // An unset variable in a script must not widen it.
    if let Some((field, _)) =
        call.query.texts().find(|(field, text)| field.path != "partition" && select::words(text).is_empty())
    {
        return Err(refused(format!("{} is empty", field.path)));
    }
    if !call.query.has("account") && !call.query.has("user") {
        return Err(refused("give an account or a user".into()));
    }
    let users = select::words(&call.query.text("user").unwrap_or_default());
    let mut removed = Vec::new();
    book::edit(call, &pb::AccountsFilter::default(), |book| {
        let mut chosen = chosen(book, &query)?;
        chosen.retain(|at| users.is_empty() || users.contains(&at.user));
        check(&chosen)?;
        let before = book.associations.len();
        change::remove(book, &chosen.iter().cloned().collect());
        if before - book.associations.len() > chosen.len() {
            return Err(refused("an account would go, with more below it; DELETE account/NAME does that".into()));
        }
        removed = chosen.into_iter().map(|at| format!("C = {} {at}", book.cluster)).collect();
        Ok(())
    })?;
    book::warn_unless_found(call, !removed.is_empty());
    Ok(AssociationsRemoved { removed_associations: removed })
}

pub fn delete(call: &Call) -> Result<AssociationsRemoved> {
    remove(call, require_at_most_one)
}

pub fn delete_many(call: &Call) -> Result<AssociationsRemoved> {
    remove(call, |_| Ok(()))
}
