//! The things that the core keeps.

mod accounts;
mod caller;
mod constraint;
mod control;
mod dependency;
mod doubt;
mod failure;
mod filter;
mod gpu_usage;
mod group;
mod host;
mod ids;
mod imported;
mod job;
mod job_failures;
mod life;
mod needs;
mod node;
mod outcome;
mod partition;
mod past;
mod period;
mod reboot;
mod receipt;
mod request;
mod reservation;
mod run;
mod running_steps;
mod selector;
mod step;
mod totals;

pub use accounts::*;
pub use caller::*;
pub use constraint::*;
pub use control::*;
pub use dependency::*;
pub use doubt::*;
pub use failure::*;
pub use filter::*;
pub use gpu_usage::*;
pub use group::*;
pub use host::*;
pub use ids::*;
pub use imported::*;
pub use job::*;
pub use life::*;
pub use needs::*;
pub use node::*;
pub use outcome::*;
pub use partition::*;
pub use past::*;
pub use period::*;
pub use reboot::*;
pub use receipt::*;
pub use request::*;
pub use reservation::*;
pub use run::*;
pub use running_steps::*;
pub use selector::*;
pub use step::*;
pub use totals::*;

/// Text that is cheap to copy.
pub type Name = std::sync::Arc<str>;

/// Drops what a command has set over the file, if the file's value has changed since or is the same.
pub(crate) fn yield_to_file<T: PartialEq>(set: &mut Option<T>, before: &T, now: &T) {
    if before != now || set.as_ref() == Some(now) {
        *set = None;
    }
}

/// As `all`, looking outwards from one place. Asked each time that an item comes to pass, from that item, it takes
/// n log n steps in all, whatever their order.
pub(crate) fn all_around<T>(items: &[T], at: usize, passes: impl Fn(&T) -> bool) -> bool {
    let (before, after) = items.split_at(at.min(items.len()));
    (0..before.len().max(after.len()))
        .all(|distance| after.get(distance).is_none_or(&passes) && before.iter().nth_back(distance).is_none_or(&passes))
}

/// The items of a list with commas.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}
