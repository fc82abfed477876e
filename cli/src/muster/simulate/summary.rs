//! The runs side by side, as text or JSON.

use muster_model::clock;
use muster_sim::replay::Figures;
use serde_json::{Value, json};

use super::Run;
use crate::output::{self, Out};
use crate::table;
use crate::table::json::pretty;

/// JSON has them all.
const SHARES_SHOWN: usize = 10;

pub fn duration(seconds: f64) -> String {
    clock::long(seconds.round() as u64)
}

/// A title, and then a cell for each run.
pub fn rows(runs: &[Run]) -> Vec<Vec<String>> {
    let row = |title: &str, cell: &dyn Fn(&Figures) -> String| {
        std::iter::once(title.into()).chain(runs.iter().map(|run| cell(&run.figures))).collect::<Vec<String>>()
    };
    let any = |test: fn(&Figures) -> bool| runs.iter().any(|run| test(&run.figures));
    let mut rows = vec![row("jobs run", &|f| f.jobs.to_string())];
    rows.extend(any(|f| f.refused > 0).then(|| row("refused", &|f| f.refused.to_string())));
    rows.extend(any(|f| f.never_started > 0).then(|| row("never started", &|f| f.never_started.to_string())));
    rows.extend(any(|f| f.unfinished > 0).then(|| row("never finished", &|f| f.unfinished.to_string())));
    rows.extend([
        row("mean wait", &|f| duration(f.mean_wait)),
        row("median wait", &|f| duration(f.median_wait)),
        row("95th percentile", &|f| duration(f.p95_wait)),
        row("longest wait", &|f| duration(f.max_wait)),
        row("mean bounded slowdown", &|f| format!("{:.1}", f.mean_bounded_slowdown)),
        row("utilisation", &|f| format!("{:.1}%", 100.0 * f.utilisation)),
        row("node-hours", &|f| format!("{:.1}", f.node_hours)),
    ]);
    rows.extend(
        any(|f| f.launched_node_hours > 0.0)
            .then(|| row("  of them launched", &|f| format!("{:.1}", f.launched_node_hours))),
    );
    if any(|f| f.node_failures > 0 || f.lost_node_hours > 0.0) {
        rows.extend([
            row("  of them lost", &|f| format!("{:.1}", f.lost_node_hours)),
            row("useful share", &|f| format!("{:.1}%", 100.0 * f.useful_share)),
        ]);
    }
    if any(|f| f.node_failures > 0) {
        rows.extend([
            row("node failures", &|f| f.node_failures.to_string()),
            row("  gangs started again", &|f| f.restarts_of_gangs.to_string()),
            row("  their mean wait", &|f| duration(f.mean_wait_after_failure)),
        ]);
    }
    if any(|f| f.mean_switches.is_some()) {
        let mean = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.2}"));
        rows.extend([
            row("leaf switches of a gang", &|f| mean(f.mean_switches)),
            row("  beyond the least", &|f| mean(f.mean_excess_switches)),
        ]);
    }
    for share in runs.iter().take(1).flat_map(|run| &run.figures.shares).take(SHARES_SHOWN) {
        let wait = |f: &Figures| {
            f.shares.iter().find(|own| own.name == share.name).map_or("-".into(), |own| duration(own.mean_wait))
        };
        rows.push(row(&format!("mean wait of {}", share.name), &wait));
        let charged = |f: &Figures| {
            f.shares
                .iter()
                .find(|own| own.name == share.name)
                .map_or("-".into(), |own| format!("{:.1}", own.charged_hours))
        };
        let is_more_than_cores = any(|f| f.shares.iter().any(|own| own.charged_hours != own.core_hours));
        rows.extend(is_more_than_cores.then(|| row("  core-hours charged", &charged)));
    }
    rows
}

pub fn titles(runs: &[Run]) -> Vec<String> {
    std::iter::once(String::new()).chain(runs.iter().map(|run| run.label.clone())).collect()
}

pub fn print_table(runs: &[Run]) {
    table::print_table(&mut Out::default(), titles(runs), rows(runs), 1);
}

pub fn print_json(runs: &[Run], dropped: u64) {
    let object = |run: &Run| {
        let mut object = json!({"policy": run.policy, "config": run.config, "dropped": dropped});
        if let (Some(object), Value::Object(figures)) = (object.as_object_mut(), json!(run.figures)) {
            object.extend(figures);
        }
        object
    };
    output::say(pretty(&match runs {
        [only] => object(only),
        _ => json!({"runs": runs.iter().map(object).collect::<Vec<_>>()}),
    }));
}
