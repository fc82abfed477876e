//! `--json` and `--yaml`: documents in the shape of Slurm's data parser v0.0.45.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::shared::failure::{Failure, Result};
use crate::shared::{moment, names, output};

const PARSER: &str = "v0.0.45";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    Json,
    Yaml,
}

impl Notation {
    /// Checks the option's value, which may name a parser.
    pub fn with_parser(self, parser: &str) -> Result<Self> {
        let version = parser.trim_start_matches("data_parser/");
        match version {
            "list" => {
                output::say(PARSER);
                return Err(Failure::silent(0));
            }
            "" | "latest" | PARSER => {}
            _ if version.starts_with("v0.0.") => {
                output::warn(format_args!("{parser} has no effect: the output follows {PARSER}"))
            }
            _ => return Err(Failure::new(format!("there is no data parser {parser}; the only one is {PARSER}"))),
        }
        Ok(self)
    }

    /// Prints `{key: items}` in Slurm's envelope. Each item is written as it is made, so a long list takes little memory.
    pub fn print(self, cluster: &str, key: &str, items: impl IntoIterator<Item = Value>) {
        let rest = envelope(cluster);
        let mut out = output::Out::default();
        let mut items = items.into_iter().peekable();
        if self == Self::Yaml {
            out.line(format_args!("---\n{key}:{}", if items.peek().is_none() { " []" } else { "" }));
            items.for_each(|item| out.line(yaml(&json!([item]), "").trim_start()));
            return out.line(yaml(&rest, "").trim_start());
        }
        out.line(format_args!("{{\n  \"{key}\": ["));
        while let Some(item) = items.next() {
            let comma = if items.peek().is_some() { "," } else { "" };
            out.line(format_args!("    {}{comma}", pretty(&item).replace('\n', "\n    ")));
        }
        out.line(format_args!("  ],{}", pretty(&rest).trim_start_matches('{')));
    }

    pub fn print_value(self, cluster: &str, key: &str, value: Value) {
        let mut document = envelope(cluster);
        document[key] = value;
        output::say(if self == Self::Json { pretty(&document) } else { format!("---{}", yaml(&document, "")) });
    }
}

fn envelope(cluster: &str) -> Value {
    let uid = names::own_uid();
    json!({
        "meta": {
            "plugin": {"type": "", "name": "", "data_parser": format!("data_parser/{PARSER}"), "accounting_storage": ""},
            "client": {"source": "", "user": names::user(uid), "group": names::group(nix::unistd::getgid().as_raw())},
            "command": std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect::<Vec<_>>(),
            "slurm": {"version": {"major": "26", "minor": "05", "micro": "0"}, "release": "26.05.0", "cluster": cluster},
        },
        "last_update": set(moment::now()),
    "errors": [],
        "warnings": [],
    })
}

/// JSON that is safe on a terminal: the controls that JSON itself lets through are escaped too.
pub fn escaped(json: String) -> String {
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c != '\n' && output::is_unsafe(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

pub fn pretty(value: &Value) -> String {
    escaped(serde_json::to_string_pretty(value).unwrap_or_default())
}

/// What follows a key's colon. Scalars are written as JSON, which YAML reads.
fn yaml(value: &Value, indent: &str) -> String {
    let deeper = format!("{indent}  ");
    match value {
        Value::Object(map) if !map.is_empty() => {
            map.iter().map(|(key, value)| format!("\n{indent}{key}:{}", yaml(value, &deeper))).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|item| format!("\n{indent}- {}", yaml(item, &deeper).trim_start())).collect()
        }
        scalar => format!(" {}", escaped(scalar.to_string())),
    }
}

/// Slurm's number that may be unset.
pub fn number<N: Into<Value> + Default>(value: Option<N>) -> Value {
    json!({"set": value.is_some(), "infinite": false, "number": value.unwrap_or_default().into()})
}

pub fn set<N: Into<Value> + Default>(value: N) -> Value {
    number(Some(value))
}

pub fn infinite() -> Value {
    json!({"set": false, "infinite": true, "number": 0})
}

/// From seconds, where 0 is unlimited.
pub fn minutes(seconds: u64) -> Value {
    if seconds == 0 { infinite() } else { set(seconds.div_ceil(60)) }
}

/// An object from pairs, for lists of keys too long for `json!`.
#[macro_export]
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        serde_json::Value::Object([$(($key.to_owned(), serde_json::json!($value))),*].into_iter().collect())
    };
}
