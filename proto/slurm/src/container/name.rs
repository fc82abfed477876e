//! What `--container-name` says.

use std::str::FromStr;

const MAX_NAME_BYTES: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContainerName {
    /// Safe as the name of a file.
    pub name: String,
    pub mode: NameMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameMode {
    Auto,
    /// It must not exist yet.
    Create,
    /// Another step must be running in it.
    Exec,
    /// Without the mounts of a step that is running in it.
    NoExec,
    /// It is deleted at the step's end.
    Remove,
}

/// `NAME[:MODE]`.
impl FromStr for ContainerName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, mode) = text.split_once(':').unwrap_or((text, ""));
        let mode = match mode {
            "" | "auto" => NameMode::Auto,
            "create" => NameMode::Create,
            "exec" => NameMode::Exec,
            "no_exec" => NameMode::NoExec,
            "remove" => NameMode::Remove,
            _ => return Err(format!("{mode:?} is not one of auto, create, exec, no_exec, remove")),
        };
        let is_plain = !name.starts_with('.') && !name.contains(|c: char| c == '/' || c.is_control());
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!("a name has from 1 to {MAX_NAME_BYTES} bytes, no slash, and no dot at its start"));
        }
        Ok(Self { name: name.into(), mode })
    }
}
