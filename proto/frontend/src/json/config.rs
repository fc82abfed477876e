//! The settings of `scontrol show config`, each with the type that Slurm gives it.

use muster_proto::pb;

use super::{Number, preempt_mode};

/// Declares an object with a key for each setting that there is, and what reads its text.
macro_rules! settings {
    ($name:ident { $($type:ty = $read:expr => $($key:ident)+;)* }) => {
        objects! {
            #[allow(non_snake_case, reason = "they are the settings' names")]
            $name { $($(#[serde(skip_serializing_if = "Option::is_none")] $key: Option<$type>,)+)* }
        }

        impl $name {
            fn new(settings: &[pb::Setting]) -> Self {
                Self { $($($key: find(settings, stringify!($key)).and_then($read),)+)* }
            }
        }
    };
}

settings!(Settings {
    String = text => AccountingStorageType ClusterName JobAcctGatherType MailProg MpiDefault PreemptType
        PriorityDecayHalfLife PriorityMaxAge PriorityType SchedulerType SelectType SlurmdSpoolDir StateSaveLocation
        TaskEpilog TaskProlog TopologyPlugin;
    Vec<String> = list => AccountingStorageEnforce AccountingStorageTRES AuthAltTypes DependencyParameters EnforcePartLimits Epilog GresTypes
        JobAcctGatherFrequency Licenses Prolog SelectTypeParameters;
    Vec<String> = |word| list(if word == "none" { "" } else { word }) => PrivateData;
    Vec<&'static str> = |mode| Some(preempt_mode(mode)) => PreemptMode;
    u64 = whole => FirstJobId KillWait MaxArraySize MaxJobCount MinJobAge PriorityWeightAge PriorityWeightFairshare
        PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS SlurmctldPort SlurmdTimeout;
    Number = number => DefMemPerCPU SuspendTime;
    bool = |word| Some(["1", "yes"].contains(&word)) => JobRequeue PriorityFavorSmall;
    PortRange = port_range => SrunPortRange;
});

settings!(About {
    Number = number => NEXT_JOB_ID;
    u64 = whole => BOOT_TIME;
    String = text => SLURM_CONF SLURM_VERSION;
});

objects! {
    Config { slurm_conf: WithControllers, slurm_conf_meta: About }
    WithControllers { #[serde(flatten)] settings: Settings, controllers: Vec<Controller> }
    Controller { address: String, machine: String }
    PortRange { minimum: u64, maximum: u64, set: bool }
}

impl Config {
    pub fn new(settings: &[pb::Setting]) -> Self {
        let hosts = settings.iter().filter(|setting| setting.name.starts_with("SlurmctldHost"));
        let controllers = hosts.map(|host| Controller { address: host.value.clone(), machine: host.value.clone() });
        Self {
            slurm_conf: WithControllers { settings: Settings::new(settings), controllers: controllers.collect() },
            slurm_conf_meta: About::new(settings),
        }
    }
}

fn find<'a>(settings: &'a [pb::Setting], name: &str) -> Option<&'a str> {
    let found = settings.iter().find(|setting| setting.name.eq_ignore_ascii_case(name))?;
    Some(if found.value == "(null)" { "" } else { &found.value })
}

fn text(value: &str) -> Option<String> {
    Some(value.into())
}

fn list(value: &str) -> Option<Vec<String>> {
    Some(value.split(',').filter(|item| !item.is_empty()).map(Into::into).collect())
}

/// A unit may follow.
fn whole(value: &str) -> Option<u64> {
    value.split(' ').next()?.parse().ok()
}

fn number(value: &str) -> Option<Number> {
    Some(Number::limit(whole(value)))
}

fn port_range(value: &str) -> Option<PortRange> {
    let (first, last) = value.split_once('-')?;
    Some(PortRange { minimum: whole(first)?, maximum: whole(last)?, set: last != "0" })
}
