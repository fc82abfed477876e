//! The cards that a node has had. Where its group declares none, only this shows that one has gone missing.

use muster_proto::pb;

use crate::hardware::Card;

pub struct Inventory(pub pb::KnownCards);

impl Inventory {
    /// Returns whether any of them is new.
    pub fn note<'a>(&mut self, present: impl Iterator<Item = &'a Card>) -> bool {
        let before = self.0.cards.len();
        for (bus, card) in present.filter_map(|card| Some((card.bus.as_ref()?, card))) {
            if !self.0.cards.iter().any(|known| known.bus == *bus) {
                self.0.cards.push(pb::KnownCard { bus: bus.clone(), r#type: card.kind.clone() });
            }
        }
        self.0.cards.len() > before
    }

    pub fn problem(&self, present: &[Card]) -> Option<String> {
        let is_missing = |known: &&pb::KnownCard| !present.iter().any(|card| card.bus.as_ref() == Some(&known.bus));
        let missing = self.0.cards.iter().filter(is_missing).map(|known| format!("{} at {}", known.r#type, known.bus));
        let missing = missing.collect::<Vec<_>>().join(", ");
        (!missing.is_empty()).then(|| format!("GPU missing: {missing}; if it was taken out, resume the node"))
    }
}
