//! The formats of `squeue`, `sinfo` and `sprio`: `%.10i %j` and `JobID:.10,Name`, and their sort orders.

use std::cmp::Ordering;

use muster_slurm::option::{Opt, help, no_effect, satisfied, set, usage, version};
use muster_slurm::{Failure, Result};

use super::json::Notation;
use super::{Cell, Field, MAX_WIDTH, fit};
use crate::output::{self, Out};
use crate::{moment, rpc};

const LONG_FORM_WIDTH: usize = 20;
/// The least that a column of width `#` takes.
const LEAST_FITTED_WIDTH: usize = 9;

/// A format as it was given.
#[derive(Debug, Clone)]
pub enum Format {
    /// `--format`.
    Letters(String),
    /// `--Format`.
    Names(String),
}

struct Column<R: 'static> {
    field: &'static Field<R>,
    /// 0 is as wide as each value; `None` is as wide as the widest.
    width: Option<usize>,
    right: bool,
    suffix: String,
}

pub struct Listing<R: 'static> {
    prefix: String,
    columns: Vec<Column<R>>,
}

impl<R> Listing<R> {
    /// As in Slurm, an unknown field is reported, and the rest is printed. `kind` names the table in that report.
    pub fn parse(table: &'static [Field<R>], kind: &str, format: &Format) -> Result<Self> {
        let unknown = |name: &str| output::error(format_args!("Invalid {kind} format specification: {name}"));
        let mut listing = Self { prefix: String::new(), columns: Vec::new() };
        match format {
            Format::Letters(text) if text == "%all" => listing.add_all(table),
            Format::Names(text) if text.eq_ignore_ascii_case("all") => listing.add_all(table),
            Format::Letters(text) => {
                let mut items = text.split('%');
                listing.prefix = items.next().unwrap_or_default().into();
                for item in items.filter(|item| !item.is_empty()) {
                    let (right, width, rest) = split_letter_size(item)?;
                    let mut rest = rest.chars();
                    let letter = rest.next();
                    match table.iter().find(|field| letter.is_some() && field.letter() == letter) {
                        Some(field) => {
                            listing.columns.push(Column { field, width, right, suffix: rest.as_str().into() })
                        }
                        None => {
                            unknown(&String::from_iter(letter));
                            let text =
                                listing.columns.last_mut().map_or(&mut listing.prefix, |column| &mut column.suffix);
                            text.extend(["%", item]);
                        }
                    }
                }
            }
            Format::Names(text) => {
                for item in text.split(',').filter(|item| !item.is_empty()) {
                    let (name, (right, width, suffix)) = match item.split_once(':') {
                        Some((name, size)) => (name, split_size(size)?),
                        None => (item, (false, Some(LONG_FORM_WIDTH), "")),
                    };
                    match table.iter().find(|field| field.is_called(name.trim())) {
                        Some(field) => listing.columns.push(Column { field, width, right, suffix: suffix.into() }),
                        None => unknown(name),
                    }
                }
            }
        }
        Ok(listing)
    }

    /// Every field that has a letter: small letters first, as Slurm orders them.
    fn add_all(&mut self, table: &'static [Field<R>]) {
        let letters = ('a'..='z').chain('A'..='Z');
        let fields = letters.filter_map(|letter| table.iter().find(|field| field.letter() == Some(letter)));
        self.columns.extend(fields.map(|field| Column { field, width: Some(0), right: false, suffix: "|".into() }));
        if let Some(last) = self.columns.last_mut() {
            last.suffix.clear();
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> {
        self.columns.iter().map(|column| column.field)
    }

    pub fn print(&self, out: &mut Out, header: bool, rows: &[&R]) {
        let widest =
            |field: &Field<R>| rows.iter().map(|row| field.get(row).text().len()).fold(LEAST_FITTED_WIDTH, usize::max);
        let widths: Vec<usize> =
            self.columns.iter().map(|column| column.width.unwrap_or_else(|| widest(column.field))).collect();
        let mut line = String::new();
        for row in header.then_some(None).into_iter().chain(rows.iter().map(Some)) {
            line.clone_from(&self.prefix);
            for (column, &width) in self.columns.iter().zip(&widths) {
                let start = line.len();
                row.map_or(column.field.title.into(), |row| column.field.get(row)).write(&mut line);
                if width > 0 {
                    fit(&mut line, start, width, column.right, None);
                }
                line.push_str(&column.suffix);
            }
            out.line(&line);
        }
    }
}

/// Before a letter, a size may also be `-10`, or `#` for the widest value.
fn split_letter_size(text: &str) -> Result<(bool, Option<usize>, &str)> {
    if let Some(rest) = text.strip_prefix(".#") {
        return Ok((true, None, rest));
    }
    let text = text.strip_prefix('-').unwrap_or(text);
    match text.strip_prefix('#') {
        Some(rest) => Ok((false, None, rest)),
        None => split_size(text),
    }
}

/// Takes `10` or `.10` off the front.
fn split_size(text: &str) -> Result<(bool, Option<usize>, &str)> {
    let (right, text) = text.strip_prefix('.').map_or((false, text), |rest| (true, rest));
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &text[..text.len() - rest.len()];
    let width = if digits.is_empty() { Some(0) } else { digits.parse().ok().filter(|&width| width <= MAX_WIDTH) };
    let width =
        width.ok_or_else(|| Failure::new(format!("a column cannot be {digits} wide; the limit is {MAX_WIDTH}")))?;
    Ok((right, Some(width), rest))
}

/// Sort keys: `P,-t`, with a field's letter or name, and `-` for descending.
pub struct Order<R: 'static>(Vec<(&'static Field<R>, bool)>);

