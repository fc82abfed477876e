//! `add`, `modify` and `delete`. Each says whether it found anything to act on.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{PARENT_SHARES, clock};
use muster_proto::pb::account_edit::Edit;
use muster_proto::pb::{self, AdminLevel, LimitScope};
use muster_slurm::keys::{self, Assignment, Key, abbreviates};
use muster_slurm::option::set;
use muster_slurm::{Failure, Result};

use super::book::{AssociationKey, Book, ROOT};
use super::limits;
use super::query::{Entity, Query};
use crate::view::select;

type A = Key<pb::Account>;
type U = Key<pb::User>;
type S = Key<pb::Association>;
type Q = Key<pb::Qos>;

pub const ACCOUNT_KEYS: &[A] = &[
    A::new("Description", |account, a| set(&mut account.description, &a.value)),
    A::new("Organization", |account, a| set(&mut account.organization, &a.value)),
    A::new("Parent", |account, a| set(&mut account.parent, a.value.to_lowercase())),
];

pub const USER_KEYS: &[U] = &[
    U::new("DefaultAccount", |user, a| set(&mut user.default_account, a.value.to_lowercase())),
    U::new("AdminLevel", |user, a| {
        const LEVELS: [(&str, AdminLevel); 3] = [
            ("None", AdminLevel::None),
            ("Operator", AdminLevel::Operator),
            ("Administrator SuperUser", AdminLevel::Administrator),
        ];
        let (_, level) =
            keys::find(&LEVELS, |(names, _)| names, &a.value).ok_or_else(|| a.wrong("None, Operator or Admin"))?;
        set(&mut user.admin, *level)
    }),
];

pub const ASSOCIATION_KEYS: &[S] = &[
    S::new("Fairshare Shares", |one, a| match a.value.to_lowercase().as_str() {
        "-1" => set(&mut one.shares, 1u32),
        "parent" => set(&mut one.shares, PARENT_SHARES),
        _ => set(&mut one.shares, a.number::<u32>().map_err(|_| a.wrong("a whole number, or parent"))?),
    }),
    S::new("QOSLevel", |one, a| {
        one.qos = lowered(a).edited(&one.qos);
        Ok(())
    })
    .relative(),
    S::new("DefaultQOS", |one, a| {
        set(&mut one.default_qos, if a.value == "-1" { String::new() } else { a.value.to_lowercase() })
    }),
];

pub const QOS_KEYS: &[Q] = &[
    Q::new("Description", |qos, a| set(&mut qos.description, &a.value)),
    Q::new("Priority", |qos, a| set(&mut qos.priority, if a.value == "-1" { 0 } else { a.number::<u32>()? })),
    Q::new("Flags", |qos, a| {
        let flags = if a.value == "-1" { Vec::new() } else { a.edited(&super::flags(qos)) };
        let count = |name: &str| flags.iter().filter(|flag| abbreviates(flag, name, 4)).count();
        if count("DenyOnLimit") + count("NoDecay") < flags.len() {
            return Err(a.wrong("DenyOnLimit or NoDecay, which are the only flags"));
        }
        qos.no_decay = count("NoDecay") > 0;
        set(&mut qos.deny_on_limit, count("DenyOnLimit") > 0)
    })
    .relative(),
    Q::new("Preempt", |qos, a| {
        qos.preempt = lowered(a).edited(&qos.preempt);
        Ok(())
    })
    .relative(),
    Q::new("PreemptMode", |qos, a| match a.value.to_lowercase().as_str() {
        "" | "cluster" => set(&mut qos.preempt_mode, ""),
        mode @ ("off" | "cancel" | "requeue") => set(&mut qos.preempt_mode, mode),
        _ => Err(a.wrong("cluster, off, cancel or requeue")),
    }),
    Q::new("GraceTime", |qos, a| {
        let seconds =
            if a.value.contains(':') { clock::parse_seconds(&a.value)? } else { a.number::<i64>()?.max(0) as u64 };
        set(&mut qos.grace_time, seconds)
    }),
    Q::new("UsageFactor", |qos, a| match a.value.parse::<f64>() {
        Ok(-1.0 | 1.0) => set(&mut qos.usage_factor, None),
        Ok(factor) if factor >= 0.0 => set(&mut qos.usage_factor, factor),
        _ => Err(a.wrong("a number that is 0 or more, such as 0.5")),
    }),
];

fn lowered(given: &Assignment) -> Assignment {
    Assignment { value: given.value.to_lowercase(), ..given.clone() }
}

fn unknown(given: &Assignment) -> Failure {
    Failure::new(format!(
        "Unknown option: {}={}; sacctmgr --help lists the keys that are supported",
        given.key, given.value
    ))
}

