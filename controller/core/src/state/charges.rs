//! What a run is charged, and the counting of that against its consumers.

use muster_conf::{Billed, Billing, Config};
use muster_model::{JobId, Timestamp};

use super::bugs::Sign;
use super::{Consumer, Consumption, State, qos_of};
use crate::domain::{Allocation, Charge, GPU, Name, NodeId, Partition, Run, Shape, Totals, UsageFactor};

/// By the partition's weights. `None` if it has none, and then billing counts CPUs.
fn weighted_billing(config: &Config, partition: &str, totals: &Totals, licenses: &[(Name, u32)]) -> Option<f64> {
    let mut largest: f64 = 0.0;
    let mut sum = 0.0;
    for (billed, weight) in &config.partitions.get(partition)?.billing_weights.as_ref()?.weights {
        let amount = match billed {
            Billed::Cpus => totals.cpus,
            Billed::Memory => totals.memory.0,
            Billed::Nodes => totals.nodes,
            Billed::Gres { name, kind } => totals.count_of(name, kind.as_deref()),
            Billed::License(name) => {
                licenses.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map_or(0, |&(_, count)| count.into())
            }
        };
        match (config.scheduling.billing, billed) {
            (Billing::Sum, _) | (_, Billed::License(_)) | (Billing::MaxPlusGres, Billed::Gres { .. }) => {
                sum += amount as f64 * weight
            }
            _ => largest = largest.max(amount as f64 * weight),
        }
    }
    Some((largest + sum).max(0.0))
}

/// The whole number that commands show, and that limits count.
pub fn billing(config: &Config, partition: &str, totals: &Totals, licenses: &[(Name, u32)]) -> u64 {
    weighted_billing(config, partition, totals, licenses).map_or(totals.cpus, |billing| billing as u64)
}

impl State {
    /// Of all that they offer. `None` if the partition has no weights.
    pub fn billing_of_nodes(&self, partition: &Partition, nodes: &[NodeId]) -> Option<u64> {
        partition.config.billing_weights.as_ref()?;
        let mut totals = Totals::default();
        for offer in nodes.iter().map(|&id| &self.node(id).offer) {
            totals.add_node(offer, &offer.capacity);
        }
        Some(billing(&self.config, &partition.name, &totals, &[]))
    }

    pub(crate) fn usage_factor(&self, shape: &Shape) -> UsageFactor {
        self.site.accounts.qos(shape.qos()).map(|qos| qos.usage_factor).unwrap_or_default()
    }

    /// `None` if the run is simply charged for its CPUs.
    pub(super) fn charge_for(&self, shape: &Shape, run: &Run) -> Option<Box<Charge>> {
        let totals = run.totals();
        let weighted = weighted_billing(&self.config, &run.partition, &totals, &shape.needs.licenses);
        let cores =
            weighted.unwrap_or_else(|| run.allocations.iter().map(|allocation| self.dominant_share(allocation)).sum());
        self.charge_as(shape, run, weighted.map_or(totals.cpus, |billing| billing as u64), cores)
    }

    /// For a run that fair share counts as so many cores, before the usage factor.
    pub(super) fn charge_as(&self, shape: &Shape, run: &Run, billing: u64, cores: f64) -> Option<Box<Charge>> {
        let usage_factor = self.usage_factor(shape);
        let partition_qos = self.partition(&run.partition).and_then(|partition| qos_of(&partition.config));
        let charge = Charge {
            billing,
            millicores: (cores * usage_factor.get() * 1000.0).min(Charge::MAX_MILLICORES as f64).round() as u64,
            usage_factor,
            partition_qos: partition_qos.filter(|name| &**name != shape.qos()),
            member_partition: self.member_partition(shape, &run.partition),
        };
        (charge != Charge::for_cpus(run.cpus())).then(|| Box::new(charge))
    }

    /// As many of its node's cores as make up its largest share of that node: of the cores, the memory or the GPUs.
    fn dominant_share(&self, allocation: &Allocation) -> f64 {
        let offer = &self.node(allocation.node).offer;
        let in_cores = |part: f64, whole: u64| match whole {
            0 => 0.0,
            _ => (part / whole as f64).min(1.0) * f64::from(offer.capacity.cpus),
        };
        let for_memory = in_cores(allocation.memory.0 as f64, offer.capacity.memory.0);
        let for_gpus = in_cores(allocation.gpus_held(), offer.count_of(GPU, None));
        f64::from(allocation.cores.len()).max(for_memory).max(for_gpus)
    }

    /// Begins or stops to count the job's run against its consumers.
    pub(super) fn consume(&mut self, id: JobId, sign: Sign, at: Timestamp) {
        let job = &self.jobs[&id];
        let Some(run) = job.life().alive() else { return };
        let (cpus, millicores) = (run.cpus(), run.charge().millicores);
        for consumer in Consumer::of(&job.shape, run) {
            let half_life = self.half_life_of(&consumer);
            let consumption = self.consumption.entry(consumer.clone()).or_default();
            consumption.advance(at, half_life);
            self.bugs.count("a consumer's CPUs", &mut consumption.cpus, sign, cpus);
            self.bugs.count("a consumer's charge", &mut consumption.millicores, sign, millicores);
            self.changes.consumers.insert(consumer);
        }
    }

    /// Of a run that stops at this time.
    pub(super) fn settle_usage(&mut self, id: JobId, at: Timestamp) {
        self.consume(id, Sign::Minus, at);
        let job = &self.jobs[&id];
        let Some(run) = job.life().alive() else { return };
        let (elapsed, has_cpus) = (job.life().elapsed(at), run.cpus() > 0);
        for (consumer, spent) in self.spending_of(job, at) {
            let remembers_runs = matches!(consumer, Consumer::Member(..)) && has_cpus;
            // Run times are remembered by account and user, whatever the partition.
            if let Consumer::PartitionMember(account, user, _) = &consumer
                && has_cpus
            {
                self.add_spending(Consumer::Member(account.clone(), user.clone()), &Totals::default(), at)
                    .remember_run(elapsed);
            }
            let consumption = self.add_spending(consumer, &spent, at);
            if remembers_runs {
                consumption.remember_run(elapsed);
            }
        }
    }

    pub(super) fn add_spending(&mut self, consumer: Consumer, spent: &Totals, at: Timestamp) -> &mut Consumption {
        let half_life = self.half_life_of(&consumer);
        self.changes.consumers.insert(consumer.clone());
        let consumption = self.consumption.entry(consumer).or_default();
        consumption.advance(at, half_life);
        consumption.spent = consumption.spent.plus(spent);
        consumption
    }
}