impl<R> Order<R> {
    pub fn parse(table: &'static [Field<R>], text: &str) -> Result<Self> {
        let mut keys = Vec::new();
        for item in text.split(',') {
            if let Some(field) = table.iter().find(|field| field.is_called(item.trim_start_matches(['+', '-']))) {
                keys.push((field, item.starts_with('-')));
                continue;
            }
            let mut descending = false;
            for letter in item.chars().filter(|c| !"+% ".contains(*c)) {
                if letter == '-' {
                    descending = true;
                    continue;
                }
                let field = table.iter().find(|field| field.letter() == Some(letter));
                let field = field.ok_or_else(|| Failure::new(format!("Invalid sort specification: {item}")))?;
                keys.push((field, std::mem::take(&mut descending)));
            }
        }
        Ok(Self(keys))
    }

    /// Rows that tie keep their order.
    pub fn sorted<'a>(&self, rows: &'a [R]) -> Vec<&'a R> {
        let keys: Vec<Vec<Cell<'_>>> =
            self.0.iter().map(|(field, _)| rows.iter().map(|row| field.get(row)).collect()).collect();
        let mut positions: Vec<usize> = (0..rows.len()).collect();
        positions.sort_by(|&a, &b| {
            let mut orders = keys.iter().zip(&self.0).map(|(cells, &(_, descending))| {
                if descending { cells[b].compare(&cells[a]) } else { cells[a].compare(&cells[b]) }
            });
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
        positions.into_iter().map(|position| &rows[position]).collect()
    }
}

/// The lines above the header: the time if `is_dated`, and the cluster if it was asked for by name.
pub fn heading(out: &mut Out, is_dated: bool, cluster: Option<&str>) {
    if is_dated {
        out.line(moment::banner());
    }
    if let Some(cluster) = cluster {
        out.line(format_args!("CLUSTER: {cluster}"));
    }
}

/// Runs `show` once, or with `--iterate` for ever.
pub fn repeat(interval: Option<u32>, mut show: impl FnMut() -> Result) -> Result {
    loop {
        show()?;
        let Some(seconds) = interval else { return Ok(()) };
        output::say("");
        std::thread::sleep(std::time::Duration::from_secs(seconds.into()));
    }
}

/// The value of `--iterate`.
fn interval(text: &str) -> Result<u32> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0);
    seconds.ok_or_else(|| Failure::new(format!("--iterate={text} is not a number of seconds")))
}

/// What `sinfo` and `squeue` share in how they list.
#[derive(Default)]
pub struct Style {
    /// Seconds between listings.
    pub interval: Option<u32>,
    pub notation: Option<Notation>,
    /// `--clusters` was given.
    pub names_cluster: bool,
}

impl Style {
    pub const fn options<T: AsMut<Self>>() -> [Opt<T>; 4] {
        [
            Opt::works("-i, --iterate=SECONDS", "list again and again", |o: &mut T, v| {
                set(&mut o.as_mut().interval, interval(v)?)
            }),
            Opt::works("--json[=PARSER]", "print JSON", |o: &mut T, v| {
                set(&mut o.as_mut().notation, Notation::JSON.with_parser(v)?)
            }),
            Opt::works("--yaml[=PARSER]", "print YAML", |o: &mut T, v| {
                set(&mut o.as_mut().notation, Notation::YAML.with_parser(v)?)
            }),
            Opt::works("-M, --clusters=NAME", "must be this cluster, or all", |o: &mut T, v| {
                o.as_mut().names_cluster = true;
                rpc::require_own_cluster(v)
            })
            .env("SLURM_CLUSTERS"),
        ]
    }
}

/// The options with which the table of each listing command ends. `-h` is not help there.
pub const fn last_options<T>() -> [Opt<T>; 4] {
    [no_effect("-v, --verbose", "there is nothing more to say"), help("--help"), usage(), version()]
}

/// The options about other clusters. The arguments are the variables that set them.
pub const fn federation_options<T>(
    local: &'static str,
    federation: &'static str,
    sibling: &'static str,
) -> [Opt<T>; 3] {
    [
        satisfied("--local", "only this cluster is ever listed").env(local),
        no_effect("--federation", "there is one cluster").env(federation),
        no_effect("--sibling", "there is one cluster").env(sibling),
    ]
}
