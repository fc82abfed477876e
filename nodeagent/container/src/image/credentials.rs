//! The user's password for a registry, from enroot's file or else Docker's. No message has any of a file's contents.

use std::env;
use std::path::{Path, PathBuf};

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use muster_slurm::container::DOCKER_HUB;
use oci_client::secrets::RegistryAuth;

use crate::read_text;

/// What enroot's file and Docker's may call Docker Hub.
const HUB_MACHINES: [&str; 4] = ["auth.docker.io", "registry-1.docker.io", "index.docker.io", DOCKER_HUB];
const HUB_SERVERS: [&str; 2] = ["https://index.docker.io/v1/", DOCKER_HUB];

pub struct Credentials {
    pub auth: RegistryAuth,
    /// What to tell the user if the registry refuses.
    pub advice: String,
}

/// A file that cannot be used does not keep a public image from being pulled.
pub fn find(home: &Path, registry: &str, login: Option<&str>) -> Credentials {
    let folder = |variable: &str| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let configuration = folder("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let enroot = folder("ENROOT_CONFIG_PATH").unwrap_or_else(|| configuration.join("enroot")).join(".credentials");
    let docker = folder("DOCKER_CONFIG").unwrap_or_else(|| home.join(".docker")).join("config.json");

    let mut trouble = None;
    for (file, read) in [(&enroot, from_netrc as Reader), (&docker, from_docker)] {
        let text = read_text(file).map_err(|error| format!("cannot be read: {error}"));
        match text.and_then(|text| text.map_or(Ok(None), |text| read(&text, registry, login))) {
            Ok(Some((name, password))) => {
                let hint =
                    if password.starts_with('$') { ", where a variable is not replaced by its value" } else { "" };
                let advice = format!("check the password of {name} in {}{hint}", file.display());
                return Credentials { auth: RegistryAuth::Basic(name, password), advice };
            }
            Ok(None) => {}
            Err(why) => _ = trouble.get_or_insert(format!("{} {why}", file.display())),
        }
    }
    let advice = trouble.unwrap_or_else(|| {
        let line = format!("machine {} login {} password PASSWORD", host_of(registry), login.unwrap_or("NAME"));
        format!("if the image exists and is private, put `{line}` in {}", enroot.display())
    });
    Credentials { auth: RegistryAuth::Anonymous, advice }
}

/// From a file's text, a registry and the login that is wanted, to a login and its password.
type Reader = fn(&str, &str, Option<&str>) -> Result<Option<(String, String)>, String>;

fn host_of(registry: &str) -> &str {
    registry.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(registry, |(host, _)| host)
}

fn from_netrc(text: &str, registry: &str, wanted: Option<&str>) -> Result<Option<(String, String)>, String> {
    let machines = if registry == DOCKER_HUB { HUB_MACHINES.to_vec() } else { vec![host_of(registry), registry] };
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace);
    let (mut is_ours, mut login, mut password) = (false, None, None);
    while let Some(key) = words.next() {
        let mut value =
            || words.next().map(|word| word.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(word));
        match key.to_ascii_lowercase().as_str() {
            "machine" => {
                is_ours = value().is_some_and(|name| machines.iter().any(|machine| machine.eq_ignore_ascii_case(name)));
                (login, password) = (None, None);
            }
            "default" => is_ours = false,
            "login" => login = value(),
            "password" => password = value(),
            _ => {}
        }
        if let (true, Some(login), Some(password)) = (is_ours, login, password)
            && wanted.is_none_or(|wanted| wanted == login)
        {
            if password.starts_with("$(") {
                return Err(
                    "has a command in place of the password, which is not run; write the password itself".into()
                );
            }
            return Ok(Some((login.into(), password.into())));
        }
    }
    Ok(None)
}

fn from_docker(text: &str, registry: &str, wanted: Option<&str>) -> Result<Option<(String, String)>, String> {
    for server in if registry == DOCKER_HUB { HUB_SERVERS.to_vec() } else { vec![registry] } {
        match get_credential_from_reader(text.as_bytes(), server) {
            Ok(DockerCredential::UsernamePassword(login, password)) if wanted.is_none_or(|wanted| wanted == login) => {
                return Ok(Some((login, password)));
            }
            Ok(DockerCredential::UsernamePassword(..)) | Err(CredentialRetrievalError::NoCredentialConfigured) => {}
            Ok(DockerCredential::IdentityToken(_)) => {
                return Err("has an identity token, and a password is needed".into());
            }
            Err(CredentialRetrievalError::ConfigReadError) => return Err("is not valid JSON".into()),
            Err(
                CredentialRetrievalError::CredentialDecodingError | CredentialRetrievalError::CredentialMismatchError,
            ) => {
                return Err(format!("has a damaged entry for {server}"));
            }
            Err(_) => {
                return Err(format!("names a credential helper that gives no password for {server} on this node"));
            }
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "# machine a.org login old password old\r\nmachine A.org login ann password machine\r\n\
                        machine a.org\r\n  password \"two\" login bob\r\nmachine auth.docker.io login $oauthtoken password hub\r\n\
                        machine b.org login lone\r\ndefault login any password any\r\n";

    fn password(registry: &str, login: Option<&str>) -> Option<String> {
        from_netrc(FILE, registry, login).unwrap().map(|(_, password)| password)
    }

    #[test]
    fn a_password_goes_only_to_its_own_machine() {
        assert_eq!(password("a.org:5000", None).as_deref(), Some("machine"));
        assert_eq!(password("a.org", Some("bob")).as_deref(), Some("two"));
        assert_eq!(password("docker.io", None).as_deref(), Some("hub"));
        for (registry, login) in [("a.org", Some("eve")), ("b.org", None), ("c.org", None), ("xa.org", None)] {
            assert_eq!(password(registry, login), None, "{registry}");
        }
    }

    #[test]
    fn docker_hub_is_found_under_dockers_name_for_it() {
        let file = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "YTpi"}}}"#;
        assert_eq!(from_docker(file, "docker.io", None), Ok(Some(("a".into(), "b".into()))));
        assert_eq!(from_docker(file, "ghcr.io", None), Ok(None));
    }
}
