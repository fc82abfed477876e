//! The command with which a new host joins.

use muster_conf::Config;
use muster_model::{Span, Timestamp};
use muster_proto::tls::ClusterKey;
use muster_proto::token;

pub const USUAL_VALIDITY: Span = Span::from_mins(60);
/// pdsh passes no standard input on, and its command line is there for every user to read.
pub const WITH_PDSH: &str = "pdsh -R exec -w 'n[1-16]' sh -c 'muster token | ssh %h muster join'";

/// The token is in a here-string, so it is in no process list, even behind `sudo` or `ssh HOST`.
pub fn command(config: &Config, key: &ClusterKey, valid: Span) -> String {
    format!("muster join <<<{}", token::for_join(key, &config.controller, config.port, now() + valid))
}

/// As [`command`], for the host that is to be the controller `name`.
pub fn controller_command(config: &Config, key: &ClusterKey, name: &str, valid: Span) -> String {
    format!("muster join <<<{}", token::for_controller(key, &config.controller, config.port, name, now() + valid))
}

fn now() -> Timestamp {
    Timestamp(jiff::Timestamp::now().as_millisecond())
}
