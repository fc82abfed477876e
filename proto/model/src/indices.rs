//! The indices of a job array, kept as runs so that a million of them cost no more than one.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ParseError;
use crate::limits::MAX_ARRAY_SIZE;

/// `first`, `first + step`, ... `last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Run {
    first: u32,
    last: u32,
    step: u32,
}

/// A set of indices: `1-3,7,10-20:2`. Its runs are in order and do not interleave.
#[derive(Debug, Clone, Default, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Indices {
    runs: Vec<Run>,
    len: u32,
}

impl Run {
    fn len(self) -> u32 {
        (self.last - self.first) / self.step + 1
    }

    /// Those below `bound`, and the others.
    fn cut(self, bound: u64) -> (Option<Self>, Option<Self>) {
        if bound <= self.first.into() {
            return (None, Some(self));
        } else if bound > self.last.into() {
            return (Some(self), None);
        }
        let next = self.first + (bound as u32 - self.first).div_ceil(self.step) * self.step;
        (Some(Self { last: next - self.step, ..self }), Some(Self { first: next, ..self }))
    }
}

/// The same set may be cut into runs in several ways.
impl PartialEq for Indices {
    fn eq(&self, other: &Self) -> bool {
        self.runs == other.runs || self.len == other.len && self.iter().eq(other.iter())
    }
}

impl Indices {
    fn of(runs: Vec<Run>) -> Self {
        Self { len: runs.iter().map(|run| run.len()).sum(), runs }
    }

    /// From 0 on.
    pub fn below(count: u32) -> Self {
        Self::of(count.checked_sub(1).map(|last| Run { first: 0, last, step: 1 }).into_iter().collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.runs.iter().flat_map(|run| (run.first..=run.last).step_by(run.step as usize))
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.runs[..])
    }

    pub fn first(&self) -> Option<u32> {
        self.runs.first().map(|run| run.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.runs.last().map(|run| run.last)
    }

    /// The distance between neighbours where the set is one run, else 1.
    pub fn step(&self) -> u32 {
        if let [run] = self.runs[..] { run.step } else { 1 }
    }

    pub fn contains(&self, index: u32) -> bool {
        self.position(index).is_some()
    }

    pub fn remove(&mut self, index: u32) -> bool {
        let Some(at) = self.position(index) else { return false };
        let run = self.runs[at];
        let before = (index > run.first).then(|| Run { last: index - run.step, ..run });
        let after = (index < run.last).then(|| Run { first: index + run.step, ..run });
        self.runs.splice(at..=at, before.into_iter().chain(after));
        self.len -= 1;
        true
    }

    /// Those that are in `other`, and those that are not. It costs the runs, and not the indices, of sets without steps.
    pub fn split(&self, other: &Self) -> (Self, Self) {
        let mut inside = Vec::new();
        let mut outside = Vec::new();
        let mut ranges = other.ranges().peekable();
        for &run in &self.runs {
            let mut rest = Some(run);
            while let Some(run) = rest {
                while ranges.next_if(|&(_, last)| last < run.first).is_some() {}
                let Some(&(first, last)) = ranges.peek() else {
                    outside.push(run);
                    break;
                };
                let (before, from_first) = run.cut(first.into());
                let (within, after) = from_first.map_or((None, None), |run| run.cut(u64::from(last) + 1));
                outside.extend(before);
                inside.extend(within);
                rest = after;
            }
        }
        (Self::of(inside).with_step(), Self::of(outside).with_step())
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let (fewer, more) = if self.len < other.len { (self, other) } else { (other, self) };
        if fewer.len as usize <= more.runs.len() {
            return fewer.iter().filter(|&index| more.contains(index)).collect();
        }
        more.split(fewer).0
    }

    /// Those that are in any of the sets.
    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let sets: Vec<&Self> = sets.into_iter().filter(|set| !set.is_empty()).collect();
        if let [only] = sets[..] {
            return only.clone();
        }
        let mut ranges: Vec<(u32, u32)> = sets.into_iter().flat_map(Self::ranges).collect();
        ranges.sort();
        let mut runs: Vec<Run> = Vec::new();
        for (first, last) in ranges {
            match runs.last_mut() {
                Some(run) if first <= run.last.saturating_add(1) => run.last = run.last.max(last),
                _ => runs.push(Run { first, last, step: 1 }),
            }
        }
        Self::of(runs).with_step()
    }

