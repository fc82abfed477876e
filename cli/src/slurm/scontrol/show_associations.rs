//! `scontrol show assoc_mgr`: each limit, with what counts against it at present, as `LIMIT(USED)`. `N` is no limit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use muster_frontend::accounts::book::{AssociationKey, Book, ROOT};
use muster_frontend::accounts::{self, limits};
use muster_proto::pb::LimitScope::{self, Account, Group, Job, Minimum, Quota, User};
use muster_proto::pb::{self, Limit};
use muster_slurm::keys::{Assignment, Key, abbreviates};
use muster_slurm::{Failure, Result};

use super::Session;
use crate::names;
use crate::output::{self, Out};
use crate::view::{node, select, tres};

const SECTIONS: [&str; 3] = ["users", "assoc", "qos"];

/// An empty list chooses all.
#[derive(Default)]
struct Wanted {
    sections: Vec<&'static str>,
    users: Vec<String>,
    accounts: Vec<String>,
    qos: Vec<String>,
}

const KEYS: &[Key<Wanted>] = &[
    Key::new("Accounts", |w, a| select::add(&mut w.accounts, select::lower_words(&a.value))),
    Key::new("Users", |w, a| select::add(&mut w.users, select::words(&a.value))),
    Key::new("QOS", |w, a| select::add(&mut w.qos, select::lower_words(&a.value))),
    Key::new("Flags", |w, a| {
        for word in select::words(&a.value) {
            let section = SECTIONS.into_iter().find(|name| abbreviates(&word, name, 1) || abbreviates(name, &word, 1));
            w.sections.push(section.ok_or_else(|| a.wrong("users, assoc or qos"))?);
        }
        Ok(())
    }),
];

fn is_among(wanted: &[String], name: &str) -> bool {
    wanted.is_empty() || wanted.iter().any(|one| one == name)
}

/// What some jobs count for.
#[derive(Clone, Default)]
struct Used {
    running: i128,
    submitted: i128,
    held: Amounts,
}

type Amounts = BTreeMap<String, i128>;

fn amounts(all: Option<&pb::Tres>) -> Amounts {
    all.into_iter().flat_map(tres::amounts).map(|(name, count)| (name.into(), count.into())).collect()
}

impl Used {
    fn add(&mut self, tally: &pb::Tally, sign: i128) {
        self.running += sign * i128::from(tally.running);
        self.submitted += sign * i128::from(tally.submitted);
        for (name, count) in amounts(tally.held.as_ref()) {
            *self.held.entry(name).or_default() += sign * count;
        }
    }

    fn of(tally: &pb::Tally) -> Self {
        let mut used = Self::default();
        used.add(tally, 1);
        used
    }
}

fn used_by_associations(book: &Book, tallies: &[pb::Tally]) -> BTreeMap<AssociationKey, Used> {
    let mut all: BTreeMap<AssociationKey, Used> = BTreeMap::new();
    let mut add = |at: AssociationKey, tally: &pb::Tally, sign: i128| all.entry(at).or_default().add(tally, sign);
    for tally in tallies.iter().filter(|tally| tally.qos.is_empty()) {
        let Some(user) = tally.uid.map(names::user) else {
            // The tally of all jobs is the root's.
            let lineage =
                book.lineage(&tally.account).map(|account| account.name.as_str()).filter(|&name| name != ROOT);
            for account in lineage.chain(tally.account.is_empty().then_some(ROOT)) {
                add(AssociationKey::of_account(account), tally, 1);
            }
            continue;
        };
        let at = AssociationKey::new(&tally.account, user, &tally.partition);
        if tally.partition.is_empty() {
            add(at, tally, 1);
        } else if book.associations.contains_key(&at) {
            add(AssociationKey::new(&tally.account, user, ""), tally, -1);
            add(at, tally, 1);
        }
    }
    all
}

/// The limits of an association or a QOS, and the resources that are listed even without one.
#[derive(Clone, Copy)]
struct Limits<'a> {
    all: &'a [Limit],
    resources: &'a [String],
}

