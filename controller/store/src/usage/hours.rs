//! An amount over time, added up hour by hour.

use std::ops::Range;

const HOUR: i64 = 3600;
/// Beyond so many hours, several make one bucket.
const MAX_BUCKETS: i64 = 20_000;

/// Adding takes the same time however long the stretch is.
#[derive(Clone)]
pub struct Hours {
    start: i64,
    length: i64,
    /// For each bucket: what the changes within it add to it, and by how much they change the rate for those after it.
    buckets: Vec<(f64, f64)>,
}

impl Hours {
    pub fn over(window: &Range<i64>) -> Self {
        let start = window.start - window.start.rem_euclid(HOUR);
        let length = HOUR * (1 + (window.end - start) / HOUR / MAX_BUCKETS);
        Self::of_length(start..window.end, length)
    }

    /// With buckets of so many seconds in place of hours.
    pub fn of_length(window: Range<i64>, length: i64) -> Self {
        let count = (window.end - window.start) / length + 1;
        Self { start: window.start, length, buckets: vec![(0.0, 0.0); count as usize] }
    }

    /// For a stretch within the window.
    pub fn add(&mut self, during: &Range<i64>, rate: f64) {
        for (time, change) in [(during.start - self.start, rate), (during.end - self.start, -rate)] {
            if let Some((within, after)) = self.buckets.get_mut((time / self.length) as usize) {
                *within += change * (self.length - time % self.length) as f64;
                *after += change;
            }
        }
    }

    pub fn sums(&self) -> impl Iterator<Item = f64> {
        self.buckets.iter().scan(0.0, |rate, (within, after)| {
            let sum = *rate * self.length as f64 + within;
            *rate += after;
            Some(sum)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hour_gets_its_part_of_every_stretch() {
        let mut hours = Hours::over(&(4000..18_000));
        hours.add(&(4000..4010), 2.0);
        hours.add(&(7000..14_500), 1.0);
        hours.add(&(14_400..18_000), 3.0);
        assert_eq!(hours.sums().collect::<Vec<_>>(), [220.0, 3600.0, 3600.0, 10_900.0, 0.0]);
    }
}
