//! What one task runs. What the tasks have in common is held once, however many they are.

use std::rc::Rc;

use muster_slurm::variables::TaskEnvironment;

use crate::launch::placement::Affinity;

#[derive(Clone, Default)]
pub struct Program {
    pub arguments: Rc<Vec<Vec<u8>>>,
    pub environment: TaskEnvironment,
    pub affinity: Affinity,
}
