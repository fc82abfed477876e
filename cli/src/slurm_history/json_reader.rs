//! Reads a JSON document value by value, so that a list of any length takes the memory of one item.

use std::io::Read;

use muster_slurm::{Failure, Result};
use serde::de::DeserializeOwned;

const CHUNK_BYTES: usize = 1 << 20;
/// A job of some 100,000 steps.
const MAX_VALUE_BYTES: usize = 1 << 30;

/// It parses from a buffer, which is several times as fast as serde's own reading of a stream.
pub struct JsonReader<R> {
    source: R,
    buffer: Vec<u8>,
    position: usize,
    /// Those that have left the buffer.
    lines_before: usize,
}

impl<R: Read> JsonReader<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), position: 0, lines_before: 0 }
    }

    pub fn is_at_end(&mut self) -> Result<bool> {
        Ok(self.peek()?.is_none())
    }

    /// Goes past this punctuation, if it comes next.
    pub fn takes(&mut self, sign: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(sign);
        self.position += usize::from(is_next);
        Ok(is_next)
    }

    pub fn expect(&mut self, sign: u8) -> Result {
        if self.takes(sign)? {
            Ok(())
        } else if self.is_at_end()? {
            Err(self.cut_short())
        } else {
            Err(self.failure(0, format_args!("expected `{}`", char::from(sign))))
        }
    }

    /// Calls `item` for each item of a list, or each key of an object, whose opening bracket has been read.
    pub fn items(&mut self, closing: u8, mut item: impl FnMut(&mut Self) -> Result) -> Result {
        if self.takes(closing)? {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.takes(b',')? {
                return self.expect(closing);
            }
        }
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer[self.position..]).into_iter();
            match values.next() {
                Some(Ok(value)) => {
                    self.position += values.byte_offset();
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() => {
                    let text = error.to_string();
                    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
                    return Err(self.failure(error.line().saturating_sub(1), cause));
                }
                _ if self.refill()? => {}
                _ => return Err(self.cut_short()),
            }
        }
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.position = self.buffer.len() - self.buffer[self.position..].trim_ascii_start().len();
            if self.position < self.buffer.len() || !self.refill()? {
                return Ok(self.buffer.get(self.position).copied());
            }
        }
    }

    /// At least doubles what is left, since a value that does not fit is parsed again. False at the end of the input.
    fn refill(&mut self) -> Result<bool> {
        self.lines_before = self.lines_read();
        self.buffer.drain(..self.position);
        self.position = 0;
        if self.buffer.len() >= MAX_VALUE_BYTES {
            return Err(self.failure(0, format_args!("one job's record may have {} MiB", MAX_VALUE_BYTES >> 20)));
        }
        let wanted = self.buffer.len().max(CHUNK_BYTES) as u64;
        let read = self.source.by_ref().take(wanted).read_to_end(&mut self.buffer);
        Ok(read.map_err(|cause| Failure::new(format!("cannot read it: {cause}")))? > 0)
    }

    fn lines_read(&self) -> usize {
        self.lines_before + memchr::memchr_iter(b'\n', &self.buffer[..self.position]).count()
    }

    fn failure(&self, lines_on: usize, cause: impl std::fmt::Display) -> Failure {
        Failure::new(format!("line {}: {cause}", self.lines_read() + lines_on + 1))
    }

    fn cut_short(&self) -> Failure {
        Failure::new("it breaks off before its end")
    }
}
