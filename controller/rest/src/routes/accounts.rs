//! Accounts, and their fair shares.

use muster_frontend::accounts::book::{AssociationKey, Book};
use muster_frontend::accounts::change;
use muster_frontend::accounts::part::{self, Verb};
use muster_frontend::accounts::query::{Entity, Query};
use muster_frontend::json::accounts::{self as json, Memberships};
use muster_frontend::json::documents::{Accounts, Shares};
use muster_frontend::objects;
use muster_frontend::view::{select, shares};
use muster_proto::pb;
use muster_proto::pb::account_edit::Edit;
use tonic::Response;

use super::{Done, associations, book};
use crate::call::Call;
use crate::input::Kind::{Flag, List, Object, Objects, Text};
use crate::input::{Field, Given, Table};
use crate::problem::Result;

const DETAILS: &[Field] = &[Text.at("description").key("Description"), Text.at("organization").key("Organization")];

pub const SHARES: Table = &[&[List.at("accounts"), List.at("users")]];
// Nothing that is deleted is kept, so that flag is met.
pub const LIST: Table =
    &[&[List.at("description"), Flag.at("WithAssociations"), Flag.at("WithCoordinators"), Flag.at("DELETED")]];
pub const SHOW: Table = &[&[Flag.at("with_assocs"), Flag.at("with_coords"), Flag.at("with_deleted")]];
const COORDINATORS: Field = Objects(&[&[Text.at("name"), Flag.at("direct")]]).at("coordinators");
pub const PUT: Table = &[&[Objects(&[&[Text.at("name"), COORDINATORS], DETAILS]).at("accounts")]];
pub const ADD: Table = &[&[
    List.at("association_condition/accounts"),
    List.at("association_condition/clusters"),
    Object(associations::SETTINGS).at("association_condition/association"),
    Object(&[DETAILS]).at("account"),
]];

objects! {
    AccountsAdded { added_accounts: String }
    AccountsRemoved { removed_accounts: Vec<String> }
}

pub fn shares(call: &Call) -> Result<Shares> {
    let rows = call.rpc(&pb::Empty {}, async |mut control, empty| {
        let mut pages = control.get_fair_shares(empty).await?.into_inner();
        let mut rows = Vec::new();
        while let Some(page) = pages.message().await? {
            rows.extend(page.rows);
        }
        Ok(Response::new(rows))
    })?;
    let accounts = select::lower_words(&call.query.text("accounts").unwrap_or_default());
    let users = call.query.words("users");
    let is_listed = |share: &pb::FairShare| {
        (accounts.is_empty() || accounts.contains(&share.account))
            && (users.is_empty() || share.user.is_empty() || users.contains(&share.user))
    };
    let lines = shares::lines(rows.into_iter(), is_listed);
    Ok(Shares::of(lines.iter().map(|line| json::share(line, call.cluster_name())).collect()))
}

fn described(
    call: &Call,
    query: &Query,
    descriptions: &[String],
    [with_associations, with_coordinators]: [bool; 2],
) -> Result<Vec<json::Account>> {
    let book = book::fetch(call, &part::needed(Verb::Show, query))?;
    let memberships = Memberships::of_accounts(&book);
    let is_wanted = |account: &&pb::Account| {
        query.names_include(&account.name)
            && (descriptions.is_empty()
                || descriptions.iter().any(|wanted| wanted.eq_ignore_ascii_case(&account.description)))
    };
    let describe = |account: &pb::Account| {
        let coordinators = if with_coordinators { book.coordinators_of(&account.name) } else { Default::default() };
        json::account(
            account,
            if with_associations { memberships.of(&account.name) } else { Vec::new() },
            &coordinators,
        )
    };
    Ok(book.accounts.values().filter(is_wanted).map(describe).collect())
}

pub fn list(call: &Call) -> Result<Accounts<'static>> {
    let details = ["WithAssociations", "WithCoordinators"].map(|flag| call.query.flag(flag) == Some(true));
    described(call, &Query::new(Entity::Account), &call.query.words("description"), details).map(Accounts::of)
}

pub fn show(call: &Call) -> Result<Accounts<'static>> {
    let details = ["with_assocs", "with_coords"].map(|flag| call.query.flag(flag) == Some(true));
    let found = described(call, &book::named(call, Entity::Account), &[], details)?;
    book::warn_unless_found(call, !found.is_empty());
    Ok(Accounts::of(found))
}

pub fn put(call: &Call) -> Result<Done> {
    let all = call.body.required_objects("accounts")?;
    let part = book::part_with(all.iter().filter_map(|given| given.filled("name")), all.iter().flat_map(coordinators));
    book::edit(call, &part, |book| {
        for given in all {
            let at = AssociationKey::new(&given.required("name")?, "", "");
            change::ensure(book, &at)?;
            given.assignments().iter().try_for_each(|assignment| change::set_on(book, &at, assignment))?;
            put_coordinators(book, &at.account, &coordinators(given))?;
        }
        Ok(())
    })?;
    Ok(Done {})
}

/// Without those that a listing shows as inherited.
fn coordinators(account: &Given) -> Vec<String> {
    let direct = account.objects("coordinators").iter().filter(|one| one.flag("direct") != Some(false));
    direct.filter_map(|one| one.filled("name")).collect()
}

/// An empty list changes nothing, since a listing has one unless it was asked for coordinators.
fn put_coordinators(book: &mut Book, account: &str, users: &[String]) -> Result<()> {
    if let Some(account) = book.accounts.get_mut(account).filter(|_| !users.is_empty()) {
        account.coordinators.clear();
    }
    Ok(users.iter().try_for_each(|user| change::add_coordinator(book, account, user).map(drop))?)
}

pub fn add(call: &Call) -> Result<AccountsAdded> {
    let body = &call.body;
    book::require_own_cluster(call, body, "association_condition/clusters")?;
    let mut query = Query::new(Entity::Account);
    query.add_names(&body.required("association_condition/accounts")?)?;
    let settings = body.objects("association_condition/association").iter().chain(body.objects("account"));
    query.settings = settings.flat_map(|given| given.assignments()).filter(|given| !given.value.is_empty()).collect();
    Ok(AccountsAdded { added_accounts: book::add(call, &query, query.names.len())? })
}

pub fn delete(call: &Call) -> Result<AccountsRemoved> {
    let name = |edit| if let Edit::DeleteAccount(name) = edit { Some(name) } else { None };
    Ok(AccountsRemoved {
        removed_accounts: book::delete(call, Entity::Account)?.into_iter().filter_map(name).collect(),
    })
}
