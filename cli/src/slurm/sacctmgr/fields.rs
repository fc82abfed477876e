//! The columns of `sacctmgr show`.

use muster_frontend::accounts::limits::{self, TRES};
use muster_frontend::accounts::{admin_level, flags, preempt_mode};
use muster_frontend::json::Tres;
use muster_model::clock;
use muster_proto::pb;
use muster_proto::pb::LimitScope::{self, Account, Group, Job, Minimum, Quota, User};

use crate::table::{Cell, Field};
use crate::view;

/// Whatever of these one line is about.
#[derive(Debug, Default, Clone)]
pub struct Line {
    pub cluster: String,
    pub account: Option<pb::Account>,
    pub user: Option<pb::User>,
    pub association: Option<pb::Association>,
    pub qos: Option<pb::Qos>,
    /// `cpu` or `gres/gpu`.
    pub tres: Option<String>,
    /// Of an account its coordinators, and of a user the accounts that they coordinate.
    pub coordinations: String,
    pub indent: usize,
}

impl Line {
    pub fn limits(&self) -> &[pb::Limit] {
        self.qos
            .as_ref()
            .map(|qos| &qos.limits)
            .or(self.association.as_ref().map(|one| &one.limits))
            .map_or(&[], Vec::as_slice)
    }

    fn limit(&self, scope: LimitScope, resource: &str) -> Cell<'_> {
        limits::text(self.limits(), scope, resource).into()
    }

    fn tres_parts(&self) -> Option<(&str, &str)> {
        self.tres.as_deref().map(|tres| tres.split_once('/').unwrap_or((tres, "")))
    }
}

type F = Field<Line>;

