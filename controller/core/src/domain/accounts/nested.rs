//! Maps that are copied in no time, because a copy shares all that it has not changed.

use super::Name;

pub(super) type Map<K, V> = rpds::RedBlackTreeMapSync<K, V>;

/// `None` removes the entry.
pub(super) fn set<K: Ord, V>(map: &mut Map<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert_mut(key, value),
        None => _ = map.remove_mut(&key),
    }
}

/// A map for each name.
#[derive(Clone, PartialEq)]
pub(super) struct Nested<K: Ord, V>(Map<Name, Map<K, V>>);

impl<K: Ord, V> Default for Nested<K, V> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<K: Ord, V> Nested<K, V> {
    pub fn get(&self, name: &str) -> Option<&Map<K, V>> {
        self.0.get(name)
    }

    pub fn under<'a>(&'a self, name: &str) -> impl Iterator<Item = (&'a K, &'a V)> + use<'a, K, V> {
        self.0.get(name).into_iter().flat_map(Map::iter)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    /// `None` removes the entry.
    pub fn set(&mut self, name: &Name, key: K, value: Option<V>) {
        if !self.0.contains_key(name) {
            self.0.insert_mut(name.clone(), Map::default());
        }
        let Some(inner) = self.0.get_mut(name) else { return };
        set(inner, key, value);
        if inner.is_empty() {
            self.0.remove_mut(name);
        }
    }
}
