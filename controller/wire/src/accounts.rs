//! Accounts and fair shares.

use std::collections::BTreeMap;

use muster_conf::PreemptMode;
use muster_core::Refusal;
use muster_core::domain::*;
use muster_core::sched::fair_tree;
use muster_core::sched::limits::{QuotaUsage, quota_usage};
use muster_core::state::Consumer;
use muster_core::verbs::{AccountEdit, UsageOf};
use muster_model::Span;
use muster_proto::pb;

use crate::account_filter;
use crate::cluster::preempt_mode_name;
use crate::pages::Pages;
use crate::tres::tres_in_minutes;

const ROLES: [(Role, pb::AdminLevel); 3] = [
    (Role::User, pb::AdminLevel::None),
    (Role::Operator, pb::AdminLevel::Operator),
    (Role::Administrator, pb::AdminLevel::Administrator),
];
const SCOPES: [(LimitScope, pb::LimitScope); 6] = [
    (LimitScope::Group, pb::LimitScope::Group),
    (LimitScope::Job, pb::LimitScope::Job),
    (LimitScope::User, pb::LimitScope::User),
    (LimitScope::Account, pb::LimitScope::Account),
    (LimitScope::Quota, pb::LimitScope::Quota),
    (LimitScope::Minimum, pb::LimitScope::Minimum),
];

