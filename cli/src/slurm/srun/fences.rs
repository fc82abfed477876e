//! Joins the nodes' PMI fences, and knows when one can never complete.
//!
//! Sending every node's data to every node costs the square of the step's size, and most ranks read little of it. So a
//! large fence's data is *withheld*: under PMI nodes then look keys up in `srun`, and under PMIx they fetch from each other.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use muster_proto::pb::{self, RankStage};

use super::pairs::{LOOKUP_BYTES, Pairs};
use super::plan::Plan;

/// A fence of PMI is withheld if its copies would add up to more than this, and each is worth several lookups.
const PMI_BROADCAST_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Fences {
    /// By protocol and ranks.
    open: HashMap<(bool, Vec<u32>), Gathering>,
    pub pairs: Pairs,
    /// Nodes may have each other's PMIx data. Their libraries would not fetch it again, so no later fence is withheld.
    pmix_has_spread: bool,
    /// A rank is in a fence of all ranks that its node has not passed on yet.
    waiting: bool,
    /// A rank has connected through PMIx.
    joined: bool,
    /// Ranks that have ended. One that had finalised is still missed by any later program.
    gone: BTreeSet<u32>,
    /// The first of them that never spoke either protocol.
    first_silent: Option<u32>,
}

struct Gathering {
    supervisors: BTreeSet<usize>,
    arrived: BTreeMap<usize, VecDeque<pb::Fence>>,
    /// One of its ranks that has ended.
    gone: Option<u32>,
}

/// What the supervisors of a complete fence are sent.
pub struct Complete {
    pub fence: pb::Fence,
    pub supervisors: BTreeSet<usize>,
}

impl Fences {
    /// Returns the fence once the last of its nodes has arrived. An error if that is over the limit on PMI data.
    pub fn enter(&mut self, plan: &Plan, supervisor: usize, mut fence: pb::Fence) -> Result<Option<Complete>, String> {
        let key = (fence.pmix, std::mem::take(&mut fence.ranks));
        let (pmix, ranks) = &key;
        let gathering = self.open.entry(key.clone()).or_insert_with(|| {
            let listed =
                ranks.iter().filter_map(|&rank| Some(plan.tasks.get(rank as usize)?.supervisor)).chain([supervisor]);
            Gathering {
                supervisors: if ranks.is_empty() { (0..plan.supervisors.len()).collect() } else { listed.collect() },
                arrived: BTreeMap::new(),
                gone: self.gone.iter().copied().find(|rank| takes_part(ranks, *rank)),
            }
        });
        gathering.arrived.entry(supervisor).or_default().push_back(fence);
        if gathering.arrived.len() < gathering.supervisors.len() {
            return Ok(None);
        }
        let shares: Vec<pb::Fence> = gathering.arrived.values_mut().filter_map(VecDeque::pop_front).collect();
        let supervisors = gathering.supervisors.clone();
        gathering.arrived.retain(|_, later| !later.is_empty());
        if gathering.arrived.is_empty() {
            self.open.remove(&key);
        }
        self.waiting = false;
        let fence = if *pmix { self.join_pmix(shares, plan) } else { self.join_pmi(shares)? };
        Ok(Some(Complete { fence: pb::Fence { ranks: key.1, ..fence }, supervisors }))
    }

    fn join_pmi(&mut self, shares: Vec<pb::Fence>) -> Result<pb::Fence, String> {
        // A supervisor of an earlier release names no program, and cannot look keys up.
        let program = shares.iter().map(|share| share.program).min().flatten();
        let data: Vec<Vec<u8>> = shares.into_iter().map(|share| share.data).collect();
        let is_large = copied_bytes(&data) > PMI_BROADCAST_BYTES.max(4 * (LOOKUP_BYTES * data.len()) as u64);
        let withheld = is_large && program.is_some();
        let fence =
            pb::Fence { data: if withheld { Vec::new() } else { data.concat() }, withheld, ..Default::default() };
        if let Some(program) = program {
            self.pairs.add(program, data, withheld)?;
        }
        Ok(fence)
    }

    fn join_pmix(&mut self, shares: Vec<pb::Fence>, plan: &Plan) -> pb::Fence {
        let data: Vec<Vec<u8>> = shares.into_iter().map(|share| share.data).collect();
        let is_first = !std::mem::replace(&mut self.pmix_has_spread, true);
        let withheld = is_first && plan.pmix_broadcast_limit.is_some_and(|limit| copied_bytes(&data) > limit.bytes());
        pb::Fence {
            pmix: true,
            data: if withheld { Vec::new() } else { data.concat() },
            withheld,
            ..Default::default()
        }
    }

    pub fn note_fetch(&mut self) {
        self.pmix_has_spread = true;
    }

    pub fn note_waiting(&mut self) {
        self.waiting = true;
    }

    pub fn note_joined(&mut self) {
        self.joined = true;
    }

    pub fn note_exit(&mut self, exit: &pb::TaskExit) {
        self.gone.insert(exit.rank);
        if exit.stage() == RankStage::Silent {
            self.first_silent.get_or_insert(exit.rank);
        }
        for (_, gathering) in self.open.iter_mut().filter(|((_, ranks), _)| takes_part(ranks, exit.rank)) {
            gathering.gone.get_or_insert(exit.rank);
        }
    }

    /// A rank that has ended, and that others wait for.
    pub fn missing_rank(&self) -> Option<u32> {
        let on_a_node = self.gone.first().copied().filter(|_| self.waiting);
        // Under PMIx, the others need a rank from the start.
        let never_joined = self.first_silent.filter(|_| self.joined);
        on_a_node.or_else(|| self.open.values().filter_map(|gathering| gathering.gone).min()).or(never_joined)
    }
}

fn takes_part(ranks: &[u32], rank: u32) -> bool {
    ranks.is_empty() || ranks.binary_search(&rank).is_ok()
}

/// What it would take to send each node's data to all.
fn copied_bytes(data: &[Vec<u8>]) -> u64 {
    data.iter().map(|share| share.len() as u64).sum::<u64>() * data.len() as u64
}
