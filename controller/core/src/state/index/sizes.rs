//! What each user's jobs take of the controller's memory with long texts and lists. The number of jobs has a limit of
//! its own, so what is no larger than in an ordinary job is left out.

use std::hash::Hash;

use muster_model::Uid;
use rustc_hash::FxHashMap;

use crate::domain::{Dependency, Job, Member, Name, Shape};
use crate::state::bugs::{Bugs, Sign};
use crate::state::interner::{InternId, InternedJob};

/// For a request, for its labels and for a job's own lists, each.
const ORDINARY_BYTES: usize = 1024;
/// With its entry in the index of dependents.
const CONDITION_BYTES: usize = 72;
/// With the text of its name.
const NAMED_ITEM_BYTES: usize = size_of::<(Name, Option<Name>, u64)>() + 32;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Sizes {
    /// How many of an owner's jobs have each large value, which counts once for them all.
    users: FxHashMap<(Uid, Interned), usize>,
    interned_bytes: FxHashMap<Uid, usize>,
    own_bytes: FxHashMap<Uid, usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Interned {
    Shape(InternId),
    Labels(InternId),
}

impl Sizes {
    pub fn of(&self, uid: Uid) -> usize {
        [&self.interned_bytes, &self.own_bytes].into_iter().filter_map(|bytes| bytes.get(&uid)).sum()
    }

    pub fn count_interned(&mut self, job: &InternedJob, sign: Sign, bugs: &mut Bugs) {
        let uid = job.shape.owner.uid;
        let shape = (Interned::Shape(job.shape_id), shape_bytes(&job.shape));
        let labels = (Interned::Labels(job.labels_id), job.labels.heap_bytes());
        for (value, bytes) in [shape, labels] {
            if bytes <= ORDINARY_BYTES {
                continue;
            }
            let users = count(&mut self.users, (uid, value), sign, 1, bugs);
            if matches!((sign, users), (Sign::Plus, 1) | (Sign::Minus, 0)) {
                count(&mut self.interned_bytes, uid, sign, bytes, bugs);
            }
        }
    }

    pub fn count_own(&mut self, job: &Job, sign: Sign, bugs: &mut Bugs) {
        let mut bytes = job.dependency().map_or(0, Dependency::len) * CONDITION_BYTES;
        if let Member::Waiting { indices, .. } = &job.status.member {
            bytes += indices.heap_bytes();
        }
        bytes += job.status.images.iter().map(|pin| pin.image.len() + pin.digest.len()).sum::<usize>();
        if bytes <= ORDINARY_BYTES {
            bytes = 0;
        }
        // One command can cancel a hundred thousand tasks one by one, and no other limit counts what has ended.
        if job.array().is_some() && job.life().ended().is_some() && job.life().run().is_none() {
            bytes += size_of::<Job>();
        }
        if bytes > 0 {
            count(&mut self.own_bytes, job.shape.owner.uid, sign, bytes, bugs);
        }
    }
}

fn shape_bytes(shape: &Shape) -> usize {
    let items = shape.needs.required.len() + shape.needs.gres.len() + shape.needs.licenses.len();
    shape.ask.heap_bytes() + items * NAMED_ITEM_BYTES
}

/// Returns the new count. One of zero has no entry.
fn count<K: Copy + Eq + Hash>(
    counts: &mut FxHashMap<K, usize>,
    key: K,
    sign: Sign,
    amount: usize,
    bugs: &mut Bugs,
) -> usize {
    let count = counts.entry(key).or_default();
    bugs.count("the sizes of a user's jobs", count, sign, amount);
    let count = *count;
    if count == 0 {
        counts.remove(&key);
    }
    count
}
