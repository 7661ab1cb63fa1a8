//! Conversions between protobuf byte strings and text.

use bytes::Bytes;

use crate::element::Text;
use crate::error::{Error, Result};

/// Returns `bytes` as a string. Fails if they are not valid UTF-8.
pub(crate) fn decode_utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Error::invalid(format_args!("'{}' is not UTF-8", bytes.escape_ascii())))
}

pub(crate) fn decode_strings(byte_strings: &[Bytes]) -> Result<Vec<Text>> {
    byte_strings.iter().map(|bytes| decode_utf8(bytes).map(Text::from)).collect()
}

pub(crate) fn encode_strings(strings: &[Text]) -> Vec<Bytes> {
    strings.iter().map(|string| Bytes::copy_from_slice(string.as_bytes())).collect()
}
