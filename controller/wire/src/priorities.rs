//! What pending jobs' priorities are made of.

use muster_core::Core;
use muster_core::domain::Job;
use muster_proto::pb;

pub fn weights(core: &Core) -> pb::PriorityFactors {
    let weights = core.state().config.scheduling.weights;
    let [age, fair_share, size, partition, qos] =
        [weights.age, weights.fair_share, weights.size, weights.partition, weights.qos].map(f64::from);
    pb::PriorityFactors { age, fair_share, size, partition, qos }
}

/// One for each of its partitions, if it is pending and could start.
pub fn of_job(core: &Core, job: &Job) -> Vec<pb::JobPriority> {
    let Some(eligible) = job.status.gates.eligible.filter(|_| job.is_pending()) else { return Vec::new() };
    let ranking = core.ranking();
    let mut priorities = Vec::new();
    for partition in job.shape.partitions().filter_map(|name| core.state().partition(name)) {
        let own = ranking.factors(&job.shape, partition, eligible);
        priorities.push(pb::JobPriority {
            job: job.id.0,
            uid: job.shape.owner.uid.0,
            user_name: job.shape.owner.name.to_string(),
            partition: partition.name.to_string(),
            account: job.shape.account().into(),
            qos: job.shape.qos().into(),
            priority: ranking.priority(job, Some(partition)),
            nice: job.shape.ask.nice.unwrap_or(0),
            factors: Some(pb::PriorityFactors {
                age: own.age,
                fair_share: own.fair_share,
                size: own.size,
                partition: own.partition,
                qos: own.qos,
            }),
        });
    }
    priorities
}
