//! `sacctmgr dump` and `load`, in the file format of Slurm's, so that a site can bring its accounts along.

use std::collections::BTreeSet;

use muster_frontend::accounts::book::{AssociationKey, Book, ROOT};
use muster_frontend::accounts::query::Entity;
use muster_frontend::accounts::{self, change, limits};
use muster_model::clock;
use muster_proto::pb::{self, AdminLevel};
use muster_slurm::keys::{Assignment, abbreviates};
use muster_slurm::{Failure, Result};

use crate::prompt::split_quoted;
use crate::{files, output};

/// The value of `File=`, and the words that are not that.
fn split_words(words: &[String]) -> (Option<String>, Vec<&String>) {
    let file = |word: &String| Assignment::parse(word).filter(|given| abbreviates(&given.key, "File", 1));
    (words.iter().find_map(file).map(|given| given.value), words.iter().filter(|word| file(word).is_none()).collect())
}

pub fn write(book: &Book, words: &[String]) -> Result {
    let (file, rest) = split_words(words);
    if let Some(other) =
        rest.iter().find(|word| !word.rsplit('=').next().is_some_and(|name| name.eq_ignore_ascii_case(&book.cluster)))
    {
        return Err(Failure::new(format!("Cluster {other} doesn't exist: the only one is {}", book.cluster)));
    }
    let mut lines: Vec<String> = book.qos.iter().map(qos_line).collect();
    let mut parent = "";
    for (_, one) in book.tree() {
        let account = book.accounts.get(&one.account);
        let user = book.users.get(&one.user);
        let above = if user.is_some() { &one.account } else { account.map_or(ROOT, |account| &account.parent) };
        if above != parent {
            parent = above;
            lines.push(line("Parent", parent, Vec::new()));
        }
        let (kind, name, mut settings) = match (user, account) {
            (Some(user), _) => {
                let level = if user.admin() == AdminLevel::None { "" } else { accounts::admin_level(user) };
                (
                    "User",
                    &user.name,
                    vec![("DefaultAccount", user.default_account.clone()), ("AdminLevel", level.into())],
                )
            }
            (None, Some(account)) if account.name != ROOT => (
                "Account",
                &account.name,
                vec![("Description", account.description.clone()), ("Organization", account.organization.clone())],
            ),
            _ => ("Cluster", &book.cluster, Vec::new()),
        };
        settings.extend([
            ("Fairshare", one.shares.to_string()),
            ("QOS", one.qos.join(",")),
            ("DefaultQOS", one.default_qos.clone()),
        ]);
        settings.extend(limit_settings(&one.limits));
        lines.push(line(kind, name, settings));
    }
    let path = file.unwrap_or_else(|| format!("{}.cfg", book.cluster));
    std::fs::write(&path, lines.concat()).map_err(|cause| Failure::new(format!("cannot write {path}: {cause}")))
}

fn qos_line(qos: &pb::Qos) -> String {
    let mut settings = vec![
        ("Description", qos.description.clone()),
        ("Priority", qos.priority.to_string()),
        ("Flags", accounts::flags(qos).join(",")),
        ("UsageFactor", qos.usage_factor.map(|factor| factor.to_string()).unwrap_or_default()),
        ("Preempt", qos.preempt.join(",")),
        ("PreemptMode", qos.preempt_mode.clone()),
        ("GraceTime", if qos.grace_time == 0 { String::new() } else { clock::long(qos.grace_time) }),
    ];
    settings.extend(limit_settings(&qos.limits));
    line("QOS", &qos.name, settings)
}

fn limit_settings(all: &[pb::Limit]) -> impl Iterator<Item = (&'static str, String)> {
    // The limits on one kind of resource are part of the TRES lists.
    let kinds = limits::KINDS.iter().filter(|(.., resource)| !["cpu", "mem", "node"].contains(resource));
    kinds
        .map(|&(names, scope, resource)| (names.split(' ').next().unwrap_or(names), limits::text(all, scope, resource)))
}

fn line(kind: &str, name: &str, settings: Vec<(&str, String)>) -> String {
    let quoted = |text: &str| format!("'{}'", output::clean(text).replace('\'', "'\"'\"'"));
    let settings =
        settings.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!(":{key}={}", quoted(value)));
    format!("{kind} - {}{}\n", quoted(name), settings.collect::<String>())
}

