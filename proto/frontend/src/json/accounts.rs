//! Accounts, users, associations, QOS and shares. Muster knows them by their names, so every `id` is 0.

use std::collections::{BTreeMap, HashMap};

use muster_proto::pb::{self, Limit, LimitScope};

use super::{AssociationId, Flags, InVersion, Number, Tres, Version, flags, preempt_mode};
use crate::accounts::book::{Book, ROOT};
use crate::accounts::{admin_level, limits};
use crate::view::{node, shares, tres};

objects! {
    Cluster {
        name: String, nodes: String, flags: Flags, associations: RootAssociation, tres: Vec<Tres>,
        controller: Controller, rpc_version: u32, select_plugin: String,
    }
    Controller { host: String, port: u16 }
    RootAssociation { root: AssociationId }

    Account {
        name: String, description: String, organization: String, associations: Vec<AssociationId>,
        coordinators: Vec<Coordinator>, flags: Flags,
    }
    Coordinator { name: String, direct: bool }

    User {
        name: String, administrator_level: Flags, default: UserDefaults, associations: Vec<AssociationId>,
        coordinators: Vec<Coordinator>, flags: Flags, old_name: String, wckeys: Vec<Wckey>,
    }
    UserDefaults { account: String, qos: u32, wckey: String }
    Wckey { cluster: String, name: String, user: String }

    Association {
        #[serde(flatten)] id: AssociationId, parent_account: String, lineage: String, is_default: bool,
        shares_raw: u32, qos: Vec<String>, default: AssociationDefaults, max: AssociationLimits, min: Threshold,
        priority: Number, comment: String, flags: Flags, accounting: Vec<Accounting>,
    }
    Accounting { start: i64 }
    AssociationDefaults { qos: String }
    AssociationLimits { jobs: AssociationJobs, tres: AssociationTres, per: PerAccount<WallClock> }
    AssociationJobs { per: GroupJobs, active: Limited, accruing: Limited, total: Limited }
    GroupJobs { count: Limited, accruing: Limited, submitted: Limited, wall_clock: Limited }
    AssociationTres { total: Vec<Tres>, per: PerJobAndNode, group: GroupTres, minutes: AssociationMinutes }
    PerJobAndNode { job: Vec<Tres>, node: Vec<Tres> }
    GroupTres { minutes: Vec<Tres>, active: Vec<Tres> }
    AssociationMinutes { total: Vec<Tres>, per: PerJob<Vec<Tres>> }
    WallClock { wall_clock: Limited }
    Threshold { priority_threshold: Limited }

    Qos {
        name: String, id: u32, description: String, priority: Number, flags: Flags, preempt: Preempt,
        limits: QosLimits, usage_factor: Number<f64>, usage_threshold: Number<f64>,
    }
    Preempt { list: Vec<String>, mode: Flags, exempt_time: Number }
    QosLimits { grace_time: u64, max: QosMaximums, min: QosMinimums, factor: Number<f64> }
    QosMaximums {
        active_jobs: ActiveJobs, jobs: QosJobs, tres: QosTres, wall_clock: Per<QosWallClock>, accruing: Per<JobsPer>,
    }
    QosMinimums { priority_threshold: Limited, tres: Per<PerJob<Vec<Tres>>> }
    ActiveJobs { count: Limited, accruing: Limited }
    QosJobs { count: Limited, active_jobs: Per<JobsPer>, per: JobsPer }
    JobsPer { account: Limited, user: Limited }
    QosWallClock { job: Limited, qos: Limited }
    QosTres { total: Vec<Tres>, per: TresPer, minutes: QosMinutes }
    TresPer { account: Vec<Tres>, job: Vec<Tres>, node: Vec<Tres>, user: Vec<Tres> }
    QosMinutes { total: Vec<Tres>, per: MinutesPer }
    MinutesPer { account: Vec<Tres>, job: Vec<Tres>, qos: Vec<Tres>, user: Vec<Tres> }

    Per<T> { per: T }
    PerJob<T> { job: T }
    PerAccount<T> { account: T }

    Share {
        id: u32, cluster: String, name: String, parent: String, partition: String, shares: Number,
        shares_normalized: Number<f64>, usage: u64, usage_normalized: Number<f64>, effective_usage: Number<f64>,
        fairshare: FairShare, r#type: Flags, tres: ShareTres,
    }
    ShareTres { run_seconds: Vec<Named<Number>>, group_minutes: Vec<Named<Number>>, usage: Vec<Named<f64>> }
    Named<T> { name: String, value: T }
    FairShare { factor: Number<f64>, level: Number<f64> }
}

