//! Host list expressions: `n[01-04,7],login`.

use std::cmp::Ordering;
use std::fmt::Write;

use crate::ParseError;
use crate::limits::MAX_HOSTS;

/// The longest name that DNS allows.
const MAX_NAME_BYTES: usize = 255;
/// More digits than this do not fit a `u64`.
const MAX_DIGITS: usize = 18;

/// `first-last`, with each number padded with zeros to `width`.
#[derive(Debug, Clone, Copy)]
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

/// Literal text, and the bracket that follows it, if one does.
struct Piece<'a> {
    text: &'a str,
    ranges: Vec<Range>,
}

/// The names in a list, in the order written, repeats included. Commas or white space separate its items.
pub fn expand(list: &str) -> Result<Vec<String>, ParseError> {
    expand_at_most(list, MAX_HOSTS)
}

/// A longer list is refused before its names are made.
pub fn expand_at_most(list: &str, most: usize) -> Result<Vec<String>, ParseError> {
    let wrong = |cause: &str| {
        let shown: String = list.chars().take(80).collect();
        ParseError(format!("{shown:?} is not a host list: {cause}"))
    };
    let mut items = Vec::new();
    let mut total = 0u64;
    for item in split_items(list) {
        let pieces = parse_item(item).map_err(wrong)?;
        total = total.saturating_add(pieces.iter().map(Piece::count).fold(1, u64::saturating_mul));
        if total > most as u64 {
            return Err(wrong(&format!("it names more than {most} hosts")));
        }
        if pieces.iter().map(Piece::longest).sum::<usize>() > MAX_NAME_BYTES {
            return Err(wrong(&format!("a name is longer than {MAX_NAME_BYTES} characters")));
        }
        items.push(pieces);
    }
    let mut names = Vec::with_capacity(total as usize);
    for pieces in &items {
        write_names(&mut String::new(), pieces, &mut names);
    }
    Ok(names)
}

fn split_items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && (c == ',' || c.is_whitespace())
    })
    .filter(|item| !item.is_empty())
}

fn parse_item(mut rest: &str) -> Result<Vec<Piece<'_>>, &'static str> {
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        let (text, ranges, tail) = match rest.split_once('[') {
            Some((text, tail)) => {
                let (inside, tail) = tail.split_once(']').ok_or("a [ is not closed")?;
                (text, inside.split(',').map(parse_range).collect::<Result<_, _>>()?, tail)
            }
            None => (rest, Vec::new(), ""),
        };
        if text.contains(']') {
            return Err("a ] has no [ before it");
        }
        pieces.push(Piece { text, ranges });
        rest = tail;
    }
    Ok(pieces)
}

fn parse_range(text: &str) -> Result<Range, &'static str> {
    let number = |digits: &str| {
        let plain = digits.len() <= MAX_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse().ok().filter(|_| plain).ok_or("brackets hold numbers and ranges, like n[1-4,7]")
    };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = Range { first: number(first.trim())?, last: number(last.trim())?, width: first.trim().len() };
    if range.first > range.last { Err("a range runs backwards") } else { Ok(range) }
}

impl Piece<'_> {
    fn count(&self) -> u64 {
        self.ranges.iter().map(|range| range.last - range.first + 1).fold(0, u64::saturating_add).max(1)
    }

    fn longest(&self) -> usize {
        self.text.len() + self.ranges.iter().map(|range| range.width.max(digit_count(range.last))).max().unwrap_or(0)
    }
}

fn digit_count(number: u64) -> usize {
    number.checked_ilog10().map_or(1, |log| log as usize + 1)
}

fn write_names(name: &mut String, pieces: &[Piece<'_>], names: &mut Vec<String>) {
    let Some((piece, rest)) = pieces.split_first() else { return names.push(name.clone()) };
    name.push_str(piece.text);
    if piece.ranges.is_empty() {
        return write_names(name, rest, names);
    }
    let stem = name.len();
    for &Range { first, last, width } in &piece.ranges {
        for number in first..=last {
            name.truncate(stem);
            let _ = write!(name, "{number:0width$}");
            write_names(name, rest, names);
        }
    }
}

/// A name's stem, and the number that ends it.
fn split_number(name: &str) -> (&str, Option<Range>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &name[stem.len()..];
    match digits.parse() {
        Ok(number) if digits.len() <= MAX_DIGITS => {
            (stem, Some(Range { first: number, last: number, width: digits.len() }))
        }
        _ => (name, None),
    }
}

/// The shortest list that keeps the order: `n3,n1,n2` gives `n[3,1-2]`.
pub fn compress(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut list = String::new();
    let mut open_stem = String::new();
    let mut ranges: Vec<Range> = Vec::new();
    for name in names {
        let (stem, number) = split_number(name.as_ref());
        if number.is_none() || stem != open_stem {
            write_item(&mut list, &open_stem, &mut ranges);
            stem.clone_into(&mut open_stem);
        }
        match (number, ranges.last_mut()) {
            (None, _) => start_item(&mut list, stem),
            (Some(next), Some(open))
                if next.first == open.last + 1 && next.width == open.width.max(digit_count(next.first)) =>
            {
                open.last = next.first;
            }
            (Some(next), _) => ranges.push(next),
        }
    }
    write_item(&mut list, &open_stem, &mut ranges);
    list
}

/// As [`compress`], in natural order and without repeats.
pub fn compress_sorted(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort_by(|a, b| natural_cmp(a.as_ref(), b.as_ref()));
    names.dedup_by(|a, b| a.as_ref() == b.as_ref());
    compress(names)
}

fn start_item(list: &mut String, stem: &str) {
    if !list.is_empty() {
        list.push(',');
    }
    list.push_str(stem);
}

fn write_item(list: &mut String, stem: &str, ranges: &mut Vec<Range>) {
    let bracketed = match ranges[..] {
        [] => return,
        [only] => only.first != only.last,
        _ => true,
    };
    start_item(list, stem);
    for (position, Range { first, last, width }) in ranges.drain(..).enumerate() {
        if bracketed {
            list.push(if position == 0 { '[' } else { ',' });
        }
        let _ = write!(list, "{first:0width$}");
        if last > first {
            let _ = write!(list, "-{last:0width$}");
        }
    }
    if bracketed {
        list.push(']');
    }
}

/// Orders runs of digits by their value: `n2` comes before `n10`. Only equal names are equal.
pub fn natural_cmp(a: &str, b: &str) -> Ordering {
    fn words(name: &str) -> impl Iterator<Item = (bool, usize, &[u8])> {
        name.as_bytes().chunk_by(|x, y| x.is_ascii_digit() == y.is_ascii_digit()).map(|word| {
            if !word[0].is_ascii_digit() {
                return (true, 0, word);
            }
            let digits = &word[word.iter().take_while(|&&digit| digit == b'0').count()..];
            (false, digits.len(), digits)
        })
    }
    words(a).cmp(words(b)).then_with(|| a.cmp(b))
}
