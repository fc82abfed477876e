//! Jobs as commands see them, from the queue or from history.

use std::cell::Cell;

use muster_conf::Config;
use muster_core::domain::*;
use muster_core::sched::Blocker;
use muster_core::state::{InternId, billing};
use muster_core::verbs::{Caller, JobState, Right, Selection};
use muster_core::{Controlled, Core, Refusal};
use muster_model::{Indices, JobId, Memory, StepId, Timestamp, Uid, hostlist};
use muster_proto::pb;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::request::STATES;
use crate::tres::tres;
use crate::{code, gpus, seconds};

/// How much of each job is wanted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Detail {
    pub allocations: bool,
    pub command_lines: CommandLines,
}

/// Whose command lines are shown. Any word of one may be a secret, as in `--export` and `--wrap`, so it is all or nothing.
#[derive(Debug, Clone, Copy, Default)]
pub enum CommandLines {
    #[default]
    Nobodys,
    Of(Uid),
    Everybodys,
}

impl CommandLines {
    /// Those of the jobs whose scripts the caller may read.
    pub fn for_caller(core: &Core, caller: &Caller) -> Self {
        if core.authorize(caller, Right::Administer).is_ok() {
            Self::Everybodys
        } else if core.authorize(caller, Right::Enter(caller.user.uid)).is_ok() {
            Self::Of(caller.user.uid)
        } else {
            Self::Nobodys
        }
    }

    fn show(self, job: &Job, line: Option<&Name>) -> Option<String> {
        let is_shown = match self {
            Self::Nobodys => false,
            Self::Of(uid) => uid == job.shape.owner.uid,
            Self::Everybodys => true,
        };
        line.filter(|_| is_shown).map(ToString::to_string)
    }
}

/// So that a few jobs with long texts cannot take a page past the largest message.
const FULL_PAGE_BYTES: usize = 1 << 20;
/// A host list is short however many it names, and takes long to make.
const FULL_PAGE_HOSTS: usize = 50_000;

/// Names a shape and a set of labels, without reading them.
#[derive(PartialEq, Eq, Hash)]
enum SpecKey {
    Live(InternId, InternId),
    Stored(RequestKey),
}

/// The store's keys of a job's shape and labels.
pub type RequestKey = [[u8; 16]; 2];

/// Collects jobs, with each spec once.
pub struct Page<'a> {
    config: &'a Config,
    node_name: &'a dyn Fn(NodeId) -> Name,
    now: Timestamp,
    detail: Detail,
    page: pb::JobPage,
    bytes: usize,
    /// How many names have gone into its host lists.
    hosts: Cell<usize>,
    /// The position of each spec in the page.
    specs: FxHashMap<SpecKey, u32>,
    /// For each partition, the most CPUs that a node has.
    widest_nodes: FxHashMap<Name, u32>,
}

pub fn state(state: JobState) -> i32 {
    STATES.iter().find(|(own, _)| *own == state).map_or(0, |&(_, wire)| wire.into())
}

pub fn controlled(result: Controlled) -> pb::ControlJobsReply {
    let refusal = |(job, refusal): (String, Refusal)| pb::JobRefusal {
        job,
        code: code(&refusal).into(),
        message: refusal.message,
    };
    let Controlled { changed, refusals, warnings } = result;
    pb::ControlJobsReply { changed, refusals: refusals.into_iter().map(refusal).collect(), warnings }
}

pub fn exit(status: ExitStatus) -> pb::ExitStatus {
    pb::ExitStatus { code: status.code, signal: status.signal }
}

/// `hosts` counts the names in its host lists.
fn spec(config: &Config, job: &Job, command_lines: CommandLines, hosts: &Cell<usize>) -> pb::JobSpec {
    let shape = &job.shape;
    let tidy = |list: String| {
        let names = hostlist::expand(&list).inspect(|names| hosts.set(hosts.get() + names.len()));
        names.map_or(list, hostlist::compress)
    };
    let request = JobRequest::encode_kept(&shape.ask, &job.labels);
    let needs = &job.shape.needs;
    let mut least = needs.least();
    least.billing = billing(config, shape.partitions().next().unwrap_or_default(), &least, &needs.licenses);
    let kind = match shape.kind {
        JobKind::Batch => pb::JobKind::Batch,
        JobKind::Attached => pb::JobKind::Attached,
        JobKind::Detached => pb::JobKind::Detached,
    };
    pb::JobSpec {
        request: Some(pb::JobRequest {
            submit_line: command_lines.show(job, job.labels.submit_line.as_ref()),
            nodelist: request.nodelist.map(tidy),
            exclude: request.exclude.map(tidy),
            ..request
        }),
        uid: shape.owner.uid.0,
        gid: shape.owner.gid.0,
        user_name: shape.owner.name.to_string(),
        kind: kind.into(),
        requested: Some(tres(&least, &needs.licenses)),
        tasks: needs.least_tasks(),
    }
}