/// A limit, which is infinite until it is set.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Limited(Number);

impl Default for Limited {
    fn default() -> Self {
        Self(Number::INFINITE)
    }
}

/// The associations of each account, or of each user.
pub struct Memberships<'a> {
    cluster: &'a str,
    by_owner: HashMap<&'a str, Vec<&'a pb::Association>>,
}

impl<'a> Memberships<'a> {
    pub fn of_accounts(book: &'a Book) -> Self {
        Self::new(book, |association| &association.account)
    }

    pub fn of_users(book: &'a Book) -> Self {
        Self::new(book, |association| &association.user)
    }

    fn new(book: &'a Book, owner: fn(&pb::Association) -> &String) -> Self {
        let mut by_owner: HashMap<&str, Vec<&pb::Association>> = HashMap::new();
        for association in book.associations.values() {
            by_owner.entry(owner(association)).or_default().push(association);
        }
        Self { cluster: &book.cluster, by_owner }
    }

    pub fn of(&self, owner: &str) -> Vec<AssociationId> {
        let own = self.by_owner.get(owner).into_iter().flatten();
        own.map(|association| AssociationId::of(self.cluster, association)).collect()
    }
}

fn count(all: &[Limit], scope: LimitScope, resource: &str) -> Limited {
    Limited(Number::limit(limits::value(all, scope, resource)))
}

fn amounts(all: &[Limit], scope: LimitScope) -> Vec<Tres> {
    Tres::list(limits::amounts(all, scope))
}

fn wall_clock(all: &[Limit]) -> Limited {
    Limited(Number::minutes(limits::value(all, LimitScope::Job, "wall").unwrap_or(0)))
}

pub fn cluster(cluster: &pb::Cluster, version: Version) -> InVersion<Cluster> {
    let total = pb::Tres { nodes: cluster.nodes.len() as u64, ..node::tres(&cluster.nodes, false) };
    version.of(Cluster {
        name: cluster.name.clone(),
        nodes: node::names(&cluster.nodes),
        associations: RootAssociation { root: AssociationId::new(&cluster.name, ROOT, "") },
        tres: Tres::list(tres::amounts(&total)),
        ..Cluster::default()
    })
}

/// Users or accounts, each with whether it is named directly.
pub type Coordinations<'a> = BTreeMap<&'a str, bool>;

fn coordinators(all: &Coordinations) -> Vec<Coordinator> {
    all.iter().map(|(&name, &direct)| Coordinator { name: name.into(), direct }).collect()
}

pub fn account(account: &pb::Account, associations: Vec<AssociationId>, users: &Coordinations) -> Account {
    let pb::Account { name, description, organization, .. } = account.clone();
    Account { name, description, organization, associations, coordinators: coordinators(users), ..Account::default() }
}

pub fn user(
    user: &pb::User,
    associations: Vec<AssociationId>,
    accounts: Option<&Coordinations>,
    version: Version,
) -> InVersion<User> {
    version.of(User {
        name: user.name.clone(),
        administrator_level: vec![admin_level(user)],
        coordinators: accounts.map(coordinators).unwrap_or_default(),
        associations,
        default: UserDefaults { account: user.default_account.clone(), ..UserDefaults::default() },
        ..User::default()
    })
}

pub fn association(book: &Book, association: &pb::Association) -> Association {
    let pb::Association { account, user, shares, qos, default_qos, limits, partition } = association.clone();
    let jobs = AssociationJobs {
        per: GroupJobs {
            count: count(&limits, LimitScope::Group, "jobs"),
            submitted: count(&limits, LimitScope::Group, "submitted"),
            wall_clock: wall_clock(&limits),
            ..GroupJobs::default()
        },
        active: count(&limits, LimitScope::User, "jobs"),
        total: count(&limits, LimitScope::User, "submitted"),
        ..AssociationJobs::default()
    };
    let tres = AssociationTres {
        total: amounts(&limits, LimitScope::Group),
        per: PerJobAndNode { job: amounts(&limits, LimitScope::Job), node: Vec::new() },
        group: GroupTres { minutes: amounts(&limits, LimitScope::Quota), active: Vec::new() },
        ..AssociationTres::default()
    };
    let above: Vec<&pb::Account> = book.lineage(&account).filter(|above| above.name != ROOT).collect();
    let users_part = (!user.is_empty()).then(|| format!("0-{user}/"));
    let partitions_part = (!partition.is_empty()).then(|| format!("{partition}/"));
    let lineage = above.iter().rev().map(|above| format!("{}/", above.name)).chain(users_part).chain(partitions_part);
    let parent = book.accounts.get(&account).filter(|_| user.is_empty()).map(|account| account.parent.clone());
    Association {
        id: AssociationId::of(&book.cluster, association),
        parent_account: parent.unwrap_or_default(),
        lineage: format!("/{}", lineage.collect::<String>()),
        is_default: book.users.get(&user).is_some_and(|user| user.default_account == account),
        shares_raw: shares,
        qos,
        default: AssociationDefaults { qos: default_qos },
        max: AssociationLimits { jobs, tres, ..AssociationLimits::default() },
        ..Association::default()
    }
}

