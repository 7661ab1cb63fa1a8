//! Translates products with small constant matrices.

use veronnx_onnx_ir::ops::ml::{Linear, ScoreLayout, Transform};
use veronnx_onnx_ir::ops::{Arithmetic, Compare, Gemm, MatMul, Unary};
use veronnx_onnx_ir::{ElementType, Tensor};
use veronnx_runtime::expression::{ExprId, Opcode};

use super::NodeTranslator;
use crate::fused::dense::Dense;
use crate::fused::row_program::expression::{
    AffineWeights, SymbolicTensor, emit_arg_extremum, emit_dot_products, emit_fold, emit_scale, emit_softmax,
    emit_unary,
};
use crate::gemm::is_long_and_narrow;
use crate::strides::permute_axes;

/// The maximum number of multiplications per row in one matrix product. Above it, vectorizing within a row is faster.
const MAX_MULTIPLICATIONS: usize = 2048;

impl NodeTranslator<'_, '_> {
    pub(super) fn translate_product(&mut self) -> Option<SymbolicTensor> {
        if let Some(layer) = self.downcast_operator::<Dense>() {
            return self.translate_dense(layer).map(SymbolicTensor::from_floats);
        }

        let weights =
            self.get_constant_input(1).filter(|weights| matches!(weights.rank(), 1 | 2) && !weights.is_empty())?;
        let ids = if self.node.is::<MatMul>() {
            self.multiply_input(weights, false, &[], self.output_shape)
        } else {
            self.translate_gemm(self.downcast_operator()?, weights)
        };
        ids.map(SymbolicTensor::from_floats)
    }

    fn translate_dense(&mut self, layer: &Dense) -> Option<Tensor> {
        if layer.activation.is_some_and(|function| !self.is_profitable(Opcode::Unary(function))) {
            return None;
        }
        let biases = layer.bias.to_numbers().ok()?;
        let product = self.multiply_input(&layer.weights, layer.is_transposed, &biases, self.output_shape)?;

        let Some(function) = layer.activation else { return Some(product) };
        self.builder.map_elements(&[product], self.output_shape, |expression, operands| {
            emit_unary(expression, function, operands[0])
        })
    }

    fn translate_gemm(&mut self, gemm: &Gemm, weights: &Tensor) -> Option<Tensor> {
        if gemm.transpose_a {
            return None;
        }
        let mut terms = vec![self.multiply_input(weights, gemm.transpose_b, &[], self.output_shape)?];
        if gemm.beta != 0.0 && self.get_input(2).is_some() {
            terms.push(self.decode_input(2)?);
        }

        self.builder.map_elements(&terms, self.output_shape, |expression, terms| {
            let mut scaled_terms = Vec::new();
            for (&term, factor) in terms.iter().zip([gemm.alpha, gemm.beta]) {
                scaled_terms.push(if factor == 1.0 { term } else { emit_scale(expression, term, factor.into()) });
            }
            emit_fold(expression, Arithmetic::Add, &scaled_terms)
        })
    }

    /// Translates LinearClassifier and LinearRegressor.
    pub(super) fn translate_linear_model(&mut self) -> Option<Vec<SymbolicTensor>> {
        let model = self.downcast_operator::<Linear>().filter(|model| model.weights.len() <= MAX_MULTIPLICATIONS)?;
        let weights = Tensor::new(&[model.intercepts.len(), model.feature_count], model.weights.clone()).ok()?;
        let biases: Vec<_> = model.intercepts.iter().copied().map(f64::from).collect();
        let mut scores = self.multiply_input(&weights, true, &biases, &[biases.len()])?.into_values::<ExprId>().ok()?;

        let expression = &mut self.builder.expression;
        match model.head.layout {
            ScoreLayout::PerColumn(_) => {}
            ScoreLayout::Margin => scores.insert(0, emit_unary(expression, Unary::Neg, scores[0])),
            ScoreLayout::Complement => return None,
        }
        let class_index = emit_arg_extremum(expression, Compare::Greater, &scores);
        let scores = match model.head.transform {
            Transform::None => scores,
            Transform::Logistic => {
                scores.into_iter().map(|score| emit_unary(expression, Unary::Sigmoid, score)).collect()
            }
            Transform::Softmax => emit_softmax(expression, &scores),
            _ => return None,
        };

        let mut outputs = Vec::new();
        if let Some(labels) = &model.head.labels {
            outputs.push(SymbolicTensor { ids: Tensor::vector(vec![class_index]), dictionary: Some(labels.clone()) });
        }
        outputs.push(SymbolicTensor::from_floats(Tensor::new(&[1, scores.len()], scores).ok()?));
        Some(outputs)
    }

    /// Multiplies the first input by `weights` or its transpose, adds `biases`, and reshapes the result to `shape`.
    /// Missing biases are 0.
    fn multiply_input(
        &mut self,
        weights: &Tensor,
        is_transposed: bool,
        biases: &[f64],
        shape: &[usize],
    ) -> Option<Tensor> {
        // This is checked first, so that large weights are not copied.
        if weights.len() > MAX_MULTIPLICATIONS {
            return None;
        }
        let weights = if is_transposed { permute_axes(weights, &[1, 0]).ok()? } else { weights.clone() };
        let input = self.decode_input(0)?;
        let inner_size = weights.shape()[0];
        let column_count = weights.len() / inner_size;
        if column_count * input.len() > MAX_MULTIPLICATIONS {
            return None;
        }
        // Long dot products are prone to cancellation, and the unfused kernel accumulates them with more precision.
        if is_long_and_narrow(inner_size, column_count) && weights.element_type() != ElementType::F64 {
            return None;
        }

        let values = weights.to_numbers::<f64>().ok()?;
        let columns: Vec<_> = (0..column_count)
            .map(|column| AffineWeights {
                bias: biases.get(column).copied().unwrap_or(0.0),
                weights: values[column..].iter().step_by(column_count).copied().collect(),
            })
            .collect();
        let last_axis = input.rank() - 1..input.rank();
        self.builder.map_vectors(&input, last_axis, shape, |expression, vector| {
            Some(emit_dot_products(expression, vector, &columns))
        })
    }
}
