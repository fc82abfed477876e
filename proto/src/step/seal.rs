//! The proof and the encryption on the link between a supervisor and `srun`.

use std::io;

use bytes::Bytes;
use prost::Message;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use super::{VERSION, frame};
use crate::pb;

/// The most that is read from a peer that has proved nothing.
pub const MAX_KNOCK_BYTES: usize = 1024;
pub const NONCE_BYTES: usize = 16;

pub fn nonce() -> io::Result<[u8; NONCE_BYTES]> {
    let mut nonce = [0; NONCE_BYTES];
    SystemRandom::new().fill(&mut nonce).map_err(|_| io::Error::other("the kernel gave no random bytes"))?;
    Ok(nonce)
}

/// A step's credential.
pub struct Secret(hmac::Key);

impl Secret {
    pub fn new(credential: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, credential))
    }

    pub fn knock(&self, job: u32, node: &str) -> io::Result<pb::Knock> {
        let nonce = nonce()?.into();
        let mut knock =
            pb::Knock { version: VERSION, job, node: node.into(), nonce, proof: Vec::new(), runs_containers: true };
        knock.proof = hmac::sign(&self.0, &claim(&knock)).as_ref().into();
        Ok(knock)
    }

    pub fn admits(&self, knock: &pb::Knock) -> bool {
        hmac::verify(&self.0, &claim(knock), &knock.proof).is_ok()
    }

    /// The ciphers for frames to the node, and for those to `srun`.
    pub fn ciphers(&self, knock: &pb::Knock, answer: &[u8]) -> io::Result<(Cipher, Cipher)> {
        let cipher = |direction: &[u8]| {
            let key = hmac::sign(&self.0, &[direction, &knock.proof, answer].concat());
            let key = UnboundKey::new(&AES_256_GCM, key.as_ref()).map_err(|_| io::Error::other("no cipher"))?;
            Ok::<_, io::Error>(Cipher { key: LessSafeKey::new(key), frames: 0 })
        };
        Ok((cipher(b"to node")?, cipher(b"to srun")?))
    }
}

/// The bytes that the proof of a knock signs.
fn claim(knock: &pb::Knock) -> Vec<u8> {
    let numbers = [knock.version, knock.job, knock.nonce.len() as u32].map(u32::to_le_bytes);
    [b"knock", numbers.as_flattened(), &knock.nonce, knock.node.as_bytes()].concat()
}

/// One direction of one connection. Frames are numbered, so none can be dropped, repeated or moved unnoticed.
pub struct Cipher {
    key: LessSafeKey,
    /// The frames that have been sealed or opened.
    frames: u64,
}

impl Cipher {
    /// Appends the message as a frame.
    pub fn seal(&mut self, message: &impl Message, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        frame::encode(message, out);
        let nonce = self.next_nonce();
        let (header, content) = out[start..].split_at_mut(frame::HEADER_BYTES);
        header.copy_from_slice(&((content.len() + AES_256_GCM.tag_len()) as u32).to_le_bytes());
        let tag = self.key.seal_in_place_separate_tag(nonce, Aad::empty(), content);
        out.extend(tag.map_err(|_| io::Error::other("a message is too long to encrypt"))?.as_ref());
        Ok(())
    }

    pub fn open<M: Message + Default>(&mut self, content: &mut [u8]) -> io::Result<M> {
        frame::decode(self.decrypt(content)?)
    }

    /// As [`Self::open`], but fields of the type `Bytes` share the frame's memory.
    pub fn open_shared<M: Message + Default>(&mut self, mut content: Vec<u8>) -> io::Result<M> {
        let length = self.decrypt(&mut content)?.len();
        content.truncate(length);
        M::decode(Bytes::from(content)).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    pub fn decrypt<'a>(&mut self, content: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let nonce = self.next_nonce();
        let forged = |_| io::Error::new(io::ErrorKind::InvalidData, "a message did not prove the step's credential");
        Ok(self.key.open_in_place(nonce, Aad::empty(), content).map_err(forged)?)
    }

    fn next_nonce(&mut self) -> Nonce {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.frames.to_le_bytes());
        self.frames += 1;
        Nonce::assume_unique_for_key(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_steps_credential_opens_nothing() {
        let ours = Secret::new(b"ours");
        let theirs = Secret::new(b"theirs");
        let knock = ours.knock(7, "n1").unwrap();
        assert!(ours.admits(&knock));
        assert!(!theirs.admits(&knock));
        assert!(!ours.admits(&pb::Knock { node: "n2".into(), ..knock.clone() }));

        let mut sealed = Vec::new();
        theirs.ciphers(&knock, b"nonce").unwrap().0.seal(&pb::Name { name: "x".into() }, &mut sealed).unwrap();
        assert!(ours.ciphers(&knock, b"nonce").unwrap().0.open::<pb::Name>(&mut sealed[4..]).is_err());
    }

    #[test]
    fn a_frame_opens_once_and_in_its_own_direction() {
        let secret = Secret::new(b"ours");
        let knock = secret.knock(7, "n1").unwrap();
        let name = pb::Name { name: "hello".into() };
        let mut sealed = Vec::new();
        secret.ciphers(&knock, b"nonce").unwrap().0.seal(&name, &mut sealed).unwrap();

        let (mut to_node, mut to_srun) = secret.ciphers(&knock, b"nonce").unwrap();
        assert!(to_srun.open::<pb::Name>(&mut sealed.clone()[4..]).is_err());
        assert_eq!(to_node.open::<pb::Name>(&mut sealed.clone()[4..]).unwrap(), name);
        assert!(to_node.open::<pb::Name>(&mut sealed[4..]).is_err());
    }
}
