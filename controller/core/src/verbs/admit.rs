//! Defaults and validation: from what was asked to a shape that the scheduler can trust.

use std::sync::Arc;

use muster_conf::{PartitionState, Template};
use muster_model::{Memory, Span, TimeLimit};

use super::{Caller, Right};
use crate::domain::*;
use crate::sched::Blocker;
use crate::sched::limits::{self, Demand, LimitHit, Source};
use crate::{Core, Refusal};

const BAD_ACCOUNT: &str = "Invalid account or account/partition combination specified";
const BAD_QOS: &str = "Invalid qos specification";
const BAD_TIME: &str = "Requested time limit is invalid (missing or exceeds some limit)";
const BAD_RESERVATION: &str = "Requested reservation is invalid";

/// Whose request it is, and who is making it: they differ when an operator updates a job.
pub(super) struct Applicant<'a> {
    pub caller: &'a Caller,
    pub owner: &'a Owner,
    pub kind: JobKind,
    /// How many jobs it would add.
    pub jobs: u32,
}

fn listing<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.take(30).collect();
    if names.is_empty() { "there are none".into() } else { format!("there are: {}", names.join(", ")) }
}

impl Core {
    pub(super) fn with_template(&self, request: &JobRequest) -> Result<Ask, Refusal> {
        let templates = &self.state.config.templates;
        let Some(name) = &request.template else { return Ok(Ask::default().patched(&request.ask)) };
        let template = templates.get(&**name).ok_or_else(|| {
            Refusal::invalid(
                "Invalid template specified",
                format!("{name:?} is unknown; {}", listing(templates.keys().map(String::as_str))),
            )
        })?;
        Ok(ask_of(template).patched(&request.ask))
    }

    /// What only operators may ask for.
    pub(super) fn check_favours(&self, caller: &Caller, ask: &Ask) -> Result<(), Refusal> {
        let may = self.authorize(caller, Right::Operate);
        if ask.nice.is_some_and(|nice| nice < 0) && may.is_err() {
            return Err(Refusal::invalid("Invalid --nice value", "only an operator may give a negative one"));
        }
        if ask.priority.is_some() { may } else { Ok(()) }
    }

    pub(super) fn admit(
        &mut self,
        who: &Applicant,
        mut ask: Ask,
        labels: &Labels,
        warnings: &mut Vec<String>,
    ) -> Result<Arc<Shape>, Refusal> {
        self.fill_account(who.owner, &mut ask)?;
        let partitions = self.open_partitions(who, &mut ask)?;
        self.fill_defaults(who, &mut ask, &self.state.partitions[partitions[0]])?;
        let shape = Shape::new(who.owner.clone(), who.kind, ask)?;
        self.check_names(&shape)?;
        self.check_time(&shape)?;
        self.check_reservation(&shape)?;
        let shape = self.make_feasible(shape, labels.submit_arch, &partitions)?;
        self.check_limits(who, &shape, &partitions, warnings)?;
        Ok(Arc::new(shape))
    }

    fn fill_account(&self, owner: &Owner, ask: &mut Ask) -> Result<(), Refusal> {
        let (accounts, user) = (&self.state.site.accounts, &*owner.name);
        let strict = self.state.config.accounting.require_account;
        let given = ask.account.take().map(|name| Name::from(name.to_lowercase()));
        ask.account = given.or_else(|| accounts.users.get(user).map(|user| user.default_account.clone()));
        let account = ask.account.as_deref().unwrap_or_default();
        if strict && accounts.member(account, user).is_none() {
            let own = accounts
                .accounts
                .iter()
                .filter(|(_, account)| account.members.contains_key(user))
                .map(|(name, _)| &**name);
            return Err(Refusal::invalid(
                BAD_ACCOUNT,
                format!("of the accounts that {user} belongs to, {}", listing(own)),
            ));
        }
        let qos = ask.qos.take().map_or_else(|| accounts.default_qos(account, user), |name| name.to_lowercase().into());
        let allowed = accounts.allowed_qos(account, user);
        if accounts.qos(&qos).is_none() {
            return Err(Refusal::invalid(
                BAD_QOS,
                format!("{qos:?} is unknown; {}", listing(accounts.qos.iter().map(|qos| &*qos.name))),
            ));
        } else if strict && !allowed.contains(&qos) {
            return Err(Refusal::invalid(
                BAD_QOS,
                format!("of those that {user} may use, {}", listing(allowed.iter().map(|name| &**name))),
            ));
        }
        ask.qos = Some(qos);
        if let Some(share) = ask.share.as_deref().filter(|&share| share != user) {
            let granted =
                self.state.config.shares.iter().filter(|(_, share)| share.users.iter().any(|name| name == user));
            if !granted.clone().any(|(name, _)| name == share) {
                let cause =
                    format!("of the shares granted to {user}, {}", listing(granted.map(|(name, _)| name.as_str())));
                return Err(Refusal::invalid("Invalid share specified", cause));
            }
        }
        Ok(())
    }

