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
const UNITS: [char; 10] = ['K', 'M', 'G', 'T', 'B', 'k', 'm', 'g', 't', 'b'];

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// Text that is never taken for a list.
    Script,
    /// Not below 0, as are the next four.
    Whole,
    /// A whole number that Slurm writes as an object.
    Amount,
    /// The same, and it may be infinite.
    Limit,
    /// A limit in minutes or MiB, or else text with a unit, as its option takes it.
    Measure,
    Real,
    Signed,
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
            Self::Text | Self::Script => "text",
            Self::Whole | Self::Amount => "a whole number that is 0 or more",
            Self::Limit | Self::Measure => "a whole number that is 0 or more, or infinite",
            Self::Real => "a number that is 0 or more",
            Self::Signed => "a whole number",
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
            Self::Text | Self::Script => String::json_schema(generator),
            Self::Whole | Self::Signed => i64::json_schema(generator),
            Self::Amount | Self::Limit | Self::Measure => Number::<i64>::json_schema(generator),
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
            (Self::Tres, Value::Array(amounts)) => {
                return amounts.into_iter().map(amount).collect::<Result<_, _>>().map(Some);
            }
            (Self::Text | Self::Script | Self::List, value) => Some(text(value)?),
            (Self::Measure, Value::String(text)) if text.contains([':', '-']) || text.ends_with(UNITS) => Some(text),
            (Self::Whole | Self::Amount | Self::Limit | Self::Measure | Self::Real | Self::Signed, value) => {
                self.number(value)?
            }
            (Self::Flag, value) => flag(value)?.map(Into::into),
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
        let may_be_infinite = matches!(self, Self::Limit | Self::Measure | Self::Real);
        let is_real = digits.parse::<f64>().is_ok_and(|real| real.is_finite() && real >= 0.0);
        let whole = digits
            .trim_end_matches(".0")
            .parse::<i64>()
            .ok()
            .filter(|&whole| whole >= 0 || matches!(self, Self::Signed));
        match digits.as_str() {
            "" | NO_VALUE => Ok(None),
            INFINITE | UNLIMITED | "infinite" | "infinity" | "unlimited" if may_be_infinite => {
                Ok(Some(UNLIMITED.into()))
            }
            INFINITE => Err(Mismatch),
            _ if is_real && matches!(self, Self::Real) => Ok(Some(digits)),
            _ => whole.map(|whole| Some(whole.to_string())).ok_or(Mismatch),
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

fn flag(value: Value) -> Result<Option<&'static str>, Mismatch> {
    match text(value)?.trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "true" | "yes" | "on" | "1" => Ok(Some(YES)),
        "false" | "no" | "off" | "0" => Ok(Some("0")),
        _ => Err(Mismatch),
    }
}

/// `gres/gpu=2`.
fn amount(value: Value) -> Result<String, Mismatch> {
    let Value::Object(mut parts) = value else { return Err(Mismatch) };
    let [kind, name, count, _id] = ["type", "name", "count", "id"].map(|key| parts.remove(key).unwrap_or_default());
    let count = Kind::Limit.number(count)?.ok_or(Mismatch)?;
    let resource = match name.as_str().unwrap_or_default() {
        "" => text(kind)?,
        name => format!("{}/{name}", text(kind)?),
    };
    if resource.contains([',', '=']) || !parts.is_empty() { Err(Mismatch) } else { Ok(format!("{resource}={count}")) }
}
