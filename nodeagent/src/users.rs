//! Who a job's user is on this node. The directory may be slow, so it is asked off the agent's thread, and not often.

use std::collections::HashMap;
use std::ffi::CString;

use muster_model::{Span, Timestamp};
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::{fault, monotonic};
use nix::unistd::{Gid, Uid, User, getgrouplist};

const REMEMBERED_FOR: Span = Span::from_secs(10);

#[derive(Default)]
pub struct Users(HashMap<(u32, u32), (pb::Identity, Timestamp)>);

impl Users {
    pub fn recall(&self, uid: u32, gid: u32) -> Option<pb::Identity> {
        self.0.get(&(uid, gid)).filter(|(_, until)| monotonic() < *until).map(|(user, _)| user.clone())
    }

    pub fn remember(&mut self, user: &pb::Identity) {
        let now = monotonic();
        self.0.retain(|_, (_, until)| now < *until);
        self.0.entry((user.uid, user.gid)).or_insert_with(|| (user.clone(), now + REMEMBERED_FOR));
    }
}

/// Blocks.
pub fn look_up(uid: u32, gid: u32, node: &str) -> Result<pb::Identity, pb::Fault> {
    let own = Uid::effective();
    if !own.is_root() && own.as_raw() != uid {
        return Err(fault(
            FaultKind::User,
            format!("the agent on {node} is not root, so it runs only the jobs of uid {own}"),
        ));
    }
    let broken = |errno: nix::Error| fault(FaultKind::Node, format!("cannot look up uid {uid}: {}", errno.desc()));
    let Some(user) = User::from_uid(Uid::from_raw(uid)).map_err(broken)? else {
        // Containers often run as a uid that has no name.
        let nameless = pb::Identity { uid, gid, name: uid.to_string(), home: "/".into(), ..Default::default() };
        return (!own.is_root())
            .then_some(nameless)
            .ok_or_else(|| fault(FaultKind::User, format!("uid {uid} has no account on {node}")));
    };
    let groups = getgrouplist(&CString::new(user.name.clone()).unwrap_or_default(), user.gid).map_err(broken)?;
    let (home, shell) = (user.dir.to_string_lossy().into(), user.shell.to_string_lossy().into());
    Ok(pb::Identity { uid, gid, groups: groups.into_iter().map(Gid::as_raw).collect(), name: user.name, home, shell })
}