impl Limits<'_> {
    fn count(self, scope: LimitScope, resource: &str, used: i128) -> String {
        format!("{}({used})", limits::value(self.all, scope, resource).map_or("N".into(), |limit| limit.to_string()))
    }

    /// With `None`, of what cannot be limited.
    fn list(self, scope: Option<LimitScope>, used: &Amounts) -> String {
        let all = if scope.is_some() { self.all } else { &[] };
        let scope = scope.unwrap_or(Group);
        let limited = limits::amounts(all, scope).into_iter().map(|(name, _)| name);
        let others: BTreeSet<&str> = limited.filter(|name| !self.resources.iter().any(|own| own == name)).collect();
        let item = |name: &str| {
            format!("{name}={}", Self { all, ..self }.count(scope, name, used.get(name).copied().unwrap_or(0)))
        };
        self.resources.iter().map(String::as_str).chain(others).map(item).collect::<Vec<_>>().join(",")
    }

    fn plain(self, scope: LimitScope) -> String {
        limits::amounts(self.all, scope)
            .iter()
            .map(|(name, count)| format!("{name}={count}"))
            .collect::<Vec<_>>()
            .join(",")
    }

    fn wall_minutes(self) -> String {
        limits::value(self.all, Job, "wall").map(|seconds| (seconds / 60).to_string()).unwrap_or_default()
    }

    fn joint_lines(self, used: &Used, so_far: Option<&pb::Tres>, ahead: Option<&pb::Tres>) -> [String; 3] {
        [
            format!("GrpTRES={}", self.list(Some(Group), &used.held)),
            format!("GrpTRESMins={}", self.list(Some(Quota), &amounts(so_far))),
            format!("GrpTRESRunMins={}", self.list(None, &amounts(ahead))),
        ]
    }

    /// Of one user or account under a QOS.
    fn lines_for_each(self, scope: LimitScope, name: String, used: &Used) -> [String; 3] {
        let each = if scope == User { "PU" } else { "PA" };
        let (jobs, submitted) =
            (self.count(scope, "jobs", used.running), self.count(scope, "submitted", used.submitted));
        [
            format!("  {name}"),
            format!("    MaxJobs{each}={jobs} MaxSubmitJobs{each}={submitted}"),
            format!("    MaxTRES{each}={}", self.list(Some(scope), &used.held)),
        ]
    }
}

/// `ann(1000)`. One whom this host does not know has the largest uid but one, as in Slurm.
fn with_uid(user: &str) -> String {
    if user.is_empty() { String::new() } else { format!("{user}({})", names::uid_of(user).unwrap_or(u32::MAX - 1)) }
}

fn association_lines(
    book: &Book,
    own: &pb::Association,
    limits: Limits,
    used: &Used,
    share: &pb::FairShare,
) -> Vec<String> {
    let pb::Association { account, user, partition, shares, .. } = own;
    let parent = book.accounts.get(account).filter(|_| user.is_empty()).map_or("", |account| &account.parent);
    let is_default = book.users.get(user).is_some_and(|user| user.default_account == *account);
    // The shares of all who compete with it.
    let level = if share.normal_shares > 0.0 { (f64::from(*shares) / share.normal_shares).round() as u64 } else { 0 };
    let if_set = |resource: &str, used: i128| {
        limits::value(limits.all, User, resource).map(|limit| format!("{limit}({used})")).unwrap_or_default()
    };
    let mut lines = vec![
        format!(
            "ClusterName={} Account={account} UserName={} Partition={partition} Priority=0 ID=0",
            book.cluster,
            with_uid(user)
        ),
        format!("SharesRaw/Norm/Level/Factor={shares}/{:.2}/{level}/{:.2}", share.normal_shares, share.factor),
        format!("UsageRaw/Norm/Efctv={}.00/{:.2}/{:.2}", share.raw_usage, share.normal_usage, share.effective_usage),
        format!(
            "ParentAccount={parent}{} DefAssoc={}",
            if parent.is_empty() { "" } else { "(0)" },
            if is_default { "Yes" } else { "No" }
        ),
        format!("GrpJobs={}", limits.count(Group, "jobs", used.running)),
        format!("GrpSubmitJobs={}", limits.count(Group, "submitted", used.submitted)),
    ];
    lines.extend(limits.joint_lines(used, share.used_minutes.as_ref(), share.running_minutes.as_ref()));
    let (jobs, submitted) = (if_set("jobs", used.running), if_set("submitted", used.submitted));
    lines.push(format!("MaxJobs={jobs} MaxSubmitJobs={submitted} MaxWallPJ={}", limits.wall_minutes()));
    lines.push(format!("MaxTRESPJ={}", limits.plain(Job)));
    lines
}

