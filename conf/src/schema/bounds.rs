//! What a rule asks of an amount: `0`, `">4h"` or `">=2, <8"`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use muster_model::ParseError;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Each with the results of a comparison that it allows. A sign comes before those that it begins with.
const SIGNS: [(&str, &[Ordering]); 6] = [
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
    ("=", &[Ordering::Equal]),
    ("", &[Ordering::Equal]),
];

#[derive(Debug, Clone, PartialEq)]
pub struct Bounds<T>(Vec<Bound<T>>);

#[derive(Debug, Clone, PartialEq)]
struct Bound<T> {
    sign: &'static str,
    allowed: &'static [Ordering],
    amount: T,
}

impl<T: Ord> Bound<T> {
    fn contradicts(&self, upper: &Self) -> bool {
        match self.amount.cmp(&upper.amount) {
            Ordering::Less => !self.allowed.contains(&Ordering::Greater) && !upper.allowed.contains(&Ordering::Less),
            Ordering::Equal => !self.allowed.iter().any(|side| upper.allowed.contains(side)),
            Ordering::Greater => false,
        }
    }
}

impl<T: Ord> Bounds<T> {
    pub fn contain(&self, amount: T) -> bool {
        self.0.iter().all(|bound| bound.allowed.contains(&amount.cmp(&bound.amount)))
    }
}

impl<T: FromStr<Err = ParseError> + Ord> FromStr for Bounds<T> {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut bounds = Vec::new();
        for item in text.replace(' ', "").split(',') {
            let signed = SIGNS.iter().find_map(|&(sign, allowed)| Some((sign, allowed, item.strip_prefix(sign)?)));
            let (sign, allowed, amount) = signed.unwrap_or(("", &[], item));
            let with_signs = |ParseError(cause)| ParseError(format!("{cause}, after one of > >= < <= or alone"));
            bounds.push(Bound { sign, allowed, amount: amount.parse().map_err(with_signs)? });
        }
        if bounds.iter().any(|lower| bounds.iter().any(|upper| lower.contradicts(upper))) {
            return Err(ParseError(format!("nothing is {text:?}, since all must hold; write a rule for each")));
        }
        Ok(Self(bounds))
    }
}

impl<T: fmt::Display> Serialize for Bounds<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let items: Vec<String> = self.0.iter().map(|bound| format!("{}{}", bound.sign, bound.amount)).collect();
        serializer.serialize_str(&items.join(", "))
    }
}

impl<'de, T: FromStr<Err = ParseError> + Ord> Deserialize<'de> for Bounds<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text.parse().map_err(D::Error::custom),
            other => other.to_string().parse().map_err(D::Error::custom),
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Count;

    use super::*;

    #[test]
    fn each_sign_allows_what_it_says() {
        let allowed = |text: &str| -> Vec<u64> {
            let bounds: Bounds<Count> = text.parse().unwrap();
            (0..5).filter(|&count| bounds.contain(Count(count))).collect()
        };
        assert_eq!(allowed("2"), [2]);
        assert_eq!(allowed("=2"), [2]);
        assert_eq!(allowed("> 2"), [3, 4]);
        assert_eq!(allowed("<=1"), [0, 1]);
        assert_eq!(allowed(">=1, <3"), [1, 2]);
        for wrong in ["", ">", "=>2", "1-3", "2,", "1,2", ">8, <2", ">2, <=2"] {
            assert!(wrong.parse::<Bounds<Count>>().is_err(), "{wrong}");
        }
    }
}
