//! What `--container-image` names.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use muster_model::limits::MAX_IMAGE_NAME_BYTES;

pub const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_ALIASES: [&str; 2] = ["index.docker.io", "registry-1.docker.io"];
const FILE_ENDINGS: [&str; 3] = [".sqsh", ".squashfs", ".sif"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Image {
    Registry(RegistryImage),
    /// A squashfs file or a folder.
    Path(PathBuf),
    /// For Apptainer.
    Sif(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RegistryImage {
    /// Whose credentials to use, where the user has several for the registry.
    pub login: Option<String>,
    /// With its port, if it has one.
    pub registry: String,
    pub repository: String,
    pub tag: String,
    /// It beats the tag.
    pub digest: Option<String>,
}

impl Image {
    /// Whether the text is a path, which may have any characters.
    pub fn is_path(text: &str) -> bool {
        let has_file_ending = FILE_ENDINGS.iter().any(|ending| text.to_ascii_lowercase().ends_with(ending));
        text.starts_with(['/', '.', '~']) || has_file_ending && !text.contains([':', '#'])
    }
}

impl FromStr for Image {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if Self::is_path(text) {
            let is_sif = text.to_ascii_lowercase().ends_with(".sif");
            return Ok(if is_sif { Self::Sif(text.into()) } else { Self::Path(text.into()) });
        }
        match text.split_once("://") {
            None => text.parse().map(Self::Registry),
            Some(("docker", name)) => name.parse().map(Self::Registry),
            Some((scheme, _)) => {
                Err(format!("{scheme}:// is not supported; name a registry's image, a file or a folder"))
            }
        }
    }
}

/// `[USER@][REGISTRY#]IMAGE[:TAG][@DIGEST]`, or Docker's `REGISTRY/IMAGE`.
impl FromStr for RegistryImage {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |why: &str| {
            format!(
                "{text:?} {why}; write it like ubuntu:24.04 or nvcr.io#nvidia/cuda:TAG, and begin a path with / or ./"
            )
        };
        let (name, digest) = match text.find("sha256:").filter(|&at| text[..at].ends_with(['@', ':'])) {
            Some(at) => (&text[..at - 1], Some(&text[at..])),
            None => (text, None),
        };
        let (login, name) = name.rsplit_once('@').map_or((None, name), |(login, name)| (Some(login), name));
        let is_host = |word: &str| word.contains(['.', ':']) || word == "localhost";
        let by_slash = || name.split_once('/').filter(|(first, _)| is_host(first));
        let (registry, name) = name.split_once('#').or_else(by_slash).unwrap_or((DOCKER_HUB, name));
        let (repository, tag) = name.split_once(':').unwrap_or((name, "latest"));

        if !is_word(registry, "-.:[]") {
            return Err(wrong("has no valid registry"));
        }
        if repository.contains(|c: char| c.is_ascii_uppercase()) {
            return Err(wrong("has capitals in the image's name, which no registry allows"));
        }
        if !repository.split('/').all(|part| is_word(part, "-._") && !part.starts_with('.')) {
            return Err(wrong("has no valid name"));
        }
        if !is_word(tag, "-._") || tag.starts_with('.') {
            return Err(wrong("has no valid tag"));
        }
        if digest.is_some_and(|digest| !is_digest(digest)) {
            return Err(wrong("has a digest that is not sha256: and 64 hexadecimal digits"));
        }
        let mut registry = registry.to_ascii_lowercase();
        if DOCKER_HUB_ALIASES.contains(&registry.as_str()) {
            registry = DOCKER_HUB.into();
        }
        let library = if registry == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        let image = Self {
            login: login.map(String::from),
            registry,
            repository: format!("{library}{repository}"),
            tag: tag.into(),
            digest: digest.map(String::from),
        };
        if image.to_string().len() > MAX_IMAGE_NAME_BYTES {
            return Err(format!("an image's name has at most {MAX_IMAGE_NAME_BYTES} bytes"));
        }
        Ok(image)
    }
}

/// The same for each spelling of one image, and itself a spelling.
impl fmt::Display for RegistryImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_plain_host = !self.registry.contains(['.', ':']) && self.registry != "localhost";
        write!(f, "{}{}{}", self.registry, if has_plain_host { '#' } else { '/' }, self.repository)?;
        match &self.digest {
            Some(digest) => write!(f, "@{digest}"),
            None => write!(f, ":{}", self.tag),
        }
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Such a text is safe as part of a path or an address.
pub fn is_digest(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit() || ('a'..='f').contains(&c);
    text.strip_prefix("sha256:").is_some_and(|digits| digits.len() == 64 && digits.chars().all(is_digit))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn named(text: &str) -> Result<String, String> {
        match text.parse()? {
            Image::Registry(image) => Ok(image.to_string()),
            other => Ok(format!("{other:?}")),
        }
    }

    #[test]
    fn enroots_spellings_and_dockers_name_the_same_images() {
        let digest = format!("sha256:{}", "0a".repeat(32));
        let pinned = format!("docker.io/library/ubuntu@{digest}");
        for (text, expected) in [
            ("ubuntu", "docker.io/library/ubuntu:latest"),
            ("docker://registry-1.docker.io#ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
            ("nvidia/cuda:12.5", "docker.io/nvidia/cuda:12.5"),
            ("$oauthtoken@nvcr.io#nvidia/pytorch:25.01-py3", "nvcr.io/nvidia/pytorch:25.01-py3"),
            ("me@lab.org@GHCR.io/a/b", "ghcr.io/a/b:latest"),
            ("login:5000/base:v1.sif", "login:5000/base:v1.sif"),
            ("login#base", "login#base:latest"),
            (&format!("ubuntu:24.04@{digest}"), &pinned),
            (&format!("ubuntu:{digest}"), &pinned),
            ("images/a.sqsh", "Path(\"images/a.sqsh\")"),
            ("./a b:c", "Path(\"./a b:c\")"),
            ("a.SIF", "Sif(\"a.SIF\")"),
        ] {
            assert_eq!(named(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_name_that_could_change_an_address_is_refused() {
        for text in ["", "a/../b", "a?x=1", "a:..", "host/#a", "Ubuntu", "a@sha256:00", "dockerd://a", "a b"] {
            assert!(named(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_images_own_spelling_names_it(text in "([ab.:]{1,3}[#/@])?[ab/]{1,3}([:@é][ab1]{0,2})?") {
            if let Ok(image) = text.parse::<RegistryImage>() {
                prop_assert_eq!(image.to_string().parse(), Ok(RegistryImage { login: None, ..image }));
            }
        }
    }
}
