//! For `muster check`: how the controllers are, and what a reload would do to their number.

use muster_conf::Config;
use muster_proto::pb;

use crate::console::{print, tell};
use crate::output::clean;
use crate::setup::controller_faults::{self, Fault};
use crate::view::controllers;

pub fn report(list: &pb::ControllerList) -> anyhow::Result<()> {
    if list.are_several() && list.leader().is_some() {
        print(format_args!("Controllers: {}.", clean(&controllers::summary(list))))?;
    }
    for Fault { host, what, fix, .. } in controller_faults::find(list) {
        tell(clean(&format!("warning: {host}: {what}; {fix}")));
    }
    Ok(())
}

/// One sentence for each consequence.
pub fn consequences(old: &Config, new: &Config) -> Vec<String> {
    let only_in = |these: &Config, those: &Config| {
        let names = these.controller.iter().filter(|name| !those.controller.contains(name));
        names.cloned().collect::<Vec<_>>().join(", ")
    };
    let (added, removed) = (only_in(new, old), only_in(old, new));
    let set_up = "Set each new one up with the line that `muster token --controller NAME` prints after the reload, or \
                  copy this file and the key to it and start musterctld.";
    let mut lines = Vec::new();
    match (&old.controller[..], &new.controller[..]) {
        ([_], [_]) => return lines,
        ([only], _) if !new.controller.contains(only) => lines.push(format!(
            "The reload would be refused unless one of these names means the present controller's host, {only}, which has \
             the jobs.\n{set_up}"
        )),
        ([only], _) if new.never_lead.contains(only) => {
            return vec![format!("The reload would be refused: {only} must lead until the others have caught up.")];
        }
        ([_], all) => lines.push(format!(
            "The cluster would grow to {} controllers. The present one keeps its jobs and history, and goes on alone \
             until the others have caught up. From then on, scheduling takes {} of them.\n{set_up}",
            all.len(),
            all.len() / 2 + 1
        )),
        (_, [only]) if !old.controller.contains(only) => {
            return vec![format!(
                "The reload would be refused: the controller that stays must be one of {}.",
                old.controller
            )];
        }
        (_, [only]) => lines.push(format!(
            "The cluster would go back to one controller, {only}, with its jobs and history, and would not survive the \
             loss of that host. The reload must be run there."
        )),
        (before, all) if !all.iter().any(|name| before.contains(name) && !new.never_lead.contains(name)) => {
            return vec![format!("The reload would be refused: one of {} must stay, and be able to lead.", old.controller)];
        }
        (before, all) => {
            if before.len() != all.len() {
                lines.push(format!("Scheduling would take {} of {} controllers.", all.len() / 2 + 1, all.len()));
            }
            if !added.is_empty() {
                lines.push(format!("New controllers get a vote when they have caught up: {added}.\n{set_up}"));
            }
        }
    }
    if old.controller.are_several() && !removed.is_empty() {
        lines.push(format!(
            "On {removed}, musterctld would exit once it has been voted out. Disable it there once it has."
        ));
        if !added.is_empty() {
            lines.push("A host that only gets another name stays the controller that it is, and needs nothing.".into());
        }
    }
    lines
}
