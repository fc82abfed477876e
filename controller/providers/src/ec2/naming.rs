//! Which instance is which node.
//!
//! All instances of one call get the same tags and user data. So both hold every name of the launch, and an
//! instance's launch index picks its own.

use aws_sdk_ec2::types::Tag;
use muster_model::hostlist;

use crate::{Instance, Launch, Scope};

pub const CLUSTER_TAG: &str = "muster:cluster";
pub const GROUP_TAG: &str = "muster:group";
const LAUNCH_TAG: &str = "muster:launch";
const NODES_TAG: &str = "muster:nodes:";
const MAX_TAG_BYTES: usize = 256;

pub fn tags(scope: &Scope, launch: &Launch) -> Vec<(String, String)> {
    let fixed = [(CLUSTER_TAG, &scope.cluster), (GROUP_TAG, &scope.group), (LAUNCH_TAG, &launch.token)];
    let list = hostlist::compress(launch.nodes.iter().map(|ticket| &ticket.name));
    let pieces = list.as_bytes().chunks(MAX_TAG_BYTES).enumerate();
    let pieces = pieces.map(|(number, piece)| (format!("{NODES_TAG}{number}"), String::from_utf8_lossy(piece).into()));
    fixed.into_iter().map(|(key, value)| (key.into(), value.clone())).chain(pieces).collect()
}

/// A script for cloud-init.
pub fn user_data(launch: &Launch) -> String {
    let tokens: String = launch.nodes.iter().map(|ticket| format!("{}\n", ticket.join_token)).collect();
    format!(
        r#"#!/bin/sh
meta=http://169.254.169.254/latest
pass=$(curl -fsS --retry 5 -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' $meta/api/token)
index=$(curl -fsS --retry 5 -H "X-aws-ec2-metadata-token: $pass" $meta/meta-data/ami-launch-index) || exit
MUSTER_JOIN_TOKEN=$(sed -n "$((index + 1))p" <<'END'
{tokens}END
)
export MUSTER_JOIN_TOKEN
for _ in $(seq 60); do muster join && break; sleep 5; done
"#
    )
}

pub fn instance(own: &aws_sdk_ec2::types::Instance, names: &[String], token: &str) -> Option<Instance> {
    let node = names.get(usize::try_from(own.ami_launch_index()?).ok()?)?.clone();
    let id = own.instance_id()?.into();
    Some(Instance { node, id, token: Some(token.into()), failure: failure(own), ..Instance::default() })
}

/// None while it is booting or running.
fn failure(own: &aws_sdk_ec2::types::Instance) -> Option<String> {
    let state = own.state()?.name()?.as_str();
    if ["pending", "running"].contains(&state) {
        return None;
    }
    let reason = own.state_reason().and_then(|reason| reason.message().or(reason.code()));
    let text = format!("EC2: {} is {state}: {}", own.instance_id()?, reason.unwrap_or("no reason was given"));
    Some(text.replace(char::is_control, " "))
}

/// From its tags alone. None for an instance that Muster did not launch.
pub fn identify(own: &aws_sdk_ec2::types::Instance) -> Option<Instance> {
    let tag = |key: &str| own.tags().iter().find(|tag| tag.key() == Some(key)).and_then(Tag::value);
    let list: String = (0..).map_while(|number| tag(&format!("{NODES_TAG}{number}"))).collect();
    instance(own, &hostlist::expand(&list).ok()?, tag(LAUNCH_TAG)?)
}
