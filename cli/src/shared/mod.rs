//! What every command is built from: option parsing, output, names, times and the way to the controller.

pub mod failure;
pub mod getopt;
pub mod help;
pub mod keys;
pub mod moment;
pub mod names;
pub mod output;
pub mod rpc;
