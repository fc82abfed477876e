//! The words that follow a report's name.

use std::ops::Range;

use muster_slurm::keys::{Assignment, Key, abbreviates};
use muster_slurm::moment::Leaning;
use muster_slurm::option::set;
use muster_slurm::{Failure, Result};

use crate::view::select;
use crate::{moment, rpc};

#[derive(Default)]
pub struct Conditions {
    start: Option<i64>,
    end: Option<i64>,
    pub accounts: Vec<String>,
    pub users: Vec<String>,
    pub format: Vec<String>,
    pub top_count: Option<usize>,
    pub is_tree: bool,
    pub is_grouped: bool,
}

/// An unset variable in a script must not widen a report to everybody.
fn names(given: &Assignment, names: Vec<String>) -> Result<Vec<String>> {
    if names.is_empty() { Err(given.wrong("one or more names")) } else { Ok(names) }
}

pub const CONDITIONS: &[Key<Conditions>] = &[
    Key::new("Start", |c, a| set(&mut c.start, moment::parse(&a.value, Leaning::Past)?)),
    Key::new("End", |c, a| set(&mut c.end, moment::parse(&a.value, Leaning::Past)?)),
    Key::new("Accounts Acct", |c, a| select::add(&mut c.accounts, names(a, select::lower_words(&a.value))?)),
    Key::new("Users", |c, a| select::add(&mut c.users, names(a, select::words(&a.value))?)),
    Key::new("Clusters", |_, a| rpc::require_own_cluster(&a.value)),
    Key::new("Format", |c, a| select::add(&mut c.format, vec![a.value.clone()])),
    Key::new("TopCount", |c, a| set(&mut c.top_count, a.number::<usize>()?)),
];

impl Conditions {
    pub fn parse(words: &[String]) -> Result<Self> {
        let mut conditions = Self::default();
        for word in words {
            match Assignment::parse(word) {
                Some(given) => Key::apply(CONDITIONS, &mut conditions, &given)?,
                None if abbreviates(word, "Tree", 4) => conditions.is_tree = true,
                None if abbreviates(word, "Group", 1) => conditions.is_grouped = true,
                None if abbreviates(word, "All_Clusters", 4) => {}
                None => return Err(Failure::new(format!("Unknown condition: {word}; see sreport --help"))),
            }
        }
        Ok(conditions)
    }

    pub fn top_count(&self) -> usize {
        self.top_count.unwrap_or(10)
    }

    /// As in Slurm it ends at the last midnight, unless it starts after that. It starts with the day before its end.
    pub fn period(&self) -> Result<Range<i64>> {
        let now = moment::now();
        let midnight = moment::day_before(now).end;
        let end =
            self.end.unwrap_or(if self.start.is_some_and(|start| start >= midnight) { now + 1 } else { midnight });
        let start = self.start.unwrap_or_else(|| moment::day_before(end.min(now)).start);
        if start >= end {
            return Err(Failure::new("the period ends before it starts; check Start and End"));
        }
        Ok(start..end)
    }
}
