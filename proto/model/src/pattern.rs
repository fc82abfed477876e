//! File name patterns, as in `--output=%x-%j.out`.

use crate::{JobId, StepId};

/// Wider padding than this is taken as this.
const MAX_WIDTH: usize = 10;
/// What Slurm writes for the index of a job that is not part of an array.
const NO_INDEX: u32 = u32::MAX - 1;

/// What a pattern may name. A field that is `None` is not known yet, and stays as typed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fields<'a> {
    /// `%j`, and the first half of `%J`.
    pub job: Option<JobId>,
    /// `%A`, `%a` and `%b`.
    pub array: Option<Array>,
    /// `%s`, and the second half of `%J`.
    pub step: Option<StepId>,
    /// `%N`.
    pub node_name: Option<&'a str>,
    /// `%n`: the node's position in the job or step.
    pub node_index: Option<u32>,
    /// `%t`.
    pub task: Option<u32>,
    /// `%u`.
    pub user: Option<&'a str>,
    /// `%x`.
    pub job_name: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Array {
    /// The job is not part of one.
    No,
    /// The array's id, and the task's index once the task is a job of its own.
    Task(JobId, Option<u32>),
}

/// A backslash anywhere turns expansion off, and is dropped.
pub fn expand(pattern: &str, fields: &Fields<'_>) -> String {
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let mut name = String::with_capacity(pattern.len() + 16);
    let mut rest = pattern;
    while let Some((before, typed, after)) = next_field(rest) {
        name.push_str(before);
        name.push_str(fields.value(typed).as_deref().unwrap_or(typed));
        rest = after;
    }
    name + rest
}

/// Whether the pattern has a field with one of these letters: `uses(pattern, "tnN")`.
pub fn uses(pattern: &str, letters: &str) -> bool {
    let mut fields = std::iter::successors(next_field(pattern), |(_, _, after)| next_field(after));
    !pattern.contains('\\') && fields.any(|(_, typed, _)| typed.ends_with(|letter| letters.contains(letter)))
}

/// Splits round the first `%`, its width and its letter.
fn next_field(text: &str) -> Option<(&str, &str, &str)> {
    let (before, from) = text.split_at(text.find('%')?);
    let (at, letter) = from.char_indices().skip(1).find(|(_, c)| !c.is_ascii_digit())?;
    let (typed, after) = from.split_at(at + letter.len_utf8());
    Some((before, typed, after))
}

impl Fields<'_> {
    fn value(&self, typed: &str) -> Option<String> {
        let mut chars = typed[1..].chars();
        let letter = chars.next_back()?;
        let width = if chars.as_str().is_empty() { 0 } else { chars.as_str().parse().unwrap_or(MAX_WIDTH) };
        let width = width.min(MAX_WIDTH);
        let padded = |number: u32| format!("{number:0width$}");
        let index = || match self.array? {
            Array::No => Some(NO_INDEX),
            Array::Task(_, index) => index,
        };
        Some(match letter {
            '%' => "%".into(),
            'j' => padded(self.job?.0),
            'J' => match self.step? {
                StepId::BATCH => padded(self.job?.0),
                step => format!("{}.{step}", padded(self.job?.0)),
            },
            'A' => match self.array? {
                Array::No => padded(self.job?.0),
                Array::Task(id, _) => padded(id.0),
            },
            'a' => padded(index()?),
            'b' => padded(index()? % 10),
            's' => match self.step? {
                StepId::BATCH => "batch".into(),
                step => padded(step.0),
            },
            'N' => self.node_name?.into(),
            'n' => padded(self.node_index?),
            't' => padded(self.task?),
            'u' => self.user?.into(),
            'x' => self.job_name?.into(),
            _ => return None,
        })
    }
}
