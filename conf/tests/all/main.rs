//! Files as people write them, and what comes of each.

mod import;
mod node_access;
mod read;
mod reference;
mod topology;
