//! MessagePack encoding with named fields.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The maximum nesting depth. With the decoder's default, a corrupt file can overflow a thread's stack.
const MAX_DEPTH: usize = 128;

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value)
        .map_err(|error| Error::invalid(format_args!("the transform cannot be serialized ({error})")))
}

/// Decodes `bytes`. An error message is `context` followed by the decoder's reason.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], context: &str) -> Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut decoder).map_err(|error| Error::invalid(format_args!("{context} ({error})")))
}