/// Whether `Key` is one that `entity` itself or its association has.
pub fn is_supported(entity: Entity, key: &str) -> bool {
    let own = match entity {
        Entity::Account | Entity::Cluster => keys::find(ACCOUNT_KEYS, |row| row.names, key).is_some(),
        Entity::User => keys::find(USER_KEYS, |row| row.names, key).is_some(),
        Entity::Qos => return keys::find(QOS_KEYS, |row| row.names, key).is_some() || limits::kind(key).is_some(),
        _ => false,
    };
    own || keys::find(ASSOCIATION_KEYS, |row| row.names, key).is_some() || limits::kind(key).is_some()
}

pub fn set_on_qos(qos: &mut pb::Qos, given: &Assignment) -> Result {
    match (keys::find(QOS_KEYS, |key| key.names, &given.key), limits::kind(&given.key)) {
        (Some(key), _) => key.assign(qos, given),
        (None, Some(kind)) => limits::assign(&mut qos.limits, kind, given),
        (None, None) => Err(unknown(given)),
    }
}

/// Sets a key of an association, or of the account or user whose it is.
pub fn set_on(book: &mut Book, at: &AssociationKey, given: &Assignment) -> Result {
    let AssociationKey { account, user, .. } = at;
    if let (Some(key), Some(own)) = (keys::find(USER_KEYS, |key| key.names, &given.key), book.users.get_mut(user)) {
        return key.assign(own, given);
    }
    if let Some(key) = keys::find(ACCOUNT_KEYS, |key| key.names, &given.key).filter(|_| user.is_empty()) {
        return book.accounts.get_mut(account).map_or(Ok(()), |own| key.assign(own, given));
    }
    let Some(inherited) = book.associations.get(at).map(|own| book.resolved(own).qos) else { return Ok(()) };
    let Some(own) = book.associations.get_mut(at) else { return Ok(()) };
    match (keys::find(ASSOCIATION_KEYS, |key| key.names, &given.key), limits::kind(&given.key)) {
        (Some(key), _) if key.names == "QOSLevel" => {
            own.qos = inherited;
            key.assign(own, given)?;
            // An empty list stands for the parent's.
            if own.qos.is_empty() && !given.value.trim_matches(['\'', '"']).is_empty() {
                return Err(Failure::new("that would leave no QOS; to stop submissions, set MaxSubmitJobs=0"));
            }
            Ok(())
        }
        (Some(key), _) => key.assign(own, given),
        (None, Some(kind)) if !matches!(kind.1, LimitScope::Account | LimitScope::Minimum) => {
            limits::assign(&mut own.limits, kind, given)
        }
        _ => Err(unknown(given)),
    }
}

/// Makes the association, and its account or user, where they do not exist. Says whether it was new.
pub fn ensure(book: &mut Book, at: &AssociationKey) -> Result<bool> {
    let AssociationKey { account, user, partition } = at;
    if user.is_empty() && !partition.is_empty() {
        return Err(Failure::new(
            "only a user's association can be for one partition; use the partition's allow_accounts",
        ));
    }
    if user.is_empty() {
        let name = account.clone();
        let description = account.clone();
        let organization = account.clone();
        book.accounts.entry(account.clone()).or_insert(pb::Account {
            name,
            description,
            organization,
            parent: ROOT.into(),
            coordinators: Vec::new(),
        });
    } else if book.accounts.contains_key(account) {
        book.users.entry(user.clone()).or_insert(pb::User {
            name: user.clone(),
            default_account: account.clone(),
            ..Default::default()
        });
    } else {
        return Err(no_such_account(account));
    }
    let before = book.associations.len();
    book.associations.entry(at.clone()).or_insert(at.association());
    Ok(book.associations.len() > before)
}

fn no_such_account(account: &str) -> Failure {
    Failure::new(format!("This account '{account}' doesn't exist; add it first"))
}

/// For an association that [`ensure`] has just made. A new account is of its parent's organization, by that one's name.
pub fn set_on_new<'a>(
    book: &mut Book,
    at: &AssociationKey,
    settings: impl IntoIterator<Item = &'a Assignment>,
) -> Result {
    let mut has_organization = false;
    for given in settings {
        set_on(book, at, given)?;
        has_organization |= abbreviates(&given.key, "Organization", 1);
    }
    if let Some(account) = book.accounts.get_mut(&at.account).filter(|_| at.user.is_empty() && !has_organization)
        && ![ROOT, ""].contains(&account.parent.as_str())
    {
        account.organization.clone_from(&account.parent);
    }
    Ok(())
}

