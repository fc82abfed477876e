//! Muster's gRPC interface, the transport that authenticates it, and a client for commands.

pub mod addresses;
pub mod client;
pub mod controllers;
pub mod limits;
pub mod own_host;
pub mod places;
pub mod relay;

mod gpu_usage;
mod term;
pub mod tls;
pub mod token;

pub mod site;
pub mod step;

/// The messages and services of `muster/v1/*.proto`.
pub mod pb {
    tonic::include_proto!("muster.v1");
}

/// The largest message that either side sends or accepts.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// A reply that is of use only whole goes on in another message past this size. A command that is older than its
/// controller may read only the first.
pub const FULL_MESSAGE_BYTES: usize = 30 << 20;
