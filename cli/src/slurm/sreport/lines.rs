//! From what each user has used in each account to the lines of a report.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use muster_frontend::accounts::book::{Book, ROOT};
use muster_proto::pb;

use super::conditions::Conditions;
use super::fields::{Line, TimeFormat};

/// An account, or a user in one or in several.
#[derive(Default)]
pub struct Member {
    account: String,
    user: String,
    /// For each resource that is shown, and then energy.
    used: Vec<u64>,
}

fn add(sums: &mut Vec<u64>, more: &[u64]) {
    sums.resize(more.len(), 0);
    for (sum, more) in sums.iter_mut().zip(more) {
        *sum = sum.saturating_add(*more);
    }
}

/// From the root down, by the tree as it is now. An account that it does not have is directly below the root.
fn path<'a>(book: &'a Book, account: &'a str) -> Vec<&'a str> {
    let mut path: Vec<&str> = book.lineage(account).map(|above| above.name.as_str()).collect();
    if path.is_empty() {
        path.extend([account, ROOT].into_iter().filter(|name| !name.is_empty()));
    }
    path.reverse();
    path
}

/// Those that the conditions choose and that have used any of what is shown, each with the path of its account.
fn chosen<'a>(
    book: &'a Book,
    usage: &'a pb::UsageReport,
    conditions: &'a Conditions,
) -> impl Iterator<Item = (Vec<&'a str>, &'a pb::MemberUsage)> {
    let all = usage.members.iter().filter(|member| member.used.iter().rev().skip(1).any(|&used| used > 0));
    all.filter(|member| conditions.users.is_empty() || conditions.users.contains(&member.user))
        .map(|member| (path(book, &member.account), member))
        .filter(|(path, _)| is_within(path, conditions))
}

fn is_within(path: &[&str], conditions: &Conditions) -> bool {
    conditions.accounts.is_empty() || conditions.accounts.iter().any(|account| path.contains(&account.as_str()))
}

/// An account's line holds all that is below it. Where users are named, only they have lines.
pub fn account_tree(book: &Book, usage: &pb::UsageReport, conditions: &Conditions) -> Vec<Member> {
    let mut tree: BTreeMap<(Vec<&str>, &str), Vec<u64>> = BTreeMap::new();
    for (path, member) in chosen(book, usage, conditions) {
        let above = (1..=path.len()).map(|length| &path[..length]);
        for account in above.filter(|account| conditions.users.is_empty() && is_within(account, conditions)) {
            add(tree.entry((account.into(), "")).or_default(), &member.used);
        }
        add(tree.entry((path, &member.user)).or_default(), &member.used);
    }
    let member = |((path, user), used): ((Vec<&str>, &str), _)| {
        let indent = if conditions.is_tree { path.len() - usize::from(user.is_empty()) } else { 0 };
        Member { account: " ".repeat(indent) + path.last().unwrap_or(&ROOT), user: user.into(), used }
    };
    tree.into_iter().map(member).collect()
}

/// Accounts, and what was used in them.
type Sum<'a> = (BTreeSet<&'a str>, Vec<u64>);

/// By the first resource.
pub fn heaviest_first(book: &Book, usage: &pb::UsageReport, conditions: &Conditions) -> Vec<Member> {
    let mut users: BTreeMap<(&str, &str), Sum<'_>> = BTreeMap::new();
    for (path, member) in chosen(book, usage, conditions) {
        let account = path.last().unwrap_or(&ROOT);
        let (accounts, used) =
            users.entry((&member.user, if conditions.is_grouped { "" } else { account })).or_default();
        accounts.insert(account);
        add(used, &member.used);
    }
    let member = |((user, _), (accounts, used)): ((&str, _), Sum<'_>)| Member {
        account: Vec::from_iter(accounts).join(","),
        user: user.into(),
        used,
    };
    let mut members: Vec<Member> = users.into_iter().map(member).collect();
    members.sort_by_key(|member| Reverse(member.used.first().copied()));
    members
}

/// For each resource: all that the nodes had, or where it is none of theirs, all that was used.
pub fn totals(usage: &pb::UsageReport) -> Vec<u64> {
    usage.resources.iter().map(|all| if all.reported > 0 { all.reported } else { all.allocated }).collect()
}

pub fn for_each_resource(
    members: &[Member],
    shown: &[String],
    usage: &pb::UsageReport,
    time_format: TimeFormat,
) -> Vec<Line> {
    let totals = totals(usage);
    let mut lines = Vec::new();
    for member in members {
        let used = |at: usize| (member.used.get(at).copied().unwrap_or(0), totals.get(at).copied().unwrap_or(0));
        for (at, (resource, &cluster)) in shown.iter().zip(&usage.resources).enumerate() {
            lines.push(Line {
                account: member.account.clone(),
                user: member.user.clone(),
                resource: resource.clone(),
                cluster,
                used: used(at),
                joules: used(shown.len()),
                time_format,
            });
        }
    }
    lines
}
