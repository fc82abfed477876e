//! What a request says of the network: `--switches`, and `--segment` with its companions.

use muster_model::clock;

use super::Applicant;
use crate::domain::*;
use crate::{Refusal, State};

pub(super) fn settle_topology(
    state: &State,
    who: &Applicant,
    ask: &mut Ask,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    ask.switches.take_if(|count| *count == 0);
    let longest = state.config.topology.max_switch_wait;
    match (ask.switches, ask.switch_wait) {
        (None, Some(wait)) if who.earlier.is_some_and(|earlier| earlier.switch_wait != Some(wait)) => {
            return Err(Refusal::invalid(
                "Invalid --switches specification",
                "the job waits for no switches; add Switches=",
            ));
        }
        (None, _) => ask.switch_wait = None,
        (Some(_), None) => ask.switch_wait = Some(longest),
        (Some(_), Some(wait))
            if wait > longest && who.earlier.is_none_or(|earlier| earlier.switch_wait != Some(wait)) =>
        {
            let cause =
                format!("a job may wait {} for its switches (topology.max_switch_wait)", clock::long(longest.secs()));
            if who.earlier.is_some() {
                return Err(Refusal::invalid("Invalid --switches specification", cause));
            }
            warnings.push(format!("{cause}, so this one waits no longer"));
            ask.switch_wait = Some(longest);
        }
        (Some(_), Some(_)) => {}
    }
    if ask.segment.is_none() && (flag::spread_segments(ask) || flag::consolidate_segments(ask)) {
        warnings.push("--spread-segments and --consolidate-segments have no effect without --segment".into());
    }
    let given = [("--switches", ask.switches), ("--segment", ask.segment)];
    for (option, _) in given.into_iter().filter(|(_, value)| value.is_some()) {
        if state.listed_nodes().all(|node| node.offer.declared_switch.is_none()) {
            warnings
                .push(format!("{option} has no effect while the configuration gives no node a place in the network"));
        }
    }
    Ok(())
}
