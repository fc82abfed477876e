//! The times of a `scrontab` entry: cron's five fields, or a word like `@daily`.

use std::str::FromStr;

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use muster_model::Timestamp;

use crate::{Failure, Result};

const WORDS: [(&str, &str); 10] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
    ("@elevenses", "0 11 * * *"),
    ("@fika", "0 15 * * *"),
    ("@teatime", "0 16 * * *"),
];

/// Any date falls on any day of the week within so many days, even 29 February.
const LONGEST_SEARCH: usize = 40 * 366;

struct Field {
    name: &'static str,
    first: u8,
    last: u8,
    /// For the numbers from `first` on.
    names: &'static [&'static str],
}

const MINUTE: Field = Field { name: "minute", first: 0, last: 59, names: &[] };
const HOUR: Field = Field { name: "hour", first: 0, last: 23, names: &[] };
const DAY: Field = Field { name: "day of the month", first: 1, last: 31, names: &[] };
const MONTH: Field = Field {
    name: "month",
    first: 1,
    last: 12,
    names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
/// Sunday is both 0 and 7.
const WEEKDAY: Field =
    Field { name: "day of the week", first: 0, last: 7, names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] };

/// A bit for each number of a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Numbers(u64);

impl Numbers {
    fn has(self, number: i8) -> bool {
        self.0 >> number & 1 == 1
    }

    fn iter(self) -> impl Iterator<Item = i8> + Clone {
        (0..64).filter(move |&number| self.has(number))
    }
}

impl Field {
    /// `*`, `5`, `1-5`, `*/10` or `mon-fri`, with commas.
    fn read(&self, text: &str) -> Result<Numbers> {
        let Self { name, first, last, .. } = *self;
        let wrong =
            || Failure::new(format!("{text:?} is no {name}; write {first} to {last}, a range, a list, * or */N"));
        let mut bits = 0;
        for item in text.split(',') {
            let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
            let (from, to) = match range.split_once('-') {
                _ if range == "*" => (Some(first), Some(last)),
                Some((from, to)) => (self.number(from), self.number(to)),
                None => (self.number(range), if step.is_some() { Some(last) } else { self.number(range) }),
            };
            let (from, mut to) = from.zip(to).ok_or_else(wrong)?;
            if name == WEEKDAY.name && to == 0 && from > 0 {
                to = last;
            }
            let step = step.map_or(Some(1), |step| step.parse::<u8>().ok()).filter(|&step| step > 0 && from <= to);
            bits = (from..=to).step_by(step.ok_or_else(wrong)?.into()).fold(bits, |bits, number| bits | 1 << number);
        }
        Ok(Numbers(bits))
    }

