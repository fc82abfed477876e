//! Which part of the book a command needs. With that part it does just what it would do with the whole.

use muster_proto::pb::{AccountsFilter, Reach};
use muster_slurm::keys::abbreviates;

use super::query::{Entity, Query};
use crate::view::select;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Show,
    Add,
    Modify,
    Delete,
}

pub fn needed(verb: Verb, query: &Query) -> AccountsFilter {
    let mut filter = match query.entity {
        Entity::Qos => {
            let reach = if verb == Verb::Delete { Reach::Dependent } else { Reach::Named };
            AccountsFilter { qos: query.names.clone(), all_qos: query.names.is_empty(), ..part(reach, [], []) }
        }
        // Every part has the root account.
        Entity::Cluster | Entity::Tres => part(Reach::Named, [], []),
        Entity::Coordinator if verb == Verb::Add => {
            part(Reach::Named, values(query, &["Accounts", "Acct"]), query.names.clone())
        }
        Entity::Coordinator => AccountsFilter::default(),
        Entity::User if verb == Verb::Show && query.has("WithCoord") => AccountsFilter::default(),
        Entity::User if verb == Verb::Add => {
            part(Reach::Named, values(query, &["Accounts", "Acct", "DefaultAccount"]), query.names.clone())
        }
        Entity::Account | Entity::Association if verb == Verb::Add => part(Reach::Named, query.names.clone(), []),
        Entity::Account | Entity::Association | Entity::User => chosen(verb, query),
    };
    if matches!(verb, Verb::Add | Verb::Modify) {
        // What `QOS+=` starts from is inherited from the new parent.
        filter.accounts.extend(values(query, &["Parent"]));
    }
    filter
}

fn chosen(verb: Verb, query: &Query) -> AccountsFilter {
    let is_user = query.entity == Entity::User;
    let users = if is_user { query.names.clone() } else { query.wanted("Users") };
    let has_names = !is_user && !query.names.is_empty();
    let accounts = if has_names { query.names.clone() } else { query.wanted("Accounts") };
    let goes_down = !has_names && query.has("WithSubAccounts");
    let is_about_account = query.entity == Entity::Account;
    if verb == Verb::Modify && !accounts.is_empty() && !goes_down && (is_about_account || !users.is_empty()) {
        part(Reach::Named, accounts, users)
    } else if !users.is_empty() && !is_about_account {
        part(Reach::Associated, [], users)
    } else if accounts.is_empty() {
        AccountsFilter::default()
    } else if verb == Verb::Delete || goes_down || is_user {
        part(Reach::Dependent, accounts, [])
    } else {
        part(Reach::Associated, accounts, [])
    }
}

fn part(reach: Reach, accounts: impl Into<Vec<String>>, users: impl Into<Vec<String>>) -> AccountsFilter {
    AccountsFilter { reach: reach.into(), accounts: accounts.into(), users: users.into(), ..Default::default() }
}

/// The names that are given under any key that might stand for one of these.
fn values(query: &Query, keys: &[&str]) -> Vec<String> {
    let given = query.terms.iter().chain(&query.settings);
    let given = given.filter(|given| keys.iter().any(|key| abbreviates(&given.key, key, 1)));
    given.flat_map(|given| select::lower_words(&given.value)).collect()
}
