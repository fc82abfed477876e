//! What `srun`, `sattach` and `sbcast` share in talking to a step.

pub mod broadcast;
pub mod labels;
pub mod link;
pub mod terminal;