    fn number(&self, word: &str) -> Option<u8> {
        let named = (self.first..).zip(self.names).find(|(_, name)| name.eq_ignore_ascii_case(word));
        named.map(|(number, _)| number).or(word.parse().ok()).filter(|number| (self.first..=self.last).contains(number))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Times {
    minutes: Numbers,
    hours: Numbers,
    days: Numbers,
    months: Numbers,
    weekdays: Numbers,
    /// As in cron, where neither kind of day begins with `*`, either will do.
    takes_either_day: bool,
}

impl FromStr for Times {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self> {
        let fields = WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map_or(text, |(_, fields)| fields);
        let [minute, hour, day, month, weekday] = fields.split_whitespace().collect::<Vec<_>>()[..] else {
            let fix = "write minute, hour, day, month and weekday, as in `30 2 * * *`, or a word like @daily";
            return Err(Failure::new(format!("{text:?} names no times; {fix}")));
        };
        let times = Self {
            minutes: MINUTE.read(minute)?,
            hours: HOUR.read(hour)?,
            days: DAY.read(day)?,
            months: MONTH.read(month)?,
            weekdays: WEEKDAY.read(weekday)?,
            takes_either_day: !day.starts_with('*') && !weekday.starts_with('*'),
        };
        match times.dates_from(Date::constant(2000, 1, 1)).next() {
            Some(_) => Ok(times),
            None => Err(Failure::new(format!("{text:?} names a day that its months do not have"))),
        }
    }
}

impl Times {
    /// The first of them that is later than `after`.
    pub fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let after = jiff::Timestamp::from_millisecond(after.0).ok()?;
        let today = zone.to_datetime(after).date();
        // A change of the clocks can move a time past midnight, so the days on either side count too.
        let dates = self.dates_from(today.yesterday().ok()?).take(4);
        let times_of_day = self.hours.iter().flat_map(|hour| self.minutes.iter().map(move |minute| (hour, minute)));
        let local = dates.flat_map(|date| times_of_day.clone().map(move |(hour, minute)| date.at(hour, minute, 0, 0)));
        let next =
            local.flat_map(|local| self.moments_of(local, zone)).flatten().filter(|&moment| moment > after).min()?;
        Some(Timestamp(next.as_millisecond()))
    }

    fn dates_from(&self, first: Date) -> impl Iterator<Item = Date> {
        let dates = std::iter::successors(Some(first), |date| date.tomorrow().ok());
        dates.take(LONGEST_SEARCH).filter(|&date| self.has_date(date))
    }

    fn has_date(&self, date: Date) -> bool {
        let weekday = date.weekday();
        let is_weekday =
            self.weekdays.has(weekday.to_sunday_zero_offset()) || self.weekdays.has(weekday.to_monday_one_offset());
        let is_day = self.days.has(date.day());
        self.months.has(date.month()) && if self.takes_either_day { is_day || is_weekday } else { is_day && is_weekday }
    }

    /// A time that the clocks skip comes as much later as they have moved. One that they show twice counts once, unless
    /// the entry is for every hour.
    fn moments_of(&self, local: DateTime, zone: &TimeZone) -> [Option<jiff::Timestamp>; 2] {
        let moment = zone.to_ambiguous_timestamp(local);
        let is_hourly = self.hours.0.count_ones() == 24;
        let repeats = is_hourly && matches!(moment.offset(), AmbiguousOffset::Fold { .. });
        [moment.compatible().ok(), moment.later().ok().filter(|_| repeats)]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn berlin() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    fn following(text: &str, from: &str, count: usize) -> String {
        let times: Times = text.parse().unwrap();
        let from = berlin().to_timestamp(from.parse().unwrap()).unwrap();
        let all = std::iter::successors(Some(Timestamp(from.as_millisecond())), |&last| times.next(last, &berlin()));
        let shown = |time: Timestamp| {
            jiff::Timestamp::from_millisecond(time.0)
                .unwrap()
                .to_zoned(berlin())
                .strftime("%y-%m-%d %H:%M%:::z")
                .to_string()
        };
        all.skip(1).take(count).map(shown).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn fields_mean_what_they_do_in_cron() {
        assert_eq!(following("*/25 9 * * MON-fri", "2027-01-01T09:25", 2), "27-01-01 09:50+01, 27-01-04 09:00+01");
        assert_eq!(
            following("0 0 13 * fri", "2027-01-07", 3),
            "27-01-08 00:00+01, 27-01-13 00:00+01, 27-01-15 00:00+01"
        );
        assert_eq!(following("0 0 */2 * 7", "2027-01-01", 2), "27-01-03 00:00+01, 27-01-17 00:00+01");
        assert_eq!(following("0 0 * * sat-sun", "2027-01-01", 2), "27-01-02 00:00+01, 27-01-03 00:00+01");
        assert_eq!(following("1 2 29 feb *", "2096-03-01", 1), "04-02-29 02:01+01");
        assert_eq!(following("@Yearly", "2027-01-01", 1), "28-01-01 00:00+01");
    }

    #[test]
    fn each_time_comes_once_when_the_clocks_change() {
        assert_eq!(following("30 2 * * *", "2027-03-27T12:00", 2), "27-03-28 03:30+02, 27-03-29 02:30+02");
        assert_eq!(following("30 2 * * *", "2027-10-30T12:00", 2), "27-10-31 02:30+02, 27-11-01 02:30+01");
        assert_eq!(
            following("30 * * * *", "2027-03-28T01:00", 3),
            "27-03-28 01:30+01, 27-03-28 03:30+02, 27-03-28 04:30+02"
        );
        assert_eq!(
            following("30 * * * *", "2027-10-31T01:45", 3),
            "27-10-31 02:30+02, 27-10-31 02:30+01, 27-10-31 03:30+01"
        );
    }

    #[test]
    fn wrong_times_are_refused() {
        for text in
            ["61 * * * *", "* * * *", "* * 0 * *", "5-1 * * * *", "*/0 * * * *", "0 0 30 2 *", "@reboot", ", * * * *"]
        {
            assert!(text.parse::<Times>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_times_that_are_read_have_a_next(text in r"((\*|[0-9]|1[0-2]|[0-3]-[3-7])(/[0-9])? ){5}", after in 0..1i64 << 42) {
            if let Ok(times) = text.parse::<Times>() {
                prop_assert!(times.next(Timestamp(after), &berlin()).is_some_and(|next| next.0 > after && next.0 % 60_000 == 0));
            }
        }
    }
}
