//! `muster groups`.

use muster_proto::pb::GroupInfo;
use muster_slurm::Result;
use serde_json::{Value, json};

use super::known;
use crate::output::{self, Out};
use crate::rpc::Controller;
use crate::table::json::pretty;
use crate::{moment, table};

const TITLES: [&str; 11] =
    ["GROUP", "PROVIDER", "MIN", "MAX", "UP", "BOOTING", "HELD", "IDLE", "RELEASING", "HOURS_USED", "HOURS_WASTED"];

pub fn run(as_json: bool) -> Result {
    let groups = Controller::connect()?.cluster()?.groups;
    if as_json {
        output::say(pretty(&json!({"groups": groups.iter().map(to_json).collect::<Vec<_>>()})));
        return Ok(());
    }
    let row = |group: &GroupInfo| {
        let names = [group.name.clone(), if group.provider.is_empty() { "-".into() } else { group.provider.clone() }];
        let counts = [group.min, group.max, group.up, group.booting, group.held, group.idle, group.releasing];
        let hours = [group.used_node_hours, group.wasted_node_hours];
        [&names[..], &counts.map(|count| count.to_string()), &hours.map(|hours| format!("{hours:.2}"))].concat()
    };
    let mut out = Out::default();
    table::print_table(&mut out, TITLES.map(String::from).into(), groups.iter().map(row).collect(), 2);
    for group in &groups {
        for remark in remarks(group) {
            out.line(output::clean(&format!("{}: {remark}", group.name)));
        }
    }
    Ok(())
}

fn remarks(group: &GroupInfo) -> impl Iterator<Item = String> {
    let remarks = [
        (group.block_end != 0).then(|| {
            format!("a capacity block from {} to {}", moment::show(group.block_start), moment::show(group.block_end))
        }),
        group.paused.then(|| "paused".into()),
        (group.backoff_until > moment::now())
            .then(|| format!("backing off until {}", moment::show(group.backoff_until))),
        (!group.last_error.is_empty()).then(|| format!("last error: {}", group.last_error)),
    ];
    remarks.into_iter().flatten()
}

fn to_json(group: &GroupInfo) -> Value {
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    json!({
        "name": group.name,
        "provider": text(&group.provider),
        "min": group.min,
        "max": group.max,
        "up": group.up,
        "booting": group.booting,
        "held": group.held,
        "idle": group.idle,
        "releasing": group.releasing,
        "interruptible": group.interruptible,
        "paused": group.paused,
        "backoff_until": known(group.backoff_until),
        "last_error": text(&group.last_error),
        "used_node_hours": group.used_node_hours,
        "wasted_node_hours": group.wasted_node_hours,
        "block": known(group.block_end).map(|end| json!({"start": group.block_start, "end": end})),
    })
}
