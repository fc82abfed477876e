//! The core, driven through its public interface with agents that obey at once.

mod accounts;
mod bench;
mod consistency;
mod dependencies;
mod dependency_model;
mod drains;
mod fair_share;
mod gathering;
mod hosts;
mod invariants;
mod limits;
mod nonsense;
mod orders;
mod outages;
mod placement;
mod policy;
mod reloads;
mod reminders;
mod requeues;
mod reservations;
mod restores;
mod selection;
mod sizes;
mod steps;
mod syntax;
mod turns;