/// Says whether they were none before.
pub fn add_coordinator(book: &mut Book, account: &str, user: &str) -> Result<bool> {
    if !book.users.contains_key(user) {
        return Err(Failure::new(format!("This user '{user}' doesn't exist; add them to an account first")));
    }
    let coordinators = &mut book.accounts.get_mut(account).ok_or_else(|| no_such_account(account))?.coordinators;
    let Err(position) = coordinators.binary_search_by(|other| other.as_str().cmp(user)) else { return Ok(false) };
    coordinators.insert(position, user.into());
    Ok(true)
}

/// The accounts that a command on coordinators names.
fn coordinated(query: &Query) -> Result<Vec<String>> {
    let mut accounts = Vec::new();
    for given in query.terms.iter().chain(&query.settings) {
        let names = select::lower_words(&given.value);
        if !abbreviates(&given.key, "Accounts", 1) && !abbreviates(&given.key, "Acct", 4) {
            return Err(unknown(given));
        } else if names.is_empty() {
            return Err(Failure::new("a name is empty"));
        }
        accounts.extend(names);
    }
    Ok(accounts)
}

fn add_coordinators(book: &mut Book, query: &Query) -> Result<bool> {
    let accounts = coordinated(query)?;
    if accounts.is_empty() {
        return Err(Failure::new("You need to specify an account list here; write Account=NAME"));
    }
    let mut added = false;
    for account in &accounts {
        for user in &query.names {
            added |= add_coordinator(book, account, user)?;
        }
    }
    Ok(added)
}

fn delete_coordinators(book: &mut Book, query: &Query) -> Result<bool> {
    let accounts = coordinated(query)?;
    let mut deleted = false;
    for account in book.accounts.values_mut().filter(|account| accounts.is_empty() || accounts.contains(&account.name))
    {
        deleted |= account.coordinators.extract_if(.., |user| query.names_include(user)).count() > 0;
    }
    Ok(deleted)
}

pub fn ensure_qos<'a>(book: &'a mut Book, name: &str) -> &'a mut pb::Qos {
    let at = book.qos.iter().position(|qos| qos.name == name).unwrap_or_else(|| {
        book.qos.push(pb::Qos { name: name.into(), description: name.into(), ..Default::default() });
        book.qos.len() - 1
    });
    &mut book.qos[at]
}

fn require_own_cluster(book: &Book, names: &[String]) -> Result {
    match names.iter().find(|name| !name.eq_ignore_ascii_case(&book.cluster)) {
        Some(other) => {
            Err(Failure::new(format!("This cluster '{other}' doesn't exist: the only one is {}", book.cluster)))
        }
        None => Ok(()),
    }
}

pub fn add(book: &mut Book, query: &Query) -> Result<bool> {
    if query.names.is_empty() {
        return Err(Failure::new("Need a name to add"));
    }
    if query.entity == Entity::Coordinator {
        return add_coordinators(book, query);
    }
    let mut settings = Vec::new();
    let mut accounts = Vec::new();
    let mut partitions = Vec::new();
    for given in query.terms.iter().chain(&query.settings) {
        if abbreviates(&given.key, "Clusters", 1) {
            require_own_cluster(book, &select::words(&given.value))?;
        } else if query.entity == Entity::User
            && (abbreviates(&given.key, "Accounts", 2) || abbreviates(&given.key, "Acct", 4))
        {
            accounts.extend(select::lower_words(&given.value));
        } else if query.entity == Entity::User && abbreviates(&given.key, "Partitions", 4) {
            partitions.extend(select::words(&given.value));
        } else {
            settings.push(given);
        }
    }
    if accounts.is_empty() {
        accounts.extend(
            settings
                .iter()
                .filter(|given| abbreviates(&given.key, "DefaultAccount", 8))
                .map(|given| given.value.to_lowercase()),
        );
    }
    if partitions.is_empty() {
        partitions.push(String::new());
    }
    let wanted: Vec<AssociationKey> = match query.entity {
        Entity::Account => query.names.iter().map(|name| AssociationKey::of_account(name)).collect(),
        Entity::User if accounts.is_empty() => {
            return Err(Failure::new("Need name of account to add user to; write Account=NAME"));
        }
        Entity::User => {
            let pairs = query.names.iter().flat_map(|user| accounts.iter().map(move |account| (account, user)));
            pairs
                .flat_map(|(account, user)| partitions.iter().map(|own| AssociationKey::new(account, user, own)))
                .collect()
        }
        Entity::Qos => {
            let new: Vec<_> =
                query.names.iter().filter(|name| !book.qos.iter().any(|qos| qos.name == **name)).collect();
            for name in &new {
                for given in &settings {
                    set_on_qos(ensure_qos(book, name), given)?;
                }
                ensure_qos(book, name);
            }
            return Ok(!new.is_empty());
        }
        Entity::Cluster => {
            require_own_cluster(book, &query.names)?;
            return Ok(true);
        }
        _ => return Err(Failure::new("only an account, a user, a coordinator or a qos can be added")),
    };
    let mut added = false;
    for at in &wanted {
        if ensure(book, at)? {
            added = true;
            set_on_new(book, at, settings.iter().copied())?;
        }
    }
    Ok(added)
}