    /// The partitions asked for that take this job, of which there is at least one.
    fn open_partitions(&self, who: &Applicant, ask: &mut Ask) -> Result<Vec<usize>, Refusal> {
        let all = &self.state.partitions;
        let known =
            || listing(all.iter().filter(|partition| !partition.config.hidden).map(|partition| &*partition.name));
        let reserved =
            ask.reservation.as_ref().and_then(|name| self.state.site.reservations.get(name)?.partition.clone());
        let default = all.iter().find(|partition| partition.config.default).or(all.first().filter(|_| all.len() == 1));
        let names =
            ask.partition.clone().or(reserved).or(default.map(|partition| partition.name.clone())).unwrap_or_default();
        let (mut open, mut closed) = (Vec::new(), None);
        for name in items(&names) {
            let at = all.iter().position(|partition| &*partition.name == name);
            let at = at.ok_or_else(|| {
                Refusal::invalid(BAD_PARTITION, format!("invalid partition specified: {name}; {}", known()))
            })?;
            match self.check_access(who, ask, &all[at]) {
                Ok(()) if !open.contains(&at) => open.push(at),
                Ok(()) => {}
                Err(refusal) => closed = closed.or(Some(refusal)),
            }
        }
        if open.is_empty() {
            let none = || {
                Refusal::invalid(
                    "No partition specified or system default partition",
                    format!("name one with -p; {}", known()),
                )
            };
            return Err(closed.unwrap_or_else(none));
        }
        ask.partition = Some(open.iter().map(|&at| &*all[at].name).collect::<Vec<_>>().join(",").into());
        Ok(open)
    }

    fn check_access(&self, who: &Applicant, ask: &Ask, partition: &Partition) -> Result<(), Refusal> {
        let (config, name) = (&partition.config, &partition.name);
        let lets_in = |allow: &[String], deny: &[String], value: &Option<Name>| {
            let lists = |list: &[String]| list.iter().any(|entry| Some(entry.as_str()) == value.as_deref());
            (allow.is_empty() || lists(allow)) && !lists(deny)
        };
        let in_group = || config.allow_groups.iter().any(|group| who.caller.groups.iter().any(|own| **own == **group));
        if matches!(config.state, PartitionState::Drain | PartitionState::Inactive) && who.jobs > 0 {
            Err(Refusal::invalid(
                "Required partition not available (inactive or drain)",
                format!("{name} takes no jobs for now"),
            ))
        } else if !config.allow_groups.is_empty() && !in_group() && self.role(who.caller) < Role::Administrator {
            let cause = format!("{name} is for members of {}", config.allow_groups.join(", "));
            Err(Refusal::invalid("User's group not permitted to use this partition", cause))
        } else if !lets_in(&config.allow_accounts, &config.deny_accounts, &ask.account) {
            Err(Refusal::invalid(BAD_ACCOUNT, format!("partition {name} is closed to this account")))
        } else if !lets_in(&config.allow_qos, &config.deny_qos, &ask.qos) {
            Err(Refusal::invalid(BAD_QOS, format!("partition {name} is closed to this QOS")))
        } else {
            Ok(())
        }
    }

