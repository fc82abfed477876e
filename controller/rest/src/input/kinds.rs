//! The kinds of field. As in Slurm, each is read loosely: `5`, `"5"` and `{"set": true, "number": 5}` are the same.

use muster_frontend::json::{Number, Tres};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::Table;

pub const YES: &str = "1";
/// What the options and keys take for "no limit".
const UNLIMITED: &str = "-1";
/// Slurm's own marks, which clients send too.
const NO_VALUE: &str = "4294967294";
const INFINITE: &str = "4294967295";

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Whole,
    /// A whole number that may be infinite.
    Limit,
    Real,
    Flag,
    List,
    /// `NAME=value`.
    Variables,
    /// Amounts of trackable resources.
    Tres,
    Object(Table),
    Objects(Table),
}

pub struct Mismatch;

impl Kind {
    pub fn expected(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Whole | Self::Limit => "a whole number",
            Self::Real => "a number",
            Self::Flag => "true or false",
            Self::List => "a list of texts",
            Self::Variables => "a list like [\"PATH=/usr/bin\"]",
            Self::Tres => "a list like [{\"type\": \"gres\", \"name\": \"gpu\", \"count\": 2}]",
            Self::Object(_) | Self::Objects(_) => "an object",
        }
    }

    /// The form that Slurm's own document gives it. `None` for objects, whose form is their table's.
    pub fn schema(self, generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(match self {
            Self::Text => String::json_schema(generator),
            Self::Whole => i64::json_schema(generator),
            Self::Limit => Number::<i64>::json_schema(generator),
            Self::Real => Number::<f64>::json_schema(generator),
            Self::Flag => bool::json_schema(generator),
            Self::List | Self::Variables => Vec::<String>::json_schema(generator),
            Self::Tres => Vec::<Tres>::json_schema(generator),
            Self::Object(_) | Self::Objects(_) => return None,
        })
    }

    /// `None` for a value that says that it is not set.
    pub(super) fn read(self, value: Value) -> Result<Option<Vec<String>>, Mismatch> {
        let one = match (self, value) {
            (Self::List | Self::Variables, Value::Array(items)) => {
                return items.into_iter().map(text).collect::<Result<_, _>>().map(Some);
            }
            (Self::Variables, Value::Object(variables)) => {
                let each = variables.into_iter().map(|(name, value)| Ok(format!("{name}={}", text(value)?)));
                return each.collect::<Result<_, _>>().map(Some);
            }
            (Self::Tres, Value::Array(amounts)) if amounts.is_empty() => None,
            (Self::Tres, Value::Array(amounts)) => {
                return amounts.into_iter().map(amount).collect::<Result<_, _>>().map(Some);
            }
            (Self::Text | Self::List, value) => Some(text(value)?),
            (Self::Whole | Self::Limit | Self::Real, value) => self.number(value)?,
            (Self::Flag, value) => Some(flag(value)?.into()),
            _ => return Err(Mismatch),
        };
        Ok(one.map(|one| vec![one]))
    }

    fn number(self, mut value: Value) -> Result<Option<String>, Mismatch> {
        if let Value::Object(parts) = &mut value {
            let [set, infinite, number] =
                ["set", "infinite", "number"].map(|key| parts.remove(key).unwrap_or_default());
            value = match number {
                _ if !parts.is_empty() => return Err(Mismatch),
                _ if infinite == true => INFINITE.into(),
                Value::Null if set == true => return Err(Mismatch),
                number if set == false || number.is_null() => return Ok(None),
                number => number,
            };
        }
        let digits = text(value)?.trim().to_ascii_lowercase();
        let real = digits.parse::<f64>().ok().filter(|real| real.is_finite());
        match (self, digits.as_str()) {
            (_, "" | NO_VALUE) => Ok(None),
            (Self::Limit | Self::Real, INFINITE | "infinite" | "infinity" | "unlimited") => Ok(Some(UNLIMITED.into())),
            (Self::Real, _) if real.is_some() => Ok(Some(digits)),
            _ => {
                digits.trim_end_matches(".0").parse::<i64>().map(|whole| Some(whole.to_string())).map_err(|_| Mismatch)
            }
        }
    }
}

fn text(value: Value) -> Result<String, Mismatch> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        _ => Err(Mismatch),
    }
}

/// A parameter with no value is set.
fn flag(value: Value) -> Result<&'static str, Mismatch> {
    match text(value)?.trim().to_ascii_lowercase().as_str() {
        "" | "true" | "yes" | "on" | "1" => Ok(YES),
        "false" | "no" | "off" | "0" => Ok("0"),
        _ => Err(Mismatch),
    }
}

/// `gres/gpu=2`.
fn amount(value: Value) -> Result<String, Mismatch> {
    let Value::Object(mut parts) = value else { return Err(Mismatch) };
    let [kind, name, count] = ["type", "name", "count"].map(|key| parts.remove(key).unwrap_or_default());
    let count = Kind::Limit.number(count)?.ok_or(Mismatch)?;
    match name.as_str().unwrap_or_default() {
        "" => Ok(format!("{}={count}", text(kind)?)),
        name => Ok(format!("{}/{name}={count}", text(kind)?)),
    }
}
