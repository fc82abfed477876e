//! Watching the node's cards: what jobs do with them, and whether they are all still there.

mod inventory;
mod meter;
mod sampler;

pub use self::inventory::Inventory;
pub use self::meter::{Meter, Sample};
pub use self::sampler::Sampler;
