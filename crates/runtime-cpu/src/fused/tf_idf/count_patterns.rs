//! Matches the nodes from documents to n-gram counts.

use veronnx_onnx_ir::ops::ml::Lookup;
use veronnx_onnx_ir::ops::{
    Addressing, CaseConversion, Concat, Extreme, GatherIndexed, Reshape, ShapeOf, Slice, StringNormalizer,
    TfIdfVectorizer, Tokenizer, TopK,
};
use veronnx_onnx_ir::{ElementType, Node, Tensor, Text, ValueId};
use veronnx_runtime::passes::{Fusion, PatternContext, get_operator, match_operator};

use super::{FusedTfIdf, OP_TYPE};
use crate::keys::KeyIndex;

/// Matches `TfIdfVectorizer(Tokenizer(StringNormalizer(documents)))`. StringNormalizer is optional.
/// The tokens may pass through a Flatten or a [removal of stop words](match_stop_word_removal).
pub(super) fn match_vectorizer(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let vectorizer = get_operator::<TfIdfVectorizer>(node)?;
    let input = context.match_producer(node.inputs[0], &Reshape::Flatten(1)).map_or(node.inputs[0], |[input]| input);
    let (tokens, stop_words) = match match_stop_word_removal(context, input) {
        Some((tokens, stop_words)) => (tokens, Some(stop_words)),
        None => (input, None),
    };
    let tokenizer_node = context.get_producer(tokens)?;
    let tokenizer = get_operator::<Tokenizer>(tokenizer_node)?;
    let (case, documents) = match_case_conversion(context, tokenizer_node.inputs[0]);

    let pool = vectorizer.pool.values::<Text>().ok()?;
    if pool.contains(&tokenizer.padding) {
        return context.reject(node, "the n-gram pool contains the tokenizer's pad_value");
    }
    if let Some(stop_words) = &stop_words {
        let stop_word_index = KeyIndex::new(stop_words, false).ok()?;
        if pool.iter().any(|token| stop_word_index.contains_text(token)) {
            return context.reject(node, "the n-gram pool contains a stop word");
        }
    }
    if context.get_tensor_fact(documents)?.rank() != Some(1) {
        return context.reject(node, "the documents are not known to be a vector");
    }

    let feature_type = ElementType::F32;
    let pipeline =
        FusedTfIdf { case, tokenizer, stop_words, vectorizer, stages: Vec::new(), feature_type, model: None };
    Some(Fusion::new(OP_TYPE, pipeline, &[documents], &[tokenizer_node]))
}

/// Matches `pipeline(Concat(documents, [constant]))[:-1]`, by which a model avoids an empty batch.
pub(super) fn match_extra_document(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let [features, start, end, axis, step] = match_operator(node, &Slice)?;
    if [start, end, axis, step].map(|input| context.get_scalar(input)) != [0.0, -1.0, 0.0, 1.0].map(Some) {
        return None;
    }
    let (pipeline, pipeline_node) = context
        .get_single_use_operator::<FusedTfIdf>(features)
        .filter(|(pipeline, _)| pipeline.case == CaseConversion::Unchanged && pipeline.model.is_none())?;
    let [documents, extra_document] = context.match_producer(pipeline_node.inputs[0], &Concat { axis: 0 })?;
    context.get_constant(extra_document).filter(|constant| constant.len() == 1)?;

    let (case, documents) = match_case_conversion(context, documents);
    Some(Fusion::new(OP_TYPE, FusedTfIdf { case, ..(*pipeline).clone() }, &[documents], &[pipeline_node]))
}

/// Returns the case conversion that produces `documents` and its input, or else `Unchanged` and `documents`.
fn match_case_conversion(
    context: &PatternContext<'_>,
    documents: Option<ValueId>,
) -> (CaseConversion, Option<ValueId>) {
    match context.get_single_use_operator::<StringNormalizer>(documents) {
        Some((normalizer, node)) if normalizer.stop_words.is_empty() => (normalizer.case, node.inputs[0]),
        _ => (CaseConversion::Unchanged, documents),
    }
}

/// Matches a stable sort that moves the stop words to the end of each row, and returns its input and the stop words.
///
/// The nodes are `GatherElements(tokens, indices of TopK(LabelEncoder(tokens), k = width))`, in ascending order,
/// where LabelEncoder returns 1 for a stop word and 0 otherwise.
fn match_stop_word_removal(context: &PatternContext<'_>, value: Option<ValueId>) -> Option<(Option<ValueId>, Tensor)> {
    let [tokens, order] = context.match_producer(value, &GatherIndexed(Addressing::Elements(1)))?;
    let sort_node = context.get_producer(order).filter(|node| node.outputs.get(1) == Some(&order))?;
    let [sort_keys, width] = match_operator(sort_node, &TopK { extreme: Extreme::Smallest, axis: 1 })?;
    let lookup_node = context.get_producer(sort_keys)?;
    if lookup_node.inputs != [tokens] || context.match_producer(width, &ShapeOf::Axes(1..i64::MAX))? != [tokens] {
        return None;
    }

    let lookup = get_operator::<Lookup>(lookup_node)?;
    let table = lookup.find_table(ElementType::String).ok()?;
    let (&default_value, values) = table.values.values::<i64>().ok()?.split_last()?;
    (default_value == 0 && values.iter().all(|&value| value == 1)).then(|| (tokens, table.keys.clone()))
}
