//! Tables of fields, and the three ways in which commands print them.

pub mod columns;
pub mod json;
pub mod listing;
mod yaml;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::Write;

use muster_model::{clock, hostlist};
use muster_slurm::keys::Key;

use crate::moment;
use crate::output::{self, Out};

/// A field's value, which knows both how it is written and how it sorts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cell<'a> {
    Text(Cow<'a, str>),
    Number(i64),
    /// `N/A` for 0.
    Time(i64),
    /// Seconds, in the short form.
    Span(u64),
    /// A part of `u32::MAX`, written as a decimal.
    Fraction(u32),
    /// Text that sorts by a number.
    Ranked(i64, Cow<'a, str>),
}

impl<'a> Cell<'a> {
    pub const EMPTY: Self = Self::Text(Cow::Borrowed(""));

    pub fn ranked(rank: impl TryInto<i64>, text: impl Into<Cow<'a, str>>) -> Self {
        Self::Ranked(rank.try_into().unwrap_or(i64::MAX), text.into())
    }

    /// The text, or `absent` if there is none.
    pub fn or(text: &'a Option<String>, absent: &'a str) -> Self {
        text.as_deref().filter(|text| !text.is_empty()).unwrap_or(absent).into()
    }

    pub fn write(&self, line: &mut String) {
        match self {
            Self::Text(text) | Self::Ranked(_, text) => line.push_str(&output::clean(text)),
            Self::Number(number) => drop(write!(line, "{number}")),
            Self::Time(time) => line.push_str(&moment::show_or(*time, "N/A")),
            Self::Fraction(part) => drop(write!(line, "{:.14}", f64::from(*part) / f64::from(u32::MAX))),
            Self::Span(0) => line.push_str("0:00"),
            Self::Span(seconds) => line.push_str(&clock::short(*seconds)),
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        self.write(&mut text);
        text
    }

    /// Numbers come before text.
    fn compare(&self, other: &Self) -> Ordering {
        let rank = |cell: &Self| match *cell {
            Self::Text(_) | Self::Time(0) => i64::MAX,
            Self::Number(rank) | Self::Time(rank) | Self::Ranked(rank, _) => rank,
            Self::Span(seconds) => seconds as i64,
            Self::Fraction(part) => part.into(),
        };
        match (self, other) {
            (Self::Text(a), Self::Text(b)) if a == b => Ordering::Equal,
            (Self::Text(a), Self::Text(b)) => hostlist::natural_cmp(a, b),
            (Self::Text(_), _) => Ordering::Greater,
            (_, Self::Text(_)) => Ordering::Less,
            _ => rank(self).cmp(&rank(other)),
        }
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a String> for Cell<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Cell<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<'a, T: Into<Self>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::EMPTY, Into::into)
    }
}

macro_rules! number_cells {
    ($($number:ty),*) => {$(
        impl From<$number> for Cell<'_> {
            fn from(number: $number) -> Self {
                Self::Number(i128::from(number).min(i64::MAX.into()) as i64)
            }
        }
    )*};
}
number_cells!(bool, i32, u32, i64, u64);

pub type Getter<R> = for<'a> fn(&'a R) -> Cell<'a>;

enum Value<R> {
    Computed(Getter<R>),
    /// Muster has no such thing.
    Fixed(&'static str),
}

/// A row of a command's table of fields, from which its output, help and documentation all come.
pub struct Field<R> {
    /// The field's names, with spaces between; `%x` is its letter in a format string.
    pub names: &'static str,
    pub title: &'static str,
    /// The width in ruled columns; negative for the left side.
    width: i32,
    value: Value<R>,
}

impl<R> Field<R> {
    pub const fn new(names: &'static str, title: &'static str, get: Getter<R>) -> Self {
        Self { names, title, width: 10, value: Value::Computed(get) }
    }

    pub const fn fixed(names: &'static str, title: &'static str, text: &'static str) -> Self {
        Self { names, title, width: 10, value: Value::Fixed(text) }
    }