/// Slurm's word for why a job ended.
pub fn end_reason(outcome: &Outcome) -> &'static str {
    match outcome.state {
        EndState::Failed if outcome.detail.is_some() => "JobLaunchFailure",
        EndState::Failed if outcome.exit.signal > 0 => "RaisedSignal",
        EndState::Failed => "NonZeroExitCode",
        EndState::Timeout => "TimeLimit",
        EndState::NodeFail => "NodeDown",
        EndState::OutOfMemory => "OutOfMemory",
        EndState::Deadline => "DeadLine",
        EndState::Completed | EndState::Cancelled | EndState::Preempted | EndState::Requeued => "",
    }
}

impl<'a> Page<'a> {
    pub fn new(config: &'a Config, node_name: &'a dyn Fn(NodeId) -> Name, now: Timestamp, detail: Detail) -> Self {
        Self {
            config,
            node_name,
            now,
            detail,
            page: pb::JobPage::default(),
            bytes: 0,
            hosts: Cell::new(0),
            specs: FxHashMap::default(),
            widest_nodes: FxHashMap::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.page.jobs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.page.jobs.is_empty()
    }

    /// Specs are the larger part of a page where no two jobs are alike.
    pub fn is_full(&self) -> bool {
        self.page.jobs.len() >= 4000
            || self.page.specs.len() >= 400
            || self.bytes >= FULL_PAGE_BYTES
            || self.hosts.get() >= FULL_PAGE_HOSTS
    }

    pub fn finish(self) -> pb::JobPage {
        self.page
    }

    /// A job in memory, with what the last pass decided about it. Of waiting tasks, those selected are shown.
    pub fn add_live(&mut self, core: &Core, job: &Job, selection: &Selection) {
        let known_specs = self.page.specs.len();
        let own = core.state();
        let Some((shape_id, labels_id)) = own.shape_id(job.id).zip(own.labels_id(job.id)) else { return };
        let mut info = self.info(job, SpecKey::Live(shape_id, labels_id), selection);
        let partition = job.life().run().map(|run| &*run.partition).or_else(|| job.shape.partitions().next());
        info.priority = core.ranking().priority(job, partition.and_then(|name| own.partition(name)));
        info.state = state(core.listed_state(job));
        // A job that counts only tasks is shown with the nodes that they would fill.
        if let Some(least) = self.page.specs.get_mut(known_specs).and_then(|spec| spec.requested.as_mut())
            && let Some(partition) = partition.and_then(|name| own.partition(name)).filter(|_| least.cpus > least.nodes)
        {
            let widest = || partition.nodes.iter().map(|&id| own.node(id).offer.capacity.cpus).max().unwrap_or(0);
            let widest = *self.widest_nodes.entry(partition.name.clone()).or_insert_with(widest);
            least.nodes = least.nodes.max(if widest == 0 { 0 } else { least.cpus.div_ceil(widest.into()) });
        }
        if let (Some(shown), Some(array)) = (&mut info.array, job.array().and_then(|array| own.array(array))) {
            shown.throttle = array.throttle.unwrap_or(0);
        }
        if let (Some(run), Some(usage)) = (&mut info.run, core.gpu_usage(job)) {
            run.gpu_usage = Some(gpus::wire_usage(usage));
            run.gpus_idle_for = core.gpus_idle_for(job).map_or(0, |idle| idle.secs());
        }
        if let (Some(shown), Some(run)) = (&mut info.run, job.life().run()) {
            for (share, allocation) in shown.shares.iter_mut().zip(&run.allocations) {
                let offer = &own.node(allocation.node).offer;
                (share.node_cores, share.node_sockets) = (offer.capacity.cpus, offer.sockets);
            }
        }
        if let Life::Completing(_, outcome) = job.life() {
            info.next_state =
                state(if job.life().is_requeueing() { JobState::Pending } else { JobState::Ended(outcome.state) });
        }
        if let Some(doubt) = core.doubt_about(job) {
            info.reason = Doubt::REASON.into();
            info.advice = doubt.to_string();
        }
        if let Some(blocker) = core.blocker(job) {
            info.reason = blocker.reason().into();
            if blocker == Blocker::Held(Hold::Restored) {
                info.advice = blocker.to_string();
            }
            if let Blocker::Held(Hold::ExitCode(code)) = blocker {
                info.exit = Some(exit(ExitStatus { code, signal: 0 }));
            }
            let start = core.expected_start(job);
            (info.start_time, info.end_time) = (
                seconds(start),
                seconds(start.zip(job.shape.time_limit().finite()).map(|(start, limit)| start + limit)),
            );
            let placement = core
                .promise(job.leader())
                .and_then(|promise| promise.gang.iter().find(|placement| placement.job == job.id));
            info.planned_nodes = placement
                .map(|placement| self.hostlist(job, placement.portions.iter().map(|portion| portion.node)))
                .unwrap_or_default();
            info.acquisition = acquisition(core, job).map(Box::new);
        }
        self.push(info);
    }

    /// A job from the store.
    pub fn add_stored(&mut self, job: &Job, request: RequestKey, selection: &Selection, throttle: Option<u32>) {
        let mut info = self.info(job, SpecKey::Stored(request), selection);
        // Accounting has no state for the time that it takes to clear a job away.
        match job.life() {
            Life::Completing(..) | Life::Preparing(_) => (info.state, info.end_time) = (state(JobState::Running), 0),
            Life::Ended(..) => {}
            _ => info.end_time = 0,
        }
        if let Some(array) = &mut info.array {
            array.throttle = throttle.unwrap_or(0);
        }
        self.push(info);
    }

    /// To the job that was added last.
    pub fn add_step(&mut self, job: &Job, id: StepId, step: &Step, has_ended: bool) {
        let info = self.step(job, id, step, has_ended);
        self.bytes += info.encoded_len();
        if let Some(run) = self.page.jobs.last_mut().and_then(|job| job.run.as_mut()) {
            run.steps.push(info);
        }
    }

    fn push(&mut self, info: pb::JobInfo) {
        self.bytes += info.encoded_len();
        self.page.jobs.push(info);
    }

    fn info(&mut self, job: &Job, key: SpecKey, selection: &Selection) -> pb::JobInfo {
        let spec = *self.specs.entry(key).or_insert_with(|| {
            let spec = spec(self.config, job, self.detail.command_lines, &self.hosts);
            self.bytes += spec.encoded_len();
            self.page.specs.push(spec);
            self.page.specs.len() as u32 - 1
        });
        let status = &job.status;
        let life = job.life();
        let run = life.run();
        let outcome = life.outcome();
        let mut info = pb::JobInfo {
            id: job.id.0,
            spec,
            state: state(JobState::of(life)),
            reason: outcome.map_or(if matches!(life, Life::Preparing(_)) { "Prolog" } else { "" }, end_reason).into(),
            restarts: status.attempt.0,
            submit_time: status.submitted.secs(),
            eligible_time: seconds(
                status.gates.eligible.or(status
                    .gates
                    .begin
                    .filter(|_| status.gates.hold.is_none() && status.gates.dependency.is_none())),
            ),
            start_time: seconds(run.map(|run| run.started.unwrap_or(run.allocated))),
            end_time: seconds(outcome.map(|outcome| outcome.at).or(run.and_then(Run::due))),
            time_limit: run.map_or(job.shape.time_limit(), |run| run.limit).secs_or_zero(),
            elapsed: elapsed(life, self.now),
            dependency: status.gates.dependency.as_ref().map(ToString::to_string).unwrap_or_default(),
            run: run.map(|run| Box::new(self.run(job, run))),
            exit: outcome.map(|outcome| exit(outcome.exit)),
            cancelled_by: outcome.and_then(|outcome| outcome.by).map(|uid| uid.0),
            submit_session: status.session,
            detail: outcome.filter(|outcome| outcome.detail.is_some()).map(ToString::to_string).unwrap_or_default(),
            failures: job.present_failures().iter().map(|failure| self.failure(failure)).collect(),
            images: status.images.iter().map(image_text).collect(),
            ..Default::default()
        };
        match &status.member {
            Member::Alone => {}
            Member::Task { array, index } => {
                info.array = Some(pb::ArrayInfo { id: array.0, index: Some(*index), ..Default::default() })
            }
            Member::Waiting { array, indices } => info.array = Some(waiting(*array, indices, selection.tasks_of(job))),
            Member::Part { leader, size } => {
                info.het = Some(pb::HetInfo { leader: leader.0, offset: job.id.0 - leader.0, size: *size })
            }
        }
        info
    }

    fn failure(&self, failure: &NodeFailure) -> pb::NodeFailure {
        let dropped = failure.dropped.unwrap_or_default();
        pb::NodeFailure {
            held_for: failure.ran_for.secs(),
            cpus: dropped.cpus,
            memory: dropped.memory.0,
            gpus: dropped.milligpus as f64 / 1000.0,
            charge: dropped.millicores as f64 / 1000.0,
            node: (self.node_name)(failure.node).to_string(),
            time: failure.at.secs(),
            cause: failure.cause.to_string(),
            is_repeat: failure.is_repeat,
        }
    }

    fn hostlist(&self, job: &Job, nodes: impl Iterator<Item = NodeId>) -> String {
        let names = nodes.inspect(|_| self.hosts.set(self.hosts.get() + 1)).map(self.node_name);
        // Nodes that only imported jobs name have their ids in no useful order.
        if job.status.imported.is_some() { hostlist::compress_sorted(names) } else { hostlist::compress(names) }
    }

    fn run(&self, job: &Job, run: &Run) -> pb::RunInfo {
        let allocation = |allocation: &Allocation| pb::NodeShare {
            node: (self.node_name)(allocation.node).to_string(),
            cores: allocation.cores.iter().collect(),
            memory: allocation.memory.0,
            gres: allocation.gres.iter().map(|gres| gres_text(gres, allocation)).collect::<Vec<_>>().join(","),
            tasks: allocation.tasks,
            // Only a job in memory has its allocations listed, and `add_live` has the nodes.
            node_cores: 0,
            node_sockets: 0,
        };
        pb::RunInfo {
            partition: run.partition.to_string(),
            nodes: self.hostlist(job, run.all_nodes()),
            batch_host: run
                .allocations
                .first()
                .map(|allocation| (self.node_name)(allocation.node).to_string())
                .unwrap_or_default(),
            allocated: Some(tres(&run.totals(), &job.shape.needs.licenses)),
            tasks: run.allocations.iter().map(|allocation| allocation.tasks).sum(),
            derived_exit: Some(exit(run.derived_exit)),
            suspended_for: run.suspended_for.secs(),
            suspend_time: if let Life::Suspended(_, since) = job.life() { since.secs() } else { 0 },
            steps: Vec::new(),
            shares: run.allocations.iter().filter(|_| self.detail.allocations).map(allocation).collect(),
            charge: run.charge.as_ref().map(|charge| charge.millicores as f64 / 1000.0),
            gpus: run.allocations.iter().fold(0.0, |sum, allocation| sum + allocation.gpus_held()),
            gpu_usage: run.gpu_usage.as_deref().copied().map(gpus::wire_usage),
            gpus_idle_for: 0,
        }
    }

    pub fn step(&self, job: &Job, id: StepId, step: &Step, has_ended: bool) -> pb::StepInfo {
        let sum = |amount: fn(&StepAllocation) -> u64| step.allocations.iter().map(amount).sum();
        let cpus = sum(|allocation| allocation.cores.len().into());
        let memory = Memory(sum(|allocation| allocation.memory.0));
        let mut totals = Totals { cpus, memory, nodes: step.allocations.len() as u64, billing: cpus, gres: Vec::new() };
        totals.add_gres(&GPU.into(), None, sum(|allocation| allocation.gpus.len().into()));
        totals.add_gres(&SHARD.into(), None, sum(|allocation| allocation.shards.into()));
        let submit_line = step.launcher.as_ref().map(|launcher| &launcher.submit_line);
        pb::StepInfo {
            id: id.0,
            name: step.name.to_string(),
            state: state(if has_ended { JobState::Ended(step.result.state()) } else { JobState::Running }),
            nodes: self.hostlist(job, step.allocations.iter().map(|allocation| allocation.node)),
            tasks: step.allocations.iter().map(|allocation| allocation.tasks).sum(),
            allocated: Some(tres(&totals, &[])),
            start_time: step.started.secs(),
            end_time: if has_ended { step.result.at.max(step.started).secs() } else { 0 },
            exit: Some(exit(step.result.exit)),
            usage: has_ended.then(|| self.usage(&step.result.usage)),
            submit_line: self.detail.command_lines.show(job, submit_line).unwrap_or_default(),
            time_limit: step.limit.map_or(0, |limit| limit.secs()),
        }
    }

    pub fn usage(&self, usage: &Usage) -> pb::Usage {
        pb::Usage {
            user_micros: usage.user_micros,
            system_micros: usage.system_micros,
            max_rss_bytes: usage.max_rss_bytes,
            max_rss_task: usage.max_rss_task,
            max_rss_node: usage.max_rss_node.map(|node| (self.node_name)(node).to_string()).unwrap_or_default(),
            total_rss_bytes: usage.total_rss_bytes,
            read_bytes: usage.read_bytes,
            written_bytes: usage.written_bytes,
            gpus: usage.gpus.map(gpus::wire_usage),
        }
    }
}

/// In whole seconds of the clock, so that it is the difference of the start and the end as they are shown.
fn elapsed(life: &Life, now: Timestamp) -> u64 {
    let Some((run, started)) = life.run().and_then(|run| Some((run, run.started?))) else { return 0 };
    let until = started + run.suspended_for + life.elapsed(now);
    (until.secs() - started.secs()).unsigned_abs().saturating_sub(run.suspended_for.secs())
}

fn waiting(array: JobId, indices: &Indices, wanted: Option<&Indices>) -> pb::ArrayInfo {
    let narrowed = wanted.map(|wanted| indices.intersection(wanted));
    match narrowed {
        Some(one) if one.len() == 1 => pb::ArrayInfo { id: array.0, index: one.first(), ..Default::default() },
        _ => pb::ArrayInfo {
            id: array.0,
            waiting: narrowed.as_ref().unwrap_or(indices).to_string(),
            ..Default::default()
        },
    }
}

fn image_text(ImagePin { image, digest }: &ImagePin) -> String {
    if image.ends_with(&**digest) { image.to_string() } else { format!("{image}@{digest}") }
}

fn gres_text(gres: &Gres, allocation: &Allocation) -> String {
    let kind = gres.kind.as_ref().map(|kind| format!(":{kind}")).unwrap_or_default();
    let which = match (&*gres.name, allocation.shards) {
        (GPU, _) => format!("(IDX:{})", allocation.gpus),
        (SHARD, Some(shards)) => format!("(IDX:{})", shards.gpu),
        _ => String::new(),
    };
    format!("{}{kind}:{}{which}", gres.name, gres.count)
}

fn acquisition(core: &Core, job: &Job) -> Option<pb::Acquisition> {
    let ticket = core.state().job(job.leader()).and_then(|leader| leader.status.ticket.as_deref());
    let holding = core.holding(job.leader());
    let trouble = job.status.gates.eligible.and_then(|_| core.provider_trouble(job));
    (ticket.is_some() || trouble.is_some()).then(|| pb::Acquisition {
        mode: if ticket.is_some_and(|ticket| ticket.incremental) { "incremental" } else { "all" }.into(),
        held: holding.map_or(0, |holding| holding.held.len() as u32),
        needed: holding.map_or(job.shape.needs.min_nodes, |holding| holding.needed),
        held_nodes: holding.map(|holding| core.state().hostlist(holding.held.iter().copied())).unwrap_or_default(),
        last_error: trouble.map(|(error, _)| error.to_string()).unwrap_or_default(),
        next_try: seconds(trouble.and_then(|(_, next)| next).max(ticket.and_then(|ticket| ticket.resting_until))),
    })
}

/// How a job stands as a whole, with all its tasks or parts.
pub fn news(core: &Core, id: JobId) -> Option<pb::JobNews> {
    let own = core.state();
    if let Some(array) = own.array(id) {
        let whole = match (array.ended == array.count, array.failed) {
            (false, _) if own.index.arrays.get(&id).is_some_and(|members| members.pending == array.count) => {
                JobState::Pending
            }
            (false, _) => JobState::Running,
            (true, 0) => JobState::Ended(EndState::Completed),
            (true, _) => JobState::Ended(EndState::Failed),
        };
        // A task that failed may have been requeued since, and completed.
        let highest = if array.failed == 0 { ExitStatus::default() } else { array.highest_exit };
        return Some(pb::JobNews { state: state(whole), exit: Some(exit(highest)), ..Default::default() });
    }
    let job = own.job(id)?;
    let reason = core.blocker(job).map(|blocker| blocker.reason().into()).unwrap_or_default();
    Some(pb::JobNews {
        state: state(core.state_of(job)),
        reason,
        lost_nodes: own.hostlist(own.parts_of(job).flat_map(Job::lost_nodes)),
        idle_warning: job.life().alive().and_then(|run| run.idle_warning.as_ref()?.line(job)).unwrap_or_default(),
        ..job.life().outcome().map(ending).unwrap_or_default()
    })
}

/// Whether these are the last news of a job.
pub fn has_ended(news: &pb::JobNews) -> bool {
    muster_slurm::state::has_ended(news.state())
}

pub fn ending(outcome: &Outcome) -> pb::JobNews {
    let ended = JobState::Ended(outcome.state);
    let detail = outcome.to_string();
    pb::JobNews { state: state(ended), exit: Some(exit(outcome.exit)), detail, ..Default::default() }
}
