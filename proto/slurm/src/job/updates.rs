//! The values of `scontrol update JobId=...`. Unlike an option's, empty text is sent, and clears the field.

use muster_model::{Memory, Span, clock};

use super::types::Name;
use super::{JobChange, values};
use crate::Result;
use crate::keys::{Assignment, Operator};

pub fn name(assignment: &Assignment) -> Result<Name> {
    Ok(assignment.value.as_str().into())
}

pub fn size(assignment: &Assignment) -> Result<Memory> {
    Ok(assignment.value.parse()?)
}

pub fn span(assignment: &Assignment) -> Result<Span> {
    Ok(Span::from_secs(clock::parse_time_limit(&assignment.value)?.secs_or_zero()))
}

pub fn nice(assignment: &Assignment) -> Result<i32> {
    if assignment.value.is_empty() { Ok(values::DEFAULT_NICE) } else { assignment.number() }
}

/// `0` is none.
pub fn dependency(assignment: &Assignment) -> Result<String> {
    Ok(if assignment.value == "0" { String::new() } else { assignment.value.clone() })
}

pub fn gres(assignment: &Assignment) -> Result<Name> {
    Ok(assignment.value.replace("gres/", "").replace("gres:", "").into())
}

/// `=20`, or a change: `=+15`, `+=15`, `=-15`, `-=15`.
pub fn time_limit(change: &mut JobChange, assignment: &Assignment) -> Result {
    let text = assignment.value.trim_start_matches(['+', '-']);
    let seconds = || clock::parse_seconds(text).map(|seconds| seconds.next_multiple_of(60) as i64);
    match (assignment.operator, assignment.value.chars().next()) {
        (Operator::Add, _) | (_, Some('+')) => change.time_limit_change = Some(seconds()?),
        (Operator::Remove, _) | (_, Some('-')) => change.time_limit_change = Some(-seconds()?),
        _ => change.request.ask.time_limit = Some(clock::parse_time_limit(text)?),
    }
    Ok(())
}
