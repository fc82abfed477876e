//! Whether the accounts are in order after an edit. They were before it, so only the changed rows are looked at.

use crate::domain::*;
use crate::state::{Scope, qos_of};
use crate::verbs::partitions::{is_like_path_or_option, is_plain_name};
use crate::{Refusal, RefusalKind, State};

const MAX_DEPTH: usize = 32;

fn refuse(message: String) -> Result<(), Refusal> {
    Err(Refusal::new(RefusalKind::Invalid, message))
}

pub(super) fn check_rows(before: &Accounts, after: &Accounts, rows: &[AccountRow]) -> Result<(), Refusal> {
    if !after.associations_of(ROOT, ROOT).any(|(partition, _)| partition.is_none()) || after.qos(NORMAL_QOS).is_none() {
        return refuse("the account root, its user root and the QOS normal cannot be removed".into());
    }
    for row in rows {
        check_name(before, row)?;
        check_parent(after, row)?;
        if let AccountRow::Account(_, Some(Account { own: level, .. })) | AccountRow::Member(_, Some(level)) = row
            && level.limits.iter().any(|limit| limit.scope == LimitScope::Minimum)
        {
            return refuse("only a QOS can have MinTRESPerJob".into());
        }
    }
    for row in rows {
        if let AccountRow::Account(name, Some(account)) = row
            && before.account(name).is_none_or(|earlier| earlier.parent != account.parent)
        {
            check_depth(after, name)?;
        }
        let removed = removed_qos(before, row).filter(|name| after.mentions_of(name).next().is_some());
        if let Some(name) = row.named_qos().find(|name| after.qos(name).is_none()).or(removed.as_ref()) {
            return refuse(format!("Invalid qos specification: '{name}' is named, and would not exist"));
        }
    }
    Ok(())
}

fn removed_qos(before: &Accounts, row: &AccountRow) -> Option<Name> {
    let AccountRow::Qos(_, None) = row else { return None };
    let AccountRow::Qos(_, qos) = before.row(&row.key()) else { return None };
    Some(qos?.name)
}

fn check_name(before: &Accounts, row: &AccountRow) -> Result<(), Refusal> {
    let (name, is_new_label) = match row {
        AccountRow::Account(name, Some(_)) => (name, before.account(name).is_none()),
        AccountRow::Qos(_, Some(qos)) => (&qos.name, before.qos(&qos.name).is_none()),
        AccountRow::User(name, Some(_)) | AccountRow::Member(Membership { partition: Some(name), .. }, Some(_)) => {
            (name, false)
        }
        _ => return Ok(()),
    };
    if !is_plain_name(name) {
        refuse(format!("{name:?} is not a name: use letters, digits, '-', '_' and '.'"))
    } else if is_new_label && is_like_path_or_option(name) {
        refuse(format!("{name:?} is not a name: it must not begin with '.' or '-'"))
    } else {
        Ok(())
    }
}

fn check_parent(after: &Accounts, row: &AccountRow) -> Result<(), Refusal> {
    let (parent, child) = match row {
        AccountRow::Account(name, Some(account)) => (account.parent.as_ref(), Some(name)),
        AccountRow::Account(name, None) => (Some(name), after.children_of(name).next()),
        _ => (None, None),
    };
    match parent.zip(child).filter(|(parent, _)| after.account(parent).is_none()) {
        Some((parent, child)) => {
            refuse(format!("This account '{parent}' doesn't exist, and '{child}' would be below it"))
        }
        None => Ok(()),
    }
}

/// Of an account that is new or has moved, and of those below it.
fn check_depth(after: &Accounts, name: &Name) -> Result<(), Refusal> {
    let depth = after.lineage(name).take(MAX_DEPTH).position(|(above, _)| &**above == ROOT).unwrap_or(MAX_DEPTH);
    let mut level = vec![name];
    for _ in depth..MAX_DEPTH {
        level = level.into_iter().flat_map(|account| after.children_of(account)).collect();
    }
    match level.first() {
        Some(name) => refuse(format!("account '{name}' would be below itself, or more than {MAX_DEPTH} levels down")),
        None => Ok(()),
    }
}

pub(super) fn changes_roles(before: &Accounts, rows: &[AccountRow]) -> bool {
    let role = |user: Option<&User>| user.map_or(Role::User, |user| user.role);
    rows.iter().any(|row| matches!(row, AccountRow::User(name, user) if role(user.as_ref()) != role(before.user(name))))
}

/// No job and no partition uses what is removed.
pub(super) fn check_removals(state: &State, rows: &[AccountRow]) -> Result<(), Refusal> {
    let check_unused = |name: &Name, scope: Scope| match state.index.tally(&scope).records {
        0 => Ok(()),
        _ => Err(Refusal::wrong_state(format!("Job(s) active, cancel job(s) before remove: {name} is in use"))),
    };
    for row in rows {
        if let AccountRow::Account(name, None) = row {
            check_unused(name, Scope::Account(name.clone()))?;
        }
        let Some(qos) = removed_qos(&state.site.accounts, row) else { continue };
        check_unused(&qos, Scope::Qos(qos.clone()))?;
        let names_it = |partition: &&Partition| qos_of(&partition.config).as_ref() == Some(&qos);
        if let Some(Partition { name, .. }) = state.partitions.iter().find(names_it) {
            return refuse(format!("partition {name} names QOS {qos}; remove that from the configuration first"));
        }
    }
    Ok(())
}
