//! Rows of JSON as CSV, in which no text is taken for a formula.

use serde_json::Value;

use crate::output::{self, Out};

/// What makes a formula of a cell that begins with it. Some spreadsheets take the wide forms too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// `columns` are keys of each of the objects in `rows`.
pub fn print(columns: &[&str], rows: impl IntoIterator<Item = Value>) {
    let mut out = Out::default();
    out.line(columns.join(","));
    for row in rows {
        out.line(columns.iter().map(|column| cell(&row[column])).collect::<Vec<_>>().join(","));
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text_cell(text),
        Value::Null => String::new(),
        number => {
            number.as_f64().filter(|_| number.is_f64()).map_or_else(|| number.to_string(), |real| format!("{real:.4}"))
        }
    }
}

/// An apostrophe goes wherever a cell could begin: a spreadsheet that splits at semicolons pays no heed to our quotes.
fn text_cell(text: &str) -> String {
    let text = output::clean(text);
    let mut safe = String::new();
    for piece in text.split_inclusive([',', ';']) {
        if piece.trim_start_matches(|c: char| c.is_whitespace() || c == '"').starts_with(FORMULA_STARTS) {
            safe.push('\'');
        }
        safe += piece;
    }
    if safe.contains([',', ';', '"', ' ']) { format!("\"{}\"", safe.replace('"', "\"\"")) } else { safe }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_begins_a_formula_wherever_the_line_is_split() {
        for (text, expected) in [
            ("lab-1", "lab-1"),
            ("=1+1", "'=1+1"),
            ("-2", "'-2"),
            ("\t@SUM(A1)", "\"' @SUM(A1)\""),
            ("a;+1,\"=2", "\"a;'+1,'\"\"=2\""),
            ("＝1", "'＝1"),
            ("a\r=1", "a?=1"),
        ] {
            assert_eq!(text_cell(text), expected);
        }
    }
}