    fn fill_defaults(&self, who: &Applicant, ask: &mut Ask, partition: &Partition) -> Result<(), Refusal> {
        let (config, jobs) = (&partition.config, &self.state.config.jobs);
        let retries = ask.retries.unwrap_or(0) > 0;
        if retries && (ask.requeue == Some(false) || who.kind != JobKind::Batch) {
            return Err(Refusal::invalid(
                "Invalid --retries specification",
                "only a batch job that may be requeued can be retried",
            ));
        }
        ask.requeue.get_or_insert(jobs.requeue || retries);
        if config.exclusive {
            ask.exclusive = Some(Exclusive::Node);
        }
        if config.min_nodes > 1 && ask.min_nodes.is_none() && ask.tasks.is_none() {
            ask.min_nodes = Some(config.min_nodes);
        }
        let gpus = [&ask.gres, &ask.gpus, &ask.gpus_per_node, &ask.gpus_per_task].map(Option::as_deref);
        let has_gpus = Gpus::parse(gpus)?.0.wanted() || ask.tasks_per_gpu.is_some();
        if has_gpus && ask.cpus_per_task.is_none() {
            ask.cpus_per_gpu = ask.cpus_per_gpu.or(config.default_cpus_per_gpu);
        }
        if matches!(ask.memory, Some(MemoryNeed::PerGpu(_))) && !has_gpus {
            return Err(Refusal::invalid(BAD_GRES, "--mem-per-gpu needs a request for GPUs"));
        }
        let default = |per_cpu: Option<Memory>, per_node: Option<Memory>| {
            per_cpu.map(MemoryNeed::PerCpu).or(per_node.map(MemoryNeed::PerNode))
        };
        ask.memory = (ask.memory.or(config.default_memory_per_gpu.filter(|_| has_gpus).map(MemoryNeed::PerGpu)))
            .or(default(config.default_memory_per_cpu, config.default_memory_per_node))
            .or(default(jobs.default_memory_per_cpu, jobs.default_memory_per_node))
            .map(|need| {
                if matches!(need, MemoryNeed::PerNode(Memory(0)) | MemoryNeed::PerCpu(Memory(0))) {
                    MemoryNeed::WholeNode
                } else {
                    need
                }
            });
        bound_memory(ask, partition)?;
        if ask.time_limit.is_none() {
            ask.time_limit = Some(self.default_time(who, ask, partition));
        }
        Ok(())
    }

    /// The partition's, unless a limit or a reservation would never let that start.
    fn default_time(&self, who: &Applicant, ask: &Ask, partition: &Partition) -> TimeLimit {
        let accounts = &self.state.site.accounts;
        let qos =
            [ask.qos.as_deref(), partition.config.qos.as_deref()].into_iter().filter_map(|name| accounts.qos(name?));
        let levels = accounts.inheritance(ask.account.as_deref().unwrap_or_default(), &who.owner.name);
        let is_wall = |limit: &&Limit| limit.resource == Limited::Wall;
        let walls =
            qos.flat_map(|qos| &qos.limits).filter(is_wall).chain(levels.flat_map(|level| &level.limits).find(is_wall));
        let reservation = ask.reservation.as_ref().and_then(|name| self.state.site.reservations.get(name));
        // A minute short, so that it still fits when it has waited a moment.
        let until = |start, end: muster_model::Timestamp| {
            Span::from_mins(((end - self.now.max(start)).secs() / 60).saturating_sub(1).max(1))
        };
        let windows = reservation.map(|found| until(found.start, found.end)).into_iter();
        let windows =
            windows.chain(ask.deadline.map(|deadline| until(self.now, deadline)).filter(|_| ask.time_min.is_none()));
        let bounds = walls.map(|limit| Span::from_secs(limit.value)).chain(windows).map(TimeLimit::Finite);
        bounds.fold(partition.config.default_time.unwrap_or(partition.config.max_time), TimeLimit::min)
    }

    fn check_time(&self, shape: &Shape) -> Result<(), Refusal> {
        if shape.ask.time_min.is_some_and(|least| TimeLimit::Finite(least) > shape.time_limit()) {
            return Err(Refusal::invalid(BAD_TIME, "--time-min is above the time limit"));
        }
        let least = shape.least_time().finite().unwrap_or_default();
        match shape.ask.deadline {
            Some(deadline) if self.now + least > deadline => {
                Err(Refusal::invalid(BAD_TIME, format!("{least} from now is past the deadline")))
            }
            _ => Ok(()),
        }
    }

    fn check_reservation(&self, shape: &Shape) -> Result<(), Refusal> {
        let Some(name) = &shape.ask.reservation else { return Ok(()) };
        let all = &self.state.site.reservations;
        let unknown = || {
            Refusal::invalid(
                BAD_RESERVATION,
                format!("{name:?} is unknown; {}", listing(all.keys().map(|name| &**name))),
            )
        };
        if all.get(name).ok_or_else(unknown)?.admits(shape) {
            return Ok(());
        }
        Err(Refusal::invalid(
            "Access denied to requested reservation",
            format!("{name} is for other users or accounts"),
        ))
    }

