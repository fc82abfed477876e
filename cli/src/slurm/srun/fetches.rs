//! One node's requests for another's PMIx data, from their passing through `srun` until their answers do.

use std::collections::BTreeMap;

use muster_proto::pb;

/// PMIx's status for "not found".
const NOT_FOUND: i32 = -46;

/// By the supervisor that has to answer, the asker and the asker's id for it.
#[derive(Default)]
pub struct Fetches(BTreeMap<(usize, u32, u64), u32>);

impl Fetches {
    /// Returns what to send, and to which supervisor. `owner` has the rank, if it is still there.
    pub fn route(&mut self, from: usize, owner: Option<usize>, fetch: pb::Fetch) -> (usize, pb::Fetch) {
        match owner {
            _ if fetch.status.is_some() => {
                self.0.remove(&(from, fetch.asker, fetch.id));
                (fetch.asker as usize, fetch)
            }
            Some(owner) => {
                self.0.insert((owner, fetch.asker, fetch.id), fetch.rank);
                (owner, fetch)
            }
            None => (from, pb::Fetch { status: Some(NOT_FOUND), ..fetch }),
        }
    }

    /// The answers that a supervisor has ended without giving.
    pub fn left_by(&mut self, owner: usize) -> Vec<pb::Fetch> {
        let left: Vec<_> = self.0.range((owner, 0, 0)..=(owner, u32::MAX, u64::MAX)).map(|(&key, _)| key).collect();
        let answer = |key @ (_, asker, id)| {
            Some(pb::Fetch { asker, id, rank: self.0.remove(&key)?, status: Some(NOT_FOUND), data: Vec::new() })
        };
        left.into_iter().filter_map(answer).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_that_its_owner_leaves_unanswered_finds_nothing() {
        let mut fetches = Fetches::default();
        let fetch = |id, status| pb::Fetch { asker: 3, id, rank: 9, status, data: Vec::new() };
        for id in [1, 2] {
            assert_eq!(fetches.route(3, Some(0), fetch(id, None)).0, 0);
        }
        assert_eq!(fetches.route(0, Some(0), fetch(1, Some(0))).0, 3);
        assert_eq!(fetches.left_by(0), [fetch(2, Some(NOT_FOUND))]);
        assert_eq!(fetches.left_by(0), []);
    }
}
