//! A serde adapter for `f64` that writes NaN and infinities, which JSON lacks, as the strings `"NaN"` and `"inf"`.

use serde::{Deserialize, Deserializer, Serializer, de};

#[derive(Deserialize)]
#[serde(untagged)]
enum SerializedFloat {
    Number(f64),
    Text(String),
}

pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if value.is_finite() { serializer.serialize_f64(*value) } else { serializer.collect_str(value) }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match SerializedFloat::deserialize(deserializer)? {
        SerializedFloat::Number(value) => Ok(value),
        SerializedFloat::Text(text) => text.parse().map_err(de::Error::custom),
    }
}
