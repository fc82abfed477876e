//! What nodes say of their leases, and of each other.

use std::collections::BTreeSet;

use muster_core::domain::{LeaseTerms, NodeId};
use muster_core::verbs::Testimony;
use muster_core::{Core, State};
use muster_model::{Span, Timestamp};
use muster_proto::pb;

/// Far more than the controller ever offers.
const MAX_WITNESSES: usize = 64;

pub fn on_lease(core: &mut Core, node: NodeId, lease: &pb::Lease) {
    let terms = terms(core.state(), lease);
    core.on_lease_terms(node, lease.serial, terms);
}

/// `None` unless each witness is known and named once, because a quorum is counted from their number.
fn terms(state: &State, lease: &pb::Lease) -> Option<LeaseTerms> {
    let known = |terms: &pb::LeaseTerms| -> Vec<NodeId> {
        let ids = terms.witnesses.iter().take(MAX_WITNESSES).filter_map(|peer| state.node_ever_named(&peer.node));
        ids.collect::<BTreeSet<_>>().into_iter().collect()
    };
    let terms = lease.terms.as_ref()?;
    let witnesses = known(terms);
    (witnesses.len() == terms.witnesses.len()).then(|| LeaseTerms {
        timeout: Span(terms.timeout_millis),
        witnesses,
        former_witnesses: lease.former.as_ref().map(known).unwrap_or_default(),
    })
}

pub fn on_testimony(core: &mut Core, witness: NodeId, testimony: &pb::Testimony) {
    let Some(inquiry) = &testimony.inquiry else { return };
    let Some(about) = core.state().node_ever_named(&inquiry.node) else { return };
    let silent_for = Span(testimony.silent_millis);
    core.on_testimony(
        witness,
        Testimony { about, asked: Timestamp(inquiry.asked), silent_for, has_heard: testimony.has_heard },
    );
}
