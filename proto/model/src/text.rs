//! Text that is only for people to read.

use crate::limits::MAX_TEXT_BYTES;

/// As much of the text as the controller keeps.
pub fn shortened(text: &str) -> &str {
    let end = (0..=text.len().min(MAX_TEXT_BYTES)).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}
