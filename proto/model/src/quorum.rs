//! How many of a node's witnesses it takes. Any set that lets a node carry on overlaps any that lets the controller
//! give it up, so the two cannot both happen.

/// With these, the node reaches at least half of itself and its witnesses.
pub fn to_carry_on(witnesses: usize) -> usize {
    witnesses / 2
}

/// More than there are, if the node can carry on alone.
pub fn to_give_up(witnesses: usize) -> usize {
    witnesses - to_carry_on(witnesses) + 1
}
