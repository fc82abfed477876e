//! `muster doctor`: looks for what breaks small clusters, and names the fix for each.

mod controllers;
mod host;
mod nodes;
mod users;

use std::process::ExitCode;

use indexmap::IndexMap;
use muster_model::hostlist;

use crate::console::print;
use crate::output::clean;
use crate::setup::missing_qos;
use crate::view;

/// Beyond this, time stamps mislead and `make` misbehaves on shared folders.
const MAX_SKEW_MILLIS: i64 = 5000;
const VERSION: &str = env!("CARGO_PKG_VERSION");
const SET_CLOCKS: &str = "run `timedatectl set-ntp true` on every host";

#[derive(clap::Args)]
pub struct Options {
    /// Check this user on every node; by default, the first 50 who can log in here
    #[arg(long = "user", value_name = "NAME")]
    users: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Severity {
    /// Jobs fail or do not start, or a controller is out of action.
    Problem,
    /// Jobs run, with something missing.
    Warning,
}

/// The hosts on which each thing was found, so that it is said once for all of them.
#[derive(Default)]
struct Findings(IndexMap<(Severity, String, String), Vec<String>>);

impl Findings {
    fn problem(&mut self, host: &str, what: impl Into<String>, fix: impl Into<String>) {
        self.0.entry((Severity::Problem, what.into(), fix.into())).or_default().push(host.into());
    }

    fn warning(&mut self, host: &str, what: impl Into<String>, fix: impl Into<String>) {
        self.0.entry((Severity::Warning, what.into(), fix.into())).or_default().push(host.into());
    }
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let mut findings = Findings::default();
    let own_name = crate::setup::short_host_name()?;
    let setup = host::setup(&own_name, &mut findings);
    let controllers::Outcome { is_reachable, list } = controllers::examine(&own_name, &setup, &mut findings).await;
    let lacks_leader = list.as_ref().is_some_and(|list| list.leader().is_none());
    let overview =
        if lacks_leader { None } else { host::examine(&own_name, &setup, is_reachable, &mut findings).await };
    let scope = match overview {
        Some(cluster) => {
            for (what, fix) in missing_qos::find(&cluster.config, &cluster.accounts) {
                findings.warning(&own_name, what, fix);
            }
            nodes::examine(&cluster, &setup, &options.users, &mut findings).await?
        }
        None if lacks_leader => "Checked only this host and the controllers, because none leads.".into(),
        None => "Checked this host only, because the controller gives no answer.".into(),
    };

    findings.0.sort_by(|a, _, b, _| a.0.cmp(&b.0));
    for ((severity, what, fix), hosts) in &findings.0 {
        let word = if *severity == Severity::Problem { "problem" } else { "warning" };
        print(format_args!("{word}: {}: {}\n    fix: {}", hostlist::compress(hosts), clean(what), clean(fix)))?;
    }
    if let Some(list) = list.filter(|_| !lacks_leader) {
        print(format_args!("Controllers: {}.", clean(&view::controllers::summary(&list))))?;
    }
    let problems = findings.0.keys().filter(|(severity, ..)| *severity == Severity::Problem).count();
    print(format_args!("{scope} Problems: {problems}. Warnings: {}.", findings.0.len() - problems))?;
    Ok(ExitCode::from(u8::from(problems > 0)))
}

fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Words for a clock that read `theirs` at some moment between `asked` and now, if it is far off.
fn skew(theirs: i64, asked: i64) -> Option<String> {
    let off = theirs.saturating_sub(theirs.clamp(asked.min(now_millis()), now_millis().max(asked)));
    (off.unsigned_abs() > MAX_SKEW_MILLIS.unsigned_abs())
        .then(|| format!("{} s {}", off.unsigned_abs().div_ceil(1000), if off > 0 { "ahead of" } else { "behind" }))
}
