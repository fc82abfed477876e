//! The controller's questions about running steps, each waiting for the supervisors' answers.

use muster_proto::pb;

use crate::events::StepKey;

/// More than this many wait only if a supervisor has stopped answering, and the oldest is then given up.
const MAX_OPEN: usize = 256;

#[derive(Default)]
pub struct Queries(Vec<Query>);

struct Query {
    reply: pb::UsageReply,
    awaited: Vec<StepKey>,
    lists_processes: bool,
}

impl Queries {
    pub fn open(&mut self, query: &pb::UsageQuery, awaited: Vec<StepKey>) {
        if self.0.len() == MAX_OPEN {
            self.0.remove(0);
        }
        let reply = pb::UsageReply { query: query.query, ..Default::default() };
        self.0.push(Query { reply, awaited, lists_processes: query.lists_processes });
    }

    /// A step's usage follows.
    pub fn list(&mut self, step: StepKey, processes: &pb::StepProcesses) {
        for query in self.0.iter_mut().filter(|query| query.lists_processes && query.awaited.contains(&step)) {
            query.reply.processes.push(processes.clone());
        }
    }

    /// `None` for a step that has ended meanwhile.
    pub fn answer(&mut self, step: StepKey, usage: Option<&pb::Usage>) {
        for query in self.0.iter_mut().filter(|query| query.awaited.contains(&step)) {
            query.awaited.retain(|other| *other != step);
            query.reply.steps.extend(usage.map(|usage| pb::StepResult {
                step: step.1.0,
                usage: Some(usage.clone()),
                ..Default::default()
            }));
        }
    }

    pub fn complete(&mut self) -> impl Iterator<Item = pb::UsageReply> + '_ {
        self.0.extract_if(.., |query| query.awaited.is_empty()).map(|query| query.reply)
    }
}
