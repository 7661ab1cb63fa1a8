//! The categories or words that a model looks up for an input.

use veronnx_onnx_ir::ops::ml::DictVectorizer;
use veronnx_onnx_ir::ops::{StringNormalizer, TfIdfVectorizer, Tokenizer};
use veronnx_onnx_ir::view::{GraphView, NodeView};
use veronnx_onnx_ir::{Tensor, Text};
use veronnx_table::{find_consumers, list_encoder_keys};

/// The keys of one node, in the model's order.
#[derive(Default)]
pub(crate) struct Vocabulary {
    pub texts: Vec<Text>,
    pub integers: Vec<i64>,
    /// Whether `texts` are words, of which one input element holds several, instead of categories.
    pub has_words: bool,
}

impl Vocabulary {
    /// Returns the vocabulary of the first node that looks up the elements of `input_name`, or their tokens.
    pub fn find(graph: &GraphView<'_>, input_name: &str) -> Option<Self> {
        let mut value_names = vec![input_name];
        let mut next_index = 0;
        while let Some(&value_name) = value_names.get(next_index) {
            next_index += 1;
            for consumer in find_consumers(graph, value_name).into_iter().filter(|node| !node.is_tree_ensemble()) {
                if let Some(vocabulary) = Self::from_node(consumer) {
                    return Some(vocabulary);
                }
                if (consumer.is::<StringNormalizer>() || consumer.is::<Tokenizer>())
                    && let Some(output_name) = consumer.output(0)
                    && !value_names.contains(&output_name)
                {
                    value_names.push(output_name);
                }
            }
        }
        None
    }

    fn from_node(node: &NodeView<'_>) -> Option<Self> {
        if let Some(vectorizer) = node.downcast::<TfIdfVectorizer>() {
            let texts = vectorizer.pool.values::<Text>().ok()?.to_vec();
            return Some(Self { texts, integers: Vec::new(), has_words: true });
        }
        match node.downcast::<DictVectorizer>() {
            Some(vectorizer) => Self::from_keys(&[&vectorizer.vocabulary]),
            None => Self::from_keys(&list_encoder_keys(node)),
        }
    }

    /// Returns `None` if there are only float keys, which mark missing values more often than categories.
    fn from_keys(key_vectors: &[&Tensor]) -> Option<Self> {
        let mut vocabulary = Self::default();
        for keys in key_vectors {
            if let Ok(texts) = keys.values::<Text>() {
                vocabulary.texts.extend_from_slice(texts);
            } else if keys.element_type().is_integer() {
                vocabulary.integers.extend_from_slice(&keys.to_numbers::<i64>().ok()?);
            }
        }
        let is_empty = vocabulary.texts.is_empty() && vocabulary.integers.is_empty();
        if is_empty { None } else { Some(vocabulary) }
    }
}

#[cfg(test)]
mod tests {
    use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
    use veronnx_onnx_ir::proto::NodeProto;
    use veronnx_onnx_ir::{ElementType, Model};

    use super::*;

    fn create_model(nodes: Vec<NodeProto>) -> Model {
        let graph = GraphBuilder::new("test").input("x", make_tensor_type(ElementType::String, &[None, Some(1)]));
        let graph = nodes.into_iter().fold(graph, GraphBuilder::node);
        graph.outputs(&["y"]).build_model(&[("", 21), ("ai.onnx.ml", 3)])
    }

    #[test]
    fn vocabulary_is_found_in_model_that_does_not_load() {
        let model = create_model(vec![
            make_node("Flatten", &["x"], &["flat"]),
            make_node("ai.onnx.ml.OneHotEncoder", &["flat"], &["encoded"])
                .with_attribute("cats_strings", vec!["b", "a"]),
            make_node("UnknownOperator", &["encoded"], &["y"]),
        ]);
        assert!(model.to_typed().is_err());

        let vocabulary = Vocabulary::find(&GraphView::new(&model), "x").unwrap();
        assert_eq!(vocabulary.texts, ["b", "a"].map(Text::from));
    }

    #[test]
    fn vocabulary_of_category_mapper_has_both_key_types() {
        let mapper = make_node("ai.onnx.ml.CategoryMapper", &["x"], &["y"]);
        let model = create_model(vec![
            mapper.with_attribute("cats_int64s", vec![7i64]).with_attribute("cats_strings", vec!["a"]),
        ]);

        let vocabulary = Vocabulary::find(&GraphView::new(&model), "x").unwrap();
        assert_eq!(vocabulary.texts, [Text::from("a")]);
        assert_eq!(vocabulary.integers, [7]);
    }

    #[test]
    fn vocabulary_search_terminates_on_cyclic_graph() {
        let model = create_model(vec![make_node("StringNormalizer", &["x"], &["x"])]);
        assert!(Vocabulary::find(&GraphView::new(&model), "x").is_none());
    }
}
