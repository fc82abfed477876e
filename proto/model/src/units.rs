//! Memory, counts and time. Their arithmetic saturates, because their values come from users.
//!
//! In files, memory and spans are written with their units: `"192G"`, `"1h30m"`.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::ParseError;

/// MiB.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Memory(pub u64);

impl Memory {
    pub const ZERO: Self = Self(0);

    pub fn bytes(self) -> u64 {
        self.0.saturating_mul(1 << 20)
    }

    pub fn times(self, count: u32) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }
}

/// `4G`, `4gb`, `4GiB` and `1.5G`. A bare number is MiB, and parts of a MiB round up.
impl FromStr for Memory {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let wrong = || ParseError(format!("{text:?} is not an amount of memory; write it like 500M or 4G"));
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let kib: u128 = match unit.to_ascii_lowercase().as_str() {
            "k" | "kb" | "kib" => 1,
            "" | "m" | "mb" | "mib" => 1 << 10,
            "g" | "gb" | "gib" => 1 << 20,
            "t" | "tb" | "tib" => 1 << 30,
            "p" | "pb" | "pib" => 1 << 40,
            _ => return Err(wrong()),
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if number.len() > 20 {
            return Err(wrong());
        }
        let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| wrong())?;
        let mib = (digits * kib).div_ceil(10u128.pow(fraction.len() as u32) << 10);
        u64::try_from(mib).ok().filter(|&mib| mib < 1 << 44).map(Self).ok_or_else(wrong)
    }
}

/// In the largest unit that leaves a whole number: `1500M`, `2G`.
impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = [(30, 'P'), (20, 'T'), (10, 'G')].into_iter().find(|(shift, _)| self.0.trailing_zeros() >= *shift);
        match whole {
            _ if self.0 == 0 => f.write_str("0"),
            Some((shift, unit)) => write!(f, "{}{unit}", self.0 >> shift),
            None => write!(f, "{}M", self.0),
        }
    }
}

/// How many there are of a generic resource.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Count(pub u64);

impl Count {
    const SUFFIXES: [(char, u32); 5] = [('P', 50), ('T', 40), ('G', 30), ('M', 20), ('K', 10)];
    /// TOML's largest number.
    const MAX: u64 = i64::MAX as u64;

    /// Whether the word has the form of a count, however large. In `gpu:2080ti` and `gpu:2`, only `2` has.
    pub fn looks_like(word: &str) -> bool {
        let (digits, _) = Self::split(word);
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
    }

    /// The text before the suffix, and the power of two that the suffix stands for.
    fn split(word: &str) -> (&str, u32) {
        for (suffix, shift) in Self::SUFFIXES {
            if let Some(digits) = word.strip_suffix([suffix, suffix.to_ascii_lowercase()]) {
                return (digits, shift);
            }
        }
        (word, 0)
    }
}

/// `2` or `800G`. K, M, G, T and P are powers of 1024.
impl FromStr for Count {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if !Self::looks_like(text) {
            return Err(ParseError(format!("{text:?} is not a count; write it like 2 or \"800G\"")));
        }
        let (digits, shift) = Self::split(text);
        match digits.parse::<u64>() {
            Ok(number) if number <= Self::MAX >> shift => Ok(Self(number << shift)),
            _ => Err(ParseError(format!("{text} is too large a count; write less than 8192P"))),
        }
    }
}

/// With the largest suffix that leaves a whole number.
impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (suffix, shift) in Self::SUFFIXES {
            if self.0 > 0 && self.0.trailing_zeros() >= shift {
                return write!(f, "{}{suffix}", self.0 >> shift);
            }
        }
        self.0.fmt(f)
    }
}

/// As a number, unless it is a whole number of M, which is easier to read with its suffix.
impl Serialize for Count {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 > 0 && self.0.trailing_zeros() >= 20 {
            return serializer.collect_str(self);
        }
        serializer.serialize_u64(self.0)
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor("a count, like 2 or \"800G\"", std::marker::PhantomData))
    }
}

