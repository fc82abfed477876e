//! Slurm's number that may be unset or infinite.

objects! {
    #[derive(Clone, Copy)]
    Written<T> { set: bool, infinite: bool, number: T }
}

pub type Number<T = i64> = Written<T>;

impl Number {
    pub const UNSET: Self = Self { set: false, infinite: false, number: 0 };
    pub const INFINITE: Self = Self { infinite: true, ..Self::UNSET };

    /// From seconds, where 0 is unlimited.
    pub fn minutes(seconds: u64) -> Self {
        if seconds == 0 { Self::INFINITE } else { seconds.div_ceil(60).into() }
    }

    /// `None` is no limit.
    pub fn limit(most: Option<impl Into<Self>>) -> Self {
        most.map_or(Self::INFINITE, Into::into)
    }
}

impl From<i64> for Number {
    fn from(number: i64) -> Self {
        Self { set: true, infinite: false, number }
    }
}

impl From<u32> for Number {
    fn from(number: u32) -> Self {
        i64::from(number).into()
    }
}

impl From<u64> for Number {
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or(Self::INFINITE, Into::into)
    }
}

impl<T: Into<Self>> From<Option<T>> for Number {
    fn from(number: Option<T>) -> Self {
        number.map_or(Self::UNSET, Into::into)
    }
}

impl From<f64> for Number<f64> {
    fn from(number: f64) -> Self {
        let set = number.is_finite();
        Self { set, infinite: !set, number: if set { number } else { 0.0 } }
    }
}
