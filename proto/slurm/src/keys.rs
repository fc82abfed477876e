//! The `Key=Value` words of `scontrol` and `sacctmgr`.

use std::collections::HashSet;

use crate::{Failure, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Set,
    Add,
    Remove,
}

/// `Users=a,b`, `Users+=c` or `Users-=a`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    pub key: String,
    pub operator: Operator,
    pub value: String,
}

impl Assignment {
    pub fn new(key: &str, value: &str) -> Self {
        Self { key: key.into(), operator: Operator::Set, value: value.into() }
    }

    pub fn parse(word: &str) -> Option<Self> {
        let (key, value) = word.split_once('=')?;
        let operator = match key.chars().last()? {
            '+' => Operator::Add,
            '-' => Operator::Remove,
            _ => Operator::Set,
        };
        let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
        Some(Self { operator, ..Self::new(key.trim_end_matches(['+', '-']), unquoted.unwrap_or(value)) })
    }

    /// Lets a row's closure leave its argument's type out.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        read(self)
    }

    pub fn wrong(&self, expected: &str) -> Failure {
        Failure::new(format!("Invalid {} value {:?}: write {expected}", self.key, self.value))
    }

    pub fn text(&self) -> Option<String> {
        Some(self.value.clone())
    }

    pub fn number<N: std::str::FromStr>(&self) -> Result<N> {
        self.value.trim().parse().map_err(|_| self.wrong("a whole number"))
    }

    pub fn flag(&self) -> Result<bool> {
        match self.value.to_ascii_lowercase().as_str() {
            "yes" | "y" | "1" | "true" | "on" => Ok(true),
            "no" | "n" | "0" | "false" | "off" => Ok(false),
            _ => Err(self.wrong("yes or no")),
        }
    }

    /// The list after this change. Items may also carry their own signs: `QOS=+a,-b`.
    pub fn edited(&self, list: &[String]) -> Vec<String> {
        let items = || self.value.split(',').map(str::trim).filter(|item| !item.is_empty());
        let keeps = self.operator != Operator::Set || items().any(|item| item.starts_with(['+', '-']));
        // The last mention of a name decides.
        let mut mentioned = HashSet::new();
        let mut added = Vec::new();
        for item in items().rev() {
            let name = item.trim_start_matches(['+', '-']);
            if mentioned.insert(name.to_ascii_lowercase())
                && self.operator != Operator::Remove
                && !item.starts_with('-')
            {
                added.push(name.to_owned());
            }
        }
        let kept = list.iter().filter(|name| keeps && !mentioned.contains(&name.to_ascii_lowercase()));
        kept.cloned().chain(added.into_iter().rev()).collect()
    }
}

/// Whether `word` is `name`, or at least `least` letters of its start, in any case.
pub fn abbreviates(word: &str, name: &str, least: usize) -> bool {
    word.len() >= least.min(name.len()) && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

/// Of rows that each have names with spaces between, the one called `word`, or else the first that starts with it.
pub fn find<'a, R>(rows: &'a [R], names: impl Fn(&R) -> &'static str, word: &str) -> Option<&'a R> {
    let called = |least| rows.iter().find(|row| names(row).split(' ').any(|name| abbreviates(word, name, least)));
    called(usize::MAX).or_else(|| called(1))
}

/// A row of a table of keys.
pub struct Key<T> {
    pub names: &'static str,
    pub set: fn(&mut T, &Assignment) -> Result,
    /// The key takes `+=` and `-=`.
    relative: bool,
    /// The key says what is to be changed, and not how.
    pub(crate) selects: bool,
}

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<T> Key<T> {
    pub const fn new(names: &'static str, set: fn(&mut T, &Assignment) -> Result) -> Self {
        Self { names, set, relative: false, selects: false }
    }

    pub const fn relative(mut self) -> Self {
        self.relative = true;
        self
    }

    pub const fn selects(mut self) -> Self {
        self.selects = true;
        self
    }

    pub fn assign(&self, target: &mut T, assignment: &Assignment) -> Result {
        if assignment.operator != Operator::Set && !self.relative {
            return Err(Failure::new(format!("{} takes only =, not += or -=", assignment.key)));
        }
        (self.set)(target, assignment)
    }

    pub fn apply(table: &[Self], target: &mut T, assignment: &Assignment) -> Result {
        let Some(key) = find(table, |key| key.names, &assignment.key) else {
            let known: Vec<_> = table.iter().filter_map(|key| key.names.split(' ').next()).collect();
            let Assignment { key, value, .. } = assignment;
            return Err(Failure::new(format!(
                "Update of this parameter is not supported: {key}={value}; the keys are {}",
                known.join(", ")
            )));
        };
        key.assign(target, assignment)
    }
}
