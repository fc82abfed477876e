//! `muster check`: whether a file is sound, and how it differs from the one in force.

mod controllers;
mod removals;

use std::path::Path;
use std::time::Duration;

use muster_conf::{Config, Provider};
use muster_proto::pb;
use nix::unistd::{AccessFlags, access};

use crate::console::{print, tell};
use crate::output::clean;
use crate::rpc::Controller;
use crate::setup::missing_qos;
use crate::view;

const NO_ANSWER: &str = "No controller answers here, so there is nothing to compare it with.";
const PATIENCE: Duration = Duration::from_secs(5);

pub fn run(path: &Path) -> anyhow::Result<()> {
    let loaded = muster_conf::load(path)?;
    let config = &loaded.config;
    for warning in &loaded.warnings {
        tell(format_args!("warning: {warning}"));
    }
    for program in controller_programs(config).filter(|program| access(*program, AccessFlags::X_OK).is_err()) {
        tell(format_args!("warning: the controller needs {}, which this host cannot run", program.display()));
    }
    let rest_files =
        config.rest.iter().flat_map(|rest| [&rest.tls_certificate, &rest.tls_key, &rest.jwks_file]).flatten();
    for file in rest_files.filter(|file| access(*file, AccessFlags::R_OK).is_err()) {
        tell(format_args!("warning: the REST API needs {}, which this host cannot read", file.display()));
    }
    let nodes: u32 = config.groups.values().map(muster_conf::Group::size).sum();
    let counts = [(nodes as usize, "node"), (config.groups.len(), "group"), (config.partitions.len(), "partition")];
    let counts = counts.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }));
    print(format_args!("{} is valid: {}.", path.display(), counts.join(", ")))?;

    let Some((controller, list)) = ask_controller() else { return print(NO_ANSWER) };
    controllers::report(&list)?;
    if list.leader().is_none() {
        return print("No controller leads, so there is nothing to compare it with.");
    }
    let Some(settings) = ask_settings(&controller) else { return print(NO_ANSWER) };
    let mut old = muster_conf::parse(&settings.text, "the configuration in force")?.config;
    let new = muster_conf::parse(&loaded.text, "")?.config;
    if old.controller.are_several() {
        // Those in the store are of whichever controller's file was last reloaded.
        old = old.with_host_keys_of(&new);
        print("Not compared, as they are each controller's own: listen, key_file, state_dir, run_dir, web and rest.")?;
    }
    print_changes(&old, &new)?;
    if !settings.overrides.is_empty() {
        print("scontrol has set these over the file in force. A reload ends each one whose setting it changes:")?;
    }
    for line in &settings.overrides {
        print(format_args!("  {}", clean(line)))?;
    }
    let accounts = controller.call(&pb::AccountsFilter::all_qos(), muster_proto::site::read_accounts)?;
    for (what, fix) in missing_qos::find(&new, &accounts) {
        tell(format_args!("warning: {}; {}", clean(&what), clean(&fix)));
    }
    if old.groups != new.groups || old.partitions != new.partitions {
        for warning in removals::warnings(&controller, &old, &new)? {
            tell(format_args!("warning: {warning}"));
        }
    }
    Ok(())
}

fn print_changes(old: &Config, new: &Config) -> anyhow::Result<()> {
    let restart = (old.port, old.listen, &old.state_dir, &old.run_dir, &old.key_file, &old.web, &old.rest)
        != (new.port, new.listen, &new.state_dir, &new.run_dir, &new.key_file, &new.web, &new.rest);
    let changes = muster_conf::changes(old, new);
    if changes.is_empty() {
        return print("A reload would change nothing.");
    }
    print("A reload (`scontrol reconfigure`) would change:")?;
    for change in &changes {
        print(format_args!("  {change}"))?;
    }
    for line in controllers::consequences(old, new) {
        print(line)?;
    }
    if old.controller.are_several() {
        print("With several controllers only a reload applies a file: a restart does not.")?;
    }
    if old.spool_dir != new.spool_dir {
        print("An agent takes on spool_dir when it is restarted while its node has no jobs.")?;
    }
    if restart {
        print(
            "Addresses, ports, the key, the controller's folders, [web] and [rest] change only when musterctld is restarted.",
        )?;
    }
    Ok(())
}

fn controller_programs(config: &Config) -> impl Iterator<Item = &Path> {
    let providers = config.groups.values().flat_map(|group| match &group.provider {
        Some(Provider::Command { program, .. }) => vec![program],
        Some(Provider::SlurmPower { resume, suspend }) => vec![resume, suspend],
        _ => Vec::new(),
    });
    let programs: std::collections::BTreeSet<_> =
        providers.chain(&config.hooks.mail).chain(&config.hooks.events).collect();
    programs.into_iter().map(|program| program.as_path())
}

fn ask_controller() -> Option<(Controller, pb::ControllerList)> {
    let controller = Controller::connect().ok()?;
    let asking = async { tokio::time::timeout(PATIENCE, view::controllers::ask(&controller.client)).await };
    let list = controller.runtime.block_on(asking).ok()?.ok()?;
    Some((controller, list))
}

fn ask_settings(controller: &Controller) -> Option<pb::Settings> {
    let mut control = controller.client.control();
    let asking = async { tokio::time::timeout(PATIENCE, control.get_settings(pb::Empty {})).await };
    Some(controller.runtime.block_on(asking).ok()?.ok()?.into_inner())
}
