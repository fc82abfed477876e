//! YAML in block style, written as it is serialised. Scalars are as in JSON, which YAML reads.

use std::io::{Result, Write};

use serde_json::ser::{CompactFormatter, Formatter};

/// For documents whose keys need no quotes.
#[derive(Default)]
pub struct Yaml {
    /// How many lists and objects are open.
    depth: usize,
    /// The line so far ends in a key's colon, or in an item's dash.
    mark: Option<Mark>,
    /// The list or object that was opened last has no entry yet.
    is_empty: bool,
    is_in_key: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Colon,
    Dash,
}

impl Yaml {
    fn open(&mut self, out: &mut (impl Write + ?Sized)) -> Result<()> {
        self.depth += 1;
        self.is_empty = true;
        if self.depth == 1 { out.write_all(b"---") } else { Ok(()) }
    }

    fn close(&mut self, out: &mut (impl Write + ?Sized), if_empty: &[u8]) -> Result<()> {
        self.depth -= 1;
        if std::mem::take(&mut self.is_empty) {
            self.begin_scalar(out)?;
            out.write_all(if_empty)?;
        }
        Ok(())
    }

    /// Before a key or a dash.
    fn begin_entry(&mut self, out: &mut (impl Write + ?Sized)) -> Result<()> {
        self.is_empty = false;
        if self.mark.take() == Some(Mark::Dash) {
            out.write_all(b" ")
        } else {
            write!(out, "\n{:1$}", "", 2 * (self.depth - 1))
        }
    }

    fn begin_scalar(&mut self, out: &mut (impl Write + ?Sized)) -> Result<()> {
        if self.mark.take().is_some() { out.write_all(b" ") } else { Ok(()) }
    }

    fn quote(&self, out: &mut (impl Write + ?Sized)) -> Result<()> {
        if self.is_in_key { Ok(()) } else { out.write_all(b"\"") }
    }
}

macro_rules! scalars {
    ($($method:ident($($value:ident: $type:ty)?),)*) => {$(
        fn $method<W: Write + ?Sized>(&mut self, out: &mut W $(, $value: $type)?) -> Result<()> {
            self.begin_scalar(out)?;
            CompactFormatter.$method(out $(, $value)?)
        }
    )*};
}

impl Formatter for Yaml {
    scalars! {
        write_null(), write_bool(value: bool), write_f32(value: f32), write_f64(value: f64),
        write_i8(value: i8), write_i16(value: i16), write_i32(value: i32), write_i64(value: i64), write_i128(value: i128),
        write_u8(value: u8), write_u16(value: u16), write_u32(value: u32), write_u64(value: u64), write_u128(value: u128),
    }

    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.open(out)
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, _is_first: bool) -> Result<()> {
        self.begin_entry(out)?;
        self.mark = Some(Mark::Dash);
        out.write_all(b"-")
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.close(out, b"[]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.open(out)
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, _is_first: bool) -> Result<()> {
        self.is_in_key = true;
        self.begin_entry(out)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.is_in_key = false;
        self.mark = Some(Mark::Colon);
        out.write_all(b":")
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.close(out, b"{}")
    }

    fn begin_string<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.begin_scalar(out)?;
        self.quote(out)
    }

    fn end_string<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.quote(out)
    }
}

#[cfg(test)]
mod tests {
    use serde::Serialize;

    #[test]
    fn lists_and_objects_nest() {
        let value = serde_json::json!({"a": [{"b": [], "c": {"d": "x: y"}}, [1, 2.5], {}], "e": null, "f": {}});
        let mut text = Vec::new();
        value.serialize(&mut serde_json::Serializer::with_formatter(&mut text, super::Yaml::default())).unwrap();
        let expected = "---\na:\n  - b: []\n    c:\n      d: \"x: y\"\n  - - 1\n    - 2.5\n  - {}\ne: null\nf: {}";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }
}
