//! Files as people write them, and what comes of each.

mod import;
mod read;
mod reference;
mod topology;
