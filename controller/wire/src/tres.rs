//! Totals as commands see them.

use std::collections::BTreeMap;

use muster_core::domain::{Name, Totals};
use muster_model::Span;
use muster_proto::pb;

/// Generic resources are added up over their types.
pub fn tres(totals: &Totals, licenses: &[(Name, u32)]) -> pb::Tres {
    let mut others: BTreeMap<String, u64> = BTreeMap::new();
    for gres in &totals.gres {
        let total = others.entry(format!("gres/{}", gres.name)).or_default();
        *total = total.saturating_add(gres.count);
    }
    others.extend(licenses.iter().map(|(name, count)| (format!("license/{name}"), (*count).into())));
    pb::Tres {
        cpus: totals.cpus,
        memory: totals.memory.0,
        nodes: totals.nodes,
        billing: Some(totals.billing).filter(|&billing| billing != totals.cpus),
        others: others.into_iter().map(|(name, count)| pb::Amount { name, count }).collect(),
    }
}

/// With each type by itself as well.
pub(crate) fn tres_with_types(totals: &Totals) -> pb::Tres {
    let mut all = tres(totals, &[]);
    for gres in &totals.gres {
        let name = gres.kind.as_ref().map(|kind| format!("gres/{}:{}", gres.name, kind.to_lowercase()));
        all.others.extend(name.map(|name| pb::Amount { name, count: gres.count }));
    }
    all
}

/// From amounts times milliseconds.
pub(crate) fn tres_in_minutes(millis: &Totals) -> pb::Tres {
    tres_with_types(&millis.combined(millis, |amount, _| amount / Span::from_mins(1).0))
}
