//! A partition's `billing_weights`, which are written as Slurm's `TRESBillingWeights`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Each is 1,024 times the one before.
const SUFFIXES: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

/// `CPU=1,Mem=0.25G,GRES/gpu=8`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BillingWeights {
    /// As it was typed, which is how commands show it.
    text: String,
    /// For one of each, or for one MiB.
    pub weights: Vec<(Billed, f64)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Billed {
    Cpus,
    Memory,
    Nodes,
    Gres { name: String, kind: Option<String> },
    License(String),
}

/// How a job's weighted resources make up its billing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Billing {
    #[default]
    Sum,
    /// The largest of those that are on nodes, plus the licences.
    Max,
    /// As `Max`, with generic resources added like licences.
    MaxPlusGres,
}

impl FromStr for Billed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        match lower.split_once('/') {
            None if lower == "cpu" => Ok(Self::Cpus),
            None if lower == "mem" => Ok(Self::Memory),
            None if lower == "node" => Ok(Self::Nodes),
            Some(("gres", name)) if !name.is_empty() => Ok(match name.split_once(':') {
                Some((name, kind)) => Self::Gres { name: name.into(), kind: Some(kind.into()) },
                None => Self::Gres { name: name.into(), kind: None },
            }),
            Some(("license", name)) if !name.is_empty() => Ok(Self::License(name.into())),
            _ => Err(format!("{text:?} cannot be billed; write CPU, Mem, Node, GRES/NAME[:TYPE] or License/NAME")),
        }
    }
}

fn parse_weight(billed: &Billed, text: &str) -> Option<f64> {
    let upper = text.trim().to_ascii_uppercase();
    let (digits, per) = match SUFFIXES.iter().position(|&suffix| upper.ends_with(suffix)) {
        // Memory is counted in MiB.
        Some(at) if *billed == Billed::Memory => (&upper[..upper.len() - 1], 1024f64.powi(at as i32 - 1)),
        Some(at) => (&upper[..upper.len() - 1], 1024f64.powi(at as i32 + 1)),
        None => (&*upper, 1.0),
    };
    digits.parse::<f64>().ok().filter(|weight| weight.is_finite()).map(|weight| weight / per)
}

impl TryFrom<String> for BillingWeights {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut weights: Vec<(Billed, f64)> = Vec::new();
        for item in text.split(',') {
            let wrong = || format!("{item:?} is not a weight; write them like CPU=1,Mem=0.25G,GRES/gpu=8");
            let (name, weight) = item.split_once('=').ok_or_else(wrong)?;
            let billed: Billed = name.parse()?;
            if weights.iter().any(|(earlier, _)| *earlier == billed) {
                return Err(format!("{} has two weights; keep one", name.trim()));
            }
            let weight = parse_weight(&billed, weight).ok_or_else(wrong)?;
            weights.push((billed, weight));
        }
        Ok(Self { text: text.split_whitespace().collect(), weights })
    }
}

impl From<BillingWeights> for String {
    fn from(weights: BillingWeights) -> Self {
        weights.text
    }
}

impl fmt::Display for BillingWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<(Billed, f64)>, String> {
        BillingWeights::try_from(text.to_owned()).map(|all| all.weights)
    }

    #[test]
    fn a_suffix_says_how_much_the_weight_is_for() {
        let a100 = Billed::Gres { name: "gpu".into(), kind: Some("a100".into()) };
        assert_eq!(
            parse("cpu=1.0, Mem=.25g,GRES/gpu:A100=8,License/matlab=2K"),
            Ok(vec![
                (Billed::Cpus, 1.0),
                (Billed::Memory, 0.25 / 1024.0),
                (a100, 8.0),
                (Billed::License("matlab".into()), 2.0 / 1024.0)
            ])
        );
        assert_eq!(parse("Mem=2M"), parse("Mem=2"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("", "is not a weight"),
            ("CPU=lots", "is not a weight"),
            ("CPU=NaN", "is not a weight"),
            ("gpu=2", "cannot be billed"),
            ("CPU=1,cpu=2", "two weights"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
