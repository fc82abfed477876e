//! The users of accounts.

use muster_frontend::accounts::book::{AssociationKey, Book};
use muster_frontend::accounts::part::{self, Verb};
use muster_frontend::accounts::query::{Entity, Query};
use muster_frontend::accounts::{admin_level, change};
use muster_frontend::json::InVersion;
use muster_frontend::json::accounts::{self as json, Memberships};
use muster_frontend::json::documents::Users;
use muster_frontend::objects;
use muster_proto::pb;
use muster_slurm::errors;
use muster_slurm::keys::Assignment;

use super::{Done, associations, book};
use crate::call::Call;
use crate::input::Kind::{Flag, List, Object, Objects, Text};
use crate::input::{Field, Given, Table};
use crate::problem::{Problem, Result};

// Nobody has wckeys, and nothing that is deleted is kept, so those flags are met.
pub const DETAILS: &[Field] =
    &[Flag.at("with_assocs"), Flag.at("with_coords"), Flag.at("with_deleted"), Flag.at("with_wckeys")];
pub const LIST: Table = &[DETAILS, &[List.at("admin_level"), List.at("default_account")]];

const USER: Table = &[&[
    Text.at("name"),
    List.at("administrator_level").key("AdminLevel"),
    Text.at("default/account").key("DefaultAccount"),
    Objects(&[&[Text.at("account"), Text.at("cluster"), Text.at("partition")]]).at("associations"),
]];
pub const PUT: Table = &[&[Objects(USER).at("users")]];
pub const ADD: Table = &[&[
    List.at("association_condition/users"),
    List.at("association_condition/accounts").key("Accounts"),
    List.at("association_condition/clusters"),
    List.at("association_condition/partitions").key("Partitions"),
    Object(associations::SETTINGS).at("association_condition/association"),
    List.at("user/adminlevel").key("AdminLevel"),
    Text.at("user/defaultaccount").key("DefaultAccount"),
]];

objects! {
    UsersAdded { added_users: String }
}

fn described(
    call: &Call,
    mut query: Query,
    is_wanted: impl Fn(&pb::User) -> bool,
) -> Result<Vec<InVersion<json::User>>> {
    let with_coordinators = call.query.flag("with_coords") == Some(true);
    if with_coordinators {
        query.ask_for_coordinators();
    }
    let book = book::fetch(call, &part::needed(Verb::Show, &query))?;
    let coordinated = if with_coordinators { book.coordinated_accounts() } else { Default::default() };
    let memberships = Memberships::of_users(&book);
    let with_associations = call.query.flag("with_assocs") == Some(true);
    let describe = |user: &pb::User| {
        json::user(
            user,
            if with_associations { memberships.of(&user.name) } else { Vec::new() },
            coordinated.get(user.name.as_str()),
            call.version(),
        )
    };
    Ok(book.users.values().filter(|user| is_wanted(user)).map(describe).collect())
}

pub fn list(call: &Call) -> Result<Users<'static>> {
    let (levels, accounts) = (call.query.words("admin_level"), call.query.words("default_account"));
    let is_among =
        |wanted: &[String], own: &str| wanted.is_empty() || wanted.iter().any(|one| one.eq_ignore_ascii_case(own));
    let is_wanted =
        |user: &pb::User| is_among(&levels, admin_level(user)) && is_among(&accounts, &user.default_account);
    described(call, Query::new(Entity::User), is_wanted).map(Users::of)
}

pub fn show(call: &Call) -> Result<Users<'static>> {
    let found = described(call, book::named(call, Entity::User), |user| user.name == call.name)?;
    book::warn_unless_found(call, !found.is_empty());
    Ok(Users::of(found))
}

/// Those that say something.
fn assignments(given: &Given) -> Vec<Assignment> {
    let says_nothing =
        |given: &Assignment| given.value.is_empty() || (given.key == "AdminLevel" && given.value == "Not Set");
    given.assignments().into_iter().filter(|given| !says_nothing(given)).collect()
}

/// With the default first, since a new user's first account becomes that.
fn associations_of(user: &Given) -> Vec<AssociationKey> {
    let name = user.text("name").unwrap_or_default();
    let key = |one: &Given| {
        Some(AssociationKey::new(&one.filled("account")?, &name, &one.text("partition").unwrap_or_default()))
    };
    let mut all: Vec<_> = user.objects("associations").iter().filter_map(key).collect();
    if let Some(default) = user.filled("default/account").map(|account| AssociationKey::new(&account, &name, "")) {
        match all.iter().position(|at| at.account == default.account) {
            Some(position) => all.swap(0, position),
            None => all.insert(0, default),
        }
    }
    all
}

pub fn put(call: &Call) -> Result<Done> {
    let all = call.body.required_objects("users")?;
    let part = book::part_with(
        all.iter().flat_map(associations_of).map(|at| at.account),
        all.iter().filter_map(|given| given.filled("name")),
    );
    book::edit(call, &part, |book| all.iter().try_for_each(|given| put_one(call, book, given)))?;
    Ok(Done {})
}

fn put_one(call: &Call, book: &mut Book, given: &Given) -> Result<()> {
    let name = given.required("name")?;
    for association in given.objects("associations") {
        book::require_own_cluster(call, association, "cluster")?;
    }
    let listed: Vec<String> = given.objects("associations").iter().filter_map(|one| one.filled("account")).collect();
    for at in associations_of(given) {
        // To name their default must not open every partition to a user who has the account only in some.
        let is_listed = listed.iter().any(|account| account.eq_ignore_ascii_case(&at.account));
        let first = book.associations.range(&at..).next();
        if is_listed || !first.is_some_and(|(own, _)| own.account == at.account && own.user == at.user) {
            change::ensure(book, &at)?;
        }
    }
    if !book.users.contains_key(&name) {
        let cause = format!("a user is in at least one account; give {name} a default account");
        return Err(Problem::refused(errors::INVALID_ACCOUNT, cause).at(&given.path_of("default/account")));
    }
    let at = AssociationKey::new("", &name, "");
    Ok(assignments(given).iter().try_for_each(|assignment| change::set_on(book, &at, assignment))?)
}

pub fn add(call: &Call) -> Result<UsersAdded> {
    let body = &call.body;
    book::require_own_cluster(call, body, "association_condition/clusters")?;
    let mut query = Query::new(Entity::User);
    query.add_names(&body.required("association_condition/users")?)?;
    let settings = std::iter::once(body).chain(body.objects("association_condition/association"));
    query.settings = settings.flat_map(assignments).collect();
    let [accounts, partitions] = ["association_condition/accounts", "association_condition/partitions"]
        .map(|field| body.words(field).len().max(1));
    let count = query.names.len().saturating_mul(accounts).saturating_mul(partitions);
    Ok(UsersAdded { added_users: book::add(call, &query, count)? })
}

pub fn delete(call: &Call) -> Result<Done> {
    book::delete(call, Entity::User)?;
    Ok(Done {})
}