fn strings(names: &[Name]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

fn names(strings: Vec<String>) -> Vec<Name> {
    strings.into_iter().map(Name::from).collect()
}

fn given(text: String) -> Option<Name> {
    (!text.is_empty()).then(|| text.into())
}

fn wire_limits(limits: &[Limit]) -> Vec<pb::Limit> {
    let scope = |limit: &Limit| SCOPES.iter().find(|(own, _)| *own == limit.scope).map_or(0, |&(_, wire)| wire.into());
    limits
        .iter()
        .map(|limit| pb::Limit { scope: scope(limit), resource: limit.resource.to_string(), value: limit.value })
        .collect()
}

fn own_limits(limits: Vec<pb::Limit>) -> Result<Vec<Limit>, Refusal> {
    let limit = |limit: pb::Limit| {
        let scope = SCOPES.iter().find(|(_, wire)| *wire == limit.scope()).map_or(LimitScope::Group, |&(own, _)| own);
        let resource = Limited::named(&limit.resource).filter(|resource| match resource {
            Limited::Wall => scope == LimitScope::Job,
            Limited::Jobs | Limited::Submitted => !matches!(scope, LimitScope::Quota | LimitScope::Minimum),
            _ => true,
        });
        let unknown = || {
            Refusal::invalid(
                "Invalid limit",
                format!(
                    "there is no such limit on {:?}; resources that can be limited are cpu, mem, node, billing and gres/NAME[:TYPE]",
                    limit.resource
                ),
            )
        };
        Ok(Limit { scope, resource: resource.ok_or_else(unknown)?, value: limit.value })
    };
    limits.into_iter().map(limit).collect()
}

/// There is at least one page.
pub fn accounts(cluster: &str, all: &Accounts, filter: &pb::AccountsFilter) -> Vec<pb::Accounts> {
    let mut pages = Pages::<pb::Accounts>::default();
    pages.last.cluster = cluster.into();
    for row in account_filter::rows(all, filter) {
        match row {
            AccountRow::Account(name, Some(Account { description, organization, parent, own, coordinators })) => {
                let parent = parent.as_deref().unwrap_or_default().into();
                let coordinators = coordinators.iter().map(ToString::to_string).collect();
                let account = pb::Account { name: name.to_string(), description, organization, parent, coordinators };
                pages.push(|page| &mut page.accounts, account);
                pages.push(|page| &mut page.associations, wire_association(&name, "", "", &own));
            }
            AccountRow::Member(Membership { account, user, partition }, Some(level)) => {
                let association = wire_association(&account, &user, &partition.unwrap_or_default(), &level);
                pages.push(|page| &mut page.associations, association)
            }
            AccountRow::User(name, Some(user)) => pages.push(|page| &mut page.users, wire_user(&name, &user)),
            AccountRow::Qos(_, Some(qos)) => pages.push(|page| &mut page.qos, wire_qos(qos)),
            _ => {}
        }
    }
    pages.finish()
}

fn wire_association(account: &str, user: &str, partition: &str, level: &Association) -> pb::Association {
    pb::Association {
        account: account.into(),
        user: user.into(),
        partition: partition.into(),
        shares: level.shares,
        qos: strings(&level.qos),
        default_qos: level.default_qos.as_deref().unwrap_or_default().into(),
        limits: wire_limits(&level.limits),
    }
}

fn wire_user(name: &str, user: &User) -> pb::User {
    let admin = ROLES.iter().find(|(own, _)| *own == user.role).map_or(0, |&(_, wire)| wire.into());
    pb::User { name: name.into(), default_account: user.default_account.to_string(), admin }
}

fn wire_qos(qos: Qos) -> pb::Qos {
    pb::Qos {
        name: qos.name.to_string(),
        description: qos.description,
        priority: qos.priority,
        limits: wire_limits(&qos.limits),
        deny_on_limit: qos.deny_on_limit,
        preempt: strings(&qos.preempt),
        preempt_mode: qos.preempt_mode.map_or("", preempt_mode_name).to_lowercase(),
        grace_time: qos.grace_time.secs(),
        usage_factor: (qos.usage_factor != UsageFactor::default()).then(|| qos.usage_factor.get()),
        no_decay: qos.no_decay,
    }
}

pub fn edit(edit: pb::AccountEdit) -> Result<AccountEdit, Refusal> {
    use pb::account_edit::Edit;
    Ok(
        match edit
            .edit
            .ok_or_else(|| Refusal::invalid("Invalid request", "it has an edit that this controller does not know"))?
        {
            Edit::PutAccount(account) => AccountEdit::PutAccount {
                name: account.name.into(),
                description: account.description,
                organization: account.organization,
                parent: given(account.parent),
            },
            Edit::DeleteAccount(name) => AccountEdit::DeleteAccount(name.into()),
            Edit::PutUser(user) => {
                let role = ROLES.iter().find(|(_, wire)| *wire == user.admin()).map_or(Role::User, |&(own, _)| own);
                AccountEdit::PutUser(user.name.into(), User { default_account: user.default_account.into(), role })
            }
            Edit::DeleteUser(name) => AccountEdit::DeleteUser(name.into()),
            Edit::PutAssociation(level) => AccountEdit::PutAssociation {
                account: level.account.into(),
                user: given(level.user),
                partition: given(level.partition.to_lowercase()),
                association: Association {
                    shares: level.shares,
                    qos: names(level.qos),
                    default_qos: given(level.default_qos),
                    limits: own_limits(level.limits)?,
                },
            },
            Edit::DeleteAssociation(level) => match membership(&level) {
                Some(membership) => AccountEdit::DeleteAssociation(membership),
                None => AccountEdit::DeleteAccount(level.account.into()),
            },
            Edit::AddCoordinator(pb::Coordinator { account, user }) => {
                AccountEdit::AddCoordinator { account: account.into(), user: user.into() }
            }
            Edit::RemoveCoordinator(pb::Coordinator { account, user }) => {
                AccountEdit::RemoveCoordinator { account: account.into(), user: user.into() }
            }
            Edit::PutQos(qos) => AccountEdit::PutQos(Qos {
                preempt_mode: given(qos.preempt_mode).map(|word| preempt_mode(&word)).transpose()?,
                name: qos.name.into(),
                description: qos.description,
                priority: qos.priority,
                limits: own_limits(qos.limits)?,
                deny_on_limit: qos.deny_on_limit,
                preempt: names(qos.preempt),
                grace_time: Span::from_secs(qos.grace_time),
                usage_factor: UsageFactor::new(qos.usage_factor.unwrap_or(1.0)).ok_or_else(|| {
                    Refusal::invalid(
                        "Invalid UsageFactor",
                        format!("write 0, or a number from 0.000001 to {}", UsageFactor::MAX),
                    )
                })?,
                no_decay: qos.no_decay,
            }),
            Edit::ResetAssociationUsage(level) => AccountEdit::ResetUsage(match membership(&level) {
                Some(membership) => UsageOf::Member(membership),
                None => UsageOf::Account(level.account.into()),
            }),
            Edit::ResetQosUsage(name) => AccountEdit::ResetUsage(UsageOf::Qos(name.into())),
            Edit::DeleteQos(name) => AccountEdit::DeleteQos(name.into()),
        },
    )
}

/// `None` for an account's own association.
fn membership(level: &pb::Association) -> Option<Membership> {
    let partition = given(level.partition.to_lowercase());
    Some(Membership { account: level.account.as_str().into(), user: given(level.user.clone())?, partition })
}

fn preempt_mode(word: &str) -> Result<PreemptMode, Refusal> {
    let mut modes = [PreemptMode::Off, PreemptMode::Cancel, PreemptMode::Requeue].into_iter();
    modes
        .find(|&mode| word.eq_ignore_ascii_case(preempt_mode_name(mode)))
        .ok_or_else(|| Refusal::invalid("Invalid PreemptMode", "write off, cancel or requeue"))
}

/// What `sshare` shows. It is taken on the engine, and made into pages off it.
pub struct SharesSnapshot {
    inputs: fair_tree::Inputs,
    accounts: Accounts,
    usage: BTreeMap<Consumer, QuotaUsage>,
}

impl SharesSnapshot {
    pub fn of(core: &muster_core::Core) -> Self {
        let state = core.state();
        let inputs = fair_tree::Inputs::of(state, core.now());
        Self { inputs, accounts: state.site.accounts.clone(), usage: quota_usage(state, core.now()) }
    }

    fn quotas(&self, row: &fair_tree::Row) -> Vec<pb::Limit> {
        let level = match row.membership() {
            Some(membership) => self.accounts.member(&membership),
            None => self.accounts.account(&row.account).map(|account| &account.own),
        };
        let mut limits = level.map(|level| wire_limits(&level.limits)).unwrap_or_default();
        limits.retain(|limit| limit.scope() == pb::LimitScope::Quota);
        limits
    }
}

pub fn fair_shares(snapshot: &SharesSnapshot) -> Vec<pb::FairShares> {
    let rows = snapshot.inputs.rows();
    let minutes = |row: &fair_tree::Row, part: fn(&QuotaUsage) -> &Totals| {
        let consumer = row.membership().map_or_else(|| Consumer::Account(row.account.clone()), Consumer::from);
        Some(tres_in_minutes(part(snapshot.usage.get(&consumer)?)))
    };
    let total = rows.first().map_or(0.0, |root| root.core_seconds).max(f64::MIN_POSITIVE);
    let row = |row: &fair_tree::Row| pb::FairShare {
        account: if row.account.is_empty() { ROOT } else { &row.account }.into(),
        user: row.user.as_deref().unwrap_or_default().into(),
        partition: row.partition.as_deref().unwrap_or_default().into(),
        depth: row.depth,
        raw_shares: row.shares,
        normal_shares: row.normal_shares,
        raw_usage: row.core_seconds as u64,
        normal_usage: row.core_seconds / total,
        effective_usage: row.effective_usage,
        level: row.level(),
        factor: row.factor,
        quotas: snapshot.quotas(row),
        used_minutes: minutes(row, |usage| &usage.so_far),
        running_minutes: minutes(row, |usage| &usage.ahead),
    };
    let mut pages = Pages::<pb::FairShares>::default();
    for own in &rows {
        pages.push(|page| &mut page.rows, row(own));
    }
    pages.finish()
}
