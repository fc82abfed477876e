//! `scontrol ping` and `scontrol takeover`.

use std::time::{Duration, Instant};

use muster_frontend::json::controllers::{self as json, Ping};
use muster_frontend::json::documents::Pings;
use muster_proto::pb;
use muster_slurm::{Failure, Result};

use super::Session;
use crate::output::{self, clean};
use crate::rpc::Controller;
use crate::view::controllers;

pub fn ping(session: &Session, _: &[String]) -> Result {
    let started = Instant::now();
    let controller = Controller::connect().map(|controller| controller.with_patience(Duration::ZERO));
    let answer = controller.and_then(|controller| {
        let list = controller.runtime.block_on(controllers::list(&controller.client))?;
        // One that runs alone is up only if its engine answers.
        let pong = if list.are_several() { None } else { Some(controller.ping()?) };
        Ok((controller, list, pong))
    });
    let latency = started.elapsed().as_micros() as u64;
    let (controller, list, pong) = match answer {
        Ok(answer) => answer,
        Err(failure) => {
            print(session, "", vec![Ping { latency, ..Ping::new(0, "(unknown)", Some(&failure.message)) }]);
            return Err(failure);
        }
    };
    let leads = list.leader().is_some();
    let needs_name = session.notation.is_some() && leads;
    let pong = pong.or_else(|| needs_name.then(|| controller.ping().ok()).flatten());
    let pings = pings(&list).map(|ping| Ping { latency, ..ping }).collect();
    print(session, &pong.unwrap_or_default().cluster, pings);
    if !leads {
        return Err(Failure::new(&list.why_no_leader));
    }
    // Standard output has Slurm's lines alone, since tools parse every one.
    if list.are_several() && session.notation.is_none() && !session.quiet {
        output::note(controllers::summary(&list));
    }
    Ok(())
}

/// With Muster's own keys.
pub fn pings(list: &pb::ControllerList) -> impl Iterator<Item = Ping> {
    let are_several = list.are_several();
    json::pings(list).zip(&list.controllers).map(move |(ping, info)| Ping {
        role: are_several.then(|| info.role().name()),
        commits_behind: list.commits_behind(info).filter(|_| are_several),
        ..ping
    })
}

pub fn text(ping: &Ping) -> String {
    format!("Slurmctld({}) at {} is {}", ping.mode, clean(&ping.hostname), ping.pinged)
}

fn print(session: &Session, cluster: &str, pings: Vec<Ping>) {
    match session.notation {
        Some(notation) => notation.print(cluster, Pings::of(pings.into_iter().map(|ping| notation.version.of(ping)))),
        None => pings.iter().map(text).for_each(output::say),
    }
}

pub fn take_over(session: &Session, operands: &[String]) -> Result {
    let bare = |message: String| Failure::new(message).of_call("takeover");
    if operands.len() > 1 {
        return Err(bare("too many arguments".into()));
    }
    let controller = session.controller()?;
    let list = controller.runtime.block_on(controllers::list(&controller.client))?;
    let name = successor(&list.controllers, operands.first()).map_err(bare)?;
    let taking = controller.call(&pb::Name { name }, async |mut control, name| control.take_over(name).await);
    taking.map(drop).map_err(|status| Failure::from(status).of_call("slurm_takeover error"))
}

fn successor(all: &[pb::ControllerInfo], wanted: Option<&String>) -> std::result::Result<String, String> {
    let Some((primary, backups @ [_, ..])) = all.split_first() else {
        return Err("no backup controller defined; `controller` in muster.toml names one host".into());
    };
    let Some(wanted) = wanted else {
        return Ok(backups.iter().find(|info| !info.never_leads).unwrap_or(&backups[0]).name.clone());
    };
    let named = all.iter().find(|info| info.name.eq_ignore_ascii_case(wanted));
    let numbered = || backups.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
    named.or_else(numbered).map(|info| info.name.clone()).ok_or_else(|| {
        let names: Vec<&str> = backups.iter().map(|info| info.name.as_str()).collect();
        format!(
            "invalid backup controller index ({wanted}); give 1 to {}, or a name: {}, {}",
            backups.len(),
            primary.name,
            names.join(", ")
        )
    })
}
