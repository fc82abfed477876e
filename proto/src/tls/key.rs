//! The key file, and the secrets that are derived from it.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use ring::{hkdf, hmac, rand};

use super::Error;

const KEY_BYTES: usize = 32;
const MAX_FILE_BYTES: u64 = 8192;

#[derive(Clone)]
pub struct ClusterKey(hkdf::Prk);

impl ClusterKey {
    /// Writes a new key that only its owner can read. It never replaces a file.
    pub fn generate(path: &Path) -> Result<Self, Error> {
        let secret = rand::generate::<[u8; KEY_BYTES]>(&rand::SystemRandom::new())
            .map_err(|_| Error("the system gave no random numbers".into()))?;
        let text: String = secret.expose().iter().map(|byte| format!("{byte:02x}")).collect();
        let written = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).and_then(|mut file| {
            writeln!(file, "{text}")?;
            file.sync_all()
        });
        match written {
            Ok(()) => Ok(Self::from_secret(text.as_bytes())),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Error(format!(
                "{} exists, and a new key would lock out every node; remove it first if you mean that",
                path.display()
            ))),
            Err(error) => Err(Error(format!("cannot write {}: {error}", path.display()))),
        }
    }

    pub fn load(path: &Path) -> Result<Self, Error> {
        let name = path.display();
        let unreadable = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => Error(format!(
                "there is no key at {name}; copy the controller's, or for a new cluster run `muster keygen {name}`"
            )),
            _ => Error(format!("cannot read the key {name}: {error}")),
        };
        let file = File::open(path).map_err(unreadable)?;
        let mode = file.metadata().map_err(unreadable)?.mode() & 0o777;
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if mode & 0o077 != 0 {
            return Err(Error(format!(
                "the key {name} is open to other users (mode {mode:o}); run `chmod 600 {name}`"
            )));
        }
        let secret = secret_in(&bytes);
        if secret.len() < KEY_BYTES || bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error(format!(
                "{name} is not a key, which has {KEY_BYTES} to {MAX_FILE_BYTES} bytes; copy it again, or make one with `muster keygen`"
            )));
        }
        Ok(Self::from_secret(secret))
    }

    pub fn from_secret(secret: &[u8]) -> Self {
        Self(hkdf::Salt::new(hkdf::HKDF_SHA256, b"muster cluster key v1").extract(secret))
    }

    /// Whether a file with these bytes would give this key.
    pub fn is_in_file(&self, bytes: &[u8]) -> bool {
        self.has_derived("comparison", &[], &Self::from_secret(secret_in(bytes)).derive("comparison", &[]))
    }

    /// A secret for one purpose and one subject, from which neither the key nor another such secret follows.
    pub fn derive(&self, label: &str, data: &[u8]) -> [u8; 32] {
        let mut secret = [0; 32];
        secret.copy_from_slice(hmac::sign(&self.mac_key(label), data).as_ref());
        secret
    }

    /// Whether `proof` is what `derive` gives, in constant time.
    pub fn has_derived(&self, label: &str, data: &[u8], proof: &[u8]) -> bool {
        hmac::verify(&self.mac_key(label), data, proof).is_ok()
    }

    fn mac_key(&self, label: &str) -> hmac::Key {
        let info = [label.as_bytes()];
        self.0.expand(&info, hmac::HMAC_SHA256).expect("one block is within HKDF's output limit").into()
    }
}

/// An editor or a mail program may have touched the ends.
fn secret_in(file: &[u8]) -> &[u8] {
    file.strip_prefix(b"\xef\xbb\xbf").unwrap_or(file).trim_ascii()
}

impl std::fmt::Debug for ClusterKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ClusterKey")
    }
}
