//! What limits count at present, for `scontrol show assoc_mgr`.

use std::collections::BTreeMap;

use muster_core::Core;
use muster_core::domain::{Name, Totals};
use muster_core::sched::limits::{QuotaUsage, quota_usage};
use muster_core::state::{Consumer, Scope, Tally};
use muster_model::Uid;
use muster_proto::pb;

use crate::pages::Pages;
use crate::tres::{tres_in_minutes, tres_with_types};

/// It is taken on the engine, and made into pages off it.
pub struct TalliesSnapshot {
    tallies: Vec<(Scope, Tally)>,
    /// With core-seconds as charged.
    qos_usage: BTreeMap<Name, (f64, QuotaUsage)>,
}

impl TalliesSnapshot {
    pub fn of(core: &Core) -> Self {
        let (state, now) = (core.state(), core.now());
        let of_qos = |(consumer, usage): (Consumer, QuotaUsage)| {
            let Consumer::Qos(name) = &consumer else { return None };
            let used = state.consumption.get(&consumer)?.core_seconds(now, state.half_life_of(&consumer));
            Some((name.clone(), (used, usage)))
        };
        Self {
            tallies: state.index.all_tallies().map(|(scope, tally)| (scope.clone(), tally.clone())).collect(),
            qos_usage: quota_usage(state, now).into_iter().filter_map(of_qos).collect(),
        }
    }

    pub fn pages(&self) -> Vec<pb::Tallies> {
        let mut pages = Pages::<pb::Tallies>::default();
        let mut whole_qos: BTreeMap<&Name, pb::Tally> = BTreeMap::new();
        for (scope, tally) in &self.tallies {
            let Some(whose) = whose(scope) else { continue };
            let held = Some(tres_with_types(&tally.held));
            let row = pb::Tally { running: tally.jobs, submitted: tally.submitted, held, ..whose };
            match scope {
                Scope::Qos(name) => _ = whole_qos.insert(name, row),
                _ => pages.push(|page| &mut page.rows, row),
            }
        }
        for (name, (used, QuotaUsage { so_far, ahead })) in &self.qos_usage {
            let minutes = |millis: &Totals| Some(tres_in_minutes(millis));
            let row = whole_qos.entry(name).or_default();
            row.qos = name.to_string();
            row.raw_usage = *used as u64;
            row.used_minutes = minutes(so_far);
            row.running_minutes = minutes(ahead);
        }
        for row in whole_qos.into_values() {
            pages.push(|page| &mut page.rows, row);
        }
        pages.finish()
    }
}

/// `None` for a scope that no association and no QOS has.
fn whose(scope: &Scope) -> Option<pb::Tally> {
    let row = |account: &str, uid: Option<&Uid>, qos: &str| pb::Tally {
        account: account.into(),
        uid: uid.map(|uid| uid.0),
        qos: qos.into(),
        ..Default::default()
    };
    match scope {
        Scope::Cluster => Some(row("", None, "")),
        Scope::Account(account) if !account.is_empty() => Some(row(account, None, "")),
        Scope::Member(account, uid) if !account.is_empty() => Some(row(account, Some(uid), "")),
        Scope::PartitionMember(account, uid, partition) => {
            Some(pb::Tally { partition: partition.to_lowercase(), ..row(account, Some(uid), "") })
        }
        Scope::Qos(qos) if !qos.is_empty() => Some(row("", None, qos)),
        Scope::QosUser(qos, uid) if !qos.is_empty() => Some(row("", Some(uid), qos)),
        Scope::QosAccount(qos, account) if !qos.is_empty() && !account.is_empty() => Some(row(account, None, qos)),
        _ => None,
    }
}
