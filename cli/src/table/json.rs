//! `--json` and `--yaml`: documents in the shape of Slurm's data parser.

use std::borrow::Cow;
use std::fmt::Write;
use std::io;

use muster_frontend::json::Version;
use muster_frontend::json::documents::{Client, Document, Meta};
use muster_slurm::{Failure, Result};
use serde::Serialize;
use serde_json::Serializer;

use super::yaml::Yaml;
use crate::names;
use crate::output::{self, Out};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Notation {
    is_yaml: bool,
    pub version: Version,
}

impl Notation {
    pub const JSON: Self = Self { is_yaml: false, version: Version::LATEST };
    pub const YAML: Self = Self { is_yaml: true, ..Self::JSON };

    /// Checks the option's value, which may name a parser.
    pub fn with_parser(self, parser: &str) -> Result<Self> {
        let all = Version::ALL.map(|version| version.to_string());
        let name = parser.trim_start_matches("data_parser/");
        match (name, Version::named(name)) {
            (_, Some(version)) => return Ok(Self { version, ..self }),
            ("list", _) => {
                output::say(all.join("\n"));
                return Err(Failure::silent(0));
            }
            ("" | "latest", _) => {}
            _ if name.starts_with("v0.0.") => {
                output::warn(format_args!("{parser} has no effect: the output follows {}", self.version))
            }
            _ => return Err(Failure::new(format!("there is no data parser {parser}; there are {}", all.join(", ")))),
        }
        Ok(self)
    }

    /// In Slurm's envelope. Each item of a list is written as it is made.
    pub fn print(self, cluster: &str, subject: impl Serialize) {
        let user = names::user(names::own_uid()).into();
        let group = names::group(nix::unistd::getgid().as_raw()).into();
        let mut meta = Meta::new(self.version, cluster, Client { source: String::new(), user, group });
        meta.command = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        let document = Document { subject, meta, errors: Vec::new(), warnings: Vec::new() };
        let mut out = Escaping(Out::default());
        let written = if self.is_yaml {
            document.serialize(&mut Serializer::with_formatter(&mut out, Yaml::default()))
        } else {
            serde_json::to_writer_pretty(&mut out, &document)
        };
        written.expect("a document's keys are texts, and `Out` does not fail");
        out.0.line("");
    }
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
