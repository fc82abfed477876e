//! Amounts of memory as Slurm prints them.

use std::sync::atomic::{AtomicUsize, Ordering};

use muster_slurm::{Failure, Result};

const UNITS: [&str; 6] = ["", "K", "M", "G", "T", "P"];
const AUTOMATIC: usize = usize::MAX;
const UNCONVERTED: usize = usize::MAX - 1;

/// A position in `UNITS`, or one of the two other ways.
static CHOSEN: AtomicUsize = AtomicUsize::new(AUTOMATIC);

/// `--noconvert`.
pub fn keep_units() -> Result {
    CHOSEN.store(UNCONVERTED, Ordering::Relaxed);
    Ok(())
}

/// `--units`.
pub fn choose_unit(name: &str) -> Result {
    let letter = name.get(..1).unwrap_or("?");
    let unit = UNITS.iter().position(|unit| unit.eq_ignore_ascii_case(letter));
    CHOSEN.store(
        unit.ok_or_else(|| Failure::new(format!("Invalid unit type {name}; write K, M, G, T or P")))?,
        Ordering::Relaxed,
    );
    Ok(())
}

pub fn mib(amount: u64) -> String {
    convert(amount, 2, false)
}

/// Memory in use, which is counted in whole KiB.
pub fn resident(bytes: u64) -> String {
    convert(bytes & !1023, 0, false)
}

/// Bytes moved, in the unit that suits their size.
pub fn traffic(bytes: u64) -> String {
    convert(bytes, 0, true)
}

fn convert(mut amount: u64, given: usize, rounding: bool) -> String {
    let unit = match CHOSEN.load(Ordering::Relaxed) {
        _ if amount == 0 => return "0".into(),
        UNCONVERTED => given,
        AUTOMATIC => {
            let mut unit = given;
            let mut rest = amount;
            while rest >= 1024 && (rounding || rest.is_multiple_of(512)) && unit + 1 < UNITS.len() {
                let exact = rest.is_multiple_of(1024);
                (unit, rest) = (unit + 1, rest / 1024);
                if !exact && !rounding {
                    break;
                }
            }
            unit
        }
        unit => unit,
    };
    if unit < given {
        amount = amount.saturating_mul(1 << (10 * (given - unit)));
    }
    let divisor = 1u64 << (10 * unit.saturating_sub(given));
    if amount.is_multiple_of(divisor) {
        format!("{}{}", amount / divisor, UNITS[unit])
    } else {
        format!("{:.2}{}", amount as f64 / divisor as f64, UNITS[unit])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_unit_is_used_only_where_it_is_exact() {
        assert_eq!(
            [0, 500, 1500, 1536, 2048, 8000, 1 << 20].map(mib),
            ["0", "500M", "1500M", "1.50G", "2G", "8000M", "1T"]
        );
        assert_eq!(resident(10_736 * 1024 + 5), "10736K");
        assert_eq!(traffic(2_726_298), "2.60M");
    }
}
