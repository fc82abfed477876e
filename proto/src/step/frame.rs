//! Messages on a byte stream: four bytes of length, then that many of content.

use std::io::{self, Read, Write};

use prost::Message;

/// This limit leaves room for the PMI data of a very large step.
pub const MAX_FRAME_BYTES: usize = 256 << 20;
pub const HEADER_BYTES: usize = 4;
/// Room for a seal's tag, which would otherwise double a large buffer.
const TRAILER_BYTES: usize = 16;
/// The room that a buffer keeps after a large frame has passed through it.
pub const KEPT_BYTES: usize = 1 << 20;

pub fn encode(message: &impl Message, out: &mut Vec<u8>) {
    let length = message.encoded_len();
    out.reserve(HEADER_BYTES + length + TRAILER_BYTES);
    out.extend((length as u32).to_le_bytes());
    // A vector grows, so it cannot lack the room.
    let _ = message.encode(out);
}

pub fn encoded(message: &impl Message) -> Vec<u8> {
    let mut out = Vec::new();
    encode(message, &mut out);
    out
}

pub fn decode<M: Message + Default>(content: &[u8]) -> io::Result<M> {
    M::decode(content).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// The length that a header announces.
pub fn length(header: [u8; HEADER_BYTES], limit: usize) -> io::Result<usize> {
    let length = u32::from_le_bytes(header) as usize;
    if length > limit {
        let cause = format!("a message of {length} bytes is over the limit of {limit}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    Ok(length)
}

/// Waits for one message.
pub fn read<M: Message + Default>(from: &mut impl Read) -> io::Result<M> {
    let mut header = [0; HEADER_BYTES];
    from.read_exact(&mut header)?;
    let mut content = vec![0; length(header, MAX_FRAME_BYTES)?];
    from.read_exact(&mut content)?;
    decode(&content)
}

pub fn write(to: &mut impl Write, message: &impl Message) -> io::Result<()> {
    to.write_all(&encoded(message))
}

/// Bytes that have arrived, and are cut into frames as these become whole.
#[derive(Debug, Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    taken: usize,
}

impl Inbox {
    /// The buffer to add newly arrived bytes to.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.release();
        &mut self.bytes
    }

    /// Lets go of the frames that have been taken.
    pub fn release(&mut self) {
        if self.taken > 0 {
            self.bytes.drain(..self.taken);
            self.bytes.shrink_to(KEPT_BYTES);
            self.taken = 0;
        }
    }

    pub fn take(&mut self, limit: usize) -> io::Result<Option<&mut [u8]>> {
        let Some((header, rest)) = self.bytes[self.taken..].split_first_chunk_mut() else { return Ok(None) };
        let Some(content) = rest.get_mut(..length(*header, limit)?) else { return Ok(None) };
        self.taken += HEADER_BYTES + content.len();
        Ok(Some(content))
    }

    pub fn message<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        self.take(MAX_FRAME_BYTES)?.map(|content| decode(content)).transpose()
    }
}