pub fn qos(qos: &pb::Qos) -> Qos {
    let limits = &qos.limits;
    let jobs_per = |resource| JobsPer {
        account: count(limits, LimitScope::Account, resource),
        user: count(limits, LimitScope::User, resource),
    };
    let per = TresPer {
        account: amounts(limits, LimitScope::Account),
        job: amounts(limits, LimitScope::Job),
        node: Vec::new(),
        user: amounts(limits, LimitScope::User),
    };
    let max = QosMaximums {
        active_jobs: ActiveJobs { count: count(limits, LimitScope::Group, "jobs"), ..ActiveJobs::default() },
        jobs: QosJobs {
            count: count(limits, LimitScope::Group, "submitted"),
            active_jobs: Per { per: jobs_per("jobs") },
            per: jobs_per("submitted"),
        },
        tres: QosTres {
            total: amounts(limits, LimitScope::Group),
            per,
            minutes: QosMinutes { total: amounts(limits, LimitScope::Quota), ..QosMinutes::default() },
        },
        wall_clock: Per { per: QosWallClock { job: wall_clock(limits), ..QosWallClock::default() } },
        ..QosMaximums::default()
    };
    let min = QosMinimums {
        tres: Per { per: PerJob { job: amounts(limits, LimitScope::Minimum) } },
        ..QosMinimums::default()
    };
    Qos {
        name: qos.name.clone(),
        description: qos.description.clone(),
        priority: qos.priority.into(),
        flags: flags([(qos.deny_on_limit, "DENY_LIMIT"), (qos.no_decay, "NO_DECAY")]),
        preempt: Preempt { list: qos.preempt.clone(), mode: preempt_mode(&qos.preempt_mode), ..Preempt::default() },
        usage_factor: qos.usage_factor.unwrap_or(1.0).into(),
        limits: QosLimits { grace_time: qos.grace_time, max, min, ..QosLimits::default() },
        ..Qos::default()
    }
}

pub fn share(shares::Line { share, parent, .. }: &shares::Line, cluster: &str) -> Share {
    let (name, kind) = if share.user.is_empty() { (&share.account, "ASSOCIATION") } else { (&share.user, "USER") };
    Share {
        cluster: cluster.into(),
        name: name.clone(),
        parent: parent.clone(),
        partition: share.partition.clone(),
        shares: share.raw_shares.into(),
        shares_normalized: share.normal_shares.into(),
        usage: share.raw_usage,
        usage_normalized: share.normal_usage.into(),
        effective_usage: share.effective_usage.into(),
        fairshare: FairShare { factor: share.factor.into(), level: share.level.into() },
        r#type: vec![kind],
        tres: ShareTres {
            run_seconds: named(seconds(share.running_minutes.as_ref()), Into::into),
            group_minutes: named(limits::amounts(&share.quotas, LimitScope::Quota), Into::into),
            usage: named(seconds(share.used_minutes.as_ref()), |seconds| seconds as f64),
        },
        ..Share::default()
    }
}

fn seconds(minutes: Option<&pb::Tres>) -> Vec<(&str, u64)> {
    minutes.into_iter().flat_map(tres::amounts).map(|(name, minutes)| (name, minutes.saturating_mul(60))).collect()
}

fn named<T>(amounts: Vec<(&str, u64)>, value: fn(u64) -> T) -> Vec<Named<T>> {
    amounts.into_iter().map(|(name, amount)| Named { name: name.into(), value: value(amount) }).collect()
}
