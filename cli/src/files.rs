//! Files that users name in options.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use muster_model::limits::MAX_SCRIPT_BYTES;
use muster_slurm::{Failure, Result};

/// The largest dump of accounts or list of programs that is read. What is sent of it has limits of its own.
const MAX_EXACT_TEXT_BYTES: usize = 64 << 20;

pub fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    read_at_most(path, MAX_SCRIPT_BYTES)
}

fn read_at_most(path: impl AsRef<Path>, limit: usize) -> Result<Vec<u8>> {
    let shown = path.as_ref().display();
    let mut contents = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut contents))
        .map_err(|cause| Failure::new(format!("Unable to open file {shown}: {cause}")))?;
    if contents.len() > limit {
        return Err(Failure::new(format!("{shown} is larger than the limit of {limit} bytes")));
    }
    Ok(contents)
}

/// Reads UTF-8, or UTF-16 with a byte-order mark, with plain line ends. Bytes that are not text become U+FFFD.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    Ok(decode(&read(path)?))
}

fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// As [`read_text`], for a file whose words would be used even if they were garbled.
pub fn read_exact_text(path: impl AsRef<Path>) -> Result<String> {
    exact_text(&read_at_most(&path, MAX_EXACT_TEXT_BYTES)?, path.as_ref().display())
}

/// As [`read_exact_text`], for bytes that have come from `origin`.
pub fn exact_text(bytes: &[u8], origin: impl std::fmt::Display) -> Result<String> {
    let text = decode(bytes);
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(Failure::new(format!("{origin} is not UTF-8 text; save it as UTF-8")));
    }
    Ok(text)
}

/// A file, or `-` for standard input.
pub fn open(path: &Path) -> io::Result<File> {
    File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })
}

/// Text of any length as UTF-8, unpacked if it starts as gzip does.
pub fn stream_text<'a>(source: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    let is_packed = source.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let bytes: Box<dyn Read> = if is_packed { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    let text = DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes);
    Ok(Box::new(BufReader::new(text)))
}
