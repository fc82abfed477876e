//! The limits on what a user sends: requests to the controller, and messages to a step's supervisor.
//!
//! They are checked on the encoded message, because decoding can take hundreds of times its size. The check walks the
//! message's schema, so a field that `table` does not name has the default limits, and none is without.

mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;

/// The limit on a request to the controller: a script, an environment and the rest of a submission.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;
/// The limit on what `srun` tells one node to run.
pub const MAX_LAUNCH_BYTES: usize = 16 << 20;
/// What a decoded text takes beside its bytes.
const TEXT_OVERHEAD_BYTES: usize = 48;

/// Implemented for every message, by the build script.
pub trait Described: Message {
    const SCHEMA: &Schema;
}

pub struct Schema {
    /// The size of the decoded struct.
    size: usize,
    fields: &'static [Field],
}

struct Field {
    number: u32,
    /// `Message.field`.
    name: &'static str,
    kind: Kind,
    is_list: bool,
}

enum Kind {
    Number,
    /// A string or bytes.
    Text,
    Message(&'static Schema),
}

include!(concat!(env!("OUT_DIR"), "/schemas.rs"));

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    #[error("Argument too long: the {what} has {bytes} bytes, and the most is {most}")]
    Bytes { what: String, bytes: usize, most: usize },
    #[error("Argument list too long: there are more than {most} {what}")]
    Items { what: String, most: usize },
    #[error("Invalid request: the message is malformed")]
    Malformed,
}

impl From<Excess> for Status {
    fn from(excess: Excess) -> Self {
        Self::invalid_argument(excess.to_string())
    }
}

impl From<Excess> for std::io::Error {
    fn from(excess: Excess) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, excess)
    }
}

/// Checks a message before it is sent, so that the sender can refuse at once and in the receiver's words.
pub fn check<M: Described>(message: &M) -> Result<(), Excess> {
    check_encoded(M::SCHEMA, &message.encode_to_vec()).map(drop)
}

/// As [`check`], for a whole request to the controller.
pub fn check_request<M: Described>(request: &M) -> Result<(), Excess> {
    check(request)?;
    check_bytes("request", request.encoded_len(), MAX_REQUEST_BYTES)
}

pub fn check_bytes(what: &str, bytes: usize, most: usize) -> Result<(), Excess> {
    if bytes > most { Err(Excess::Bytes { what: what.into(), bytes, most }) } else { Ok(()) }
}

/// Returns about how many bytes the message takes once it is decoded.
pub fn check_encoded(schema: &Schema, encoded: &[u8]) -> Result<usize, Excess> {
    let mut walk = Walk::default();
    walk.message(schema, encoded)?;
    Ok(walk.decoded_bytes)
}

pub fn decode<M: Described + Default>(encoded: &[u8]) -> Result<M, Excess> {
    check_encoded(M::SCHEMA, encoded)?;
    M::decode(encoded).map_err(|_| Excess::Malformed)
}

#[derive(Default)]
struct Walk {
    /// For each list, its items in the whole message.
    items: BTreeMap<&'static str, usize>,
    decoded_bytes: usize,
}

impl Walk {
    fn message(&mut self, schema: &Schema, mut rest: &[u8]) -> Result<(), Excess> {
        self.decoded_bytes += schema.size;
        let mut single_messages = Vec::new();
        while !rest.is_empty() {
            let (number, wire_type) = decode_key(&mut rest).map_err(|_| Excess::Malformed)?;
            let field = schema.fields.iter().find(|field| field.number == number);
            match field {
                Some(field) if wire_type == WireType::LengthDelimited => {
                    // The decoder would merge two into one, which could be over the limit.
                    if matches!(field.kind, Kind::Message(_)) && !field.is_list {
                        if single_messages.contains(&number) {
                            return Err(Excess::Malformed);
                        }
                        single_messages.push(number);
                    }
                    self.delimited(field, take_delimited(&mut rest)?)?;
                }
                _ => {
                    skip_field(wire_type, number, &mut rest, DecodeContext::default())
                        .map_err(|_| Excess::Malformed)?;
                    if let Some(field) = field {
                        self.count(field, 1, size_of::<u64>())?;
                    }
                }
            }
        }
        Ok(())
    }

    fn delimited(&mut self, field: &Field, content: &[u8]) -> Result<(), Excess> {
        if let Some(most) = table::max_bytes(field).filter(|&most| content.len() > most) {
            return Err(Excess::Bytes { what: table::value_name(field), bytes: content.len(), most });
        }
        match field.kind {
            Kind::Number => {
                // A packed list. Each number ends with a byte whose high bit is clear.
                let numbers = content.iter().filter(|byte| byte.is_ascii()).count();
                self.count(field, numbers, size_of::<u64>())
            }
            Kind::Text => {
                self.decoded_bytes += content.len();
                self.count(field, 1, TEXT_OVERHEAD_BYTES)
            }
            Kind::Message(schema) => {
                self.count(field, 1, 0)?;
                self.message(schema, content)
            }
        }
    }

    fn count(&mut self, field: &Field, items: usize, bytes_each: usize) -> Result<(), Excess> {
        if !field.is_list {
            return Ok(());
        }
        self.decoded_bytes += items * bytes_each;
        let total = self.items.entry(field.name).or_default();
        *total += items;
        let most = table::max_items(field);
        if *total > most { Err(Excess::Items { what: table::items_name(field), most }) } else { Ok(()) }
    }
}

fn take_delimited<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Excess> {
    let length = decode_varint(rest).map_err(|_| Excess::Malformed)?;
    let length = usize::try_from(length).map_err(|_| Excess::Malformed)?;
    rest.split_off(..length).ok_or(Excess::Malformed)
}
