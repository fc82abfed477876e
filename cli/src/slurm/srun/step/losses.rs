//! What becomes of a step when its job ends or loses a node.

use super::{FAILURE, LAST_WORD, Step, Timer, VERDICT_TIMEOUT};
use crate::slurm::srun::exits::{self};
use crate::slurm::srun::plan::Supervisor;
use muster_model::hostlist;
use muster_proto::pb::{self, Ending, JobState, RankStage};

const NODE_FAILED: &str = "the node has failed";

impl Step<'_> {
    pub(super) fn ending(&mut self, supervisor: usize, end: &pb::RunEnd) {
        // The other nodes of a job with `--no-kill` are told nothing.
        let Supervisor { node, is_dispensable, .. } = &self.plan.supervisors[supervisor];
        if *is_dispensable && end.ending() == Ending::NodeFailure && end.detail == *node {
            return self.lose(&[supervisor], NODE_FAILED);
        }
        if *is_dispensable && end.ending() == Ending::Stale && self.unfinished.contains_key(&supervisor) {
            self.set_timer(Timer::Verdict, VERDICT_TIMEOUT);
            return self.lose(&[supervisor], &end.detail);
        }
        let failed =
            hostlist::expand(&end.detail).ok().filter(|_| end.ending() == Ending::NodeFailure).unwrap_or_default();
        let on_failed = failed.iter().filter_map(|node| self.on_node.get(node.as_str())).flatten();
        let lost: Vec<usize> = on_failed.copied().filter(|&lost| lost != supervisor).collect();
        if !std::mem::replace(&mut self.aborted, true) && !self.cancelled {
            self.note(&format!(
                "Job step aborted: Waiting up to {} seconds for job step to finish.",
                (self.kill_wait + LAST_WORD).as_secs()
            ));
        }
        self.lose(&lost, NODE_FAILED);
        if end.ending() == Ending::Stale && !self.job_is_over {
            self.error(&format!("{}: {}", self.plan.supervisors[supervisor].node, end.detail));
            self.set_timer(Timer::Verdict, VERDICT_TIMEOUT);
        }
        // The other nodes have the same order, and are left to say so in their own words.
        match end.ending() {
            Ending::Stale => self.stop(false, false),
            _ => self.expect_end(self.kill_wait),
        }
    }

    pub(super) fn job_shrank(&mut self, lost_nodes: String) {
        self.timers.remove(&Timer::Verdict);
        let names = hostlist::expand(&lost_nodes).unwrap_or_default();
        let lost: Vec<usize> =
            names.iter().filter_map(|node| self.on_node.get(node.as_str())).flatten().copied().collect();
        self.lose(&lost, NODE_FAILED);
        self.lost_nodes = lost_nodes;
    }

    pub(super) fn job_ended(&mut self, news: &pb::JobNews) {
        self.job_is_over = true;
        self.timers.remove(&Timer::Verdict);
        if news.state() == JobState::NodeFail && !self.stopping {
            self.error(&format!("Node failure: {}", news.detail));
        } else if news.state() == JobState::Failed && self.options.job_id.is_none() && !self.stopping {
            self.error(&format!("the job has failed: {}", news.detail));
        }
        self.expect_end(self.kill_wait);
    }

    pub(super) fn lose(&mut self, supervisors: &[usize], cause: &str) {
        let lost: Vec<usize> = supervisors.iter().copied().filter(|lost| self.unfinished.contains_key(lost)).collect();
        if lost.is_empty() {
            return;
        }
        let nodes = hostlist::compress(lost.iter().map(|&supervisor| &self.plan.supervisors[supervisor].node));
        let ranks: Vec<u32> =
            lost.iter().flat_map(|&supervisor| &self.plan.supervisors[supervisor].ranks).copied().collect();
        let verb = if ranks.len() == 1 { "is" } else { "are" };
        self.error(&format!("{nodes}: {} {verb} lost: {cause}", exits::tasks(ranks.clone())));
        for supervisor in lost {
            self.finish(supervisor);
        }
        self.exits.raise(FAILURE);
        if self.options.request.ask.no_kill == Some(true) && !self.options.kill_on_bad_exit {
            self.go_on_without(ranks);
        } else {
            self.stop(false, false);
        }
    }

    /// Ranks that wait for these, now or later, would do so for ever.
    fn go_on_without(&mut self, ranks: Vec<u32>) {
        for rank in ranks.into_iter().filter(|&rank| self.exits.of(rank).is_none()) {
            self.fences.note_exit(&pb::TaskExit { rank, stage: RankStage::Initialised.into(), ..Default::default() });
        }
        self.fail_if_rank_is_missed();
    }
}
