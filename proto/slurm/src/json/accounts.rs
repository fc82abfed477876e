//! What `sacctmgr` and `sshare` show.

use super::{AssociationId, Flags, Number, Tres};

objects! {
    Cluster { name: String }

    Account {
        name: String, description: String, organization: String, associations: Vec<AssociationId>,
        coordinators: Vec<String>, flags: Flags,
    }

    User {
        name: String, administrator_level: Flags, default: UserDefaults, associations: Vec<AssociationId>,
        coordinators: Vec<String>, flags: Flags,
    }
    UserDefaults { account: String }

    Association {
        #[serde(flatten)] id: AssociationId, parent_account: String, is_default: bool, shares_raw: u32,
        qos: Vec<String>, default: AssociationDefaults, max: AssociationLimits,
    }
    AssociationDefaults { qos: String }
    AssociationLimits { jobs: AssociationJobs, tres: AssociationTres }
    AssociationTres { total: Vec<Tres>, per: PerJob<Vec<Tres>>, group: GroupTres }
    GroupTres { minutes: Vec<Tres> }
    AssociationJobs { per: GroupJobs, active: Number, total: Number }
    GroupJobs { count: Number, submitted: Number, wall_clock: Number }

    Qos {
        name: String, description: String, priority: Number, flags: Flags, preempt: Preempt, limits: QosLimits,
        usage_factor: Number,
    }
    Preempt { list: Vec<String>, mode: Vec<String> }
    QosLimits { grace_time: u64, max: QosMaximums }
    QosMaximums { active_jobs: Count, jobs: QosJobs, tres: QosTres, wall_clock: Per<PerJob<Number>> }
    QosJobs { count: Number, active_jobs: Per<JobsPer>, per: JobsPer }
    JobsPer { account: Number, user: Number }
    QosTres { total: Vec<Tres>, per: TresPer, minutes: QosMinutes }
    QosMinutes { total: Vec<Tres> }
    TresPer { account: Vec<Tres>, job: Vec<Tres>, user: Vec<Tres> }

    Per<T> { per: T }
    PerJob<T> { job: T }
    Count { count: Number }

    Shares { shares: Vec<Share> }
    Share {
        cluster: String, name: String, parent: String, partition: String, shares: Number, shares_normalized: Number,
        usage: u64, usage_normalized: Number, effective_usage: Number, fairshare: FairShare, r#type: Flags,
    }
    FairShare { factor: Number, level: Number }
}
