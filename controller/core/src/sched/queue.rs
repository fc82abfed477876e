//! The queue that a pass walks: the next job of each shape, in order.
//!
//! It is a heap of heaps, one for each share, so that serving a share moves one entry and not all of its shapes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Bound;

use muster_model::Timestamp;
use rustc_hash::FxHashMap;

use super::order::{Rank, Ranking, ShareRank};
use crate::state::{InternId, QueueKey};

/// The next job of one shape, in one of its partitions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    rank: Rank,
    pub key: QueueKey,
    pub partition: usize,
    pub class: InternId,
}

#[derive(Default, Clone)]
pub(super) struct Queue {
    /// Those that have an entry.
    pub partitions: BTreeSet<usize>,
    /// The classes that have no partition, and so no entry.
    pub without_partition: Vec<InternId>,
    /// The first entry of each share but the one being served.
    firsts: BinaryHeap<Reverse<(ShareRank, Entry, usize)>>,
    shares: Vec<BinaryHeap<Reverse<Entry>>>,
    serving: Option<usize>,
    backfilling: bool,
}

/// The queue as a recent pass began with it. Between two thorough passes it serves again while jobs have only left it,
/// so that a job's end does not cost ranking every waiting shape. Ranks that follow from time or usage lag by that long.
#[derive(Default)]
pub(super) struct KeptQueue {
    version: QueueVersion,
    /// It is kept only from the second pass of a version on. While jobs arrive, a copy would serve no other pass.
    queue: Option<Queue>,
}

#[derive(Default, PartialEq)]
struct QueueVersion {
    last_thorough: Timestamp,
    /// It also grows when the index is rebuilt, which sets `enqueued` back.
    site: u64,
    enqueued: u64,
}

impl KeptQueue {
    pub fn for_next_pass(&mut self, ranking: Ranking, last_thorough: Timestamp) -> Queue {
        let state = ranking.state;
        let version = QueueVersion { last_thorough, site: state.site_version, enqueued: state.index.enqueued };
        if self.version != version {
            *self = Self { version, queue: None };
            return Queue::of(ranking);
        }
        match &mut self.queue {
            Some(queue) => {
                queue.line_up(ranking);
                queue.clone()
            }
            None => self.queue.insert(Queue::of(ranking)).clone(),
        }
    }
}

impl Queue {
    pub fn of(ranking: Ranking) -> Self {
        let state = ranking.state;
        let mut shares: Vec<Vec<Reverse<Entry>>> = Vec::new();
        let mut without_partition = Vec::new();
        let mut positions: FxHashMap<u64, usize> = FxHashMap::default();
        let mut partitions: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
        for (&class, members) in &state.index.queue {
            let position = |name| state.partitions.iter().position(|partition| &*partition.name == name);
            let own = partitions
                .entry(members.partitions)
                .or_insert_with(|| members.shape.partitions().filter_map(position).collect());
            let share = *positions.entry(if ranking.has_shares() { members.share } else { 0 }).or_insert_with(|| {
                shares.push(Vec::new());
                shares.len() - 1
            });
            for &partition in own.iter() {
                let rank = ranking.rank(&members.shape, &state.partitions[partition], members.first, false);
                shares[share].push(Reverse(Entry { rank, key: members.first, partition, class }));
            }
            if own.is_empty() {
                without_partition.push(class);
            }
        }
        let shares = shares.into_iter().map(BinaryHeap::from).collect();
        let partitions = partitions.into_values().flatten().collect();
        let mut queue = Self { partitions, without_partition, shares, ..Self::default() };
        queue.line_up(ranking);
        queue
    }

    fn line_up(&mut self, ranking: Ranking) {
        self.firsts.clear();
        self.serving = None;
        for share in 0..self.shares.len() {
            self.enter(ranking, share);
        }
    }

    fn enter(&mut self, ranking: Ranking, share: usize) {
        while let Some(&Reverse(first)) = self.shares[share].peek() {
            if let Some(members) = ranking.state.index.queue.get(&first.class) {
                return self.firsts.push(Reverse((ranking.share_rank(&members.shape, first.rank), first, share)));
            }
            self.shares[share].pop();
        }
    }

    pub fn pop(&mut self, ranking: Ranking) -> Option<Entry> {
        loop {
            if let Some(share) = self.serving.take() {
                self.enter(ranking, share);
            }
            let Reverse((_, entry, share)) = self.firsts.pop()?;
            self.shares[share].pop();
            self.serving = Some(share);
            // Its job may have started in another partition.
            let members = ranking.state.index.queue.get(&entry.class);
            if members.is_some_and(|members| members.first == entry.key || members.jobs.contains(&entry.key)) {
                return Some(entry);
            }
            self.follow(ranking, entry, Bound::Excluded(entry.key));
        }
    }

    /// Puts in the next job of the shape that has just come out.
    pub fn follow(&mut self, ranking: Ranking, entry: Entry, from: Bound<QueueKey>) {
        if let Some(share) = self.serving
            && let Some(next) = self.next(ranking, entry, from)
        {
            self.shares[share].push(Reverse(next));
        }
    }

    fn next(&self, ranking: Ranking, entry: Entry, from: Bound<QueueKey>) -> Option<Entry> {
        let members = ranking.state.index.queue.get(&entry.class)?;
        let key = *members.jobs.range((from, Bound::Unbounded)).next()?;
        let rank = ranking.rank(&members.shape, &ranking.state.partitions[entry.partition], key, self.backfilling);
        Some(Entry { rank, key, ..entry })
    }

    /// Some policies try the jobs behind a blocked one in another order.
    pub fn begin_backfill(&mut self, ranking: Ranking) {
        let was_backfilling = std::mem::replace(&mut self.backfilling, true);
        if was_backfilling || !ranking.reorders_backfill() {
            return;
        }
        for share in 0..self.shares.len() {
            let entries = std::mem::take(&mut self.shares[share]).into_iter();
            self.shares[share] = entries
                .filter_map(|Reverse(old)| self.next(ranking, old, Bound::Included(old.key)))
                .map(Reverse)
                .collect();
        }
        self.line_up(ranking);
    }
}
