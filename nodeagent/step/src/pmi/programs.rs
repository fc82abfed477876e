//! The MPI programs that a step's tasks run, one after another. Each task's nth belongs with the others' nth, and each
//! program has a server of its own, so that none reads what an earlier one has put. It has no I/O.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::pb::{self, RankStage};
use muster_proto::step::{layout, pairs};

use super::server::Server;
use super::store::Untaken;
use super::{MAX_NODE_BYTES, abort, overlapped};

/// How many programs one task may be ahead of another. Real ones wait for each other at the first fence.
const MAX_LEAD: usize = 64;

/// One task in one program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub task: usize,
    program: u64,
}

impl Member {
    pub fn all_of(task: usize) -> RangeInclusive<Self> {
        Self { task, program: 0 }..=Self { task, program: u64::MAX }
    }
}

pub struct Programs {
    world: pb::World,
    ranks: Vec<u32>,
    /// The step has one task, which needs nobody, and so may run several programs at once.
    is_alone: bool,
    running: BTreeMap<u64, Program>,
    tasks: Vec<Task>,
    /// The programs whose fences are with srun, oldest first.
    fencing: VecDeque<u64>,
    /// srun has withheld the data of a fence.
    has_withheld: bool,
    /// What the running programs may have had from srun, together.
    max_fenced_bytes: usize,
    pub answers: Vec<(Member, Vec<u8>)>,
    pub questions: Vec<ToSrun>,
}

struct Program {
    server: Server,
    /// The tasks that have not yet left it, or ended without it.
    awaited: usize,
}

#[derive(Clone, Default)]
struct Task {
    programs_begun: u64,
    /// In the last of them.
    stage: RankStage,
    has_ended: bool,
}

impl Programs {
    pub fn new(world: &pb::World, ranks: &[u32], max_fenced_bytes: usize) -> Self {
        Self {
            world: world.clone(),
            ranks: ranks.into(),
            is_alone: layout::size(&world.layout) == Some(1),
            running: BTreeMap::new(),
            tasks: vec![Task::default(); ranks.len()],
            fencing: VecDeque::new(),
            has_withheld: false,
            max_fenced_bytes,
            answers: Vec::new(),
            questions: Vec::new(),
        }
    }

    pub fn rank(&self, task: usize) -> u32 {
        self.ranks[task]
    }

    /// The task begins its next program. `None` if that cannot be served, which `messages` then says.
    pub fn join(&mut self, task: usize, messages: &mut Vec<ToSrun>) -> Option<Member> {
        let Task { programs_begun: program, stage, has_ended } = self.tasks[task];
        if has_ended {
            return None;
        }
        // MPICH greets and then initialises, and a second program may call in between.
        let is_in_a_program = program > 0 && stage != RankStage::Finalised;
        if !self.is_alone && (is_in_a_program || self.running.len() > MAX_LEAD) {
            messages.push(overlapped(self.rank(task)));
            return None;
        }
        self.running.entry(program).or_insert_with(|| Program {
            server: Server::new(&self.world, &self.ranks, program),
            awaited: self.tasks.iter().filter(|task| !task.has_ended).count(),
        });
        self.tasks[task].programs_begun += 1;
        Some(Member { task, program })
    }

    /// Takes the whole messages out of `bytes`. Returns false if the member has aborted or broken the protocol.
    pub fn receive(&mut self, member: Member, bytes: &mut Vec<u8>, messages: &mut Vec<ToSrun>) -> bool {
        let Some(program) = self.running.get_mut(&member.program) else { return false };
        let mut said = Vec::new();
        let is_open = program.server.receive(member.task, bytes, &mut said);
        if member.program + 1 == self.tasks[member.task].programs_begun {
            self.tasks[member.task].stage = program.server.stage(member.task);
        }
        for message in said {
            match message {
                ToSrun::Fence(_) if self.is_alone => program.server.leave_fence(),
                ToSrun::Fence(_) => {
                    self.fencing.push_back(member.program);
                    messages.push(message);
                }
                _ => messages.push(message),
            }
        }
        self.collect_answers(member.program);
        if is_open && self.running.values().map(|program| program.server.put_bytes()).sum::<usize>() > MAX_NODE_BYTES {
            let cause = format!("the programs of one node have put more than {} MiB", MAX_NODE_BYTES >> 20);
            messages.push(abort(self.rank(member.task), cause));
            return false;
        }
        is_open
    }

    /// The next message from srun may have all the nodes' pairs.
    pub fn expects_pairs(&self) -> bool {
        !self.fencing.is_empty() || self.has_withheld
    }

    /// The member is heard again once srun has answered.
    pub fn is_in_lookup(&self, member: Member) -> bool {
        self.running.get(&member.program).is_some_and(|program| program.server.is_in_lookup(member.task))
    }

    pub fn fence_done(&mut self, fence: &pb::Fence) -> Result<(), String> {
        let Some(number) = self.fencing.pop_front() else { return Ok(()) };
        self.has_withheld |= fence.withheld;
        self.pass_on(number, |server, most_bytes| server.fence_done(fence, most_bytes))
    }

    pub fn lookup_done(&mut self, lookup: &pb::Lookup) -> Result<(), String> {
        self.pass_on(lookup.program, |server, most_bytes| server.lookup_done(lookup, most_bytes))
    }

    /// Gives a program pairs from srun, with the room that the others leave it.
    fn pass_on(
        &mut self,
        number: u64,
        give: impl FnOnce(&mut Server, usize) -> Result<(), Untaken>,
    ) -> Result<(), String> {
        let others = self.running.iter().filter(|(other, _)| **other != number);
        let held: usize = others.map(|(_, program)| program.server.received_bytes()).sum();
        let Some(program) = self.running.get_mut(&number) else { return Ok(()) };
        give(&mut program.server, self.max_fenced_bytes.saturating_sub(held)).map_err(|cause| match cause {
            Untaken::NoRoom => pairs::too_much(self.max_fenced_bytes),
            Untaken::Malformed => "a fence has data that no rank can have put".into(),
        })?;
        self.collect_answers(number);
        Ok(())
    }

    /// Its connection is closed.
    pub fn leave(&mut self, member: Member) {
        if let Some(program) = self.running.get_mut(&member.program) {
            program.awaited -= 1;
        }
        self.running.retain(|_, program| program.awaited > 0);
    }

    /// Returns how far the task had come in its last program.
    pub fn task_ended(&mut self, task: usize) -> RankStage {
        let Some(task) = self.tasks.get_mut(task).filter(|task| !task.has_ended) else { return RankStage::Silent };
        task.has_ended = true;
        for (_, program) in self.running.range_mut(task.programs_begun..) {
            program.awaited -= 1;
        }
        task.stage
    }

    fn collect_answers(&mut self, number: u64) {
        let Some(Program { server, .. }) = self.running.get_mut(&number) else { return };
        self.questions.append(&mut server.questions);
        let answers = server.answers.drain(..);
        self.answers.extend(answers.map(|(task, answer)| (Member { task, program: number }, answer)));
    }
}