    /// A ruled column whose title is its name.
    pub const fn column(name: &'static str, width: i32, get: Getter<R>) -> Self {
        Self::new(name, name, get).wide(width)
    }

    /// A ruled column that is always empty.
    pub const fn blank(name: &'static str, width: i32) -> Self {
        Self::fixed(name, name, "").wide(width)
    }

    pub const fn wide(mut self, width: i32) -> Self {
        self.width = width;
        self
    }

    pub fn get<'a>(&self, row: &'a R) -> Cell<'a> {
        match self.value {
            Value::Computed(get) => get(row),
            Value::Fixed(text) => text.into(),
        }
    }

    pub fn long_names(&self) -> impl Iterator<Item = &'static str> + use<R> {
        self.names.split(' ').filter(|name| !name.starts_with('%'))
    }

    pub fn name(&self) -> &'static str {
        self.long_names().next().unwrap_or(self.names)
    }

    pub fn letter(&self) -> Option<char> {
        self.names.strip_prefix('%')?.chars().next()
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.long_names().any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// A table of fields, apart from the type of its rows.
pub struct FieldList {
    pub title: &'static str,
    /// Each field's names, and its value if that never changes.
    pub fields: Vec<(&'static str, Option<&'static str>)>,
}

impl FieldList {
    pub fn of_keys<T>(title: &'static str, keys: &[Key<T>]) -> Self {
        Self { title, fields: keys.iter().map(|key| (key.names, None)).collect() }
    }

    pub fn of<R>(title: &'static str, table: &[Field<R>]) -> Self {
        let fields = table.iter().map(|field| match field.value {
            Value::Computed(_) => (field.names, None),
            Value::Fixed(text) => (field.names, Some(text)),
        });
        Self { title, fields: fields.collect() }
    }

    /// The list of fields in `--help`.
    pub fn summary(&self) -> String {
        let known = self.fields.iter().filter(|(_, fixed)| fixed.is_none());
        format!("{}:\n{}\n\n", self.title, crate::syntax::help::wrap(known.map(|(names, _)| names.replace(' ', "|"))))
    }

    /// Answers `--helpformat`.
    pub fn print_names(&self) {
        let names = self.fields.iter().filter_map(|(names, _)| names.split(' ').find(|name| !name.starts_with('%')));
        let mut names: Vec<_> = names.collect();
        names.sort_by_key(|name| name.to_lowercase());
        let mut out = output::Out::default();
        for line in names.chunks(4) {
            out.line(line.iter().map(|name| format!("{name:<19} ")).collect::<String>());
        }
    }
}

/// Wider columns than this are refused, since each is padded in memory.
const MAX_WIDTH: usize = 65_536;

/// Pads or cuts what was written to `line` from `start` on. `mark` replaces the last character of what is cut.
fn fit(line: &mut String, start: usize, width: usize, right: bool, mark: Option<char>) {
    let length = line[start..].chars().count();
    if length > width {
        let kept = width - usize::from(mark.is_some()).min(width);
        line.truncate(start + line[start..].chars().take(kept).map(char::len_utf8).sum::<usize>());
        line.extend(mark);
        return;
    }
    const SPACES: &str = "                                ";
    let mut missing = width - length;
    while missing > 0 {
        let spaces = &SPACES[..missing.min(SPACES.len())];
        line.insert_str(if right { start } else { line.len() }, spaces);
        missing -= spaces.len();
    }
}

/// Prints rows under their titles, each column as wide as it needs. The first `left` are text, and the rest figures.
pub fn print_table(out: &mut Out, titles: Vec<String>, rows: Vec<Vec<String>>, left: usize) {
    let rows: Vec<Vec<String>> = std::iter::once(titles)
        .chain(rows)
        .map(|row| row.iter().map(|cell| output::clean(cell).into()).collect())
        .collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    for row in &rows {
        let cells = row.iter().zip(&widths).enumerate();
        let cells = cells.map(
            |(column, (cell, &width))| if column < left { format!("{cell:width$}") } else { format!("{cell:>width$}") },
        );
        out.line(cells.collect::<Vec<_>>().join("  ").trim_end());
    }
}
