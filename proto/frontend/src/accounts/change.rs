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
        Entity::Account => keys::find(ACCOUNT_KEYS, |row| row.names, key).is_some(),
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
    let (account, user) = at;
    if let (Some(key), Some(own)) = (keys::find(USER_KEYS, |key| key.names, &given.key), book.users.get_mut(user)) {
        return key.assign(own, given);
    }
    if let Some(key) = keys::find(ACCOUNT_KEYS, |key| key.names, &given.key).filter(|_| user.is_empty()) {
        return book.accounts.get_mut(account).map_or(Ok(()), |own| key.assign(own, given));
    }
    let Some(inherited) = book.associations.get(at).map(|own| book.resolved(own).qos) else { return Ok(()) };
    let Some(own) = book.associations.get_mut(at) else { return Ok(()) };
    match (keys::find(ASSOCIATION_KEYS, |key| key.names, &given.key), limits::kind(&given.key)) {
        (Some(key), _) => {
            if key.names == "QOSLevel" {
                own.qos = inherited;
            }
            key.assign(own, given)
        }
        (None, Some(kind)) if kind.1 != LimitScope::Account => limits::assign(&mut own.limits, kind, given),
        _ => Err(unknown(given)),
    }
}

/// Makes the association, and its account or user, where they do not exist. Says whether it was new.
pub fn ensure(book: &mut Book, (account, user): &AssociationKey) -> Result<bool> {
    if user.is_empty() {
        let name = account.clone();
        let description = account.clone();
        let organization = account.clone();
        book.accounts.entry(account.clone()).or_insert(pb::Account {
            name,
            description,
            organization,
            parent: ROOT.into(),
        });
    } else if book.accounts.contains_key(account) {
        book.users.entry(user.clone()).or_insert(pb::User {
            name: user.clone(),
            default_account: account.clone(),
            ..Default::default()
        });
    } else {
        return Err(Failure::new(format!("This account '{account}' doesn't exist; add it first")));
    }
    let before = book.associations.len();
    let fresh = pb::Association { account: account.clone(), user: user.clone(), shares: 1, ..Default::default() };
    book.associations.entry((account.clone(), user.clone())).or_insert(fresh);
    Ok(book.associations.len() > before)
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
    let mut settings = Vec::new();
    let mut accounts = Vec::new();
    for given in query.terms.iter().chain(&query.settings) {
        if abbreviates(&given.key, "Clusters", 1) {
            require_own_cluster(book, &select::words(&given.value))?;
        } else if query.entity == Entity::User
            && (abbreviates(&given.key, "Accounts", 2) || abbreviates(&given.key, "Acct", 4))
        {
            accounts.extend(select::lower_words(&given.value));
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
    let wanted: Vec<AssociationKey> = match query.entity {
        Entity::Account => query.names.iter().map(|name| (name.clone(), String::new())).collect(),
        Entity::User if accounts.is_empty() => {
            return Err(Failure::new("Need name of account to add user to; write Account=NAME"));
        }
        Entity::User => {
            query.names.iter().flat_map(|user| accounts.iter().map(|account| (account.clone(), user.clone()))).collect()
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
        _ => return Err(Failure::new("only an account, a user or a qos can be added")),
    };
    let mut added = false;
    for at in &wanted {
        if ensure(book, at)? {
            added = true;
            for given in &settings {
                set_on(book, at, given)?;
            }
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
    Ok(rows.map(|(_, one)| (one.account.clone(), one.user.clone())).collect())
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
        let level = pb::Association { account: at.0.clone(), user: at.1.clone(), ..Default::default() };
        book.resets.extend(resets.first().map(|_| Edit::ResetAssociationUsage(level)));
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
        Entity::Account | Entity::User => {
            let chosen: BTreeSet<_> = chosen(book, query)?.into_iter().collect();
            remove(book, &chosen);
            Ok(!chosen.is_empty())
        }
        _ => Err(Failure::new("only an account, a user or a qos can be deleted")),
    }
}

/// An account takes all that is below it along, and a user goes with their last association.
pub fn remove(book: &mut Book, chosen: &BTreeSet<AssociationKey>) {
    let is_doomed =
        |name: &String| book.lineage(name).any(|above| chosen.contains(&(above.name.clone(), String::new())));
    let doomed: BTreeSet<String> = book.accounts.keys().filter(|name| is_doomed(name)).cloned().collect();
    book.accounts.retain(|name, _| !doomed.contains(name));
    book.associations.retain(|at, _| !chosen.contains(at) && !doomed.contains(&at.0));
    let mut first_accounts: BTreeMap<&String, &String> = BTreeMap::new();
    for (account, user) in book.associations.keys() {
        first_accounts.entry(user).or_insert(account);
    }
    book.users.retain(|name, user| {
        let Some(&first) = first_accounts.get(name) else { return false };
        if !book.associations.contains_key(&(user.default_account.clone(), name.clone())) {
            user.default_account.clone_from(first);
        }
        true
    });
}
