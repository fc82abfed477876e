//! What a list of the controllers says.

use crate::pb::{ControllerInfo, ControllerList, ControllerRole};

/// In a busy cluster, so many commits may be on their way to a controller that keeps up.
pub const COMMITS_UNDER_WAY: u64 = 32;

impl ControllerList {
    pub fn are_several(&self) -> bool {
        self.controllers.len() > 1
    }

    pub fn leader(&self) -> Option<&ControllerInfo> {
        self.controllers.iter().find(|info| info.role() == ControllerRole::Leader)
    }

    /// `None` for one that is down, and for all while no leader keeps count.
    pub fn commits_behind(&self, info: &ControllerInfo) -> Option<u64> {
        (info.role() != ControllerRole::Down && self.leader().is_some()).then_some(info.commits_behind)
    }
}

impl ControllerInfo {
    pub fn lags(&self) -> bool {
        self.commits_behind > COMMITS_UNDER_WAY
    }
}

impl ControllerRole {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Standby => "standby",
            Self::Joining => "joining",
            Self::Down => "down",
        }
    }
}
