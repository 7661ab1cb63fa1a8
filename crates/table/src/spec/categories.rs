//! The categories that a model knows: those of its encoders, of its input schema and of its labels.

use foldhash::{HashMap, HashSet};
use serde_json::Value as Json;
use veronnx_onnx_ir::{Error, Model, Result, Tensor, Text};

use crate::field::{MAX_EXACT_INTEGER, parse_float, parse_integer};

/// How converters spell a missing category, in order of preference.
const MISSING_CATEGORIES: [&str; 4] = ["nan", "None", "<NA>", ""];

const CLASS_LABEL_ATTRIBUTES: [&str; 3] = ["classlabels_strings", "classlabels_int64s", "classlabels_ints"];

/// A numeric category, with one representation for equal numbers of any type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CategoryKey {
    Integer(i128),
    FloatBits(u64),
}

impl CategoryKey {
    pub fn from_float(number: f64) -> Self {
        if number.fract() == 0.0 && number.abs() < MAX_EXACT_INTEGER {
            Self::Integer(number as i128)
        } else {
            Self::FloatBits(if number.is_nan() { f64::NAN } else { number }.to_bits())
        }
    }

    /// Parses `text` as a numeric category.
    pub fn parse_number(text: &str) -> Option<Self> {
        parse_integer(text).map(Self::Integer).or_else(|| parse_float(text).map(Self::from_float))
    }
}

/// The keys of the encoders that read one column.
#[derive(Clone, Debug, Default)]
pub(crate) struct Vocabulary {
    pub texts: HashSet<Text>,
    pub numbers: HashSet<CategoryKey>,
}

impl Vocabulary {
    /// Collects the keys of an encoder, which has one vector per key type.
    pub fn from_keys(key_vectors: &[&Tensor]) -> Self {
        let mut vocabulary = Self::default();
        for keys in key_vectors {
            if let Ok(texts) = keys.values::<Text>() {
                vocabulary.texts.extend(texts.iter().cloned());
            } else if let Ok(integers) = keys.values::<i64>() {
                vocabulary.numbers.extend(integers.iter().map(|&key| CategoryKey::Integer(key.into())));
            } else if let Ok(numbers) = keys.to_numbers::<f64>() {
                vocabulary.numbers.extend(numbers.iter().map(|&key| CategoryKey::from_float(key)));
            }
        }
        vocabulary
    }

    pub fn extend(&mut self, other: &Self) {
        self.texts.extend(other.texts.iter().cloned());
        self.numbers.extend(other.numbers.iter().cloned());
    }

    pub fn missing_category(&self) -> Option<Text> {
        MISSING_CATEGORIES.iter().find_map(|&spelling| self.texts.get(spelling).cloned())
    }

    /// Whether the keys list the valid texts. An imputer's lookup has only the missing value as a key.
    pub fn lists_texts(&self) -> bool {
        self.texts.len() > usize::from(self.missing_category().is_some())
    }
}

/// The code of each category of a column in the input schema.
#[derive(Debug)]
pub(crate) struct CategoryCodes {
    pub texts: HashMap<Text, usize>,
    pub numbers: HashMap<CategoryKey, usize>,
}

impl CategoryCodes {
    pub fn new(categories: &[Json]) -> Result<Self> {
        let mut codes = Self { texts: HashMap::default(), numbers: HashMap::default() };
        for (code, category) in categories.iter().enumerate() {
            let previous = match category {
                Json::String(text) => codes.texts.insert(text.into(), code),
                _ => {
                    let key = CategoryKey::parse_number(&category.to_string()).filter(|_| !category.is_null());
                    let key =
                        key.ok_or_else(|| Error::mismatch("category", "text, a number or a boolean", category))?;
                    codes.numbers.insert(key, code)
                }
            };
            if previous.is_some() {
                return Err(Error::invalid(format_args!("category {category} is listed twice")));
            }
        }
        Ok(codes)
    }

    pub fn has_text(&self) -> bool {
        !self.texts.is_empty()
    }

    /// Whether float64 represents every category exactly.
    pub fn are_floats(&self) -> bool {
        let is_large = |key: &CategoryKey| matches!(key, CategoryKey::Integer(value) if value.unsigned_abs() >> 53 > 0);
        !self.has_text() && !self.numbers.keys().any(is_large)
    }
}

/// Returns the class labels of a classifier in the order of its scores, or none for another model.
pub(crate) fn read_class_labels(model: &Model) -> Vec<String> {
    let nodes = model.graph().node.iter().rev();
    let attribute = nodes.flat_map(|node| &node.attribute).find(|attribute| {
        CLASS_LABEL_ATTRIBUTES.contains(&attribute.name()) && attribute.strings.len() + attribute.ints.len() > 0
    });
    if let Some(attribute) = attribute {
        let texts = attribute.strings.iter().map(|label| String::from_utf8_lossy(label).into_owned());
        return texts.chain(attribute.ints.iter().map(i64::to_string)).collect();
    }
    // skl2onnx stores the labels under this name where it builds a classifier from general operators.
    let initializer = model.graph().initializer.iter().rfind(|tensor| tensor.name() == "classes");
    match initializer.map(Tensor::from_proto) {
        Some(Ok(labels)) => (0..labels.len()).map(|index| labels.format_element(index)).collect(),
        _ => Vec::new(),
    }
}
