//! The columns of the reports, and the forms in which they give amounts of time.

use muster_proto::pb;
use muster_slurm::keys;
use muster_slurm::{Failure, Result};

use crate::table::{Cell, Field};
use crate::{names, rpc};

#[derive(Clone, Copy)]
pub struct TimeFormat {
    /// Its name, and its length in seconds.
    unit: Option<(&'static str, u64)>,
    has_percent: bool,
}

const SECONDS: Option<(&str, u64)> = Some(("Seconds", 1));
const MINUTES: Option<(&str, u64)> = Some(("Minutes", 60));
const HOURS: Option<(&str, u64)> = Some(("Hours", 3600));

const TIME_FORMATS: [(&str, TimeFormat); 7] = [
    ("Seconds", TimeFormat { unit: SECONDS, has_percent: false }),
    ("Minutes", TimeFormat { unit: MINUTES, has_percent: false }),
    ("Hours", TimeFormat { unit: HOURS, has_percent: false }),
    ("Percent", TimeFormat { unit: None, has_percent: true }),
    ("SecPer", TimeFormat { unit: SECONDS, has_percent: true }),
    ("MinPer", TimeFormat { unit: MINUTES, has_percent: true }),
    ("HourPer", TimeFormat { unit: HOURS, has_percent: true }),
];

impl Default for TimeFormat {
    fn default() -> Self {
        Self { unit: MINUTES, has_percent: false }
    }
}

impl TimeFormat {
    pub fn named(name: &str) -> Result<Self> {
        keys::find(&TIME_FORMATS, |(own, _)| own, name).map(|&(_, format)| format).ok_or_else(|| {
            Failure::new(format!(
                "unknown time format {name}; there are {}",
                TIME_FORMATS.map(|(own, _)| own).join(", ")
            ))
        })
    }

    pub fn title(self, resource: &str) -> String {
        let time = self.unit.map(|(unit, _)| format!("{resource} {unit}"));
        time.into_iter().chain(self.has_percent.then(|| "Percentage of Total".into())).collect::<Vec<_>>().join("/")
    }

    pub fn least_width(self) -> usize {
        if self.unit.is_some() && self.has_percent { 17 } else { 8 }
    }

    fn show(self, seconds: u64, total: u64) -> String {
        let percent = 100.0 * seconds as f64 / total.max(1) as f64;
        match self.unit.map(|(_, unit)| seconds.saturating_add(unit / 2) / unit) {
            Some(time) if self.has_percent => format!("{time}({percent:.2}%)"),
            Some(time) => time.to_string(),
            None => format!("{percent:.2}%"),
        }
    }
}

/// One resource, of the cluster or of an account or a user.
pub struct Line {
    pub account: String,
    pub user: String,
    pub resource: String,
    pub cluster: pb::Utilisation,
    /// Each with the whole of which a percentage is given.
    pub used: (u64, u64),
    pub joules: (u64, u64),
    pub time_format: TimeFormat,
}

impl Line {
    fn of_capacity(&self, seconds: u64) -> Cell<'static> {
        self.time_format.show(seconds, self.cluster.reported).into()
    }
}

/// The columns that are as wide as their figures need.
pub const AMOUNTS: [&str; 9] =
    ["Allocated", "Down", "PlannedDown", "Idle", "Planned", "OverCommitted", "Reported", "Used", "Energy"];

type F = Field<Line>;

const CLUSTER: F = F::column("Cluster", 9, |_| rpc::known_cluster_name().into());
const RESOURCE: F = F::new("TresName", "TRES Name", |l| (&l.resource).into()).wide(14);
const COUNT: F = F::new("TresCount CPUCount Count", "TRES Count", |l| l.cluster.count.into());

pub const UTILISATION_FIELDS: &[F] = &[
    CLUSTER,
    RESOURCE,
    COUNT,
    F::column("Allocated", 8, |l| l.of_capacity(l.cluster.allocated)),
    F::column("Down", 8, |l| l.of_capacity(l.cluster.down)),
    F::new("Planned Reserved", "Planned", |l| l.of_capacity(l.cluster.planned)).wide(8),
    F::new("PlannedDown PLNDDown", "PLND Down", |l| l.of_capacity(l.cluster.planned_down)).wide(8),
    F::column("Idle", 8, |l| l.of_capacity(l.cluster.idle)),
    F::new("OverCommitted", "Over Comm", |l| l.of_capacity(l.cluster.overcommitted)).wide(9),
    F::column("Reported", 8, |l| l.of_capacity(l.cluster.reported)),
];

pub const MEMBER_FIELDS: &[F] = &[
    CLUSTER,
    F::new("Account Accounts", "Account", |l| (&l.account).into()).wide(15),
    F::column("Login", 9, |l| (&l.user).into()),
    F::new("Proper ProperName", "Proper Name", |l| names::full_name(&l.user).into()).wide(15),
    RESOURCE,
    COUNT,
    F::column("Used", 8, |l| l.time_format.show(l.used.0, l.used.1).into()),
    F::column("Energy", 8, |l| l.time_format.show(l.joules.0, l.joules.1).into()),
];
