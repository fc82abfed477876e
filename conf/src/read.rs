//! From a file to a checked `Config`.

use std::path::{Path, PathBuf};

use crate::check::{self, Finding};
use crate::error::suggest;
use crate::source::{self, KeyMap};
use crate::{Config, Error};

const SOCKET_ADDRESS: &str = "an IP address and a port, like \"127.0.0.1:8080\"";

#[derive(Debug, Clone)]
pub struct Loaded {
    pub config: Config,
    /// The file, with plain line ends.
    pub text: String,
    /// One line each.
    pub warnings: Vec<String>,
}

/// `$MUSTER_CONF`, or else `/etc/muster/muster.toml`.
pub fn default_path() -> PathBuf {
    std::env::var_os("MUSTER_CONF").filter(|path| !path.is_empty()).map_or("/etc/muster/muster.toml".into(), Into::into)
}

/// Reads and checks a file. In the result, `key_file` is set and absolute.
pub fn load(path: &Path) -> Result<Loaded, Error> {
    let origin = path.display().to_string();
    let text = source::read(path).map_err(|why| {
        let fix = if path.exists() { "" } else { "; `muster init` writes one, and $MUSTER_CONF names another" };
        Error::in_file(&origin, format!("{why}{fix}"))
    })?;
    let mut loaded = parse(&text, &origin)?;
    // A failed `>muster.toml` leaves this, and a reload of it would remove every node.
    if loaded.text.trim().is_empty() {
        return Err(Error::in_file(&origin, "is empty; write it again, or remove it and run `muster init`"));
    }
    let absolute = std::path::absolute(path).map_err(|error| Error::in_file(&origin, error.to_string()))?;
    let key_file = loaded.config.key_file.take().unwrap_or_else(|| "muster.key".into());
    loaded.config.key_file = Some(absolute.with_file_name("").join(key_file));
    Ok(loaded)
}

/// Checks the text of a file. Messages call it `origin`.
pub fn parse(text: &str, origin: &str) -> Result<Loaded, Error> {
    let (text, oddity) = source::clean(text, origin)?;
    let config: Config = toml::from_str(&text).map_err(|error| reword(&error, &text, origin))?;
    let (outcome, warnings) = check::run(&config);
    let mut keys = None;
    let mut locate = |Finding { key, message }| Error {
        origin: origin.into(),
        line: keys.get_or_insert_with(|| KeyMap::new(&text)).offset_of(&key).map(|at| source::line_at(&text, at)),
        key: Some(key),
        message,
    };
    outcome.map_err(&mut locate)?;
    let warnings = oddity.into_iter().chain(warnings.into_iter().map(|finding| locate(finding).to_string())).collect();
    Ok(Loaded { config, text, warnings })
}

/// Puts the parser's complaint in the reader's terms.
fn reword(error: &toml::de::Error, text: &str, origin: &str) -> Error {
    let keys = KeyMap::new(text);
    let mut offset = error.span().map(|span| span.start);
    let mut key = offset.and_then(|offset| keys.key_at(offset)).map(str::to_owned);
    let complaint = error.message().trim().replace('\n', "; ");
    let quoted: Vec<&str> = complaint.split('`').skip(1).step_by(2).collect();
    let line = offset.and_then(|offset| text.lines().nth(source::line_at(text, offset) - 1)).unwrap_or_default();

    let message = match quoted.as_slice() {
        [word, known @ ..] if complaint.starts_with("unknown field") => {
            // Inside a provider, the parser points at the whole table.
            if let Some(table) = key.take_if(|key| key.rsplit('.').next() != Some(word)) {
                let path = format!("{table}.{word}");
                offset = keys.offset_of(&path);
                key = Some(path);
            }
            format!(
                "unknown key; {}",
                crate::check::home_of(word, known).unwrap_or(suggest(word, known.iter().copied()))
            )
        }
        [word, known @ ..] if complaint.starts_with("unknown variant") => {
            format!("{word:?} is not a choice here; {}", suggest(word, known.iter().copied()))
        }
        [word] if complaint.starts_with("missing field") => format!("`{word}` is missing; add it"),
        _ => match source::typographic(line) {
            Some(cause) => format!("this line has {cause}"),
            None if looks_like_slurm(text) => "this is a slurm.conf; convert it with `muster import-slurm`".into(),
            None if complaint.starts_with("invalid socket address") => format!("write {SOCKET_ADDRESS}"),
            None if complaint.starts_with("duplicate key") => "this is given twice; remove one".into(),
            None if complaint.starts_with("invalid") && complaint.contains("expected") && toml_is_sound(text) => {
                plain_types(&complaint)
            }
            None if toml_is_sound(text) => complaint.clone(),
            None => format!("{complaint}; write `key = value`, with text, sizes and times in \"quotes\""),
        },
    };
    Error { origin: origin.into(), line: offset.map(|offset| source::line_at(text, offset)), key, message }
}

fn toml_is_sound(text: &str) -> bool {
    toml::de::DeTable::parse(text).is_ok()
}

fn looks_like_slurm(text: &str) -> bool {
    text.lines().any(|line| ["ClusterName=", "NodeName=", "SlurmctldHost="].iter().any(|key| line.starts_with(key)))
}

fn plain_types(complaint: &str) -> String {
    let Some((found, wanted)) = complaint.rsplit_once(", expected ") else { return complaint.into() };
    let wanted = match wanted {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" => "a whole number that is not negative, without quotes",
        "f64" => "a number, without quotes",
        "a boolean" => "true or false, without quotes",
        "a string" | "path string" => "text in \"quotes\"",
        "socket address" => SOCKET_ADDRESS,
        "a sequence" => "a list, like [\"a\", \"b\"]",
        "a tuple of size 2" => "a pair, like [60001, 63000]",
        other if other == "a map" || other.starts_with("struct") || other.contains("enum") => {
            "a table: [its.name] on a line of its own, or { key = value }"
        }
        other => other,
    };
    format!("found {}; write {wanted}", found.split_once(": ").map_or(found, |(_, what)| what))
}
