//! Lookup of tensor elements in a constant list of keys.

use foldhash::HashMap;
use veronnx_onnx_ir::{ElementType, Result, Tensor, Text};

use crate::integer_map::IntegerMap;

/// Maps string or numeric keys to their index in a list. A duplicate key maps to its last occurrence.
pub(crate) struct KeyIndex {
    key_count: usize,
    table: LookupTable,
}

enum LookupTable {
    Strings(HashMap<Text, usize>),
    Integers(IntegerMap),
    Floats { by_bits: HashMap<u64, usize>, bitwise: bool },
}

/// Returns the hash key of `value`. Unless `bitwise` is set, all NaNs are equal, and -0 equals 0.
fn to_float_key(value: f64, bitwise: bool) -> u64 {
    if bitwise {
        value.to_bits()
    } else if value.is_nan() {
        f64::NAN.to_bits()
    } else {
        (value + 0.0).to_bits()
    }
}

impl KeyIndex {
    pub fn new(keys: &Tensor, bitwise: bool) -> Result<Self> {
        let table = match keys.element_type() {
            ElementType::String => LookupTable::Strings(keys.values::<Text>()?.iter().cloned().zip(0..).collect()),
            element if element.is_float() => {
                let by_bits =
                    keys.to_numbers::<f64>()?.iter().map(|&key| to_float_key(key, bitwise)).zip(0..).collect();
                LookupTable::Floats { by_bits, bitwise }
            }
            _ => LookupTable::Integers(IntegerMap::new(&keys.to_numbers()?)),
        };
        Ok(Self { key_count: keys.len(), table })
    }

    /// Returns whether `text` is a key.
    #[inline]
    pub fn contains_text(&self, text: &str) -> bool {
        self.find_text(text) < self.key_count
    }

    /// Returns the index of `text`, or `key_count` if it is not a key.
    #[inline]
    pub fn find_text(&self, text: &str) -> usize {
        match &self.table {
            LookupTable::Strings(table) => table.get(text).copied().unwrap_or(self.key_count),
            _ => self.key_count,
        }
    }

    /// Returns the index of each element of `input`, or `key_count` for an element that is not a key.
    /// With integer keys, float inputs are truncated, and non-finite inputs match no key.
    pub fn find_indices(&self, input: &Tensor) -> Result<Vec<usize>> {
        let index_or_missing = |index: Option<&usize>| index.copied().unwrap_or(self.key_count);
        Ok(match &self.table {
            LookupTable::Strings(table) => {
                input.values::<Text>()?.iter().map(|text| index_or_missing(table.get(text))).collect()
            }
            LookupTable::Floats { by_bits, bitwise } => input
                .to_numbers::<f64>()?
                .iter()
                .map(|&x| index_or_missing(by_bits.get(&to_float_key(x, *bitwise))))
                .collect(),
            LookupTable::Integers(table) if input.element_type().is_float() => {
                let find_float = |&x: &f64| if x.is_finite() { table.find_index(x as i64) } else { self.key_count };
                input.to_numbers::<f64>()?.iter().map(find_float).collect()
            }
            LookupTable::Integers(table) => input.to_numbers::<i64>()?.iter().map(|&x| table.find_index(x)).collect(),
        })
    }
}
