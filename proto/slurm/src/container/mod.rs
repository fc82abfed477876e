//! The words of Pyxis's `--container-*` options. The commands check them, and the node reads them again.

mod image;
pub mod mounts;
mod name;

pub use image::{DOCKER_HUB, Image, RegistryImage, is_digest};
pub use name::{ContainerName, NameMode};
