//! Which controller a node calls, from what each of them says.

use muster_proto::pb;

#[derive(Debug, Clone, Default)]
pub struct Leaders {
    /// The last word of each controller that is connected, with the host at which it was called.
    claims: Vec<(String, pb::Leadership)>,
    /// Of the last stream of orders.
    term: Option<pb::Term>,
    /// Of the history that the node's jobs belong to, if that has been replicated.
    pub origin: Option<u64>,
}

impl Leaders {
    /// `None` says that the connection has been lost.
    pub fn hear(&mut self, host: &str, claim: Option<pb::Leadership>) {
        self.claims.retain(|(from, _)| from != host);
        self.claims.extend(claim.map(|claim| (host.into(), claim)));
    }

    /// Whether a stream of orders of this term may be followed. None may that is earlier than one which has been.
    pub fn admit(&mut self, term: Option<pb::Term>) -> bool {
        let is_admitted = !self.is_outdated(term);
        if is_admitted {
            self.term = term;
            self.origin = origin(term).or(self.origin);
        }
        is_admitted
    }

    fn is_outdated(&self, term: Option<pb::Term>) -> bool {
        is_after(self.term, term)
    }

    /// A controller with another history knows none of the node's jobs, and would have them killed.
    pub fn is_foreign(&self, term: Option<pb::Term>) -> bool {
        self.origin.is_some() && origin(term) != self.origin
    }

    pub fn is_own_history_heard(&self) -> bool {
        self.claims.iter().any(|(_, claim)| !self.is_foreign(claim.term))
    }

    pub fn is_trusted(&self, host: &str) -> bool {
        self.trusted().any(|(from, _)| from == host)
    }

    /// While a controller with the node's own history answers, a foreign one does not count.
    fn trusted(&self) -> impl Iterator<Item = &(String, pb::Leadership)> {
        let is_own_heard = self.is_own_history_heard();
        self.claims.iter().filter(move |(_, claim)| !is_own_heard || !self.is_foreign(claim.term))
    }

    /// The latest leader. A frozen or cut-off one still claims to lead, and its successor's higher term shows that to be
    /// over. With no leader, any controller that answers can tell commands why.
    pub fn choose<'a>(&'a self, present: &'a str) -> &'a str {
        let led = || self.trusted().filter(|(_, claim)| !claim.leader.is_empty() && !self.is_outdated(claim.term));
        let latest = led().filter(|(_, claim)| !led().any(|(_, other)| is_after(other.term, claim.term)));
        let host_of = |(from, claim): &'a (String, pb::Leadership)| if claim.is_sender { from } else { &claim.leader };
        // A leader's own word comes from an address that is known to work.
        let best = latest.max_by_key(|entry| (entry.1.is_sender, host_of(entry) == present));
        let any = || self.trusted().map(|(from, _)| from).max_by_key(|from| *from == present);
        best.map(host_of).or_else(any).map_or(present, String::as_str)
    }
}

fn origin(term: Option<pb::Term>) -> Option<u64> {
    Some(term?.lineage?.origin)
}

fn is_after(term: Option<pb::Term>, other: Option<pb::Term>) -> bool {
    term.zip(other).is_some_and(|(term, other)| term.is_after(&other))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn term(generation: u64, number: u64) -> Option<pb::Term> {
        Some(pb::Term { lineage: Some(pb::Lineage { origin: 7, generation, founder: 1 }), number })
    }

    fn claim(leader: &str, number: u64, is_sender: bool) -> Option<pb::Leadership> {
        Some(pb::Leadership { term: term(1, number), leader: leader.into(), is_sender, controllers: Vec::new() })
    }

    #[test]
    fn a_frozen_leader_is_left_for_its_successor_and_not_for_a_doubt() {
        let mut leaders = Leaders::default();
        leaders.hear("a", claim("a", 2, true));
        leaders.hear("b", claim("", 2, false));
        assert_eq!(leaders.choose("a"), "a");
        leaders.hear("b", claim("c", 3, false));
        assert_eq!(leaders.choose("a"), "c");
        leaders.hear("10.0.0.3", claim("c", 3, true));
        assert_eq!(leaders.choose("c"), "10.0.0.3");
    }

    #[test]
    fn without_a_leader_a_controller_that_answers_is_called() {
        let mut leaders = Leaders::default();
        assert_eq!(leaders.choose("a"), "a");
        leaders.hear("b", claim("", 2, false));
        leaders.hear("c", claim("", 2, false));
        assert_eq!(leaders.choose("b"), "b");
        assert_ne!(leaders.choose("a"), "a");
    }

    #[test]
    fn another_history_is_followed_only_when_the_known_one_is_gone() {
        let mut leaders = Leaders::default();
        leaders.admit(term(1, 2));
        leaders.hear("a", Some(pb::Leadership { leader: "a".into(), is_sender: true, ..Default::default() }));
        leaders.hear("b", claim("", 2, false));
        assert_eq!(leaders.choose("a"), "b");
        leaders.hear("b", None);
        assert_eq!(leaders.choose("b"), "a");
    }

    #[test]
    fn orders_of_an_earlier_term_or_generation_are_refused() {
        let mut leaders = Leaders::default();
        let admitted =
            [term(1, 5), term(1, 4), term(1, 5), term(2, 0), term(1, 9), None].map(|term| leaders.admit(term));
        assert_eq!(admitted, [true, false, true, true, false, true]);
    }
}
