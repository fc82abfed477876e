//! The scheduler. It reads the state and returns [`Plan`]s, and changes nothing but its own [`Schedule`].
//!
//! A pass goes through the queue in order; each job starts, gathers nodes, preempts, is promised a start, or is passed
//! over with a reason. The pass stops at each plan until that has been carried out, so it needs no copy of the state.
//!
//! | Stage | Question |
//! |---|---|
//! | `order`, `queue` | Who is next? |
//! | `gates`, `limits` | May it run at all? |
//! | `pools` | Which nodes would it take? |
//! | `timeline` | How much is free on a node from one time to another? |
//! | `gaps` | When does a node's next gap between reservations begin? |
//! | `fit` | Which of them make up its set? |
//! | `locality`, `network` | Is there such a set that is closer together? |
//! | `search` | All of those together: now, or at the earliest. |
//! | `allocate`, `cores` | For how long, and with which cores and GPUs? |
//! | `acquire`, `preempt` | Can nodes be launched, held or cleared for it? |
//! | `replace`, `spares` | How does a gang that has lost a node get another? |
//! | `promises` | If it must wait, until when? |
//! | `steps`, `step_parts` | Which part of its job does a step get? |

mod acquire;
mod allocate;
mod blocker;
mod cores;
mod counts;
pub mod fair_tree;
pub(crate) mod fit;
pub(crate) mod gang;
mod gaps;
mod gates;
mod gres;
mod heads;
pub mod limits;
pub(crate) mod locality;
mod maintenance;
mod network;
pub mod order;
mod pass;
mod plan;
mod planner;
pub(crate) mod pools;
mod preempt;
mod promises;
mod queue;
mod replace;
mod schedule;
pub(crate) mod search;
pub(crate) mod spares;
pub(crate) mod step_parts;
pub(crate) mod steps;
pub(crate) mod timeline;
mod vacancies;

pub use blocker::Blocker;
pub use counts::PassCounts;
pub use fit::{Placement, Portion};
pub(crate) use plan::Plan;
pub(crate) use planner::{Pass, Planner};
pub use schedule::{Holding, Promise};
pub(crate) use schedule::{Schedule, estimate};
