//! The things that the core keeps. Their serde forms are the store's format: add fields with defaults,
//! and rename nothing.

mod accounts;
mod constraint;
mod dependency;
mod group;
mod job;
mod life;
mod needs;
mod node;
mod partition;
mod request;
mod reservation;
mod run;

pub use accounts::*;
pub use constraint::*;
pub use dependency::*;
pub use group::*;
pub use job::*;
pub use life::*;
pub use needs::*;
pub use node::*;
pub use partition::*;
pub use request::*;
pub use reservation::*;
pub use run::*;

/// Text that is cheap to copy.
pub type Name = std::sync::Arc<str>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The items of a list with commas.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}
