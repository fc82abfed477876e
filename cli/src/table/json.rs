//! `--json` and `--yaml`: documents in the shape of Slurm's data parser v0.0.45.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;

use muster_slurm::json::{Client, Envelope, Lazy, PARSER};
use muster_slurm::{Failure, Result};
use serde::Serialize;
use serde_json::Serializer;

use super::yaml::Yaml;
use crate::output::{self, Out};
use crate::{moment, names};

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

    /// Prints `{key: items}` in Slurm's envelope. Each item is written as it is made.
    pub fn print(self, cluster: &str, key: &str, items: impl IntoIterator<Item = impl Serialize>) {
        self.print_value(cluster, key, Lazy::new(items.into_iter()));
    }

    pub fn print_value(self, cluster: &str, key: &str, value: impl Serialize) {
        let document = Document { subject: BTreeMap::from([(key, value)]), envelope: envelope(cluster) };
        let mut out = Escaping(Out::default());
        let written = match self {
            Self::Json => serde_json::to_writer_pretty(&mut out, &document),
            Self::Yaml => document.serialize(&mut Serializer::with_formatter(&mut out, Yaml::default())),
        };
        written.expect("a document's keys are texts, and `Out` does not fail");
        out.0.line("");
    }
}

#[derive(Serialize)]
struct Document<'a, T> {
    #[serde(flatten)]
    subject: BTreeMap<&'a str, T>,
    #[serde(flatten)]
    envelope: Envelope,
}

fn envelope(cluster: &str) -> Envelope {
    let user = names::user(names::own_uid()).into();
    let group = names::group(nix::unistd::getgid().as_raw()).into();
    let command = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    Envelope::new(cluster, Client { source: String::new(), user, group }, command, moment::now())
}

/// For `serde_json`, which writes only whole characters.
struct Escaping(Out);

impl io::Write for Escaping {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.text(&escaped(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush();
        Ok(())
    }
}

/// JSON that is safe on a terminal: the controls that JSON itself lets through are escaped too, as are the two
/// characters that YAML forbids.
pub fn escaped(json: &str) -> Cow<'_, str> {
    if json.is_ascii() && !json.contains('\x7f') {
        return json.into();
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c != '\n' && output::is_unsafe(c) || matches!(c, '\u{fffe}' | '\u{ffff}') {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

pub fn pretty(value: &impl Serialize) -> String {
    escaped(&serde_json::to_string_pretty(value).unwrap_or_default()).into_owned()
}
