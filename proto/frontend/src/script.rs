//! Making a batch script fit to run, however it was saved.

use muster_model::limits::MAX_SCRIPT_BYTES;
use muster_slurm::{Failure, Result};

const NOT_A_SCRIPT: &str = "This does not look like a batch script.";

pub fn cleaned(mut text: Vec<u8>, warn: impl FnOnce(String)) -> Result<Vec<u8>> {
    if text.len() > MAX_SCRIPT_BYTES {
        return Err(Failure::new(format!(
            "Batch script is larger than the limit of {} MiB; keep its data in a file of its own",
            MAX_SCRIPT_BYTES >> 20
        )));
    }
    let mut repairs = Vec::new();
    // A script stays bytes, because its here-documents may be in any encoding.
    if let Some((encoding, length)) = encoding_rs::Encoding::for_bom(&text) {
        if encoding != encoding_rs::UTF_8 {
            return Err(Failure::new(format!("{NOT_A_SCRIPT} It is saved as UTF-16; save it as UTF-8")));
        }
        text.drain(..length);
        repairs.push("a byte-order mark");
    }
    if text.windows(2).any(|pair| pair == b"\r\n") {
        let lines = text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        text = lines.collect::<Vec<_>>().join(&b'\n');
        repairs.push("DOS line breaks (CR LF)");
    } else if text.contains(&b'\r') && !text.contains(&b'\n') {
        text = text.split(|&byte| byte == b'\r').collect::<Vec<_>>().join(&b'\n');
        repairs.push("bare CR line breaks");
    }
    if text.trim_ascii().is_empty() {
        return Err(Failure::new("Batch script is empty!"));
    }
    if !text.starts_with(b"#!") {
        return Err(Failure::new(format!(
            "{NOT_A_SCRIPT} Its very first line must name an interpreter, like #!/bin/bash"
        )));
    }
    if text.contains(&0) {
        return Err(Failure::new("Batch script contains NULL characters; keep binary data in a file of its own"));
    }
    if !repairs.is_empty() {
        warn(format!("the script has {}; the job runs a clean copy", repairs.join(" and ")));
    }
    Ok(text)
}