/// The associations that a change is about: an account's own, or a user's.
fn chosen(book: &Book, query: &Query) -> Result<Vec<AssociationKey>> {
    let wanted = |one: &pb::Association| match query.entity {
        Entity::Account => one.user.is_empty(),
        Entity::Cluster => one.user.is_empty() && one.account == ROOT,
        _ => true,
    };
    let rows = query.associations(book)?.into_iter().filter(|(_, one)| wanted(one));
    Ok(rows.map(|(_, one)| AssociationKey::of(one)).collect())
}

fn refuse_qos_conditions(query: &Query) -> Result {
    query.terms.first().map_or(Ok(()), |term| {
        Err(Failure::new(format!("Unknown condition: {}={}; choose a qos by name", term.key, term.value)))
    })
}

pub fn modify(book: &mut Book, query: &Query) -> Result<bool> {
    if query.settings.is_empty() {
        return Err(Failure::new("You didn't give me anything to set; write set KEY=VALUE"));
    }
    if query.entity == Entity::Coordinator {
        return Err(Failure::new("a coordinator can only be added or deleted"));
    }
    let (resets, settings): (Vec<_>, Vec<_>) =
        query.settings.iter().partition(|given| abbreviates(&given.key, "RawUsage", 4));
    if let Some(given) = resets.iter().find(|given| given.value != "0") {
        return Err(given.wrong("0, since usage can only be reset"));
    }
    if query.entity == Entity::Qos {
        refuse_qos_conditions(query)?;
        for qos in book.qos.iter_mut().filter(|qos| query.names_include(&qos.name)) {
            for given in &settings {
                set_on_qos(qos, given)?;
            }
            book.resets.extend(resets.first().map(|_| Edit::ResetQosUsage(qos.name.clone())));
        }
        return Ok(book.qos.iter().any(|qos| query.names_include(&qos.name)));
    }
    let chosen = chosen(book, query)?;
    for at in &chosen {
        for given in &settings {
            set_on(book, at, given)?;
        }
        book.resets.extend(resets.first().map(|_| Edit::ResetAssociationUsage(at.association())));
    }
    Ok(!chosen.is_empty())
}

pub fn delete(book: &mut Book, query: &Query) -> Result<bool> {
    if query.names.is_empty() && query.terms.is_empty() {
        return Err(Failure::new("No conditions given to remove, not executing"));
    }
    match query.entity {
        Entity::Qos => {
            refuse_qos_conditions(query)?;
            let before = book.qos.len();
            book.qos.retain(|qos| !query.names_include(&qos.name));
            for qos in &mut book.qos {
                qos.preempt.retain(|name| !query.names_include(name));
            }
            for one in book.associations.values_mut() {
                one.qos.retain(|name| !query.names_include(name));
            }
            Ok(book.qos.len() < before)
        }
        Entity::Coordinator => delete_coordinators(book, query),
        Entity::Account | Entity::User => {
            let chosen: BTreeSet<_> = chosen(book, query)?.into_iter().collect();
            remove(book, &chosen);
            Ok(!chosen.is_empty())
        }
        _ => Err(Failure::new("only an account, a user, a coordinator or a qos can be deleted")),
    }
}

/// An account takes all that is below it along, and a user goes with their last association.
pub fn remove(book: &mut Book, chosen: &BTreeSet<AssociationKey>) {
    let is_doomed =
        |name: &String| book.lineage(name).any(|above| chosen.contains(&AssociationKey::of_account(&above.name)));
    let doomed: BTreeSet<String> = book.accounts.keys().filter(|name| is_doomed(name)).cloned().collect();
    book.accounts.retain(|name, _| !doomed.contains(name));
    book.associations.retain(|at, _| !chosen.contains(at) && !doomed.contains(&at.account));
    let mut accounts_of: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
    for at in book.associations.keys() {
        accounts_of.entry(&at.user).or_default().push(&at.account);
    }
    book.users.retain(|name, user| {
        let Some(own) = accounts_of.get(name) else { return false };
        if !own.contains(&&user.default_account) {
            user.default_account.clone_from(own[0]);
        }
        true
    });
}
