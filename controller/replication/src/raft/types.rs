//! openraft's types, and the messages that stand for them on the wire and on disk. Its own encoding is never used, so an
//! upgrade of the library changes no format.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use bytes::Bytes;
use muster_proto::pb;
use muster_proto::pb::log_entry::Payload;
use muster_store::{Scratch, Store};
use openraft::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf};
use openraft::impls::leader_id_std::LeaderId;
use openraft::vote::RaftLeaderId;
use openraft::{BasicNode, EntryPayload};

openraft::declare_raft_types!(
    pub Types:
        D = EncodedWriteSet,
        R = (),
        // At most one leader has each term, so a term's number orders the leaders.
        LeaderId = LeaderId<u64, u64>,
);

pub type Metrics = openraft::RaftMetrics<Types>;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Membership = openraft::Membership<u64, BasicNode>;
pub type StoredMembership = StoredMembershipOf<Types>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;
pub type Snapshot = SnapshotOf<Types, SnapshotData>;

/// A frozen view of the store, or a copy that has arrived.
pub struct SnapshotData {
    pub store: Store,
    pub _file: Option<Scratch>,
}

#[derive(Clone)]
pub struct EncodedWriteSet(pub Bytes);

/// It has users' environments, which must stay out of the daemon's log.
impl fmt::Display for EncodedWriteSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a write set of {} bytes", self.0.len())
    }
}

impl fmt::Debug for EncodedWriteSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub fn log_id(id: pb::LogId) -> LogId {
    LogId::new(LeaderId::new(id.term, 0u64).to_committed(), id.index)
}

pub fn log_id_message(id: LogId) -> pb::LogId {
    pb::LogId { term: *id.leader_id, index: id.index }
}

pub fn vote(vote: pb::Vote) -> Vote {
    Vote { leader_id: LeaderId::new(vote.term, vote.candidate), committed: vote.is_granted }
}

pub fn vote_message(vote: Vote) -> pb::Vote {
    pb::Vote { term: vote.leader_id.term(), candidate: *vote.leader_id.node_id(), is_granted: vote.committed }
}

pub fn membership(message: pb::Membership) -> io::Result<Membership> {
    let voters: Vec<BTreeSet<u64>> = message.voters.into_iter().map(|set| set.ids.into_iter().collect()).collect();
    let members: BTreeMap<u64, BasicNode> =
        message.members.into_iter().map(|member| (member.id, BasicNode::new(member.name))).collect();
    Membership::new(voters, members).map_err(io::Error::other)
}

pub fn membership_message(membership: &Membership) -> pb::Membership {
    let voters = membership.get_joint_config().iter().map(|set| pb::Voters { ids: set.iter().copied().collect() });
    let members = membership.nodes().map(|(&id, node)| pb::Member { id, name: node.addr.clone() });
    pb::Membership { members: members.collect(), voters: voters.collect() }
}

pub fn entry(message: pb::LogEntry) -> io::Result<Entry> {
    let payload = match message.payload {
        None => EntryPayload::Blank,
        Some(Payload::WriteSet(bytes)) => EntryPayload::Normal(EncodedWriteSet(bytes)),
        Some(Payload::Membership(members)) => EntryPayload::Membership(membership(members)?),
    };
    Ok(Entry { log_id: log_id(message.id.unwrap_or_default()), payload })
}

pub fn entry_message(entry: Entry) -> pb::LogEntry {
    let payload = match entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(EncodedWriteSet(bytes)) => Some(Payload::WriteSet(bytes)),
        EntryPayload::Membership(members) => Some(Payload::Membership(membership_message(&members))),
    };
    pb::LogEntry { id: Some(log_id_message(entry.log_id)), payload }
}

pub fn snapshot_meta(state: &pb::ReplicaState) -> io::Result<SnapshotMeta> {
    let members = state.membership.clone().map(membership).transpose()?.unwrap_or_default();
    let last_membership = StoredMembership::new(state.membership_entry.map(log_id), members);
    Ok(SnapshotMeta { last_log_id: state.applied.map(log_id), last_membership })
}