    /// As in Slurm, a job that is beyond a limit waits for it to be raised unless the site says otherwise.
    fn check_limits(
        &self,
        who: &Applicant,
        shape: &Shape,
        partitions: &[usize],
        warnings: &mut Vec<String>,
    ) -> Result<(), Refusal> {
        let partitions = || partitions.iter().map(|&at| &self.state.partitions[at]);
        let bounds: Option<Vec<Blocker>> =
            partitions().map(|partition| limits::partition_bounds(shape, partition)).collect();
        if let Some(blocker) = bounds.and_then(|bounds| bounds.into_iter().next()) {
            let (phrase, cause) = (
                if matches!(blocker, Blocker::PartitionTime(..)) { BAD_TIME } else { BAD_NODE_COUNT },
                blocker.to_string(),
            );
            if self.state.config.jobs.enforce_partition_limits {
                return Err(Refusal::invalid(phrase, cause));
            }
            warnings.push(format!("{cause}, so the job will wait until that changes"));
        }
        let accounts = &self.state.site.accounts;
        let refuses = |hit: &LimitHit| match (&hit.source, hit.limit.resource) {
            (_, Limited::Submitted) => true,
            (Source::Qos(name), _) => hit.is_permanent() && accounts.qos(name).is_some_and(|qos| qos.deny_on_limit),
            _ => hit.is_permanent() && accounts.qos(shape.qos()).is_some_and(|qos| qos.deny_on_limit),
        };
        let demand = Demand { totals: shape.needs.least(), submitting: who.jobs.into() };
        let everywhere = |matter: &dyn Fn(&LimitHit) -> bool| {
            let hits: Option<Vec<_>> = partitions()
                .map(|partition| limits::first_hit(&self.state, shape, partition, demand, matter))
                .collect();
            hits?.into_iter().next()
        };
        if let Some(hit) = everywhere(&refuses) {
            let phrase = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";
            return Err(Refusal::invalid(phrase, format!("{}: {hit}", hit.reason())));
        }
        warnings.extend(
            everywhere(&LimitHit::is_permanent).map(|hit| format!("{hit}, so the job will wait until that changes")),
        );
        Ok(())
    }
}

/// A job that wants more memory for each CPU than its partition allows gets more CPUs.
fn bound_memory(ask: &mut Ask, partition: &Partition) -> Result<(), Refusal> {
    let config = &partition.config;
    let cpus_for = |memory: Memory, most: Memory| memory.0.div_ceil(most.0.max(1)).min(1 << 20) as u32;
    match (ask.memory, config.max_memory_per_cpu, config.max_memory_per_node) {
        (Some(MemoryNeed::PerNode(memory)), _, Some(most)) if memory > most => {
            let cause = format!("{memory} was asked for, and partition {} allows {most} on each node", partition.name);
            return Err(Refusal::invalid("Memory specification can not be satisfied", cause));
        }
        (Some(MemoryNeed::WholeNode), _, Some(most)) => ask.memory = Some(MemoryNeed::PerNode(most)),
        (Some(MemoryNeed::PerCpu(each)), Some(most), _) if each > most => {
            let factor = cpus_for(each, most);
            ask.cpus_per_task = Some(ask.cpus_per_task.unwrap_or(1).saturating_mul(factor));
            ask.memory = Some(MemoryNeed::PerCpu(Memory(each.0.div_ceil(factor.into()))));
        }
        (Some(MemoryNeed::PerNode(memory)), Some(most), _) if memory > most => {
            ask.min_cpus_per_node = ask.min_cpus_per_node.max(Some(cpus_for(memory, most)));
        }
        _ => {}
    }
    Ok(())
}

fn ask_of(template: &Template) -> Ask {
    let name = |text: &Option<String>| text.as_deref().map(Name::from);
    Ask {
        partition: name(&template.partition),
        account: name(&template.account),
        qos: name(&template.qos),
        time_limit: template.time,
        min_nodes: template.nodes,
        tasks: template.ntasks,
        tasks_per_node: template.ntasks_per_node,
        cpus_per_task: template.cpus_per_task,
        memory: template.mem.map(MemoryNeed::PerNode).or(template.mem_per_cpu.map(MemoryNeed::PerCpu)),
        gres: name(&template.gres),
        constraint: name(&template.constraint),
        licenses: name(&template.licenses),
        exclusive: template.exclusive.map(|whole| if whole { Exclusive::Node } else { Exclusive::No }),
        interruptible: template.interruptible,
        retries: template.retries,
        ..Ask::default()
    }
}