pub const FIELDS: &[F] = &[
    F::new("Account Acct", "Account", |l| {
        l.account.as_ref().map(|account| " ".repeat(l.indent) + &account.name).into()
    }),
    F::new("AdminLevel", "Admin", |l| l.user.as_ref().map(admin_level).into()).wide(9),
    F::column("Cluster", 10, |l| (&l.cluster).into()),
    F::new("Coordinators", "Coord Accounts", |l| (&l.coordinations).into()).wide(20),
    F::new("DefaultAccount", "Def Acct", |l| l.user.as_ref().map(|user| &user.default_account).into()),
    F::new("DefaultQOS", "Def QOS", |l| l.association.as_ref().map(|one| &one.default_qos).into()).wide(9),
    F::new("Description", "Descr", |l| {
        l.qos.as_ref().map(|qos| &qos.description).or(l.account.as_ref().map(|account| &account.description)).into()
    })
    .wide(20),
    F::new("Fairshare Shares", "Share", |l| l.association.as_ref().map(|one| view::shares(one.shares)).into()).wide(9),
    F::column("Flags", 20, |l| l.qos.as_ref().map(|qos| flags(qos).join(",")).into()),
    F::column("GraceTime", 10, |l| l.qos.as_ref().map(|qos| clock::long(qos.grace_time)).into()),
    F::column("GrpCPUs", 8, |l| l.limit(Group, "cpu")),
    F::column("GrpJobs", 7, |l| l.limit(Group, "jobs")),
    F::new("GrpMemory", "GrpMem", |l| l.limit(Group, "mem")).wide(7),
    F::column("GrpNodes", 8, |l| l.limit(Group, "node")),
    F::new("GrpSubmitJobs", "GrpSubmit", |l| l.limit(Group, "submitted")).wide(9),
    F::column("GrpTRES", 13, |l| l.limit(Group, TRES)),
    F::column("GrpTRESMins", 13, |l| l.limit(Quota, TRES)),
    F::column("GrpCPUMins", 11, |l| l.limit(Quota, "cpu")),
    F::column("ID", 6, |l| l.tres.as_deref().map(Tres::id_of).into()),
    F::new("MaxCPUsPerJob", "MaxCPUs", |l| l.limit(Job, "cpu")).wide(8),
    F::new("MaxCPUsPerUser MaxCPUsPU", "MaxCPUsPU", |l| l.limit(User, "cpu")).wide(9),
    F::column("MaxJobs", 7, |l| l.limit(User, "jobs")),
    F::new("MaxJobsPerUser MaxJobsPU", "MaxJobsPU", |l| l.limit(User, "jobs")).wide(9),
    F::new("MaxJobsPerAccount MaxJobsPA", "MaxJobsPA", |l| l.limit(Account, "jobs")).wide(9),
    F::new("MaxNodesPerJob", "MaxNodes", |l| l.limit(Job, "node")).wide(8),
    F::new("MaxNodesPerUser MaxNodesPU", "MaxNodesPU", |l| l.limit(User, "node")),
    F::new("MaxSubmitJobs", "MaxSubmit", |l| l.limit(User, "submitted")).wide(9),
    F::new("MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU", "MaxSubmitPU", |l| l.limit(User, "submitted")).wide(11),
    F::new("MaxSubmitJobsPerAccount MaxSubmitJobsPA MaxSubmitPA", "MaxSubmitPA", |l| l.limit(Account, "submitted"))
        .wide(11),
    F::new("MaxTRESPerJob MaxTRESPJ", "MaxTRES", |l| l.limit(Job, TRES)).wide(13),
    F::new("MaxTRESPerUser MaxTRESPU", "MaxTRESPU", |l| l.limit(User, TRES)).wide(13),
    F::new("MaxTRESPerAccount MaxTRESPA", "MaxTRESPA", |l| l.limit(Account, TRES)).wide(13),
    F::new("MaxWallDurationPerJob", "MaxWall", |l| l.limit(Job, "wall")).wide(11),
    F::new("MinCPUsPerJob", "MinCPUs", |l| l.limit(Minimum, "cpu")).wide(8),
    F::new("MinTRESPerJob MinTRESPJ", "MinTRES", |l| l.limit(Minimum, TRES)).wide(13),
    F::column("Name", 10, |l| {
        let names = [
            l.qos.as_ref().map(|qos| &qos.name),
            l.user.as_ref().map(|user| &user.name),
            l.account.as_ref().map(|one| &one.name),
        ];
        l.tres_parts().map(|(_, name)| name).or(names.into_iter().flatten().next().map(String::as_str)).into()
    }),
    F::new("Organization", "Org", |l| l.account.as_ref().map(|account| &account.organization).into()).wide(20),
    F::column("ParentName", 10, |l| {
        l.account.as_ref().filter(|_| l.user.is_none()).map(|account| &account.parent).into()
    }),
    F::column("Partition", 10, |l| l.association.as_ref().map(|one| &one.partition).into()),
    F::column("Preempt", 10, |l| l.qos.as_ref().map(|qos| qos.preempt.join(",")).into()),
    F::column("PreemptMode", 11, |l| l.qos.as_ref().map(preempt_mode).into()),
    F::column("Priority", 10, |l| l.qos.as_ref().map(|qos| qos.priority).into()),
    F::new("QOSLevel", "QOS", |l| l.association.as_ref().map(|one| one.qos.join(",")).into()).wide(20),
    F::column("Type", 8, |l| l.tres_parts().map(|(kind, _)| kind).into()),
    F::new("Users", "User", |l| l.user.as_ref().map(|user| &user.name).into()),
    F::column("UsageFactor", 11, |l| {
        l.qos.as_ref().map(|qos| format!("{:.6}", qos.usage_factor.unwrap_or(1.0))).into()
    }),
    F::blank("Comment", 20),
    F::blank("ControlHost", 15),
    F::blank("ControlPort", 12),
    F::fixed("DefaultWCKey", "Def WCKey", ""),
    F::blank("GrpJobsAccrue", 13),
    F::blank("GrpTRESRunMins", 13),
    F::blank("GrpWall", 11),
    F::fixed("MaxCPUMinsPerJob", "MaxCPUMins", "").wide(11),
    F::blank("MaxJobsAccrue", 13),
    F::fixed("MaxTRESMinsPerJob", "MaxTRESMins", "").wide(13),
    F::blank("MaxTRESPerNode", 14),
    F::blank("MinPrioThreshold", 12),
    F::blank("ParentID", 6),
    F::blank("PreemptExemptTime", 19),
    F::blank("RPC", 5),
    F::blank("UsageThreshold", 10),
];