/// `tallies` are those of this QOS.
fn qos_lines(qos: &pb::Qos, limits: Limits, tallies: &[&pb::Tally], wanted: &Wanted) -> Vec<String> {
    let whole = tallies.iter().find(|tally| tally.uid.is_none() && tally.account.is_empty());
    let whole = whole.map(|&tally| tally.clone()).unwrap_or_default();
    let used = Used::of(&whole);
    let (jobs, submitted) =
        (limits.count(Group, "jobs", used.running), limits.count(Group, "submitted", used.submitted));
    let mut lines = vec![
        format!("QOS={}(0)", qos.name),
        format!("UsageRaw={}.000000", whole.raw_usage),
        format!("GrpJobs={jobs} GrpSubmitJobs={submitted}"),
    ];
    lines.extend(limits.joint_lines(&used, whole.used_minutes.as_ref(), whole.running_minutes.as_ref()));
    lines.extend([
        format!("MaxWallPJ={}", limits.wall_minutes()),
        format!("MaxTRESPJ={}", limits.plain(Job)),
        format!("MinTRESPJ={}", limits.plain(Minimum)),
        format!("PreemptMode={}", accounts::preempt_mode(qos).to_uppercase()),
        format!("Priority={}", qos.priority),
    ]);
    let of_account = |tally: &&pb::Tally| {
        let is_wanted = !tally.account.is_empty() && is_among(&wanted.accounts, &tally.account);
        is_wanted.then(|| (tally.account.clone(), Used::of(tally)))
    };
    let of_user = |tally: &&pb::Tally| {
        let uid = tally.uid.filter(|&uid| is_among(&wanted.users, names::user(uid)))?;
        Some((format!("{}({uid})", names::user(uid)), Used::of(tally)))
    };
    let accounts: BTreeMap<String, Used> = tallies.iter().filter_map(of_account).collect();
    let users: BTreeMap<String, Used> = tallies.iter().filter_map(of_user).collect();
    for (noun, scope, all) in [("Account", Account, accounts), ("User", User, users)] {
        lines.push(format!("{noun} Limits"));
        lines.extend(all.is_empty().then(|| format!("    No {noun}s")));
        lines.extend(all.into_iter().flat_map(|(name, used)| limits.lines_for_each(scope, name, &used)));
    }
    lines
}

pub fn run(session: &Session, words: &[String]) -> Result {
    if session.notation.is_some() {
        return Err(Failure::new("assoc_mgr has no JSON or YAML form; use sacctmgr --json and sshare --json"));
    }
    let mut wanted = Wanted::default();
    for word in words {
        let wrong = || Failure::new(format!("invalid entity: {word}; write flags=, users=, accounts= or qos="));
        Key::apply(KEYS, &mut wanted, &Assignment::parse(word).ok_or_else(wrong)?)?;
    }
    let controller = session.controller()?;
    let book = controller.book(&pb::AccountsFilter::default())?;
    let resources = &node::known_tres(&controller.cluster()?);
    let pages = controller.collect(&pb::Empty {}, async |mut control, request| control.get_tallies(request).await)?;
    let tallies: Vec<pb::Tally> = pages.into_iter().flat_map(|page| page.rows).collect();
    let is_shown = |section: &str| wanted.sections.is_empty() || wanted.sections.contains(&section);
    let record = |lines: Vec<String>| {
        let lines = lines.iter().map(|line| output::clean(if session.one_line { line.trim_start() } else { line }));
        lines.collect::<Vec<_>>().join(if session.one_line { " " } else { "\n    " })
    };
    let mut out = Out::default();
    out.line("Current Association Manager state");
    if is_shown("users") {
        out.line("\nUser Records\n");
        for user in book.users.values().filter(|user| is_among(&wanted.users, &user.name)) {
            let (name, account, level) = (with_uid(&user.name), &user.default_account, accounts::admin_level(user));
            out.line(record(vec![format!("UserName={name} DefAccount={account} DefWckey=(null) AdminLevel={level}")]));
        }
    }
    if is_shown("assoc") {
        out.line("\nAssociation Records\n");
        let mut used = used_by_associations(&book, &tallies);
        let key = |share: &pb::FairShare| AssociationKey::new(&share.account, &share.user, &share.partition);
        let mut shares = BTreeMap::new();
        for share in controller.fair_shares()? {
            shares.entry(key(&share)).or_insert(share);
        }
        // As in Slurm, the choice of users leaves the accounts' own in.
        let is_wanted = |one: &pb::Association| {
            is_among(&wanted.accounts, &one.account) && (one.user.is_empty() || is_among(&wanted.users, &one.user))
        };
        for own in book.tree().into_iter().filter(|(_, one)| is_wanted(one)).map(|(_, one)| book.resolved(one)) {
            let at = AssociationKey::of(&own);
            let (used, share) = (used.remove(&at).unwrap_or_default(), shares.remove(&at).unwrap_or_default());
            out.line(record(association_lines(&book, &own, Limits { all: &own.limits, resources }, &used, &share)));
        }
    }
    if is_shown("qos") {
        out.line("\nQOS Records\n");
        let mut by_qos: HashMap<&str, Vec<&pb::Tally>> = HashMap::new();
        for tally in &tallies {
            by_qos.entry(&tally.qos).or_default().push(tally);
        }
        for qos in book.qos.iter().filter(|qos| is_among(&wanted.qos, &qos.name)) {
            let own = by_qos.remove(qos.name.as_str()).unwrap_or_default();
            out.line(record(qos_lines(qos, Limits { all: &qos.limits, resources }, &own, &wanted)));
        }
    }
    Ok(())
}
