//! Who asks.

use muster_model::Uid;

use super::{Name, NodeId, Owner};

/// A user, as the kernel of their host vouches for them.
#[derive(Debug, Clone, PartialEq)]
pub struct Caller {
    pub user: Owner,
    /// The names of their Unix groups.
    pub groups: Vec<Name>,
    /// The launched node that vouches for them. Its word makes nobody more than a user.
    pub launched_node: Option<NodeId>,
}

impl Caller {
    /// The launched node whose root this is.
    pub(crate) fn root_of(&self) -> Option<NodeId> {
        self.launched_node.filter(|_| self.user.uid == Uid::ROOT)
    }
}
