//! The leader's next step from the members that there are towards those that the configuration names.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::pb;

/// A controller that answers, and can take this cluster's log.
#[derive(Debug, Clone, Copy)]
pub struct Live {
    pub id: u64,
    pub is_caught_up: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    AddLearner(u64, String),
    Rename(u64, String),
    RemoveLearner(u64),
    SetVoters(BTreeSet<u64>),
}

pub fn voters(membership: &pb::Membership) -> BTreeSet<u64> {
    membership.voters.iter().flat_map(|set| &set.ids).copied().collect()
}

/// Those that are in every set of voters. While the voters change there are two sets, an election needs a majority of
/// both, and a member that is only in the new one cannot yet stand in for one of the old.
pub fn settled_voters<'a>(memberships: impl IntoIterator<Item = &'a pb::Membership>) -> Vec<u64> {
    let mut sets = memberships.into_iter().flat_map(|membership| &membership.voters);
    let mut settled = sets.next().map(|first| first.ids.clone()).unwrap_or_default();
    for set in sets {
        settled.retain(|id| set.ids.contains(id));
    }
    settled
}

/// `live` is by name, and has the leader too.
pub fn next_step(wanted: &[String], membership: &pb::Membership, live: &BTreeMap<String, Live>) -> Option<Step> {
    let voters = voters(membership);
    let id_at = |name: &String| live.get(name).filter(|_| wanted.contains(name)).map(|live| live.id);
    for name in wanted {
        let Some(id) = id_at(name) else { continue };
        match membership.members.iter().find(|member| member.id == id) {
            None => return Some(Step::AddLearner(id, name.clone())),
            Some(member) if id_at(&member.name) != Some(id) => return Some(Step::Rename(id, name.clone())),
            Some(_) => {}
        }
    }
    let is_gone =
        |member: &pb::Member| !wanted.contains(&member.name) || id_at(&member.name).is_some_and(|id| id != member.id);
    if let Some(learner) = membership.members.iter().find(|member| !voters.contains(&member.id) && is_gone(member)) {
        return Some(Step::RemoveLearner(learner.id));
    }

    let ready = |name: &String| live.get(name).filter(|live| live.is_caught_up).map(|live| live.id);
    let voting = || membership.members.iter().filter(|member| voters.contains(&member.id));
    let voter = |name: &String| ready(name).or(voting().find(|member| member.name == *name).map(|member| member.id));
    // The number of voters changes only when all that are wanted are there, since two are worse than one.
    let all_wanted =
        wanted.iter().map(voter).collect::<Option<BTreeSet<u64>>>().filter(|ids| ids.len() == wanted.len());
    let target = all_wanted.unwrap_or_else(|| voting().filter_map(|member| voter(&member.name)).collect());
    let present = target.iter().filter(|&&id| live.values().any(|live| live.id == id && live.is_caught_up)).count();
    let is_change = target != voters || membership.voters.len() > 1;
    (is_change && 2 * present > target.len()).then_some(Step::SetVoters(target))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A member is a letter and its id, and a learner's letter is a capital. So is that of a live one that is behind.
    fn step(wanted: &str, members: &str, live: &str) -> Option<Step> {
        let parse = |word: &str| {
            let (letter, id) = word.split_at(1);
            (letter.to_lowercase(), id.parse::<u64>().unwrap(), letter == letter.to_lowercase())
        };
        let members = || members.split(' ').map(parse);
        let membership = pb::Membership {
            members: members().map(|(name, id, _)| pb::Member { id, name }).collect(),
            voters: vec![pb::Voters { ids: members().filter(|member| member.2).map(|member| member.1).collect() }],
        };
        let live = live.split(' ').map(parse).map(|(name, id, is_caught_up)| (name, Live { id, is_caught_up }));
        next_step(&wanted.chars().map(String::from).collect::<Vec<_>>(), &membership, &live.collect())
    }

    fn voters<const N: usize>(ids: [u64; N]) -> Option<Step> {
        Some(Step::SetVoters(ids.into()))
    }

    #[test]
    fn one_grows_to_three_without_ever_being_two() {
        assert_eq!(step("abc", "a1", "a1 B2"), Some(Step::AddLearner(2, "b".into())));
        assert_eq!(step("abc", "a1 B2", "a1 b2"), None);
        assert_eq!(step("abc", "a1 B2 C3", "a1 b2 C3"), None);
        assert_eq!(step("abc", "a1 B2 C3", "a1 b2 c3"), voters([1, 2, 3]));
        assert_eq!(step("abc", "a1 b2 c3", "a1 b2"), None);
    }

    #[test]
    fn a_new_vote_is_settled_only_when_no_set_of_voters_lacks_it() {
        let sets = |sets: &[&[u64]]| pb::Membership {
            voters: sets.iter().map(|ids| pb::Voters { ids: ids.to_vec() }).collect(),
            members: Vec::new(),
        };
        let growing = sets(&[&[1], &[1, 2, 3]]);
        let grown = sets(&[&[1, 2, 3]]);
        assert_eq!(settled_voters([&growing]), [1]);
        assert_eq!(settled_voters([&grown, &growing]), [1]);
        assert_eq!(settled_voters([&grown, &grown]), [1, 2, 3]);
        assert_eq!(settled_voters([&sets(&[&[1, 2, 3], &[1, 2, 4]])]), [1, 2]);
    }

    #[test]
    fn a_controller_that_lost_its_disk_votes_again_only_when_it_has_caught_up() {
        assert_eq!(step("abc", "a1 b2 c3", "a1 b2 C4"), Some(Step::AddLearner(4, "c".into())));
        assert_eq!(step("abc", "a1 b2 c3 C4", "a1 b2 C4"), None);
        assert_eq!(step("abc", "a1 b2 c3 C4", "a1 b2 c4"), voters([1, 2, 4]));
        assert_eq!(step("abc", "a1 b2 c3 C4 C5", "a1 b2 C5"), Some(Step::RemoveLearner(4)));
        assert_eq!(step("abcde", "a1 b2 c3 C4", "a1 b2 c4"), voters([1, 2, 4]));
    }

    #[test]
    fn the_voters_never_become_a_set_whose_majority_is_away() {
        assert_eq!(step("c", "a1 b2 c3", "a1 b2"), None);
        assert_eq!(step("ade", "a1 b2 c3 d4 e5", "a1 b2 c3"), None);
        assert_eq!(step("ade", "a1 b2 c3 d4 e5", "a1 b2 d4"), voters([1, 4, 5]));
        assert_eq!(step("a", "a1 b2 c3", "a1 b2"), voters([1]));
    }

    #[test]
    fn a_host_under_a_new_name_keeps_its_vote_and_one_under_two_names_gets_one() {
        assert_eq!(step("abx", "a1 b2 c3", "a1 b2 c3 x3"), Some(Step::Rename(3, "x".into())));
        assert_eq!(step("abx", "a1 B2", "a1 b2 x2"), None);
    }
}
