//! What a host keeps of its enrolment, in files that only their owner can read.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use prost::Message;
use rcgen::KeyPair;

use super::Error;
use crate::pb;
use crate::tls::{self, Credentials};

/// A host's place in a cluster.
#[derive(Debug, Clone)]
pub struct Enrolled {
    pub node: String,
    /// The controllers' hosts, and their port.
    pub hosts: Vec<String>,
    pub port: u16,
    pub credentials: Credentials,
}

impl Enrolled {
    /// The file's name in its folder.
    pub const FILE: &str = "enrolment";

    pub(super) fn save(&self, folder: &Path) -> Result<(), Error> {
        let Self { node, hosts, port, credentials } = self.clone();
        let host = hosts.first().cloned().unwrap_or_default();
        let other_hosts = hosts.into_iter().skip(1).collect();
        let Credentials { authority, certificate, private_key } = credentials;
        let saved =
            pb::SavedEnrolment { node, host, other_hosts, port: port.into(), authority, certificate, private_key };
        replace(&folder.join(Self::FILE), &saved.encode_to_vec())
    }

    pub fn load(folder: &Path) -> Result<Option<Self>, Error> {
        let path = folder.join(Self::FILE);
        let Some(bytes) = read(&path)? else { return Ok(None) };
        let saved = pb::SavedEnrolment::decode(bytes.as_slice()).ok().filter(|saved| !saved.private_key.is_empty());
        let Some((port, saved)) = saved.and_then(|saved| Some((u16::try_from(saved.port).ok()?, saved))) else {
            return Err(Error::File { path, cause: io::Error::other("the file is damaged; run `muster join` again") });
        };
        let pb::SavedEnrolment { node, host, other_hosts, authority, certificate, private_key, .. } = saved;
        let hosts = [vec![host], other_hosts].concat();
        Ok(Some(Self { node, hosts, port, credentials: Credentials { authority, certificate, private_key } }))
    }
}

/// The key that is offered to the controller. It stays on disk until an answer is certain, so that a host whose answer
/// was lost, or which crashed, asks again with the same one.
pub(super) struct PendingKey {
    pub key: KeyPair,
    /// The key was made just now, so no earlier try can have offered it.
    pub is_new: bool,
    path: PathBuf,
}

impl PendingKey {
    pub fn load_or_make(folder: &Path) -> Result<Self, Error> {
        let path = folder.join("enrolment.pending");
        if let Some(key) = read(&path)?.and_then(|bytes| KeyPair::try_from(bytes).ok()) {
            return Ok(Self { key, is_new: false, path });
        }
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).map_err(tls::Error::from)?;
        replace(&path, key.serialized_der())?;
        Ok(Self { key, is_new: true, path })
    }

    pub fn discard(self) -> Result<(), Error> {
        fs::remove_file(&self.path).map_err(|cause| Error::File { path: self.path, cause })
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::File { path: path.into(), cause }),
    }
}

/// Replaces the file in one step, and durably, with one that only its owner can read.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let folder = path.parent().unwrap_or(Path::new("/"));
    let mut draft = path.as_os_str().to_owned();
    draft.push(".partial");
    let write = || {
        fs::create_dir_all(folder)?;
        // One that is left over would keep its mode.
        let _ = fs::remove_file(&draft);
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|cause| Error::File { path: path.into(), cause })
}
