//! The `Key=Value` words of `scontrol` and `sacctmgr`, and the loop in which both read commands.

use std::io::IsTerminal;

use super::failure::{Failure, Result};
use super::output;
use crate::table::FieldList;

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
        let mut edited = if keeps { list.to_vec() } else { Vec::new() };
        for item in items() {
            let name = item.trim_start_matches(['+', '-']);
            edited.retain(|kept| !kept.eq_ignore_ascii_case(name));
            if self.operator != Operator::Remove && !item.starts_with('-') {
                edited.push(name.into());
            }
        }
        edited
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
    /// It takes `+=` and `-=`.
    relative: bool,
}

impl<T> Key<T> {
    pub const fn new(names: &'static str, set: fn(&mut T, &Assignment) -> Result) -> Self {
        Self { names, set, relative: false }
    }

    pub const fn relative(mut self) -> Self {
        self.relative = true;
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

    pub fn list(title: &'static str, table: &[Self]) -> FieldList {
        FieldList { title, fields: table.iter().map(|key| (key.names, None)).collect() }
    }
}

/// Splits at `separator` outside quotes, and drops the quotes.
pub fn split_quoted(line: &str, separator: impl Fn(char) -> bool) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    for c in line.chars() {
        match quote {
            Some(open) if c == open => quote = None,
            None if c == '"' || c == '\'' => quote = Some(c),
            None if separator(c) => words.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

/// Runs the commands on standard input, up to its end or `exit`. Fails if any of them did.
pub fn converse(name: &str, mut run: impl FnMut(&[String]) -> Result) -> Result {
    let (mut previous, mut outcome) = (Vec::new(), Ok(()));
    loop {
        if std::io::stdin().is_terminal() {
            output::write_bytes(format!("{name}: ").as_bytes());
        }
        let mut line = String::new();
        if std::io::stdin()
            .read_line(&mut line)
            .map_err(|cause| Failure::new(format!("cannot read a command: {cause}")))?
            == 0
        {
            return outcome;
        }
        let words = split_quoted(&line, char::is_whitespace);
        match words.first().map(|word| word.to_ascii_lowercase()).as_deref() {
            None => continue,
            Some(word) if word.starts_with('#') => continue,
            Some("exit" | "quit" | "\\q") => return outcome,
            Some("!!") => {}
            Some(_) => previous = words,
        }
        if let Err(failure) = run(&previous) {
            outcome = Err(Failure::silent(failure.status));
            super::failure::conclude(Err(failure));
        }
    }
}
