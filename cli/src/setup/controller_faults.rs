//! For `muster check` and `muster doctor`: what is amiss with several controllers.

use muster_proto::pb::{self, ControllerRole};

pub struct Fault {
    pub host: String,
    pub what: String,
    pub fix: String,
    /// The cluster schedules nothing, or has lost a controller that it may need.
    pub is_problem: bool,
}

pub fn find(list: &pb::ControllerList) -> Vec<Fault> {
    if !list.are_several() {
        return Vec::new();
    }
    let mut faults: Vec<Fault> = of_the_cluster(list).into_iter().collect();
    for info in &list.controllers {
        let mut add = |is_problem, what: String, fix: String| {
            faults.push(Fault { host: info.name.clone(), what, fix, is_problem })
        };
        if info.role() == ControllerRole::Down {
            add(true, format!("this controller is down ({})", info.problem), how_to_start(&info.name));
        } else if !info.problem.is_empty() {
            let fix = "see `journalctl -u musterctld` there; it takes part again by itself once that is mended";
            add(true, format!("this controller takes no part: {}", info.problem), fix.into());
        } else if info.role() == ControllerRole::Joining {
            let fix = "new controllers get their votes together, when all of them run and have caught up";
            add(false, "this controller has no vote yet".into(), fix.into());
        } else if info.lags() {
            let fix = "if the number in `muster controllers` does not fall, look at its disk and its network";
            add(false, format!("this controller is {} commits behind", info.commits_behind), fix.into());
        }
        if info.file_differs {
            let fix = "`muster check` there shows how. If the file is right, run `scontrol reconfigure` there, since a \
                       restart does not apply it; if not, correct it, or a reload from there will put it in force";
            add(false, "its muster.toml differs from the configuration in force".into(), fix.into());
        }
        if let Some(leader) = list.leader()
            && [info, leader].iter().all(|one| !one.version.is_empty())
            && info.version != leader.version
        {
            let what =
                format!("versions differ: this controller is {}, and the leader is {}", info.version, leader.version);
            add(false, what, "install the same release on every controller, one at a time".into());
        }
    }
    faults
}

fn of_the_cluster(list: &pb::ControllerList) -> Option<Fault> {
    let Some(leader) = list.leader() else {
        return Some(Fault {
            host: list.seen_from.clone(),
            what: format!("{}. Running jobs go on, and nothing starts", list.why_no_leader),
            fix:
                "bring the controllers back; if a majority is gone for good, run `muster controllers --go-on-alone` on \
                  one that is left"
                    .into(),
            is_problem: true,
        });
    };
    let has_standby = list.controllers.iter().any(|info| info.role() == ControllerRole::Standby);
    (!has_standby).then(|| Fault {
        host: leader.name.clone(),
        what: "this controller is still alone, so the cluster would not survive its loss".into(),
        fix: "start the other controllers, and let them catch up".into(),
        is_problem: false,
    })
}

pub fn how_to_start(name: &str) -> String {
    format!(
        "on {name}, run `systemctl start musterctld`; if it is running, let `port` through its firewall; if it is not set \
         up, run there the line that `muster token --controller {name}` prints"
    )
}