/// A length of time, in milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub u64);

impl Span {
    pub const ZERO: Self = Self(0);
    const UNITS: [(&'static str, u64); 5] =
        [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn from_mins(minutes: u64) -> Self {
        Self(minutes.saturating_mul(60_000))
    }

    pub const fn from_days(days: u64) -> Self {
        Self(days.saturating_mul(86_400_000))
    }

    pub const fn secs(self) -> u64 {
        self.0 / 1000
    }

    pub fn secs_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

/// `90s`, `10m`, `1h30m`, `2d`. The unit is required, because Slurm's bare numbers are minutes in some places
/// and seconds in others.
impl FromStr for Span {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let wrong = || {
            ParseError(format!("{text:?} is not a length of time; write it like \"90s\", \"10m\", \"1h30m\" or \"2d\""))
        };
        let lower = text.trim().to_ascii_lowercase();
        if lower == "0" {
            return Ok(Self::ZERO);
        }
        let mut rest = lower.as_str();
        let mut total = 0u64;
        loop {
            let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).ok_or_else(wrong)?);
            let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
            let unit = match unit.trim() {
                "sec" | "second" | "seconds" => "s",
                "min" | "minute" | "minutes" => "m",
                "hour" | "hours" => "h",
                "day" | "days" => "d",
                unit => unit,
            };
            let (_, size) = Self::UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(wrong)?;
            let part = number.parse::<u64>().ok().and_then(|number| number.checked_mul(*size));
            total = part.and_then(|part| part.checked_add(total)).ok_or_else(wrong)?;
            if tail.is_empty() {
                return Ok(Self(total));
            }
            rest = tail;
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let mut rest = self.0;
        for (unit, size) in Self::UNITS {
            if rest >= size {
                write!(f, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0)
    }
}

/// How long a job may run. Every finite limit sorts before `Unlimited`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TimeLimit {
    Finite(Span),
    #[default]
    Unlimited,
}

impl TimeLimit {
    /// From the wire's form, where 0 is unlimited.
    pub fn from_secs(seconds: u64) -> Self {
        if seconds == 0 { Self::Unlimited } else { Self::Finite(Span::from_secs(seconds)) }
    }

    pub fn secs_or_zero(self) -> u64 {
        self.finite().map_or(0, Span::secs)
    }

    pub fn finite(self) -> Option<Span> {
        match self {
            Self::Finite(span) => Some(span),
            Self::Unlimited => None,
        }
    }
}

impl FromStr for TimeLimit {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if ["unlimited", "infinite", "never"].iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
            return Ok(Self::Unlimited);
        }
        text.parse().map(Self::Finite)
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finite(span) => span.fmt(f),
            Self::Unlimited => f.write_str("unlimited"),
        }
    }
}

/// Milliseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const NEVER: Self = Self(i64::MAX);

    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn secs(self) -> i64 {
        self.0.div_euclid(1000)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add_unsigned(span.0))
    }
}

impl Sub<Span> for Timestamp {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub_unsigned(span.0))
    }
}

/// Zero if `earlier` is the later one.
impl Sub for Timestamp {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

macro_rules! saturating_arithmetic {
    ($($name:ident),*) => {$(
        impl Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub for $name {
            type Output = Self;

            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }
    )*};
}
saturating_arithmetic!(Memory, Span);

/// Reads text, and a bare number as the text that it would be.
struct TextVisitor<T>(&'static str, std::marker::PhantomData<T>);

impl<T: FromStr<Err = ParseError>> de::Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.replace(' ', "").parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! stored_as_text {
    ($($name:ident: $expected:literal),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(TextVisitor($expected, std::marker::PhantomData))
            }
        }
    )*};
}
stored_as_text!(
    Memory: "an amount of memory, like \"4G\"",
    Span: "a length of time, like \"10m\"",
    TimeLimit: "a length of time, like \"2d\", or \"unlimited\""
);
