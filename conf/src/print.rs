//! A `Config` as text, with only the keys that differ from their defaults.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Serialize;
use toml::{Table, Value};

use crate::{Config, Group, Partition, Rest, Share, Web};

/// Comments by dotted key or table name; the empty name heads the file.
/// A key with a comment is written even if it has its default value.
pub type Comments = HashMap<String, String>;

pub fn to_toml(config: &Config) -> String {
    to_commented_toml(config, &Comments::new())
}

pub fn to_commented_toml(config: &Config, comments: &Comments) -> String {
    let comment = |path: &str| -> String {
        comments.get(path).iter().flat_map(|text| text.lines()).map(|line| format!("# {line}\n")).collect()
    };
    let mut text = comment("");
    for section in sections(config) {
        let mut body = String::new();
        for (key, value) in &section.keys {
            let path = section.path_of(key);
            if section.defaults.get(key) != Some(value) || comments.contains_key(&path) {
                let value = match (value, section.defaults.get(key)) {
                    (Value::Table(inner), Some(Value::Table(defaults))) => {
                        let changed = inner.iter().filter(|(key, value)| defaults.get(*key) != Some(value));
                        Value::Table(changed.map(|(key, value)| (key.clone(), value.clone())).collect())
                    }
                    _ => value.clone(),
                };
                body += &format!("{}{} = {}\n", comment(&path), spelled(key), without_empty_lists(value));
            }
        }
        if !section.header.is_empty() && (section.named || !body.is_empty()) {
            text += &format!("\n{}[{}]\n", comment(&section.path), section.header);
        }
        text += &body;
    }
    text
}

/// What differs between two configurations, a line for each key.
pub fn changes(old: &Config, new: &Config) -> Vec<String> {
    let by_path = |config| -> IndexMap<String, Section> {
        sections(config).into_iter().map(|section| (section.path.clone(), section)).collect()
    };
    let old = by_path(old);
    let new = by_path(new);
    let mut lines: Vec<_> =
        old.keys().filter(|path| !new.contains_key(*path)).map(|path| format!("- [{path}]")).collect();
    for (path, section) in &new {
        let before = old.get(path).map_or(&section.defaults, |before| &before.keys);
        if !old.contains_key(path) {
            lines.push(format!("+ [{path}]"));
        }
        for key in section.keys.keys().chain(before.keys().filter(|key| !section.keys.contains_key(*key))) {
            let path = section.path_of(key);
            match (before.get(key), section.keys.get(key)) {
                (Some(was), Some(is)) if was != is => lines.push(format!("~ {path} = {is} (was {was})")),
                (Some(was), None) => lines.push(format!("- {path} (was {was})")),
                (None, Some(is)) => lines.push(format!("+ {path} = {is}")),
                _ => {}
            }
        }
    }
    lines
}

/// The top of the file, or one `[table]`.
struct Section {
    path: String,
    /// The path as TOML spells it.
    header: String,
    /// Its mere presence means something.
    named: bool,
    keys: Table,
    defaults: Table,
}

impl Section {
    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }
}

fn sections(config: &Config) -> Vec<Section> {
    let defaults = table(&Config::default());
    let (tables, keys): (Table, Table) = table(config).into_iter().partition(|(_, value)| value.is_table());
    let mut sections =
        vec![Section { path: String::new(), header: String::new(), named: false, keys, defaults: defaults.clone() }];
    for (name, value) in tables {
        let Value::Table(mut keys) = value else { continue };
        let member_defaults = match name.as_str() {
            "groups" => table(&Group::default()),
            "partitions" => table(&Partition::default()),
            "shares" => table(&Share::default()),
            "licenses" => Table::from_iter([("used_up".into(), Value::Boolean(false))]),
            "templates" | "rules" => Table::new(),
            _ => {
                let own = defaults.get(&name).and_then(Value::as_table).cloned();
                let named = own.is_none();
                let defaults = own
                    .unwrap_or_else(|| if name == "rest" { table(&Rest::default()) } else { table(&Web::default()) });
                let leaves = if name == "topology" { keys.remove("nodes") } else { None };
                sections.push(Section { path: name.clone(), header: name, named, keys, defaults });
                if let Some(Value::Table(keys)) = leaves {
                    let path = String::from("topology.nodes");
                    sections.push(Section { header: path.clone(), path, named: false, keys, defaults: Table::new() });
                }
                continue;
            }
        };
        for (member, value) in keys {
            let Value::Table(keys) = value else { continue };
            let path = format!("{name}.{member}");
            let header = format!("{name}.{}", spelled(&member));
            sections.push(Section { path, header, named: true, keys, defaults: member_defaults.clone() });
        }
    }
    sections
}

/// In quotes, where TOML needs them.
fn spelled(key: &str) -> String {
    let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_bare { key.into() } else { Value::from(key).to_string() }
}

/// Goes through text, because only the parser makes TOML's dates.
pub(crate) fn table(value: &impl Serialize) -> Table {
    toml::to_string(value).ok().and_then(|text| text.parse().ok()).unwrap_or_default()
}

fn without_empty_lists(value: Value) -> Value {
    match value {
        Value::Array(items) => Value::Array(items.into_iter().map(without_empty_lists).collect()),
        Value::Table(mut table) => {
            table.retain(|_, value| value.as_array().is_none_or(|items| !items.is_empty()));
            Value::Table(table)
        }
        other => other,
    }
}
