//! The ruled columns of `sacct`, `sstat`, `sacctmgr`, `sshare` and `sreport`: `JobID,State%-12`.

use muster_slurm::{Failure, Result};

use super::{Cell, Field, MAX_WIDTH, fit};
use crate::output::Out;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Parsable {
    #[default]
    No,
    /// A delimiter after every field.
    Terminated,
    Separated,
}

#[derive(Debug, Clone, Default)]
pub struct Style {
    pub parsable: Parsable,
    pub no_header: bool,
    /// In place of `|`.
    pub delimiter: Option<String>,
}

pub struct Columns<R: 'static> {
    /// Each field with its width, which is negative for the left side, and 0 for no padding.
    columns: Vec<(&'static Field<R>, i32)>,
    style: Style,
}

impl<R> Columns<R> {
    /// A field may be named by its start; the first in the table wins. `ALL` is every field.
    pub fn parse(table: &'static [Field<R>], format: &str, style: &Style) -> Result<Self> {
        let mut columns = Vec::new();
        for item in format.split(',').map(|item| item.trim().trim_matches(['\'', '"'])).filter(|item| !item.is_empty())
        {
            let (name, width) = item.split_once('%').map_or((item, None), |(name, width)| (name, Some(width)));
            let wrong = || Failure::new(format!("Invalid field requested: \"{item}\""));
            let width = width.map(|width| {
                width.parse().ok().filter(|width: &i32| width.unsigned_abs() as usize <= MAX_WIDTH).ok_or_else(wrong)
            });
            let width = width.transpose()?;
            let starts = |own: &str| {
                !name.is_empty() && own.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
            };
            let named = table.iter().find(|field| field.is_called(name));
            let fields = match named.or_else(|| table.iter().find(|field| field.long_names().any(starts))) {
                _ if name.eq_ignore_ascii_case("all") => table,
                field => std::slice::from_ref(field.ok_or_else(wrong)?),
            };
            columns.extend(fields.iter().map(|field| (field, width.unwrap_or(field.width))));
        }
        Ok(Self { columns, style: style.clone() })
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> {
        self.columns.iter().map(|(field, _)| *field)
    }

    /// Moves a column to the left side and widens it, for a tree.
    pub fn align_left(&mut self, name: &str, least: i32) {
        for (_, width) in self.columns.iter_mut().filter(|(field, _)| field.is_called(name)) {
            *width = -width.abs().max(least);
        }
    }

    /// Widens the chosen columns to `least`, and so far that none of their values is cut.
    pub fn widen_to_fit(&mut self, rows: &[R], least: usize, is_chosen: impl Fn(&Field<R>) -> bool) {
        for (field, width) in self.columns.iter_mut().filter(|(field, width)| *width != 0 && is_chosen(field)) {
            let widest = rows.iter().map(|row| field.get(row).text().len()).fold(least, usize::max);
            *width = width.signum() * width.abs().max(widest as i32);
        }
    }

    pub fn header(&self, out: &mut Out) {
        if self.style.no_header {
            return;
        }
        self.line(out, None, |field, _| field.title.into());
        if self.style.parsable == Parsable::No {
            self.line(out, None, |field, width| "-".repeat(if width == 0 { field.title.len() } else { width }).into());
        }
    }

    pub fn row(&self, out: &mut Out, row: &R) {
        self.line(out, Some('+'), |field, _| field.get(row));
    }

    pub fn print(&self, rows: impl IntoIterator<Item = R>) {
        let mut out = Out::default();
        self.header(&mut out);
        for row in rows {
            self.row(&mut out, &row);
        }
    }

    fn line<'a>(&self, out: &mut Out, cut_mark: Option<char>, cell: impl Fn(&Field<R>, usize) -> Cell<'a>) {
        let mut line = String::with_capacity(128);
        for (position, &(field, signed)) in self.columns.iter().enumerate() {
            let start = line.len();
            let width = signed.unsigned_abs() as usize;
            cell(field, width).write(&mut line);
            match self.style.parsable {
                Parsable::No if width == 0 => line.push(' '),
                Parsable::No => {
                    fit(&mut line, start, width, signed > 0, cut_mark);
                    line.push(' ');
                }
                Parsable::Separated if position + 1 == self.columns.len() => {}
                _ => line.push_str(self.style.delimiter.as_deref().unwrap_or("|")),
            }
        }
        out.line(line);
    }
}
