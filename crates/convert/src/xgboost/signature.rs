//! Recognizes the files that XGBoost writes, including those that cannot be converted.

use veronnx_onnx_ir::{Error, Result};

use super::document::read_first_key;

/// The size of the parameters that precede the objective's name in the old binary format.
const BINARY_HEADER_SIZE: usize = 136;

/// The number of leading bytes that identify a file.
const SIGNATURE_SIZE: usize = 256;

const SAVE_ADVICE: &str = "load it with XGBoost, and call save_model(\"model.ubj\")";

pub(crate) fn has_signature(content: &[u8]) -> bool {
    let start = &content[..content.len().min(SIGNATURE_SIZE)];
    read_first_key(start).is_some_and(|key| key == "learner") || reject_other_formats(start).is_err()
}

/// Fails if `content` is an XGBoost file in another format than that of a JSON or UBJSON model.
pub(super) fn reject_other_formats(content: &[u8]) -> Result<()> {
    let start = &content[..content.len().min(SIGNATURE_SIZE)];
    let message = if is_binary_model(start) {
        format!("XGBoost's old binary format is not supported: {SAVE_ADVICE} (version 3.0 is the last that loads it)")
    } else if read_first_key(start).is_some_and(|key| key == "Config") {
        format!("a memory snapshot of XGBoost is not supported: {SAVE_ADVICE}")
    } else if is_dump(start) {
        "a dump of XGBoost has no objective and no base_score: call save_model instead of dump_model".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::unsupported(message))
}

fn is_binary_model(start: &[u8]) -> bool {
    let header = start.strip_prefix(b"binf").unwrap_or(start);
    let read_booster_name = || {
        let (_objective, rest) = split_name(header.get(BINARY_HEADER_SIZE..)?)?;
        Some(split_name(rest)?.0)
    };
    start.starts_with(b"bs64") || matches!(read_booster_name(), Some(b"gbtree" | b"dart" | b"gblinear"))
}

/// Splits a string of the binary format, which starts with its length, from the bytes that follow it.
fn split_name(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)
}

fn is_dump(start: &[u8]) -> bool {
    let first_json_key = start.strip_prefix(b"[").and_then(read_first_key);
    start.starts_with(b"booster[0]:") || first_json_key.is_some_and(|key| key == "nodeid" || key == "bias")
}