/// Adds what the file has to the book. What Muster lacks is left out, with a warning.
pub fn load(book: &mut Book, words: &[String]) -> Result<bool> {
    let path = match split_words(words) {
        (Some(path), rest) if rest.is_empty() => path,
        (None, rest) if rest.len() == 1 => rest[0].clone(),
        _ => return Err(Failure::new("load takes one file, and only ever adds to what there is")),
    };
    let text = files::read_exact_text(&path)?;
    let placed = |number: usize, failure: Failure| failure.within(format_args!("{path}:{number}"));
    let mut parent = ROOT.to_owned();
    let mut entries = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if !line.is_empty() && !line.starts_with('#') {
            let entry = parse_line(&mut parent, line).map_err(|failure| placed(number, failure))?;
            entries.extend(entry.map(|entry| (number, entry)));
        }
    }
    if entries.is_empty() {
        return Err(Failure::new(format!("{path} has no Cluster, Account, User or QOS line; dump it again")));
    }
    // A user has one association in an account. One for a single partition counts only where the file has no other.
    entries.sort_by_key(|(_, entry)| entry.partition().is_some());
    let mut loaded = BTreeSet::new();
    for (number, entry) in entries {
        let is_first = loaded.insert(entry.at.clone());
        match entry.partition() {
            Some(partition) if !is_first => output::warn(format_args!(
                "the association of {} for partition {partition} is left out: a user has one in each account",
                entry.name
            )),
            _ => entry.add_to(book).map_err(|failure| placed(number, failure))?,
        }
    }
    Ok(true)
}

/// A line about a cluster, an account, a user or a QOS.
struct Entry {
    entity: Entity,
    name: String,
    at: AssociationKey,
    settings: Vec<Assignment>,
}

impl Entry {
    fn partition(&self) -> Option<&str> {
        let given = self.settings.iter().find(|given| abbreviates(&given.key, "Partition", 4));
        given.map(|given| given.value.as_str())
    }

    fn add_to(self, book: &mut Book) -> Result {
        let Self { entity, name, at, mut settings } = self;
        settings.retain(|given| {
            let supported = change::is_supported(entity, &given.key);
            if !supported {
                output::warn(format_args!("{}={} of {name} is left out: it is not supported", given.key, given.value));
            }
            supported
        });
        if entity == Entity::Qos {
            let qos = change::ensure_qos(book, &name.to_lowercase());
            for given in &settings {
                change::set_on_qos(qos, given)?;
            }
        } else {
            change::ensure(book, &at)?;
            for given in &settings {
                change::set_on(book, &at, given)?;
            }
        }
        Ok(())
    }
}

/// A `Parent` line only changes `parent`.
fn parse_line(parent: &mut String, line: &str) -> Result<Option<Entry>> {
    let wrong = || Failure::new("a line is Cluster, Parent, Account, User or QOS, then \" - \" and a name");
    let (kind, rest) = line.split_once('-').ok_or_else(wrong)?;
    let items = split_quoted(rest.trim_start(), |c| c == ':');
    let (name, items) = items.split_first().ok_or_else(wrong)?;
    let mut settings: Vec<Assignment> = Vec::new();
    for item in items {
        match (Assignment::parse(item), settings.last_mut()) {
            (Some(given), _) => settings.push(given),
            // The colons of a time that has no quotes.
            (None, Some(last)) => last.value = format!("{}:{item}", last.value),
            (None, None) => return Err(wrong()),
        }
    }
    let lower = name.to_lowercase();
    let (entity, at) = match kind.trim().to_lowercase().as_str() {
        "parent" => {
            *parent = lower;
            return Ok(None);
        }
        "cluster" => (Entity::Cluster, (ROOT.into(), String::new())),
        "account" | "project" => (Entity::Account, (lower, String::new())),
        "user" => (Entity::User, (parent.clone(), name.clone())),
        "qos" => (Entity::Qos, Default::default()),
        _ => return Err(wrong()),
    };
    if entity == Entity::Account {
        settings.push(Assignment::new("Parent", parent));
    }
    Ok(Some(Entry { entity, name: name.clone(), at, settings }))
}