    /// The first and the last index of each stretch without a gap.
    fn ranges(&self) -> impl Iterator<Item = (u32, u32)> + '_ {
        self.runs.iter().flat_map(|run| {
            let (count, width) = if run.step == 1 { (1, run.last - run.first) } else { (run.len(), 0) };
            (0..count).map(move |at| run.first + at * run.step).map(move |first| (first, first + width))
        })
    }

    /// Makes one run of single indices that are evenly spaced.
    fn with_step(self) -> Self {
        if self.len as usize == self.runs.len() { self.iter().collect() } else { self }
    }

    fn position(&self, index: u32) -> Option<usize> {
        let at = self.runs.partition_point(|run| run.last < index);
        self.runs.get(at).filter(|run| run.first <= index && (index - run.first).is_multiple_of(run.step)).map(|_| at)
    }
}

impl FromIterator<u32> for Indices {
    fn from_iter<I: IntoIterator<Item = u32>>(indices: I) -> Self {
        let mut sorted: Vec<u32> = indices.into_iter().collect();
        sorted.sort_unstable();
        sorted.dedup();
        if let [first, second, .., last] = sorted[..]
            && sorted.windows(2).all(|pair| pair[1] - pair[0] == second - first)
        {
            return Self::of(vec![Run { first, last, step: second - first }]);
        }
        let runs = sorted.chunk_by(|a, b| a + 1 == *b);
        Self::of(runs.map(|run| Run { first: run[0], last: run[run.len() - 1], step: 1 }).collect())
    }
}

impl FromStr for Indices {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let runs = bare.split(',').map(parse_run).collect::<Result<Vec<_>, _>>()?;
        if runs.windows(2).all(|pair| pair[0].last + 1 < pair[1].first) {
            return Ok(Self::of(runs));
        }
        let named: u64 = runs.iter().map(|run| u64::from((run.last - run.first) / run.step) + 1).sum();
        if named > 2 * u64::from(MAX_ARRAY_SIZE) {
            return Err(ParseError(format!("the ranges name {named} indices, and an array holds {MAX_ARRAY_SIZE}")));
        }
        Ok(Self::of(runs).iter().collect())
    }
}

fn parse_run(text: &str) -> Result<Run, ParseError> {
    let wrong = || ParseError(format!("{text:?} is not an index or a range; write it like 0-9, 1,3,5 or 0-15:4"));
    let number = |digits: &str| {
        let digits = digits.trim();
        digits.parse::<u64>().ok().filter(|_| !digits.starts_with('+')).ok_or_else(wrong)
    };
    let (range, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let first = number(first)?;
    let last = number(last)?;
    let step = number(step)?;
    if first > last || step == 0 {
        return Err(wrong());
    }
    if last >= MAX_ARRAY_SIZE.into() {
        return Err(ParseError(format!("index {last} is above {}, the highest there can be", MAX_ARRAY_SIZE - 1)));
    }
    let last = last - (last - first) % step;
    Ok(Run { first: first as u32, last: last as u32, step: if first == last { 1 } else { step as u32 } })
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Run { first, last, step }) in self.runs.iter().enumerate() {
            let comma = if position > 0 { "," } else { "" };
            match step {
                _ if first == last => write!(f, "{comma}{first}")?,
                1 => write!(f, "{comma}{first}-{last}")?,
                _ if first + step == *last => write!(f, "{comma}{first},{last}")?,
                _ => write!(f, "{comma}{first}-{last}:{step}")?,
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Indices {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        if text.is_empty() { Ok(Self::default()) } else { text.parse() }
    }
}

impl From<Indices> for String {
    fn from(indices: Indices) -> Self {
        indices.to_string()
    }
}

/// `--array`: indices, and how many tasks may run at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ArraySpec {
    pub indices: Indices,
    pub throttle: Option<u32>,
}

impl FromStr for ArraySpec {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let (indices, throttle) = bare.split_once('%').unwrap_or((bare, "0"));
        let throttle: u32 =
            throttle.parse().map_err(|_| ParseError(format!("%{throttle} is not a number of tasks, like %4")))?;
        Ok(Self { indices: indices.parse()?, throttle: (throttle > 0).then_some(throttle) })
    }
}
