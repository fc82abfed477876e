//! A command's description, apart from the type that its options fill: the source of `--help` and of the manuals.

use muster_slurm::option::Effect;

use super::Syntax;

/// Launchers read the Slurm release from the front of this line.
pub const VERSION: &str = concat!("slurm 26.05.0 (muster ", env!("CARGO_PKG_VERSION"), ")");

const HELP_COLUMN: usize = 34;
const LINE_WIDTH: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Works,
    NoEffect,
    Refused,
}

pub struct Page {
    pub name: &'static str,
    pub summary: &'static str,
    pub operands: &'static str,
    pub options: Vec<Entry>,
    pub notes: String,
}

pub struct Entry {
    pub spec: &'static str,
    pub help: &'static str,
    pub support: Support,
    pub variables: Vec<String>,
}

impl<T> Syntax<T> {
    pub fn page(&self) -> Page {
        let options = self.options().map(|opt| Entry {
            spec: opt.spec,
            help: opt.help,
            support: match opt.effect {
                Effect::None => Support::NoEffect,
                Effect::Refused => Support::Refused,
                _ => Support::Works,
            },
            variables: self.variables_of(opt).collect(),
        });
        let Self { name, summary, operands, .. } = *self;
        Page { name, summary, operands, options: options.collect(), notes: (self.notes)() }
    }
}

impl Page {
    pub fn with(&self, support: Support) -> impl Iterator<Item = &Entry> {
        self.options.iter().filter(move |entry| entry.support == support)
    }

    pub fn synopsis(&self) -> String {
        format!("{} [OPTION...] {}", self.name, self.operands).trim_end().into()
    }

    pub fn usage(&self) -> String {
        let options = self.with(Support::Works).map(|entry| format!("[{}]", entry.spec.replace(", ", "|")));
        format!("Usage: {}\n{}", self.synopsis(), wrap(options))
    }

    pub fn help(&self) -> String {
        let mut text = format!("Usage: {}\n{}\n\nOptions:", self.synopsis(), self.summary);
        for Entry { spec, help, .. } in self.with(Support::Works) {
            let left = format!("{}{spec}", if spec.starts_with("--") { "      " } else { "  " });
            let gap = if left.len() + 2 > HELP_COLUMN { format!("\n{:HELP_COLUMN$}", "") } else { String::new() };
            text += &format!("\n{left:HELP_COLUMN$}{gap}{help}");
        }
        for (support, title) in [(Support::NoEffect, "Accepted, with no effect"), (Support::Refused, "Refused")] {
            let names: Vec<_> = self.with(support).map(|entry| entry.long_name().to_owned()).collect();
            if !names.is_empty() {
                text += &format!("\n\n{title}:\n{}", wrap(names));
            }
        }
        if self.notes.is_empty() { text } else { format!("{text}\n\n{}", self.notes.trim_end()) }
    }
}

impl Entry {
    /// The name, with its dashes.
    pub fn long_name(&self) -> &'static str {
        let from = &self.spec[self.spec.find("--").unwrap_or(0)..];
        from.split([',', '=', '[']).next().unwrap_or(from)
    }
}

/// Indented lines of words.
pub fn wrap(words: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < LINE_WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("  {word}")),
        }
    }
    lines.join("\n")
}
