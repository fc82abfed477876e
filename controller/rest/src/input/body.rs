//! The limits on a request's body.

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use muster_slurm::errors;
use serde_json::Value;

use crate::CLIENT_TIMEOUT;
use crate::problem::{Problem, Result};

/// Room for the largest script and environment, with their escapes.
const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 32;
/// A value takes many times its bytes in memory.
const MAX_VALUES: usize = 100_000;

pub async fn read_body(body: Incoming) -> Result<Bytes> {
    let too_large = || too_large(format!("the body has more than {} MiB", MAX_BYTES >> 20));
    if body.size_hint().lower() > MAX_BYTES as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(CLIENT_TIMEOUT, Limited::new(body, MAX_BYTES).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(malformed(format!("the body cannot be read: {error}"))),
        Err(_) => {
            let cause = format!("the body has not come within {} s", CLIENT_TIMEOUT.as_secs());
            Err(Problem::new(StatusCode::REQUEST_TIMEOUT, errors::NOT_PARSED, cause))
        }
    }
}

pub fn parse(bytes: &[u8]) -> Result<Value> {
    check_shape(bytes)?;
    serde_json::from_slice(without_bom(bytes))
        .map_err(|error| malformed(format!("the body is not JSON in UTF-8: {error}")))
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Before anything is built of it.
fn check_shape(bytes: &[u8]) -> Result<()> {
    let (mut depth, mut values, mut is_in_text) = (0_usize, 0, false);
    let mut bytes = bytes.iter();
    while let Some(byte) = bytes.next() {
        match (byte, is_in_text) {
            (b'"', _) => is_in_text = !is_in_text,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => (depth, values) = (depth + 1, values + 1),
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            (b',', false) => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(malformed(format!("the body is nested more than {MAX_DEPTH} deep")));
        }
        check_values(values)?;
    }
    Ok(())
}

pub fn check_values(count: usize) -> Result<()> {
    if count > MAX_VALUES { Err(too_large(format!("the request has more than {MAX_VALUES} values"))) } else { Ok(()) }
}

fn too_large(cause: String) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, errors::TOO_LARGE, cause)
}

fn malformed(cause: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, errors::NOT_PARSED, cause)
}
