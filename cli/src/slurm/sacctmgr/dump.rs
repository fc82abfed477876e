//! `sacctmgr dump`, in the file format of Slurm's. `load` makes the same accounts of it again.

use std::collections::BTreeMap;

use muster_frontend::accounts::book::{AssociationKey, Book, ROOT};
use muster_frontend::accounts::dump::ESCAPED;
use muster_frontend::accounts::{self, limits};
use muster_proto::pb::{self, AdminLevel, LimitScope};
use muster_slurm::{Failure, Result};

use super::load::split_words;
use crate::table::json;
use crate::{output, view};

const ROOT_DESCRIPTION: &str = "default root account";

pub fn write(book: &Book, words: &[String]) -> Result {
    let (file, rest) = split_words(words);
    if let Some(other) =
        rest.iter().find(|word| !word.rsplit('=').next().is_some_and(|name| name.eq_ignore_ascii_case(&book.cluster)))
    {
        return Err(Failure::new(format!("Cluster {other} doesn't exist: the only one is {}", book.cluster)));
    }
    let path = file.unwrap_or_else(|| format!("{}.cfg", book.cluster));
    std::fs::write(&path, text(book)).map_err(|cause| Failure::new(format!("cannot write {path}: {cause}")))
}

/// The QOS, the cluster, and then what is directly below each account: its users and its accounts.
pub fn text(book: &Book) -> String {
    let mut coordinated: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for account in book.accounts.values() {
        for user in &account.coordinators {
            coordinated.entry(user).or_default().push(&account.name);
        }
    }
    let tree = book.tree();
    let mut below: BTreeMap<&str, String> = BTreeMap::new();
    for (_, one) in &tree {
        let (parent, line) = match (book.users.get(&one.user), book.accounts.get(&one.account)) {
            (Some(user), _) => (&one.account, user_line(user, one, coordinated.get(user.name.as_str()))),
            (None, Some(account)) if account.name != ROOT => (&account.parent, account_line(account, one)),
            _ => continue,
        };
        *below.entry(parent).or_default() += &line;
    }
    let mut text: String = book.qos.iter().map(qos_line).collect();
    text += &cluster_line(book);
    for (_, one) in tree {
        if let Some(lines) = below.remove(one.account.as_str()) {
            text += &line("Parent", &one.account, Vec::new());
            text += &lines;
        }
    }
    text
}

fn cluster_line(book: &Book) -> String {
    let mut settings = Vec::new();
    if let Some(root) = book.accounts.get(ROOT) {
        settings.extend((root.description != ROOT_DESCRIPTION).then(|| free_text("Description", &root.description)));
        settings.extend((root.organization != ROOT).then(|| free_text("Organization", &root.organization)));
    }
    if let Some(own) = book.associations.get(&AssociationKey::of_account(ROOT)) {
        settings.extend(association_settings(own));
        // A new cluster has a list, so an empty one is a change.
        settings.extend(own.qos.is_empty().then(|| "QOS=''".into()));
    }
    line("Cluster", &book.cluster, settings)
}

fn account_line(account: &pb::Account, own: &pb::Association) -> String {
    let texts = [free_text("Description", &account.description), free_text("Organization", &account.organization)];
    line("Account", &account.name, texts.into_iter().chain(association_settings(own)).collect())
}

fn user_line(user: &pb::User, own: &pb::Association, coordinated: Option<&Vec<&str>>) -> String {
    let has_usual_level = user.admin() == AdminLevel::None && user.name != ROOT;
    let settings = [
        word("Partition", &own.partition),
        word("DefaultAccount", &user.default_account),
        word("AdminLevel", if has_usual_level { "" } else { accounts::admin_level(user) }),
        coordinated.and_then(|accounts| word("Coordinator", &accounts.join(","))),
    ];
    line("User", &user.name, settings.into_iter().flatten().chain(association_settings(own)).collect())
}

fn association_settings(own: &pb::Association) -> Vec<String> {
    let mut qos = own.qos.clone();
    qos.sort();
    let mut settings = limit_settings(&own.limits, "");
    settings.push(format!("Fairshare={}", view::shares(own.shares)));
    settings.extend([word("QOS", &qos.join(",")), word("DefaultQOS", &own.default_qos)].into_iter().flatten());
    settings.sort();
    settings
}

fn qos_line(qos: &pb::Qos) -> String {
    let mut settings = limit_settings(&qos.limits, "PerUser");
    let others = [
        Some(free_text("Description", &qos.description)),
        (qos.priority > 0).then(|| format!("Priority={}", qos.priority)),
        word("Flags", &accounts::flags(qos).join(",")),
        qos.usage_factor.map(|factor| format!("UsageFactor={factor}")),
        word("Preempt", &qos.preempt.join(",")),
        word("PreemptMode", &qos.preempt_mode),
        (qos.grace_time > 0).then(|| format!("GraceTime={}", qos.grace_time)),
    ];
    settings.extend(others.into_iter().flatten());
    settings.sort();
    line("QOS", &qos.name, settings)
}

/// Times are in minutes and memory in MiB. `per_user` ends the names of the limits on a user's number of jobs.
fn limit_settings(all: &[pb::Limit], per_user: &str) -> Vec<String> {
    let setting = |&(names, scope, resource): &limits::Kind| {
        let key = names.split(' ').next()?;
        match resource {
            limits::TRES => {
                let amounts = limits::amounts(all, scope).into_iter().map(|(name, count)| format!("{name}={count}"));
                let list = amounts.collect::<Vec<_>>().join(",");
                if list.is_empty() || list.contains(':') { word(key, &list) } else { Some(format!("{key}={list}")) }
            }
            "wall" => Some(format!("{key}={}", limits::value(all, scope, resource)?.div_ceil(60))),
            "jobs" | "submitted" => {
                let ending = if scope == LimitScope::User { per_user } else { "" };
                Some(format!("{key}{ending}={}", limits::value(all, scope, resource)?))
            }
            // A limit on one kind of resource is part of a list.
            _ => None,
        }
    };
    limits::KINDS.iter().filter_map(setting).collect()
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "'\"'\"'"))
}

/// `None` for one that is not set.
fn word(key: &str, value: &str) -> Option<String> {
    (!value.is_empty()).then(|| format!("{key}={}", quoted(value)))
}

/// The format has no way to write a line break or another control, so such a text is written as in JSON.
fn free_text(key: &str, text: &str) -> String {
    if !text.chars().any(|c| output::is_unsafe(c) || c == char::REPLACEMENT_CHARACTER) {
        return format!("{key}={}", quoted(text));
    }
    format!("{key}{ESCAPED}={}", quoted(&json::pretty(&text).replace(char::REPLACEMENT_CHARACTER, "\\ufffd")))
}

fn line(kind: &str, name: &str, settings: Vec<String>) -> String {
    let settings: String = settings.iter().map(|setting| format!(":{setting}")).collect();
    format!("{kind} - {}{settings}\n", quoted(&output::clean(name)))
}
