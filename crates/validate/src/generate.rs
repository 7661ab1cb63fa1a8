//! Seeded random inputs for a model that has no test data.

use std::f64::consts::TAU;

use fastrand::Rng;
use veronnx_onnx_ir::view::GraphView;
use veronnx_onnx_ir::{
    Dim, ElementType, Error, Fact, Map, Model, Result, Tensor, Text, Value, ValueSpec, check_allocation,
};

use crate::vocabulary::Vocabulary;

const WORDS_PER_TEXT: usize = 12;
/// The size of a dynamic dimension other than the first.
const DYNAMIC_DIMENSION_SIZE: usize = 16;

/// Generates a value for each required input of `model`. A dynamic first dimension has the size `row_count`.
///
/// Categories and words come from the model's vocabularies. Other floats are standard normal, and other integers 0 or 1.
pub fn generate_inputs(model: &Model, row_count: usize) -> Result<Vec<Value>> {
    let graph = GraphView::new(model);
    let mut rng = Rng::with_seed(0);
    let generate_input = |input: &ValueSpec| {
        let vocabulary = Vocabulary::find(&graph, &input.name).unwrap_or_default();
        generate_value(&input.fact, row_count, &vocabulary, &mut rng)
            .map_err(|error| error.with_context(format_args!("cannot generate input '{}'", input.name)))
    };
    model.signature()?.required_inputs().iter().map(generate_input).collect()
}

fn generate_value(fact: &Fact, row_count: usize, vocabulary: &Vocabulary, rng: &mut Rng) -> Result<Value> {
    match fact {
        Fact::Tensor(tensor) if let Some(dims) = &tensor.dims => {
            Ok(generate_tensor(tensor.element_type, &resolve_shape(dims, row_count), vocabulary, rng)?.into())
        }
        Fact::Map(key_type, value_type) => {
            let keys = if *key_type == ElementType::String {
                Tensor::vector(vocabulary.texts.clone())
            } else {
                Tensor::vector(vocabulary.integers.clone())
            };
            let values = generate_tensor(*value_type, &[keys.len()], &Vocabulary::default(), rng)?;
            Ok(Map::new(keys, values)?.into())
        }
        _ => Err(Error::input(format_args!("the shape of type {fact} is unknown: provide the value with --input"))),
    }
}

fn resolve_shape(dims: &[Dim], row_count: usize) -> Vec<usize> {
    let get_default_size = |axis| if axis == 0 { row_count } else { DYNAMIC_DIMENSION_SIZE };
    dims.iter().enumerate().map(|(axis, dim)| dim.size().unwrap_or(get_default_size(axis))).collect()
}

fn generate_tensor(
    element_type: ElementType,
    shape: &[usize],
    vocabulary: &Vocabulary,
    rng: &mut Rng,
) -> Result<Tensor> {
    let element_count = check_allocation(ElementType::F64, shape)?;
    if element_type == ElementType::String {
        return Tensor::new(shape, (0..element_count).map(|_| generate_text(vocabulary, rng)).collect());
    }
    let numbers = (0..element_count).map(|_| generate_number(element_type, vocabulary, rng));
    Tensor::new(shape, numbers.collect())?.cast(element_type)
}

fn generate_text(vocabulary: &Vocabulary, rng: &mut Rng) -> Text {
    let word_count = if vocabulary.has_words { WORDS_PER_TEXT } else { 1 };
    let words: Vec<&str> = (0..word_count).map(|_| rng.choice(&vocabulary.texts).map_or("text", |word| word)).collect();
    Text::from(words.join(" "))
}

fn generate_number(element_type: ElementType, vocabulary: &Vocabulary, rng: &mut Rng) -> f64 {
    match rng.choice(&vocabulary.integers) {
        Some(&category) => category as f64,
        // The Box-Muller transform.
        None if element_type.is_float() => (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos(),
        None => rng.u8(0..=1).into(),
    }
}
