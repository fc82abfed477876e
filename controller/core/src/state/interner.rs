//! Makes equal values one, for as long as a job uses them.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

/// Keyed by the hash itself, so that growing never has to read a million values again. Of two values with one hash
/// the second is simply not shared.
#[derive(Debug)]
pub(super) struct Interner<T>(FxHashMap<u64, (Arc<T>, u32)>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: &mut Arc<T>) {
        let (known, users) = self.0.entry(FxBuildHasher.hash_one(&**value)).or_insert_with(|| (value.clone(), 0));
        if known == value {
            *value = known.clone();
            *users += 1;
        }
    }

    pub fn release(&mut self, value: &Arc<T>) {
        let hash = FxBuildHasher.hash_one(&**value);
        match self.0.get_mut(&hash).filter(|(known, _)| Arc::ptr_eq(known, value)) {
            Some((_, 1)) => drop(self.0.remove(&hash)),
            Some((_, users)) => *users -= 1,
            None => {}
        }
    }
}
