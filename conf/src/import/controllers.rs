//! The primary controller and its backups.

use super::lexer::Line;
use super::{Draft, Setting, Settings};
use crate::Controllers;

const TWO_CANNOT_VOTE: &str = "Muster's controllers share no disk and decide by majority, so it takes three. For \
                               fail-over write `controller = [\"PRIMARY\", \"BACKUP\", \"THIRD\"]`, where the third may be a \
                               compute node that is also in `never_lead`";
const ODD_NUMBER: &str = "Muster's controllers decide by majority, and there can be three or five";

/// Takes out the `SlurmctldHost` settings, the one key whose repeats all count.
pub(super) fn take_hosts(lines: &mut [Line]) -> Vec<Setting> {
    let is_host =
        |setting: &mut Setting| setting.key.eq_ignore_ascii_case("slurmctldhost") && !setting.value.is_empty();
    lines.iter_mut().flat_map(|line| line.0.extract_if(.., is_host)).collect()
}

/// `name(address)` stands for the address.
fn address(host: &str) -> String {
    host.split_once('(').map_or(host, |(_, address)| address.trim_end_matches(')')).into()
}

pub(super) fn carry(listed: &[Setting], settings: &mut Settings, draft: &mut Draft) {
    let mut hosts: Vec<(String, &Setting)> = Vec::new();
    for setting in listed {
        for host in setting.words().map(address) {
            if hosts.iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(&host)) {
                draft.leave_out(setting, &format!("{host} is named already"));
            } else {
                hosts.push((host, setting));
            }
        }
    }
    let kept = [5, 3, 1, 0].into_iter().find(|&count| count <= hosts.len()).unwrap_or(0);
    for (_, setting) in hosts.split_off(kept) {
        draft.leave_out(setting, if kept == 1 { TWO_CANNOT_VOTE } else { ODD_NUMBER });
    }
    let hosts: Vec<String> = hosts.into_iter().map(|(host, _)| host).collect();

    let addresses = ["slurmctldaddr", "controladdr"].map(|key| settings.take(key));
    let machine = settings.take("controlmachine");
    let first = |setting: &Setting| setting.words().next().map(address);
    if hosts.len() > 1 {
        for setting in addresses.iter().flatten() {
            draft.leave_out(setting, "nodes and commands find the controller that leads by themselves");
        }
        draft.config.controller = Controllers(hosts);
    } else if let Some(host) = addresses
        .iter()
        .flatten()
        .filter_map(first)
        .chain(hosts)
        .chain(machine.and_then(|machine| first(&machine)))
        .next()
    {
        draft.config.controller = host.as_str().into();
    } else {
        draft.comment("controller", "slurm.conf named no controller. Put the head node's name here.");
    }
    for backup in ["backupcontroller", "backupaddr"].iter().filter_map(|key| settings.take(key)) {
        draft.leave_out(&backup, TWO_CANNOT_VOTE);
    }
}
