//! `--constraint`: which features a job's nodes must have.

use std::str::FromStr;

use super::Name;
use crate::Refusal;

pub const BAD_FEATURE: &str = "Invalid feature specification";
const MAX_NESTING: usize = 16;
const MAX_FEATURES: usize = 256;

/// A condition on one node.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Features {
    One(Name),
    All(Vec<Features>),
    Any(Vec<Features>),
}

impl Features {
    pub fn hold_for(&self, has: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::One(name) => has(name),
            Self::All(parts) => parts.iter().all(|part| part.hold_for(has)),
            Self::Any(parts) => parts.iter().any(|part| part.hold_for(has)),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Constraint {
    /// Holds for every node.
    pub each: Option<Features>,
    /// `[a|b]`: one of these holds for all of the nodes.
    pub alternatives: Vec<Features>,
    /// `[a*1&b*2]`: each holds for at least so many.
    pub counts: Vec<(Features, u32)>,
    /// Every feature that is mentioned.
    pub names: Vec<Name>,
}

impl Constraint {
    pub fn counted_nodes(&self) -> u32 {
        self.counts.iter().fold(0, |sum, (_, count)| count.saturating_add(sum))
    }
}

impl FromStr for Constraint {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let compact: String = text.split_whitespace().collect();
        let mut parser = Parser { rest: &compact, constraint: Self::default() };
        let each = parser.sequence(0).filter(|_| parser.rest.is_empty()).ok_or_else(|| {
            Refusal::invalid(BAD_FEATURE, format!("{text:?} is not like big, big&ib, a|b, [a|b] or [a*1&b*2]"))
        })?;
        Ok(Self { each: Some(each), ..parser.constraint })
    }
}

struct Parser<'a> {
    rest: &'a str,
    constraint: Constraint,
}

impl Parser<'_> {
    fn take(&mut self, symbol: char) -> bool {
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    /// As in Slurm, `&` and `|` bind equally, from left to right.
    fn sequence(&mut self, depth: usize) -> Option<Features> {
        let mut left = self.term(depth)?;
        loop {
            left = if self.take('&') || self.take(',') {
                Features::All(vec![left, self.term(depth)?])
            } else if self.take('|') {
                Features::Any(vec![left, self.term(depth)?])
            } else {
                return Some(left);
            };
        }
    }

    fn term(&mut self, depth: usize) -> Option<Features> {
        let always = Features::All(Vec::new());
        if depth == 0 && self.take('[') {
            let mut choices = vec![self.term(1)?];
            while self.take('|') {
                choices.push(self.term(1)?);
            }
            if choices.len() > 1 {
                self.constraint.alternatives.is_empty().then(|| self.constraint.alternatives = choices)?;
                return self.take(']').then_some(always);
            }
            while self.take('&') || self.take(',') {
                choices.push(self.term(1)?);
            }
            return self.take(']').then_some(Features::All(choices));
        }
        let features = self.operand(depth)?;
        if !self.take('*') {
            return Some(features);
        }
        let (digits, rest) =
            self.rest.split_at(self.rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(self.rest.len()));
        self.rest = rest;
        self.constraint.counts.push((features, digits.parse().ok()?));
        Some(always)
    }

    fn operand(&mut self, depth: usize) -> Option<Features> {
        if depth < MAX_NESTING && self.take('(') {
            let inner = self.sequence(depth + 1)?;
            return self.take(')').then_some(inner);
        }
        let (name, rest) = self.rest.split_at(self.rest.find(|c| "&|,*[]()".contains(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        self.constraint.names.push(name.into());
        (!name.is_empty() && self.constraint.names.len() <= MAX_FEATURES).then(|| Features::One(name.into()))
    }
}
