//! Writes the nodes that map categories to their hashes.

use std::collections::{BTreeMap, BTreeSet};

use veronnx_onnx_ir::ops::CatBoostHash;
use veronnx_onnx_ir::schema::VERONNX_DOMAIN;
use veronnx_onnx_ir::{ElementType, Tensor, Text};

use super::code_tables::CodeTable;
use super::known_categories::find_complete_categories;
use super::projection::{Element, Term};
use crate::graph::{Graph, Value};

/// Stands for the hash of an unseen category. No 32-bit hash equals it.
const UNSEEN_HASH: i64 = 1 << 32;

/// Each text that a table's boolean binds to, with the text that CatBoost hashes for that boolean.
const BOOLEAN_TEXTS: [(&str, &str); 2] = [("False", "0"), ("True", "1")];

pub(super) struct CategoryHasher {
    /// The hash of every category of the model, if their text is known.
    known_hashes: Option<BTreeMap<String, i64>>,
    /// The features that may have been boolean columns, which a model file does not record.
    boolean_features: BTreeSet<i32>,
}

impl CategoryHasher {
    /// `known_strings` come from the caller's rows, and `stored_texts` from the model file.
    pub fn new(tables: &[CodeTable], known_strings: &[String], stored_texts: &[String]) -> Self {
        // If the caller's rows have the texts 0 or 1, the caller passes booleans as those.
        let has_integer_texts = BOOLEAN_TEXTS.iter().any(|(_, text)| known_strings.iter().any(|known| known == text));
        Self {
            known_hashes: find_complete_categories(tables, known_strings.iter().chain(stored_texts)),
            boolean_features: tables.iter().filter(|_| !has_integer_texts).filter_map(find_boolean_feature).collect(),
        }
    }

    /// Returns the hashes of the matrix `texts`, whose columns are the features at `feature_indices`.
    pub fn write_hashes(&self, graph: &mut Graph, texts: Value, feature_indices: &[i32]) -> Value {
        let mut hashes = self.write_text_hashes(graph, texts);
        if self.boolean_features.is_empty() {
            return hashes;
        }
        for (boolean_text, integer_text) in BOOLEAN_TEXTS {
            let boolean_hash = CatBoostHash::hash_text(boolean_text);
            // No hash equals `i64::MIN`.
            let select_hash = |index| if self.boolean_features.contains(index) { boolean_hash } else { i64::MIN };
            let boolean_hashes = graph.add_constant(Tensor::vector(feature_indices.iter().map(select_hash).collect()));
            let integer_hash = graph.add_constant(Tensor::vector(vec![CatBoostHash::hash_text(integer_text)]));
            let is_boolean = graph.add_node("Equal", &[hashes, boolean_hashes]);
            hashes = graph.add_node("Where", &[is_boolean, integer_hash, hashes]);
        }
        hashes
    }

    fn write_text_hashes(&self, graph: &mut Graph, texts: Value) -> Value {
        let Some(mut known_hashes) = self.known_hashes.clone() else {
            let mut hashes = graph.add_node(&format!("{VERONNX_DOMAIN}.CatBoostHash"), &[texts]);
            hashes.element_type = ElementType::I64;
            return hashes;
        };
        // LabelEncoder requires a key, and the true hash of any text is a correct value.
        if known_hashes.is_empty() || !self.boolean_features.is_empty() {
            known_hashes.extend(BOOLEAN_TEXTS.map(|(text, _)| (text.to_owned(), CatBoostHash::hash_text(text))));
        }
        let (keys, hashes) = known_hashes.into_iter().map(|(text, hash)| (Text::from(text), hash)).unzip();
        graph.add_lookup(texts, Tensor::vector(keys), Tensor::vector(hashes), Tensor::vector(vec![UNSEEN_HASH]))
    }
}

/// Returns the only feature of `table`, if the table has no categories besides 0 and 1.
fn find_boolean_feature(table: &CodeTable) -> Option<i32> {
    let &[Term { element: Element::Category { feature_index }, coefficient }] = table.projection.terms() else {
        return None;
    };
    let boolean_keys = BOOLEAN_TEXTS.map(|(_, text)| coefficient.wrapping_mul(CatBoostHash::hash_text(text)));
    let is_boolean = !table.keys.is_empty() && table.keys.iter().all(|key| boolean_keys.contains(key));
    is_boolean.then_some(feature_index)
}
