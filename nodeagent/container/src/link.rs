//! The socket between a keeper and its step. The supervisor and all the tasks share the other end.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use prost::Message;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, Shutdown, SocketFlags, SocketType, recvmsg, sendmsg, shutdown, socketpair,
};

const MAX_DESCRIPTORS: usize = 3;

/// A message is one of these, and some descriptors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Word {
    /// From a task, with its error output. The answer has a `ContainerEntry`, and the user and mount namespaces.
    Enter = 1,
    /// From the supervisor, before it closes its end.
    Save = 2,
}

pub struct Link(OwnedFd);

impl Link {
    /// The step's end, and the keeper's.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(ours), theirs))
    }

    pub(crate) fn new(socket: OwnedFd) -> Self {
        Self(socket)
    }

    /// Tells the keeper that the tasks are over. It never waits, since the keeper is the user's to stop.
    pub fn close(&self, saves: bool) {
        if saves {
            let _ = rustix::net::send(&self.0, &[Word::Save as u8], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
        let _ = shutdown(&self.0, Shutdown::Write);
    }

    pub(crate) fn send(&self, word: Word, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(descriptors));
        retry_on_intr(|| sendmsg(&self.0, &[IoSlice::new(&[word as u8])], &mut rights, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// `None` when the other side is done.
    pub(crate) fn receive(&self) -> io::Result<Option<(Word, Vec<OwnedFd>)>> {
        let mut byte = [0];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        retry_on_intr(|| recvmsg(&self.0, &mut [IoSliceMut::new(&mut byte)], &mut rights, RecvFlags::CMSG_CLOEXEC))?;
        let mut descriptors = Vec::new();
        for message in rights.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        let word = [Word::Enter, Word::Save].into_iter().find(|&word| word as u8 == byte[0]);
        Ok(word.map(|word| (word, descriptors)))
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A message of any size, as a file in memory that nobody has to wait to write or read.
pub fn enclose(message: &impl Message) -> io::Result<File> {
    let mut file = File::from(memfd_create("muster-container", MemfdFlags::CLOEXEC)?);
    file.write_all(&message.encode_to_vec())?;
    Ok(file)
}

/// Many processes may read one file at once.
pub(crate) fn open<M: Message + Default>(file: OwnedFd) -> io::Result<M> {
    let file = File::from(file);
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(M::decode(&bytes[..])?)
}
